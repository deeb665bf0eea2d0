"""Greedy non-maximum suppression of quadrilaterals."""

from torch import Tensor

from ._suppression import detections, survivors
from .polygons import QUAD_COST, bounds, overlap, points_of

__all__ = ["nms_quadri"]


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return detections(dets, scores, quadri_survivors(dets.detach(), scores, labels, iou_threshold))


def quadri_survivors(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    quads = points_of(boxes)
    return survivors(overlap, quads, bounds(quads), QUAD_COST, scores, labels, iou_threshold)
