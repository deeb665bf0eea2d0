import math

import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import rois
from tests.ops.table import DEVICES, EMULATED
from tests.support.gradients import with_sum_gradients

pytestmark = pytest.mark.parametrize("device", DEVICES)


def coordinates(device):
    """A map whose two channels are each pixel's x and y, so pooling it shows where the samples lie."""
    y, x = torch.meshgrid(torch.arange(40.0), torch.arange(40.0), indexing="ij")
    return torch.stack([x, y])[None].to(device)


@pytest.mark.parametrize("clockwise, first_y", [(True, 15.5), (False, 23.5)])
def test_a_clockwise_quarter_turn_points_the_width_down(device, clockwise, first_y):
    roi = torch.tensor([[0, 10, 20, 16, 4, math.pi / 2]], device=device)
    x, y = ops.roi_align_rotated(coordinates(device), roi, (1, 2), clockwise=clockwise)[0, :, 0].cpu()
    assert_close(x, torch.tensor([9.5, 9.5]))
    assert_close(y, torch.tensor([first_y, 39 - first_y]))


def test_offsets_follow_the_axes_of_the_box(device):
    roi = torch.tensor([[0, 20, 20, 10, 4, math.pi / 2]], device=device)
    offset = torch.tensor([3.0, 5.0], device=device).view(1, 2, 1, 1)
    moved = ops.deform_roi_pool(coordinates(device), roi, offset, 1)
    assert_close(moved.flatten().cpu(), torch.tensor([19.5 - 0.1 * 4 * 5, 19.5 + 0.1 * 10 * 3]))


def test_the_rotated_deformable_form_at_angle_zero_is_the_horizontal_one(device):
    features, flat = torch.randn(2, 8, 40, 40, device=device), rois(20, False).to(device)
    centre, size = (flat[:, 1:3] + flat[:, 3:]) / 2, flat[:, 3:] - flat[:, 1:3]
    rotated = torch.cat([flat[:, :1], centre, size, 0 * size[:, :1]], 1)
    offset = torch.randn(20, 2, 3, 4, device=device)
    expected = ops.deform_roi_pool(features, flat, offset, (3, 4))
    assert_close(ops.deform_roi_pool(features, rotated, offset, (3, 4)), expected)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 0, 2])
def test_roi_align_equals_torchvision(device, aligned, ratio):
    peer = pytest.importorskip("torchvision.ops").roi_align
    features, boxes = torch.randn(2, 6, 20, 22, device=device).double(), rois(30, False).to(device).double()
    arguments = (features, boxes, (3, 5), 0.5, ratio)
    expected = with_sum_gradients(peer, *arguments, aligned=aligned)
    assert_close(with_sum_gradients(ops.roi_align, *arguments, aligned=aligned), expected)


@pytest.mark.parametrize("x", [-1.4, -0.6, 0.3, 3.7, 4.5, 5.4])
@pytest.mark.parametrize("y", [-0.6, 2.2, 4.5])
def test_offset_gradients_are_right_at_the_borders(device, x, y):
    features = torch.randn(1, 6, 5, 5, device=device).double()
    roi = torch.tensor([[0, x, y, x + 1, y + 1]], device=device).double()
    offset = torch.zeros(1, 2, 1, 1, device=device).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda o: ops.deform_roi_pool(features, roi, o, 1, 1.0, 1), offset)


@pytest.mark.parametrize("channels", [2, 32])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_box_that_is_not_finite_pools_zeros_and_harms_no_other(device, channels, ratio, value):
    features, good = torch.randn(2, channels, 40, 40, device=device), rois(4, True).to(device)
    bad = good[:1].repeat(5, 1)
    bad[range(5), range(1, 6)] = value
    output, gradient = with_sum_gradients(
        ops.roi_align_rotated, features, torch.cat([bad, good]), 3, 1.0, ratio
    )
    assert not output[:5].any()
    assert_close(
        (output[5:], gradient), with_sum_gradients(ops.roi_align_rotated, features, good, 3, 1.0, ratio)
    )


