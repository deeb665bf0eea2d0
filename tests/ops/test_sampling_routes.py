"""Shapes that cross the limits at which the sampling kernels change route, or go round again."""

import math

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import pixel_boxes, rois, uniform
from tests.ops.table import DEVICES
from tests.ops.table.sampling import ROWS, convolving
from tests.support.compare import assert_same, channels_last, evaluate, exact, map_tensors

ROW = {row.name: row for row in ROWS}
LAYOUTS = pytest.mark.parametrize(
    "layout", [torch.Tensor.contiguous, channels_last], ids=["planar", "packed"]
)
pytestmark = pytest.mark.parametrize("device", DEVICES)


def pooling(channels, shape, boxes, size, **options):
    return dict(input=torch.randn(2, channels, *shape), rois=boxes, output_size=size, **options)


def far_offsets():
    offset = 4 * torch.randn(5, 2, 2, 3)
    return pooling(128, (30, 41), rois(5, True), (2, 3), offset=offset, sampling_ratio=2)


LONG_AND_SHORT = torch.tensor(
    [[0, 3.3, 4.1, 6.2, 9.7], [1, 1.2, 2.3, 55.6, 47.1], [1, 7.4, 8.3, 8.1, 9.2], [0, 9.6, 0.7, 25.4, 32.2]]
)


def long_and_short():
    return pooling(3, (50, 60), LONG_AND_SHORT, (2, 1), offset=torch.randn(4, 2, 2, 1))


CASES = {
    "more channels than a block takes": (
        "roi_align_rotated",
        lambda: pooling(296, (9, 13), rois(5, True, extent=12), 2, sampling_ratio=2),
    ),
    "thousands of RoIs on a few tiles": (
        "roi_align",
        lambda: pooling(16, (5, 11), rois(4200, False, extent=10), 1, sampling_ratio=1),
    ),
    "bins larger than a tile": (
        "roi_align_rotated",
        lambda: pooling(16, (45, 50), rois(6, True, extent=50) * torch.tensor([1, 1, 1, 2, 2, 1]), (1, 2)),
    ),
    "a dense grid in a RoI with no width": (
        "roi_align_rotated",
        lambda: pooling(16, (20, 20), torch.tensor([[1, 9.3, 8.2, 0, 15, 0.4]]), 2, sampling_ratio=6),
    ),
    "a few RoIs in a large batch": (
        "roi_align",
        lambda: dict(
            input=torch.randn(50, 12, 6, 7), rois=rois(3, False, 50, 7), output_size=5, sampling_ratio=2
        ),
    ),
    "one bin from each of many images": (
        "roi_align",
        lambda: dict(input=torch.randn(40, 11, 6, 7), rois=rois(40, False, 40, 7), output_size=1),
    ),
    "a mask's bins, a vector at a time": ("roi_align", lambda: pooling(1, (40, 45), rois(4, False), (7, 5))),
    "a group of offsets for each channel": (
        "modulated_deform_conv2d",
        convolving(True, count=1, channels=7, outputs=7, size=(4, 5), padding=1, groups=7, deform_groups=7),
    ),
    "long sums among short ones, on few channels": ("deform_roi_pool", long_and_short),
    "maxima of long and short bins": (
        "roi_align",
        lambda: pooling(3, (50, 60), LONG_AND_SHORT, (2, 1), pool_mode="max"),
    ),
    "a map one pixel wide": ("roi_align", lambda: pooling(2, (9, 1), rois(6, False, extent=4), 3)),
    "a map one pixel high": ("deform_conv2d", convolving(False, size=(1, 9), padding=1)),
    "lone samples far apart, on many channels": (
        "roi_align_rotated",
        lambda: pooling(40, (30, 41), rois(5, True), 2, sampling_ratio=1),
    ),
    "a kernel that reads little of its map": (
        "modulated_deform_conv2d",
        convolving(True, channels=40, size=(19, 23), kernel=(1, 2), stride=5),
    ),
    "offsets that leave the RoI": ("deform_roi_pool", far_offsets),
    "levels of odd sizes": (
        "pyramid_roi_align",
        lambda: dict(
            features=[torch.randn(2, 32, *size) for size in [(19, 21), (9, 10), (1, 1)]],
            rois=rois(40, True),
            levels=torch.randint(3, (40,)),
            output_size=2,
            spatial_scales=[1 / 2, 1 / 4, 1 / 32],
        ),
    ),
    "squares of pixels": (
        "rotated_feature_align",
        lambda: dict(features=torch.randn(2, 136, 18, 17), boxes=pixel_boxes(2, 18, 17), points=5),
    ),
    "whole slices in a group": (
        "modulated_deform_conv2d",
        convolving(True, count=1, channels=256, outputs=2, size=(3, 4), padding=1, deform_groups=2),
    ),
}


