"""Values worked by hand, for the poolings that have no CPU kernel in mmcv or torchvision to compare with."""

import math

import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import layers, ops, reference
from tests.ops.table import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)

Y, X = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
ORIENTATIONS = torch.tensor([0.0, 40, 120, 280])


@pytest.fixture(params=["ours", "reference", "mmcv"])
def source(request):
    return {"ours": ops, "reference": reference}.get(request.param) or pytest.importorskip("mmcv.ops")


def assert_values(tensor, expected):
    assert_close(tensor.flatten().cpu(), torch.tensor(expected).float().flatten())


def turned(source, features, angle, size, clockwise):
    """At scale 1/2, and with no half-pixel shift, this RoI is 4 × 2 around (8, 6)."""
    roi = features.new_tensor([[0, 16, 12, 8, 4, angle]])
    return source.riroi_align_rotated(features, roi, size, 0.5, 2, 4, clockwise)


@pytest.mark.parametrize("clockwise", [False, True])
@pytest.mark.parametrize(
    "quarter_turns, expected",
    [
        (0, [0, 40, 120, 280]),
        # Whole part 1, remainder 1/4: out[o] = 3/4 in[o - 1] + 1/4 in[o].
        (1.25, [210 + 0, 0 + 10, 30 + 30, 90 + 70]),
        # Whole part -1, remainder 1/4: out[o] = 3/4 in[o + 1] + 1/4 in[o + 2].
        (-0.75, [30 + 30, 90 + 70, 210 + 0, 0 + 10]),
    ],
)
def test_riroi_align_turns_the_orientations_of_each_group(device, source, clockwise, quarter_turns, expected):
    # Every channel also holds x, whose mean over the RoI is 8.
    features = torch.cat([ORIENTATIONS, 1000 + ORIENTATIONS]).view(1, 8, 1, 1) + X
    pooled = turned(source, features.to(device), quarter_turns * math.pi / 2, 1, clockwise)
    assert_values(pooled, [[8 + group + value for value in expected] for group in (0, 1000)])


@pytest.mark.parametrize("clockwise, down", [(True, 0.5), (False, -0.5)])
def test_riroi_align_lays_its_bins_along_the_width(device, source, clockwise, down):
    # The two bins lie one pixel to each side of the centre, at 30°.
    features = torch.stack([X] * 4 + [Y] * 4)[None].to(device)
    across = math.sqrt(3) / 2
    expected = [[8 - across, 8 + across]] * 4 + [[6 - down, 6 + down]] * 4
    assert_values(turned(source, features, math.pi / 6, (1, 2), clockwise), expected)


def test_riroi_align_sends_a_gradient_back_to_its_two_orientations(device, source):
    features = torch.zeros(1, 4, 16, 16, device=device, requires_grad=True)
    turned(source, features, 1.25 * math.pi / 2, 1, True)[0, 0].backward(torch.ones(1, 1, device=device))
    assert_values(features.grad.sum((2, 3)), [1 / 4, 0, 0, 3 / 4])


# At scale 1/2, less half a pixel, this RoI is 8 × 4, and its two bins lie around (3.5, 5.5) and (7.5, 5.5).
ROI = torch.tensor([[0.0, 4, 8, 20, 16]])
# Times gamma = 0.1 and the sides, these move the bins by (2, 2) and (-1, -1): to (5.5, 7.5) and (6.5, 4.5).
OFFSET = torch.tensor([[2.5, -1.25], [5, -2.5]]).view(1, 2, 1, 2)
# Bilinear sampling is exact on this map, and its mean over a bin is its value at the centre.
PRODUCT = (X * Y)[None, None]


@pytest.mark.parametrize("ratio", [0, 1, 2])
def test_deformable_pooling_and_its_offset_gradient(device, source, ratio):
    offset = OFFSET.to(device, copy=True).requires_grad_()
    pooled = source.deform_roi_pool(PRODUCT.to(device), ROI.to(device), offset, (1, 2), 0.5, ratio, 0.1)
    pooled.sum().backward()
    assert_values(pooled, [5.5 * 7.5, 6.5 * 4.5])
    assert_values(offset.grad, [[0.8 * 7.5, 0.8 * 4.5], [0.4 * 5.5, 0.4 * 6.5]])


def test_deformable_pooling_sends_a_gradient_to_the_moved_bins(device, source):
    features = PRODUCT.to(device, copy=True).requires_grad_()
    pooled = source.deform_roi_pool(features, ROI.to(device), OFFSET.to(device), (1, 2), 0.5, 1, 0.1)
    (pooled * pooled.new_tensor([4, 8])).sum().backward()
    expected = torch.zeros(16, 16)
    expected[7:9, 5:7], expected[4:6, 6:8] = 1, 2
    assert_close(features.grad[0, 0].cpu(), expected)


@pytest.mark.parametrize("whose", ["ours", "mmcv"])
@pytest.mark.parametrize("kind, share", [("DeformRoIPoolPack", 1), ("ModulatedDeformRoIPoolPack", 3 / 4)])
def test_the_layers_that_predict_their_offsets(device, whose, kind, share):
    source = layers if whose == "ours" else pytest.importorskip("mmcv.ops")
    layer = getattr(source, kind)((1, 2), 1, deform_fc_channels=3, spatial_scale=0.5).to(device)
    # The last weights start at zero, so the biases are the prediction. The sigmoid of log 3 is 3/4.
    biases = {"offset_fc.4.bias": OFFSET.flatten(), "mask_fc.2.bias": torch.full((2,), math.log(3))}
    layer.load_state_dict(biases, strict=False)
    assert_values(layer(PRODUCT.to(device), ROI.to(device)), [share * 5.5 * 7.5, share * 6.5 * 4.5])
