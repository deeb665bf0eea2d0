"""Greedy non-maximum suppression of horizontal and rotated boxes."""

from functools import partial

from torch import Tensor

from ..reference.nms import horizontal_survivors, rotated_survivors
from ._suppression import check_nms, define_nms, detections, scored, survivors
from .box_iou_rotated import reverse_angles
from .checks import check_choice, check_int, check_number
from .samples import horizontal, rotated, sample

_nms = define_nms("nms", horizontal_survivors, ", bool inclusive")
_nms_rotated = define_nms("nms_rotated", rotated_survivors)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Visit boxes by falling score, and drop each whose IoU with a survivor is above the threshold.

    Equal scores keep their input order, and a NaN score comes first. A box with NaN, infinity or a side
    that is not positive overlaps nothing, so it survives.

    Args:
        boxes: (N, 4), as (x1, y1, x2, y2).
        scores: (N,).
        iou_threshold: At least 0.
        offset: 0, or 1 if the corners are inclusive pixel indices. It is added to every width and height.
        score_threshold: If positive, only boxes that score above it take part.
        max_num: If positive, the most boxes to return.
        labels: (N,) whole numbers. A box suppresses only boxes of its own label.

    Returns:
        The K survivors by falling score: (K, 5) boxes with their scores, and (K,) int64 indices.

    Example:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 9, 9]])
        >>> nms(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5)[1]
        tensor([1, 2])
    """
    check_nms("boxes", boxes, 4, scores, iou_threshold, labels)
    check_choice("offset", offset, (0, 1))
    check_int("max_num", max_num, -(2**63), 2**63 - 1)
    score_threshold = check_number("score_threshold", score_threshold)
    if score_threshold > 0:
        good = (scores > score_threshold).nonzero().squeeze(1)
        labels = None if labels is None else labels[good]
        kept = good[survivors(_nms, boxes[good], scores[good], iou_threshold, labels, offset == 1)]
    else:
        kept = survivors(_nms, boxes, scores, iou_threshold, labels, offset == 1)
    return detections(boxes, scores, kept[:max_num] if max_num > 0 else kept)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    """`nms` for rotated boxes, with the IoU of `box_iou_rotated`.

    Args:
        dets: (N, 5), as (cx, cy, w, h, angle in radians).
        scores: (N,).
        iou_threshold: At least 0. A box is dropped if its IoU with a survivor is strictly greater.
        labels: (N,) whole numbers. A box suppresses only boxes of its own label.
        clockwise: A positive angle turns +x towards +y, which is clockwise on the screen.

    Returns:
        The K survivors by falling score: (K, 6) boxes with their scores, and (K,) int64 indices.

    Example:
        >>> dets = torch.tensor([[0, 0, 40, 4, 0.8], [1, 1, 40, 4, 0.8], [0, 0, 40, 4, -0.8]])
        >>> nms_rotated(dets, torch.tensor([0.8, 0.9, 0.7]), 0.5)[1]
        tensor([1, 2])
    """
    check_nms("dets", dets, 5, scores, iou_threshold, labels)
    boxes = dets if clockwise else reverse_angles(dets)
    return detections(dets, scores, survivors(_nms_rotated, boxes, scores, iou_threshold, labels))


sample(nms, large=dict(count=10_000, scene=1024.0))(partial(scored, "boxes", horizontal))
sample(nms_rotated, large=dict(count=10_000, scene=1024.0))(partial(scored, "dets", rotated))