@LAYOUTS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(device, case, dtype, layout):
    name, make = CASES[case]
    row = ROW[name]
    arguments = map_tensors(make(), lambda t: t.to(device, dtype if t.is_floating_point() else None))
    tolerance = {torch.float32: row.tolerance, torch.float64: 1e-9}.get(dtype, 2 * torch.finfo(dtype).eps)
    assert_same(evaluate(row.op, row, arguments, layout), exact(row, arguments), tolerance)


def test_memory_that_starts_off_a_16_byte_boundary(device):
    row, arguments = ROW["deform_roi_pool"], map_tensors(far_offsets(), lambda t: t.to(device))

    def shifted(tensor):
        if tensor.dim() != 4:
            return tensor
        rows = tensor.permute(0, 2, 3, 1)
        return torch.cat([rows.new_zeros(1), rows.flatten()])[1:].view(rows.shape).permute(0, 3, 1, 2)

    assert_same(evaluate(row.op, row, arguments, shifted), exact(row, arguments), row.tolerance)


def test_a_planar_gradient_of_a_channels_last_result(device):
    """It is what a fully connected head sends back."""
    arguments, grad = (
        map_tensors(far_offsets(), lambda t: t.to(device)),
        torch.randn(5, 128, 2, 3, device=device),
    )
    found = []
    for layout in (torch.Tensor.contiguous, channels_last):
        leaves = {name: layout(arguments[name]).detach().requires_grad_() for name in ("input", "offset")}
        found.append(torch.autograd.grad(ops.deform_roi_pool(**arguments | leaves), [*leaves.values()], grad))
    assert_same(*found, 1e-5)


@LAYOUTS
@pytest.mark.parametrize("channels, side", [(1, 2000), (16, 300)])
def test_a_map_of_ones_pools_to_one_however_many_samples_a_bin_has(device, channels, side, layout):
    ones = layout(torch.ones(1, channels, side, side, device=device)).requires_grad_()
    pooled = ops.roi_align(ones, torch.tensor([[0.0, 0, 0, side, side]], device=device), 1)
    torch.testing.assert_close(pooled, torch.ones_like(pooled), rtol=0, atol=2e-7)
    (gradient,) = torch.autograd.grad(pooled.sum(), ones)
    torch.testing.assert_close(
        gradient.double().sum((2, 3)).flatten().cpu(), torch.ones(channels).double(), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("pool_mode", ["avg", "max"])
def test_a_roi_on_few_channels_has_the_same_bits_in_any_company(device, pool_mode):
    features = torch.randn(2, 3, 50, 60, device=device)
    boxes = torch.cat([LONG_AND_SHORT, rois(30, False, extent=50)]).to(device)
    together = ops.roi_align(features, boxes, 3, pool_mode=pool_mode)
    assert together.equal(ops.roi_align(features, boxes.flip(0), 3, pool_mode=pool_mode).flip(0))


@LAYOUTS
@pytest.mark.parametrize("channels", [3, 128])
def test_a_tap_of_no_weight_does_not_spread_a_nan(device, channels, layout):
    features = torch.ones(1, channels, 4, 4, device=device)
    features[:, :, 2, :] = features[:, :, :, 2] = math.nan
    on_a_pixel = torch.tensor([[0.0, 1, 1, 2, 2]], device=device)
    assert ops.roi_align(layout(features), on_a_pixel, 1, 1.0, 1).eq(1).all()


def test_boxes_whose_scaled_sides_are_inexact_are_finite(device):
    """A check by `x - x == 0`, on a product that the compiler fuses, would pool zeros for nearly all."""
    boxes = torch.cat(
        [torch.zeros(50, 1), uniform(40, 60, 50, 2), uniform(5, 20, 50, 2), torch.rand(50, 1)], 1
    )
    pooled = ops.roi_align_rotated(torch.ones(1, 1, 40, 40, device=device), boxes.to(device), 1, 1 / 3, 1)
    torch.testing.assert_close(pooled, torch.ones_like(pooled))
