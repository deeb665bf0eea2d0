"""What holds for any input, with no reference to compare with."""

import math

import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import ops
from tests.ops.table import DEVICES
from tests.support.properties import given, st

pytestmark = pytest.mark.parametrize("device", DEVICES)


def numbers(low, high):
    """Whole numbers make edges and corners coincide."""
    return st.integers(math.ceil(low), math.floor(high)).map(float) | st.floats(low, high)


angles = st.integers(-8, 8).map(lambda eighths: eighths * math.pi / 4) | st.floats(-7, 7)
a_box = st.tuples(numbers(-8, 8), numbers(-8, 8), numbers(0.25, 24), numbers(0.25, 24), angles)
some_boxes = st.lists(a_box, min_size=1, max_size=6)
over_dtypes = pytest.mark.parametrize(
    "dtype, error", [(torch.float32, 2e-5), (torch.float64, 1e-10)], ids=["float32", "float64"]
)


def turn(points, angle):
    turned = torch.view_as_complex(points.contiguous()) * torch.polar(torch.ones_like(angle), angle)
    return torch.view_as_real(turned)


def corners(boxes):
    local = boxes[:, None, 2:4] / 2 * boxes.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    return (boxes[:, None, :2] + turn(local, boxes[:, 4:])).flatten(1)


def all_pairs(boxes, mode):
    if mode in ("iou", "iof"):
        return ops.box_iou_rotated(boxes, boxes, mode)
    count = len(boxes)
    pairs = boxes.repeat_interleave(count, 0), boxes.repeat(count, 1)
    return ops.box_iou_rotated(*pairs, mode, aligned=True).view(count, count)


@over_dtypes
@given(rows=some_boxes)
def test_overlaps_are_symmetric_and_bounded(device, dtype, error, rows):
    boxes = torch.tensor(rows, dtype=dtype, device=device)
    iou, iof, giou, diou = (all_pairs(boxes, m) for m in ("iou", "iof", "giou", "diou"))
    for overlap in (iou, giou, diou):
        assert_close(overlap, overlap.T, rtol=0, atol=error)
        assert_close(overlap.diagonal(), torch.ones_like(boxes[:, 0]), rtol=0, atol=error)
        assert (overlap > -1).all() and (overlap <= iou + error).all()
    area = boxes[:, 2:4].prod(1, keepdim=True)
    assert (iou >= 0).all() and (iof <= 1).all() and (iou <= area / area.T + error).all()
    shared = iof * area
    assert_close(iou, shared / (area + area.T - shared), rtol=0, atol=error)


@pytest.mark.parametrize("mode", ["iou", "iof", "giou"])  # DIoU measures by a horizontal box
@given(rows=some_boxes, angle=angles, shift=st.tuples(*[numbers(-1e4, 1e4)] * 2), scale=numbers(0.01, 100))
def test_turning_moving_and_scaling_the_scene_changes_no_overlap(device, mode, rows, angle, shift, scale):
    boxes = torch.tensor(rows, dtype=torch.float64, device=device)
    centres = turn(boxes[:, :2], boxes.new_tensor(angle)) + boxes.new_tensor(shift)
    moved = torch.cat([scale * centres, scale * boxes[:, 2:4], boxes[:, 4:] + angle], 1)
    expected = all_pairs(boxes, mode)
    assert_close(all_pairs(moved, mode), expected, rtol=0, atol=1e-9)


@over_dtypes
@given(rows=some_boxes)
def test_every_form_of_a_box_has_the_same_iou(device, dtype, error, rows):
    boxes = torch.tensor(rows, dtype=dtype, device=device)
    quads, count = corners(boxes), len(boxes)
    swapped = boxes[:, [0, 1, 3, 2, 4]] + boxes.new_tensor([0, 0, 0, 0, math.pi / 2])
    mirrored = boxes * boxes.new_tensor([1, 1, 1, 1, -1])
    pairs = boxes[:, None].expand(-1, count, 5), boxes.expand(count, -1, 5)
    forms = {
        "swapped sides": ops.box_iou_rotated(swapped, boxes),
        "anticlockwise": ops.box_iou_rotated(mirrored, mirrored, clockwise=False),
        "differentiable": ops.diff_iou_rotated_2d(*pairs),
        "corners": ops.box_iou_quadri(quads, quads),
        "nine points": ops.convex_iou(torch.cat([quads, quads, boxes[:, :2]], 1), quads),
    }
    # Rounding a corner or an angle moves the end of a 24 × 1/4 box by more than the kernel's own error.
    assert_close(forms, dict.fromkeys(forms, ops.box_iou_rotated(boxes, boxes)), rtol=0, atol=5 * error)


