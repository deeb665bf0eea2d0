"""Non-maximum suppression that lowers scores."""

from typing import Literal

import torch
from torch import Tensor

from ..reference.soft_nms import lowered as plain_soft_nms
from .checks import INDICES, check_choice, check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, horizontal, sample

Method = Literal["naive", "linear", "gaussian"]
METHODS: tuple[Method, ...] = ("naive", "linear", "gaussian")

_soft_nms = Op(
    "soft_nms(Tensor boxes, Tensor scores, float iou_threshold, float sigma, float min_score, int method, "
    "int offset, Tensor? labels) -> (Tensor, Tensor)"
)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: Method = "linear",
    offset: int = 0,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Take the best box, lower the others' scores by their IoU with it, drop those below `min_score`, repeat.

    It runs on the CPU, whatever the device of its arguments and results.

    Args:
        boxes: (N, 4), as x1, y1, x2, y2.
        scores: (N,). The lower index wins a tie, and a box whose score is NaN is dropped.
        method: The factor for a score. "naive" is 0 and "linear" is 1 - IoU, both where the IoU is at least
            `iou_threshold`. "gaussian" is exp(-IoU² / sigma) at any IoU.
        offset: 0 or 1, added to every width and height.
        labels: (N,) integers. A box lowers and drops only boxes of its own label.

    Returns:
        The boxes with their lowered scores, (K, 5), and their indices, (K,), in order of selection.

    Example:
        >>> soft_nms(torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3]]), torch.tensor([0.9, 0.8]))[0][:, 4]
        tensor([0.9000, 0.2000])
    """
    check_tensor("boxes", boxes, ("N", 4))
    check_tensor("scores", scores, (boxes.shape[0],), like=boxes)
    check_choice("method", method, METHODS)
    check_choice("offset", offset, (0, 1))
    check_number("iou_threshold", iou_threshold)
    check_number("sigma", sigma, positive=method == "gaussian")
    check_number("min_score", min_score)
    if labels is not None:
        check_tensor("labels", labels, (boxes.shape[0],), like=boxes, dtypes=INDICES)
        labels = labels.to("cpu", torch.int64)
    dtype = coordinate_dtype(boxes, scores)
    corners, scores = boxes.detach().to("cpu", dtype), scores.detach().to("cpu", dtype)
    lowered, kept = _soft_nms(
        corners, scores, iou_threshold, sigma, min_score, METHODS.index(method), offset, labels
    )
    found = torch.cat([corners.index_select(0, kept), lowered.unsqueeze(1)], 1)
    return found.to(boxes.device), kept.to(boxes.device)


@_soft_nms.fake
def _(boxes: Tensor) -> tuple[Tensor, Tensor]:
    kept = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty(kept), boxes.new_empty(kept, dtype=torch.int64)


@_soft_nms.plain
def _(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
    labels: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return plain_soft_nms(boxes, scores, iou_threshold, sigma, min_score, METHODS[method], offset, labels)


@sample(soft_nms, large=dict(count=2000, scene=1024.0))
def _(count: int = 40, scene: float = 60.0, classes: int = 0, **options: object) -> Arguments:
    if classes:
        options["labels"] = torch.randint(classes, (count,))
    return dict(boxes=horizontal(count, scene, low=5.0, high=25.0), scores=torch.rand(count), **options)
