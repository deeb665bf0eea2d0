"""Losses of the form 1 - overlap."""

from torch import Tensor

from .box_giou import giou
from .box_iou_rotated import box_iou_rotated

__all__ = ["giou_loss", "rotated_iou_loss"]


def giou_loss(
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    scale: float = 1.0,
    eps: float = 1e-6,
) -> Tensor:
    return scale * _reduced(1 - giou(pred, target, False, eps), weight, reduction)


def rotated_iou_loss(
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    scale: float = 1.0,
    mode: str = "giou",
) -> Tensor:
    return scale * _reduced(1 - box_iou_rotated(pred, target, mode, aligned=True), weight, reduction)


def mean_of_rows(losses: Tensor) -> Tensor:
    """0 for no rows. The clamp is on a tensor because an export assumes that a dynamic size is positive."""
    return losses.sum() / losses.new_full((), losses.shape[0]).clamp(min=1)


def _reduced(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is not None:
        losses = losses * (weight if weight.dim() == 1 else weight.mean(1))
    if reduction == "none":
        return losses
    return mean_of_rows(losses) if reduction == "mean" else losses.sum()
