"""Greedy non-maximum suppression of quadrilaterals."""

from functools import partial

from torch import Tensor

from ..reference.nms_quadri import quadri_survivors
from ._suppression import check_nms, define_nms, detections, scored, survivors
from .samples import quads, sample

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

    Example:
        >>> dets = torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2], [1, 0, 2, 1, 1, 2, 0, 1]])
        >>> nms_quadri(dets, torch.tensor([0.8, 0.9]), 0.4)[1]
        tensor([1])
    """
    check_nms("dets", dets, 8, scores, iou_threshold, labels)
    return detections(dets, scores, survivors(_nms_quadri, dets, scores, iou_threshold, labels))


sample(nms_quadri, large=dict(count=2000, scene=1024.0))(partial(scored, "dets", quads, scene=10.0))
