"""Rotated overlaps against exact arithmetic, and their gradients where the geometry degenerates."""

import functools
import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import rotated
from tests.ops.exact_boxes import KINDS, exact_overlaps, hard_pairs
from tests.ops.table import DEVICES
from tests.support.gradients import with_sum_gradients

pytestmark = pytest.mark.parametrize("device", DEVICES)

MODES = ["iou", "iof", "giou", "diou"]


@functools.cache
def solved(kind, count):
    first, second = hard_pairs(kind, count)
    exact = [exact_overlaps(a, b) for a, b in zip(first.tolist(), second.tolist(), strict=True)]
    return (
        first,
        second,
        {mode: torch.tensor([e[mode] for e in exact], dtype=torch.float64) for mode in exact[0]},
    )


def gradients(function, first, second, mode):
    return with_sum_gradients(function, first, second, mode, aligned=True, leading=2)[1:]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_exact_on_hard_pairs(device, kind, count):
    first, second, exact = solved(kind, count)
    on_device = first.to(device), second.to(device)
    for mode, expected in exact.items():
        results = [
            ops.box_iou_rotated(*on_device, mode, aligned=True),
            reference.box_iou_rotated(first.double(), second.double(), mode, aligned=True),
        ]
        if mode != "giou":
            table = ops.box_iou_rotated(*on_device, mode)
            assert table.min() >= 0 and table.max() <= 1
            results.append(table.diagonal())
        for result in results:
            torch.testing.assert_close(result.cpu().double(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "first, second, expected",
    [
        ([0, 0, 52, 9, 1.1], [0, 0, 26, 9, 1.1], 0.5),
        ([0, 0, 6, 14, 0.4], [0, 0, 14, 6, 0.4 + math.pi / 2], 1),
        ([0, 0, 2, 2, 0], [0, 0, 2, 2, math.pi / 4], math.sqrt(0.5)),
        ([4, 5, 8, 10, 0], [3, 4, 6, 8, 0], 0.6),
        ([0, 0, 2, 2, 0], [0, 2, 2, 2, 0], 0),
    ],
)
def test_known_values(device, first, second, expected):
    boxes = torch.tensor([first, second], dtype=torch.float32, device=device)
    assert ops.box_iou_rotated(boxes[:1], boxes[1:]).item() == pytest.approx(expected, abs=1e-6)


def test_a_positive_angle_turns_x_towards_y(device):
    bar, below_right = torch.tensor([[[0, 0, 40, 4, math.pi / 4]], [[10, 10, 2, 2, 0]]], device=device)
    assert ops.box_iou_rotated(below_right, bar, "iof") == 1
    assert ops.box_iou_rotated(below_right, bar, "iof", clockwise=False) == 0


def test_equal_disjoint_and_nested_boxes_get_exact_values(device):
    boxes, others = rotated(60), rotated(60)
    apart = reference.box_iou_rotated(boxes.double(), others.double()) == 0
    assert apart.any() and torch.equal(
        ops.box_iou_rotated(boxes.to(device), others.to(device)).cpu() == 0, apart
    )
    boxes = boxes.to(device)
    assert (ops.box_iou_rotated(boxes, boxes).diagonal() == 1).all()
    around = torch.cat([boxes[:, :2], boxes.new_full((60, 2), 150), boxes[:, 4:]], dim=1)
    nested = ops.box_iou_rotated(boxes.new_tensor([[30, 30, 19, 11, 0.3]]), around)
    assert nested.unique().numel() == 1


@pytest.mark.parametrize(
    "column, value",
    [(c, v) for c in range(5) for v in (math.nan, math.inf, -math.inf)]
    + [(2, 0), (3, -4), (slice(2, 4), -9)],
)
def test_a_bad_box_overlaps_nothing_and_disturbs_nothing(device, column, value):
    boxes = rotated(20, scene=5.0).to(device)
    broken, good = boxes.clone(), torch.arange(20, device=device) != 7
    broken[7, column] = value
    expected = ops.box_iou_rotated(boxes, boxes) * good * good[:, None]
    assert torch.equal(ops.box_iou_rotated(broken, broken), expected)
    for mode in MODES:
        for pair in ((broken, boxes.flip(0)), (boxes.flip(0), broken)):
            wide = [t.double() for t in pair]
            actual = (
                ops.box_iou_rotated(*wide, mode, aligned=True),
                gradients(ops.box_iou_rotated, *wide, mode),
            )
            expected = (
                reference.box_iou_rotated(*wide, mode, aligned=True),
                gradients(reference.box_iou_rotated, *wide, mode),
            )
            torch.testing.assert_close(actual[0], expected[0])
            if not math.isfinite(value):  # a flat box has only one-sided slopes
                torch.testing.assert_close(actual[1], expected[1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_finite_on_hard_pairs(device, mode, kind):
    first, second = (boxes.to(device) for boxes in hard_pairs(kind, 100))
    assert torch.cat(gradients(ops.box_iou_rotated, first, second, mode)).isfinite().all()


@pytest.mark.parametrize("mode", ["iou", "giou", "diou"])
def test_equal_boxes_are_at_rest(device, mode):
    boxes = hard_pairs("identical", 50)[0].to(device)
    assert torch.cat(gradients(ops.box_iou_rotated, boxes, boxes, mode)).abs().max() < 1e-9


@pytest.mark.parametrize("mode", ["iou", "iof", "giou"])
@pytest.mark.parametrize("angle", [0.0, 0.7])
def test_gradcheck_on_parallel_boxes(device, mode, angle):
    first, second = rotated(12).double(), rotated(12).double()
    first[:, 4] = second[:, 4] = angle
    inputs = first.to(device).requires_grad_(), second.to(device).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda a, b: ops.box_iou_rotated(a, b, mode, aligned=True), inputs, fast_mode=True
    )


@pytest.mark.parametrize("mode", ["giou", "diou"])
def test_descent_brings_collinear_touching_and_disjoint_boxes_home(device, mode):
    target = torch.tensor([[0, 0, 4, 2, 0.0]], device=device).expand(5, 5)
    starts = [[1, 0, 4, 2, 0], [4, 0, 4, 2, 0], [0, 0, 2, 2, 0], [9, 7, 3, 2, 0.3], [0, -8, 4, 2, 0]]
    pred = torch.tensor(starts, device=device)
    # Log sizes keep the boxes from turning inside out.
    pred = torch.cat([pred[:, :2], pred[:, 2:4].log(), pred[:, 4:]], dim=1).requires_grad_()
    optimizer = torch.optim.Adam([pred])
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.1 * min(1, (400 - step) / 200)
        boxes = torch.cat([pred[:, :2], pred[:, 2:4].exp(), pred[:, 4:]], dim=1)
        optimizer.zero_grad()
        ops.rotated_iou_loss(boxes, target, reduction="sum", mode=mode).backward()
        optimizer.step()
    assert ops.box_iou_rotated(boxes, target, aligned=True).min() > 0.97
