"""Greedy non-maximum suppression of horizontal and rotated boxes."""

from torch import Tensor

from ._horizontal import overlaps
from ._suppression import detections, survivors
from .box_iou_rotated import box_iou_rotated


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    ious = overlaps(boxes, boxes, offset=offset)
    if score_threshold > 0:
        good = scores > score_threshold
        kept = survivors(ious * good[:, None], scores, iou_threshold, labels)
        kept = kept[good[kept]]
    else:
        kept = survivors(ious, scores, iou_threshold, labels)
    return detections(boxes, scores, kept[:max_num] if max_num > 0 else kept)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    ious = box_iou_rotated(dets, dets, clockwise=clockwise)
    return detections(dets, scores, survivors(ious, scores, iou_threshold, labels))
