"""The assigners in which each object claims its best few priors: RTMDet's, and ATSS."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..reference import topk_assign as plain
from .checks import INDICES, check_counts, check_int, check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, rotated, sample, uniform

MAX_TOPK = 32

_soft_label = Op(
    "soft_label_assign(Tensor logits, Tensor predictions, Tensor priors, Tensor boxes, Tensor labels, "
    "SymInt[] counts, Tensor? valid, int topk, float soft_center_radius, float iou_weight) "
    "-> (Tensor, Tensor)"
)
_atss = Op(
    "atss_assign(Tensor priors, SymInt[] level_sizes, Tensor boxes, SymInt[] counts, Tensor? valid, "
    "int topk) -> (Tensor, Tensor)"
)


def soft_label_assign(
    logits: Tensor,
    predictions: Tensor,
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: Sequence[int],
    valid: Tensor | None = None,
    topk: int = 13,
    soft_center_radius: float = 3.0,
    iou_weight: float = 3.0,
) -> tuple[Tensor, Tensor]:
    """The assignment of mmdet's `DynamicSoftLabelAssigner` for a batch, in memory linear in the priors.

    Of equal costs the first wins, and a cost that is not finite never does. An object whose box is not
    finite, or whose label is no class, gets no prior.

    Args:
        logits: (B, N, C) class scores, before the sigmoid.
        predictions: (B, N, 5) decoded rotated boxes (cx, cy, w, h, angle), or (B, N, 4) horizontal ones.
        priors: (N, 3), each one's x, y and stride.
        boxes: (G, 5) or (G, 4), the objects of one image after another.
        labels: (G,), their classes.
        counts: How many objects each of the B images has.
        valid: (B, N) bool, the priors that take part. By default all do.
        topk: An object takes as many priors as its best `topk` IoUs add up to, or one. At most 32.
        soft_center_radius: The distance, in strides, that adds 1 to the cost. Each stride more is tenfold.
        iou_weight: The factor on the cost -log(IoU).

    Returns:
        (B, N) int64, with the object's number in its image from 1, or 0 for background; and (B, N) IoUs of
        the predictions with those objects, or 0.

    Example:
        >>> priors = torch.tensor([[2.0, 2, 4], [6, 2, 4]])
        >>> predictions = torch.tensor([[[0.0, 0, 4, 4], [2, 0, 8, 4]]])
        >>> boxes, labels = torch.tensor([[0.0, 0, 8, 4]]), torch.tensor([0])
        >>> soft_label_assign(torch.zeros(1, 2, 1), predictions, priors, boxes, labels, counts=[1])
        (tensor([[0, 1]]), tensor([[0.0000, 0.7500]]))
    """
    check_tensor("logits", logits, ("B", "N", "C"))
    images, count = logits.shape[:2]
    check_tensor("predictions", predictions, (images, count, "4 or 5"), like=logits)
    if predictions.shape[2] not in (4, 5):
        raise ValueError(f"predictions must have shape (B, N, 4 or 5), got {tuple(predictions.shape)}")
    check_tensor("priors", priors, (count, 3), like=logits)
    check_tensor("boxes", boxes, ("G", predictions.shape[2]), like=logits)
    check_tensor("labels", labels, (boxes.shape[0],), like=logits, dtypes=INDICES)
    check_counts("counts", counts, images, boxes.shape[0])
    if valid is not None:
        check_tensor("valid", valid, (images, count), like=logits, dtypes=[torch.bool])
    if check_number("iou_weight", iou_weight) < 0:
        raise ValueError(f"iou_weight must not be negative, got {iou_weight}")
    dtype = coordinate_dtype(logits, predictions, priors, boxes)
    return _soft_label(
        *(tensor.detach().to(dtype) for tensor in (logits, predictions, priors, boxes)),
        labels.long(),
        counts,
        valid,
        check_int("topk", topk, 1, MAX_TOPK),
        check_number("soft_center_radius", soft_center_radius),
        iou_weight + 0.0,
    )


def atss_assign(
    priors: Tensor,
    level_sizes: Sequence[int],
    boxes: Tensor,
    counts: Sequence[int],
    valid: Tensor | None = None,
    topk: int = 9,
) -> tuple[Tensor, Tensor]:
    """The assignment of mmrotate's `RotatedATSSAssigner` for a batch, in memory linear in the priors.

    Of priors at equal distances, and of objects with equal IoUs, the first wins.

    Args:
        priors: (N, 5) rotated boxes (cx, cy, w, h, angle), one level after another.
        level_sizes: How many priors each level has.
        boxes: (G, 5), the objects of one image after another.
        counts: How many objects each of the B images has.
        valid: (B, N) bool, the priors that take part. By default all do.
        topk: How many of each level's priors, the nearest, are an object's candidates. At most 32.

    Returns:
        (B, N) int64, with the object's number in its image from 1, or 0 for background; and (B, N) IoUs of
        the priors with those objects, or 0.

    Example:
        >>> priors = torch.tensor([[x, 0.0, 4, 4, 0] for x in (0, 4, 8)])
        >>> atss_assign(priors, [3], torch.tensor([[4.0, 0, 4, 2, 0]]), counts=[1])
        (tensor([[0, 1, 0]]), tensor([[0.0000, 0.5000, 0.0000]]))
    """
    check_tensor("priors", priors, ("N", 5))
    check_counts("level_sizes", level_sizes, None, priors.shape[0])
    check_tensor("boxes", boxes, ("G", 5), like=priors)
    check_counts("counts", counts, None, boxes.shape[0])
    if valid is not None:
        check_tensor("valid", valid, (len(counts), priors.shape[0]), like=priors, dtypes=[torch.bool])
    dtype = coordinate_dtype(priors, boxes)
    priors, boxes = priors.detach().to(dtype), boxes.detach().to(dtype)
    return _atss(priors, level_sizes, boxes, counts, valid, check_int("topk", topk, 1, MAX_TOPK))


@_soft_label.fake
@_atss.fake
def _(priors: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    shape = len(counts), priors.shape[0]
    return priors.new_empty(shape, dtype=torch.int64), priors.new_empty(shape)


_soft_label.plain(plain.soft_label_assign)
_atss.plain(plain.atss_assign)


def _pyramid(side: int, strides: Sequence[int]) -> list[Tensor]:
    """For each level of a square image, the x, y and stride of its cells."""
    ticks = [torch.arange(0.0, side, stride) for stride in strides]
    cells = [torch.cartesian_prod(tick, tick).flip(1) for tick in ticks]
    return [torch.cat([xy, torch.full((len(xy), 1), s)], 1) for xy, s in zip(cells, strides, strict=True)]


def _corners(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1)


@sample(soft_label_assign, large=dict(count=1024, counts=(500,), classes=15, masked=False))
def _(
    count: int = 72,
    counts: Sequence[int] = (7, 0, 4),
    classes: int = 3,
    horizontal: bool = False,
    masked: bool = True,
    **options: object,
) -> Arguments:
    """`count` is the side of the images."""
    priors = torch.cat(_pyramid(count, (8, 16, 32)))
    shape = len(counts), len(priors)
    centres = priors[:, :2] + uniform(-8, 8, *shape, 2)
    predictions = torch.cat([centres, uniform(12, 40, *shape, 2), uniform(-2, 2, *shape, 1)], 2)
    boxes = rotated(sum(counts), count)
    return dict(
        logits=uniform(-6, 2, *shape, classes),
        predictions=_corners(predictions) if horizontal else predictions,
        priors=priors,
        boxes=_corners(boxes) if horizontal else boxes,
        labels=torch.randint(classes, (len(boxes),)),
        counts=list(counts),
        valid=torch.rand(shape) < 0.9 if masked else None,
        **options,
    )


@sample(atss_assign, large=dict(count=1024, counts=(500,), masked=False))
def _(
    count: int = 72,
    counts: Sequence[int] = (7, 0, 4),
    strides: Sequence[int] = (8, 16, 32, 64, 128),
    masked: bool = True,
    **options: object,
) -> Arguments:
    """`count` is the side of the images."""
    levels = _pyramid(count, strides)
    x, y, stride = torch.cat(levels).unbind(1)
    # Equal sizes would make equal IoUs, between which rounding decides.
    sizes = stride * uniform(2, 4, 2, len(x))
    return dict(
        priors=torch.stack([x, y, *sizes, uniform(-2, 2, len(x))], 1),
        level_sizes=[len(level) for level in levels],
        boxes=rotated(sum(counts), count),
        counts=list(counts),
        valid=torch.rand(len(counts), len(x)) < 0.9 if masked else None,
        **options,
    )
