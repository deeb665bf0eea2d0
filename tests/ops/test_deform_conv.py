import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmrot_ops import ops, reference
from mmrot_ops.ops import _columns
from tests.ops.table import DEVICES
from tests.ops.table.sampling import convolving
from tests.support.compare import map_tensors
from tests.support.gradients import with_mixed_gradients

pytestmark = pytest.mark.parametrize("device", DEVICES)


def made(device, *args, **options):
    torch.manual_seed(0)
    return map_tensors(convolving(*args, **options)(), lambda t: t.to(device).double().requires_grad_())


def test_zero_offsets_give_a_plain_convolution(device):
    options = dict(stride=2, padding=(2, 1), dilation=(2, 1), groups=2)
    arguments = made(device, False, count=33, spread=0, **options)
    assert_close(ops.deform_conv2d(**arguments), F.conv2d(arguments["input"], arguments["weight"], **options))


def test_equals_torchvision(device):
    peer = pytest.importorskip("torchvision.ops").deform_conv2d
    arguments = made(device, True, padding=1, stride=2, groups=2, deform_groups=3)
    inferred = {name: value for name, value in arguments.items() if "groups" not in name}
    assert_close(
        with_mixed_gradients(ops.modulated_deform_conv2d, **arguments), with_mixed_gradients(peer, **inferred)
    )


@pytest.mark.parametrize("channels, groups", [(2, 1), (10, 2), (16, 1)])
@pytest.mark.parametrize("stretch", [1, 1 << 20])
@pytest.mark.parametrize("method", ["cpu", "cuda", "matrices"])
def test_stretches_that_cut_across_images(device, channels, groups, stretch, method, monkeypatch):
    monkeypatch.setitem(_columns.STRETCH, device, stretch)
    monkeypatch.setattr(_columns, "SMALL_PRODUCT", math.inf if method == "matrices" else 0)
    if method != "matrices":
        monkeypatch.setitem(_columns.FILTER_GRADIENT, device, _columns.FILTER_GRADIENT[method])
    arguments = made(device, True, count=5, channels=channels, padding=1, groups=groups)
    expected = with_mixed_gradients(reference.modulated_deform_conv2d, **arguments)
    assert_close(with_mixed_gradients(ops.modulated_deform_conv2d, **arguments), expected)


@pytest.mark.parametrize("only", ["input", "weight", "offset", "mask"])
def test_each_gradient_alone(device, only):
    arguments = made(device, True, padding=1)
    arguments = map_tensors(arguments, torch.Tensor.detach) | {only: arguments[only]}
    expected = with_mixed_gradients(reference.modulated_deform_conv2d, **arguments)
    assert_close(with_mixed_gradients(ops.modulated_deform_conv2d, **arguments), expected)


@pytest.mark.parametrize("shift, slope", [(-1.0, 0.0), (0.0, 2.0), (1.0, -5.0)])
def test_at_whole_pixels_the_slope_is_towards_the_next_but_zero_at_minus_one(device, shift, slope):
    input = torch.tensor([[[[3.0, 5.0]]]], device=device)
    offset = torch.tensor([[[[0.0, 0]], [[shift, 0]]]], device=device, requires_grad=True)
    ops.deform_conv2d(input, offset, torch.ones(1, 1, 1, 1, device=device))[0, 0, 0, 0].backward()
    assert offset.grad[0, 1, 0, 0] == slope


@pytest.mark.parametrize("value", [math.nan, math.inf, 1e30])
def test_a_wild_offset_or_box_samples_zero(device, value):
    arguments = made(device, False, padding=1)
    arguments["offset"] = torch.full_like(arguments["offset"], value).requires_grad_()
    assert not any(result.any() for result in with_mixed_gradients(ops.deform_conv2d, **arguments))
    if value != 1e30:
        boxes = torch.ones(5, 5, device=device).fill_diagonal_(value)
        assert not ops.oriented_align_conv(
            arguments["input"][:1, :, :1, :5], boxes, arguments["weight"], 8
        ).any()


def test_square_boxes_on_their_pixels_give_a_plain_convolution(device):
    arguments = made(device, False, count=1)
    y, x = torch.meshgrid(torch.arange(6.0), torch.arange(7.0), indexing="ij")
    boxes = torch.stack([8 * x, 8 * y, 0 * x + 24, 0 * x + 24, 0 * x], -1)[None].to(device)
    input, weight = arguments["input"], arguments["weight"]
    assert_close(ops.oriented_align_conv(input, boxes, weight, 8), F.conv2d(input, weight, padding=1))


def test_autocast_lowers_the_product_but_not_the_offsets(device):
    input = (torch.arange(600, device=device) % 2).float().expand(1, 1, 1, 600)
    offset = torch.tensor([0.0, 513], device=device).view(1, 2, 1, 1).expand(1, 2, 1, 600)  # 512 in bfloat16
    with torch.autocast(device, torch.bfloat16):
        output = ops.deform_conv2d(input, offset, torch.ones(1, 1, 1, 1, device=device))
    assert output.dtype == torch.bfloat16
    assert output[0, 0, 0, :2].tolist() == [1, 0]
