"""Results worked by hand, asked of `mmcv.ops` as a detector asks: through its wrappers and our cures."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Question = Callable[[Any, str], tuple[Tensor, Any]]
"""Takes `mmcv.ops` and a device. Returns the result, and what it should be."""


def _nested_boxes(device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes at many angles, each against itself and against its middle half: edges on the same lines."""
    boxes = torch.tensor([[300, 200, 52, 9, step / 10] for step in range(16)] * 2, device=device)
    shares = torch.tensor([1.0] * 16 + [0.5] * 16)
    inner = boxes.clone()
    inner[:, 2] *= shares.to(device)
    return boxes, inner, shares


def _ramp(device: str) -> Tensor:
    """An 8 × 8 map whose value is the column."""
    return torch.arange(8.0, device=device).repeat(1, 1, 8, 1)


def box_iou_rotated(ops: Any, device: str) -> tuple[Tensor, Any]:
    boxes, inner, shares = _nested_boxes(device)
    return ops.box_iou_rotated(boxes, inner, aligned=True), shares


def diff_iou_rotated_2d(ops: Any, device: str) -> tuple[Tensor, Any]:
    boxes, inner, shares = _nested_boxes(device)
    return ops.diff_iou_rotated_2d(boxes[None], inner[None])[0], shares


def convex_iou(ops: Any, device: str) -> tuple[Tensor, Any]:
    steps = torch.tensor([0.0, 2, 4], device=device)
    square = torch.tensor([[0.0, 0, 8, 0, 8, 8, 0, 8]], device=device)
    return ops.convex_iou(torch.cartesian_prod(steps, steps).view(1, 18), square), [[0.25]]


def nms_rotated(ops: Any, device: str) -> tuple[Tensor, Any]:
    boxes = torch.tensor([[9, 9, 20, 2, angle] for angle in (0.5, 0.51, -0.5)], device=device)
    return ops.nms_rotated(boxes, boxes.new_tensor([0.8, 0.9, 0.7]), 0.5)[1], [1, 2]


def batched_nms(ops: Any, device: str) -> tuple[Tensor, Any]:
    # Classes that are kept apart by a shift would put the second box on the first.
    boxes = torch.tensor([[0.0, 0, 10, 10], [-11, -11, -1, -1], [0, 0, 10, 9]], device=device)
    scores, labels = boxes.new_tensor([0.9, 0.8, 0.7]), torch.tensor([0, 1, 0], device=device)
    return ops.batched_nms(boxes, scores, labels, {"type": "nms", "iou_threshold": 0.5})[1], [0, 1]


def roi_align(ops: Any, device: str) -> tuple[Tensor, Any]:
    roi = torch.tensor([[0.0, 2, 2, 6, 6]], device=device)
    return ops.RoIAlign((1, 2))(_ramp(device), roi).flatten(), [2.5, 4.5]


def roi_align_rotated(ops: Any, device: str) -> tuple[Tensor, Any]:
    # After a quarter turn clockwise, the top of the box is on the right.
    roi = torch.tensor([[0, 4, 4, 2, 4, math.pi / 2]], device=device)
    return ops.RoIAlignRotated((2, 1), 1.0, clockwise=True)(_ramp(device), roi).flatten(), [4.5, 2.5]


def deform_conv2d(ops: Any, device: str) -> tuple[Tensor, Any]:
    offset = torch.zeros(1, 2, 8, 8, device=device)
    offset[:, 1] = 0.5  # to the right
    result = ops.deform_conv2d(_ramp(device), offset, torch.full((1, 1, 1, 1), 2.0, device=device))
    return result[0, 0, 0], [1, 3, 5, 7, 9, 11, 13, 7]


QUESTIONS: tuple[Question, ...] = (
    box_iou_rotated,
    diff_iou_rotated_2d,
    convex_iou,
    nms_rotated,
    batched_nms,
    roi_align,
    roi_align_rotated,
    deform_conv2d,
)


def wrong_answers(device: str) -> dict[str, str]:
    """What is wrong with each op that fails or gives another result."""
    import mmcv.ops

    faults = {}
    for question in QUESTIONS:
        try:
            result, right = question(mmcv.ops, device)
            expected = torch.as_tensor(right, dtype=result.dtype)
            torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=1e-3)
        except Exception as error:  # A broken installation fails in any number of ways.
            faults[question.__name__] = " ".join(str(error).split())[:300]
    return faults
