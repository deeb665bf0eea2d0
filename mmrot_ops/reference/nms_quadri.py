"""Greedy non-maximum suppression of quadrilaterals."""

from torch import Tensor

from ._suppression import detections, survivors
from .polygons import box_iou_quadri


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return detections(dets, scores, survivors(box_iou_quadri(dets, dets), scores, iou_threshold, labels))
