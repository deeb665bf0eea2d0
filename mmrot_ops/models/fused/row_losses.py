"""Sums a stock loss over the rows of a whole batch.

Given weights, most stock losses ask the device whether any is positive. So each is called without weights
and without a reduction, and both are applied here.
"""

import torch
from torch import Tensor, nn

from ... import ops
from ...ops.checks import coordinate_dtype

_GUARD = 2.0**-23  # mmdet adds this before it divides

# In these a row's loss depends on that row alone.
_ROW_WISE = {
    "mmdet": {"FocalLoss", "CrossEntropyLoss", "L1Loss", "SmoothL1Loss", "BalancedL1Loss", "MSELoss"}
    | {"IoULoss", "BoundedIoULoss", "GIoULoss", "DIoULoss", "CIoULoss", "EIoULoss"},
    "mmrotate": {"GDLoss", "KFLoss", "RotatedIoULoss"},
    "mmrot_ops": {"FusedGIoULoss", "RotatedGIoULoss", "RotatedDIoULoss"},
}


def is_row_wise(loss: nn.Module) -> bool:
    """Whether the sums below stand for the loss. A subclass may do anything, and so does not count."""
    kind = type(loss)
    return (
        kind.__name__ in _ROW_WISE.get(kind.__module__.partition(".")[0], ())
        and loss.reduction == "mean"
        and getattr(loss, "ignore_index", None) is None
        and not getattr(loss, "activated", False)
    )


def class_loss(loss: nn.Module, scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum over (..., C) logits."""
    scores, labels = scores.flatten(0, -2), labels.flatten()
    options = vars(loss)
    if type(loss).__name__ == "FocalLoss":
        rows = ops.sigmoid_focal_loss(scores, labels, options["gamma"], options["alpha"], reduction="none")
        return (rows * weights.reshape(-1, 1)).sum() * options["loss_weight"]
    if options.get("use_sigmoid"):
        labels = labels[:, None] == torch.arange(scores.shape[1], device=scores.device)
    rows = loss(scores.to(coordinate_dtype(scores)), labels, reduction_override="none")
    return (_columns(rows) * weights.reshape(-1, 1)).sum()


def box_loss(
    loss: nn.Module,
    predicted: Tensor,
    target: Tensor,
    positive: Tensor,
    weight: Tensor | None = None,
    **others: Tensor,
) -> Tensor:
    """The sum over the positive ones of (..., K) rows. The rest may hold anything, and get no gradient.

    `weight` has one number for each row. `others` are further rows, which the loss takes by keyword.
    """
    positive = positive.reshape(-1, 1)

    def harmless(rows: Tensor) -> Tensor:
        return torch.where(positive, rows.flatten(0, -2).to(coordinate_dtype(rows)), 1)

    others = {name: harmless(rows) for name, rows in others.items()}
    rows = _columns(loss(harmless(predicted), harmless(target), reduction_override="none", **others))
    return torch.where(positive, rows if weight is None else rows * weight.reshape(-1, 1), 0).sum()


def average(total: Tensor, factor: Tensor) -> Tensor:
    """As mmdet divides by its `avg_factor`."""
    return total / (factor.to(total.dtype) + _GUARD)


def _columns(losses: Tensor) -> Tensor:
    return losses[:, None] if losses.dim() == 1 else losses
