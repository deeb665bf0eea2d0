"""Greedy non-maximum suppression of quadrilaterals."""

from torch import Tensor

from ..reference.nms_quadri import quadri_survivors
from ._suppression import check_nms, define_nms, detections, survivors

_nms_quadri = define_nms("nms_quadri", quadri_survivors)


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`nms` for quadrilaterals, with the IoU of `box_iou_quadri`.

    Args:
        dets: (N, 8), the corners in order along the outline.
        scores: (N,).
        iou_threshold: At least 0. A shape is dropped if its IoU with a survivor is strictly greater.
        labels: (N,) whole numbers. A shape suppresses only shapes of its own label.

    Returns:
        The K survivors by falling score: (K, 9) corners with their scores, and (K,) int64 indices.
    """
    check_nms("dets", dets, 8, scores, iou_threshold, labels)
    return detections(dets, scores, survivors(_nms_quadri, dets, scores, iou_threshold, labels))