@pytest.mark.parametrize("index", [-1, 2, 1e30, math.nan])
def test_a_batch_index_out_of_range(device, index):
    features, boxes = torch.ones(2, 8, 40, 40, device=device), rois(3, True).to(device)
    boxes[1, 0] = index
    if device == "cpu" and not EMULATED:
        with pytest.raises(RuntimeError, match=r"rois\[1\] has batch index .* the batch has 2 images"):
            ops.roi_align_rotated(features, boxes, 2)
    else:
        output, gradient = with_sum_gradients(ops.roi_align_rotated, features, boxes, 2)
        assert not output[1].any()
        assert_close(gradient, with_sum_gradients(ops.roi_align_rotated, features, boxes[::2], 2)[1])


def test_a_level_out_of_range(device):
    arguments = (
        [torch.ones(2, 8, 40, 40, device=device)],
        rois(1, True).to(device),
        torch.tensor([1], device=device),
        2,
        [1.0],
    )
    if device == "cpu" and not EMULATED:
        with pytest.raises(RuntimeError, match=r"levels\[0\] is 1, but there are 1 feature maps"):
            ops.pyramid_roi_align(*arguments)
    else:
        assert not ops.pyramid_roi_align(*arguments).any()


def test_a_negative_side_mirrors_a_fixed_grid_and_empties_an_adaptive_one(device):
    roi, mirrored = torch.tensor([[[0, 20, 20, 12, 6, 0.4]], [[0, 20, 20, -12, 6, 0.4]]], device=device)
    features = coordinates(device)
    expected = ops.roi_align_rotated(features, roi, 3, 1.0, 2).flip(3)
    assert_close(ops.roi_align_rotated(features, mirrored, 3, 1.0, 2), expected)
    assert not ops.roi_align_rotated(features, mirrored, 3).any()


def test_max_pooling_has_no_floor_and_gives_zero_without_samples(device):
    boxes = torch.tensor([[0.0, 1, 1, 5, 5], [0, 3, 3, 3, 3], [0, 900, 900, 990, 990]], device=device)
    output, gradient = with_sum_gradients(
        ops.roi_align, torch.full((1, 1, 8, 8), -(2.0**20), device=device), boxes, 1, pool_mode="max"
    )
    assert output.flatten().tolist() == [-(2.0**20), 0, 0]
    assert gradient.sum() == 1


def test_adaptive_sampling_is_capped(device):
    # Uncapped, the samples would be a pixel apart. At 2,048 a side only the middle one meets the map.
    roi = torch.tensor([[0, 4.5, 4.5, 2047e3, 1, 0], [0, 4, 4, 1e30, 1e30, 0]], device=device)
    output = ops.roi_align_rotated(torch.ones(1, 1, 9, 9, device=device), roi, (23, 23))
    assert output[0, 0, 11].tolist() == pytest.approx([0] * 11 + [1 / 89] + [0] * 11)
    assert output[1].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [8, 32])
def test_millions_of_samples_on_one_image(device, dtype, layout, channels):
    if EMULATED and (dtype, layout, channels) != (torch.float32, torch.contiguous_format, 32):
        pytest.skip("the other forms sum alike, and each takes the emulator seconds")
    features = torch.randn(1, channels, 12, 12, device=device).to(dtype, memory_format=layout)
    roi = torch.tensor([[0, 6, 6, 9, 7, 0.3]], device=device)
    one, one_gradient = with_sum_gradients(reference.roi_align_rotated, features.double(), roi, 2, 1.0, 32)
    output, gradient = with_sum_gradients(ops.roi_align_rotated, features, roi.expand(600, 6), 2, 1.0, 32)
    close = dict(rtol=torch.finfo(dtype).eps if dtype == torch.bfloat16 else 1e-4, atol=1e-5)
    assert_close(output.double(), one.expand_as(output), **close)
    assert_close(gradient.double(), 600 * one_gradient, **close)


@pytest.mark.parametrize("shape", [(1, 0, 5, 5), (1, 8, 0, 5), (1, 32, 5, 0)])
def test_a_map_with_no_elements(device, shape):
    output, gradient = with_sum_gradients(
        ops.roi_align_rotated, torch.ones(shape, device=device), rois(3, True, 1, 1).to(device), 2
    )
    assert output.shape == (3, shape[1], 2, 2) and not output.any()
    assert gradient.shape == shape
