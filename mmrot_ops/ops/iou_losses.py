"""Losses of the form 1 - overlap. Each is one kernel forward and one backward, reduction included."""

import torch
from torch import Tensor
from torch._ops import OpOverload

from .. import reference
from ._box_pairs import checked_pair, define_differentiable
from ._checks import check_choice, check_number, check_tensor
from .box_iou_rotated import MODES

REDUCTIONS = ("none", "sum", "mean")  # in the kernels' order


def _plain_giou(
    pred: Tensor, target: Tensor, weight: Tensor | None, eps: float, scale: float, reduction: int
) -> Tensor:
    return reference.giou_loss(pred, target, weight, REDUCTIONS[reduction], scale, eps)


def _plain_rotated(
    pred: Tensor, target: Tensor, weight: Tensor | None, mode: int, scale: float, reduction: int
) -> Tensor:
    return reference.rotated_iou_loss(pred, target, weight, REDUCTIONS[reduction], scale, MODES[mode])


_ARGUMENTS = "Tensor pred, Tensor target, Tensor? weight, {}, float scale, int reduction"
_giou_loss = define_differentiable("giou_loss", _ARGUMENTS.format("float eps"), _plain_giou)
_rotated_iou_loss = define_differentiable("rotated_iou_loss", _ARGUMENTS.format("int mode"), _plain_rotated)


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
    """
    check_choice("mode", mode, MODES)
    return _loss(_rotated_iou_loss, 5, pred, target, weight, MODES.index(mode), scale, reduction)


def _loss(
    op: OpOverload,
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


@torch.library.register_fake(_giou_loss)
@torch.library.register_fake(_rotated_iou_loss)
def _(
    pred: Tensor, target: Tensor, weight: Tensor | None, option: float, scale: float, reduction: int
) -> Tensor:
    return pred.new_empty(() if reduction else pred.shape[:1])