@given(rows=st.lists(a_box, min_size=1, max_size=20), threshold=st.floats(0.05, 0.95))
def test_nms_keeps_exactly_the_boxes_that_no_better_kept_one_covers(device, rows, threshold):
    boxes = torch.tensor(rows, dtype=torch.float64, device=device)
    _, keep = ops.nms_rotated(boxes, -torch.arange(len(boxes)).to(boxes), threshold)
    covered = ops.box_iou_rotated(boxes, boxes).triu(1)[keep].amax(0)
    kept = torch.zeros_like(covered, dtype=torch.bool).index_fill(0, keep, True)
    assert (covered[kept] <= threshold + 1e-9).all() and (covered[~kept] >= threshold - 1e-9).all()


def rois(draw, rotated=True):
    """Boxes that cross each border of a map of up to 12 × 12, in one of two images."""
    boxes = torch.tensor(draw(some_boxes), dtype=torch.float64) + torch.tensor([5, 5, 0, 0, 0])
    if not rotated:
        boxes = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], 1)
    return torch.cat([torch.arange(len(boxes))[:, None] % 2, boxes], 1)


def pooling(draw, rotated=True):
    """The RoIs, output size, scale and sampling ratio."""
    size, scale = st.tuples(*[st.integers(1, 4)] * 2), st.sampled_from([1.0, 0.5, 1 / 3])
    return rois(draw, rotated), draw(size), draw(scale), draw(st.integers(0, 3))


def offsets(draw, *shape):
    field = 2 * torch.randn(shape, dtype=torch.float64)
    return field.round() if draw(st.booleans()) else field


def deformable_pooling(draw, shape):
    boxes, size, *options = pooling(draw, draw(st.booleans()))
    return boxes, offsets(draw, len(boxes), 2, *size), size, *options


def convolution(draw, shape):
    n, c, h, w = shape
    return offsets(draw, n, 18, h, w), torch.randn(3, c, 3, 3, dtype=torch.float64), 1, 1


def pixel_boxes(draw, shape):
    n, _, h, w = shape
    boxes = rois(draw)[:, 1:]
    return boxes[torch.randint(len(boxes), (n, h, w))]


# For each op that is linear in its features, the other arguments.
SAMPLERS = {
    "roi_align": lambda draw, shape: pooling(draw, rotated=False),
    "roi_align_rotated": lambda draw, shape: (*pooling(draw), draw(st.booleans()), draw(st.booleans())),
    "riroi_align_rotated": lambda draw, shape: (*pooling(draw), draw(st.sampled_from([1, shape[1]]))),
    "deform_roi_pool": deformable_pooling,
    "deform_conv2d": convolution,
    "rotated_feature_align": lambda draw, shape: (
        pixel_boxes(draw, shape),
        1.0,
        draw(st.sampled_from([1, 5])),
    ),
    "oriented_align_conv": lambda draw, shape: (pixel_boxes(draw, shape), convolution(draw, shape)[1], 1.0),
}
shapes = st.tuples(st.just(2), st.sampled_from([1, 3, 8, 37]), st.integers(1, 12), st.integers(1, 12))
layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])


@pytest.mark.parametrize("name", SAMPLERS)
@given(choices=st.data(), shape=shapes, layout=layouts, seed=st.integers(0, 99))
def test_sampling_is_linear_and_its_backward_is_its_adjoint(device, name, choices, shape, layout, seed):
    torch.manual_seed(seed)
    others = [a.to(device) if torch.is_tensor(a) else a for a in SAMPLERS[name](choices.draw, shape)]
    x, y = (torch.randn(shape).to(device, torch.float64, memory_format=layout) for _ in range(2))

    def sample(features):
        return getattr(ops, name)(features, *others)

    of_x, of_y = sample(x.requires_grad_()), sample(y)
    assert_close(sample(2 * x - 3 * y), 2 * of_x - 3 * of_y, rtol=0, atol=1e-10)
    # <A y, g> = <y, Aᵀ g>, where the backward pass never saw y.
    g = torch.randn_like(of_x)
    (back,) = torch.autograd.grad(of_x, x, g)
    assert_close((of_y * g).sum(), (y * back).sum(), rtol=0, atol=1e-9)


@given(box=a_box, ratio=st.integers(0, 3), bins=st.integers(1, 4))
def test_pooling_a_ramp_gives_the_centre_of_the_box(device, box, ratio, bins):
    """Zeros are linear too."""
    ramp = torch.arange(64, dtype=torch.float64, device=device) - 31.5
    features = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy"))[None]
    roi = features.new_tensor([[0, box[0] + 32, box[1] + 32, *box[2:]]])
    pooled = ops.roi_align_rotated(features, roi, bins, 1.0, ratio)
    assert_close(pooled.mean((0, 2, 3)), features.new_tensor(box[:2]), rtol=0, atol=1e-10)
