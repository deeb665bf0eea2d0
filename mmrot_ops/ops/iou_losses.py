"""Losses of the form 1 - overlap. Each is one kernel forward and one backward, reduction included."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from ..reference.iou_losses import giou_loss as plain_giou_loss
from ..reference.iou_losses import rotated_iou_loss as plain_rotated_iou_loss
from ._box_pairs import WANTED, checked_pair
from .box_iou_rotated import MODES
from .checks import check_choice, check_number, check_tensor
from .library import Op
from .samples import Arguments, horizontal, rotated, sample

REDUCTIONS = ("none", "sum", "mean")  # in the kernels' order

_BOXES = "Tensor pred, Tensor target, Tensor? weight"
_giou_loss = Op(f"giou_loss({_BOXES}, float eps, float scale, int reduction) -> Tensor")
_rotated_iou_loss = Op(f"rotated_iou_loss({_BOXES}, int mode, float scale, int reduction) -> Tensor")


def giou_loss(
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    scale: float = 1.0,
    eps: float = 1e-6,
) -> Tensor:
    """scale * weight * (1 - GIoU) of aligned horizontal boxes, with mmdet's values and gradients.

    Args:
        pred: (N, 4), as (x1, y1, x2, y2).
        target: (N, 4).
        weight: (N,), or (N, 4), of which each row is averaged.
        reduction: "none", "sum", or "mean", which divides by N and is 0 for no boxes.
        scale: A factor on the result.
        eps: The union and the enclosing box count as at least this large.

    Returns:
        A scalar, or (N,) for "none". It is float64 if a box is, and otherwise float32.

    Example:
        >>> giou_loss(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 1, 3, 3]]))  # 1 - (1/7 - 2/9)
        tensor(1.0794)
    """
    if check_number("eps", eps) < 0:
        raise ValueError(f"eps must not be negative, got {eps}")
    return _loss(_giou_loss, 4, pred, target, weight, eps, scale, reduction)


def rotated_iou_loss(
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    scale: float = 1.0,
    mode: str = "giou",
) -> Tensor:
    """scale * weight * (1 - overlap) of aligned rotated boxes.

    Args:
        pred: (N, 5), as (cx, cy, w, h, clockwise angle in radians).
        target: (N, 5).
        weight: (N,), or (N, 5), of which each row is averaged.
        reduction: "none", "sum", or "mean", which divides by N and is 0 for no boxes.
        scale: A factor on the result.
        mode: The overlap, as in `box_iou_rotated`: "giou", "diou", "iou" or "iof".

    Returns:
        A scalar, or (N,) for "none". It is float64 if a box is, and otherwise float32.

    Example:
        >>> rotated_iou_loss(torch.tensor([[0, 0, 52, 9, 1.1]]), torch.tensor([[0, 0, 13, 9, 1.1]]))
        tensor(0.7500)
    """
    check_choice("mode", mode, MODES)
    return _loss(_rotated_iou_loss, 5, pred, target, weight, MODES.index(mode), scale, reduction)


def _loss(
    op: Op,
    columns: int,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None,
    option: float,
    scale: float,
    reduction: str,
) -> Tensor:
    check_choice("reduction", reduction, REDUCTIONS)
    check_number("scale", scale)
    pred, target = checked_pair(pred, target, columns, True, ("pred", "target"))
    if weight is None:
        return op(pred, target, None, option, scale, REDUCTIONS.index(reduction))

    per_box = not isinstance(weight, Tensor) or weight.dim() < 2
    check_tensor("weight", weight, pred.shape[:1] if per_box else pred.shape, like=pred)
    weight = weight if weight.dtype == pred.dtype else weight.to(pred.dtype)
    if not weight.requires_grad:
        return op(pred, target, weight, option, scale, REDUCTIONS.index(reduction))

    # The kernels give the weights no gradient.
    losses = op(pred, target, None, option, scale, 0) * (weight if per_box else weight.mean(1))
    if reduction == "none":
        return losses
    return losses.sum() / (torch.sym_max(losses.shape[0], 1) if reduction == "mean" else 1)


@_giou_loss.fake
@_rotated_iou_loss.fake
def _(pred: Tensor, reduction: int) -> Tensor:
    return pred.new_empty(() if reduction else pred.shape[:1])


@_giou_loss.plain
def _(
    pred: Tensor, target: Tensor, weight: Tensor | None, eps: float, scale: float, reduction: int
) -> Tensor:
    return plain_giou_loss(pred, target, weight, REDUCTIONS[reduction], scale, eps)


@_rotated_iou_loss.plain
def _(pred: Tensor, target: Tensor, weight: Tensor | None, mode: int, scale: float, reduction: int) -> Tensor:
    return plain_rotated_iou_loss(pred, target, weight, REDUCTIONS[reduction], scale, MODES[mode])


_giou_loss.backward("pred", "target", flags=WANTED)
_rotated_iou_loss.backward("pred", "target", flags=WANTED)


def _regression(
    shapes: Callable[[int], Tensor],
    count: int = 21,
    weights: Sequence[int] | None = (),
    scale: float = 21.0,
    **options: object,
) -> Arguments:
    """`weights` is the shape of one box's weights. A run of them is zero, as in a dense head."""
    weight = None if weights is None else torch.rand(count, *weights)
    if weight is not None:
        weight[count // 4 : count // 2] = 0
    return dict(pred=shapes(count), target=shapes(count), weight=weight, scale=scale, **options)


sample(giou_loss, "pred", "target", large=dict(count=200_000))(partial(_regression, horizontal))
sample(rotated_iou_loss, "pred", "target", large=dict(count=200_000))(partial(_regression, rotated))
