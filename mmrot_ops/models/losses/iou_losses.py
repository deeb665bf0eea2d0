"""Losses of the form 1 - overlap, behind mmdet's loss interface."""

from typing import Any, ClassVar, Literal

import torch
from mmdet.structures.bbox import BaseBoxes, get_box_tensor
from torch import Tensor, nn

from ... import ops
from ...ops.checks import check_choice
from ...ops.iou_losses import REDUCTIONS
from ...registry import MODELS

_AVG_FACTOR_GUARD = 2.0**-23  # mmdet adds this before it divides


class _OverlapLoss(nn.Module):
    def __init__(self, eps: float = 1e-6, reduction: str = "mean", loss_weight: float = 1.0) -> None:
        super().__init__()
        check_choice("reduction", reduction, REDUCTIONS)
        self.eps = eps
        self.reduction = reduction
        self.loss_weight = loss_weight

    def forward(
        self,
        pred: Tensor | BaseBoxes,
        target: Tensor | BaseBoxes,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """The loss of decoded boxes.

        Args:
            pred: (N, K) boxes, or a batch of them.
            target: The same shape.
            weight: One per box, or one per coordinate, which are averaged.
            avg_factor: What "mean" divides by, in place of the number of boxes.
            reduction_override: "none", "mean" or "sum", in place of the module's own.
        """
        pred, target = get_box_tensor(pred), get_box_tensor(target)
        reduction = reduction_override or self.reduction
        if weight is not None and not weight.is_floating_point():
            weight = weight.float()
        if pred.dim() > 2 and pred.shape == target.shape:
            weight = None if weight is None else weight.flatten(0, pred.dim() - 2)
            loss = self.forward(pred.flatten(0, -2), target.flatten(0, -2), weight, avg_factor, reduction)
            return loss.view(pred.shape[:-1]) if loss.dim() else loss

        if avg_factor is None or reduction == "none":
            return self._loss(pred, target, weight, reduction, self.loss_weight)
        if reduction != "mean":
            raise ValueError(f"avg_factor needs the reduction 'mean' or 'none', got {reduction!r}")
        divisor = avg_factor + _AVG_FACTOR_GUARD
        # A compiled graph would be specialised on each value of the op's scale.
        if isinstance(divisor, Tensor) or torch.compiler.is_compiling():
            return self._loss(pred, target, weight, "sum", self.loss_weight) / divisor
        return self._loss(pred, target, weight, "sum", self.loss_weight / divisor)

    def _loss(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, scale: float
    ) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"reduction={self.reduction!r}, loss_weight={self.loss_weight}"


@MODELS.register_module()
class FusedGIoULoss(_OverlapLoss):
    """mmdet's `GIoULoss` in one op, for boxes (x1, y1, x2, y2).

    Args:
        eps: The union and the enclosing box count as at least this large.
        reduction: "none", "mean" or "sum".
        loss_weight: A factor on the result.
    """

    def _loss(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, scale: float
    ) -> Tensor:
        # With no positives mmdet returns a scalar even for "none". A graph's shapes cannot follow values.
        if reduction == "none" and weight is not None and not torch.compiler.is_compiling():
            reduction = "none" if (weight > 0).any() else "sum"
        return ops.giou_loss(pred, target, weight, reduction, scale, self.eps)


class _RotatedLoss(_OverlapLoss):
    overlap: ClassVar[Literal["giou", "diou"]]

    def __init__(
        self,
        eps: float = 1e-6,
        reduction: str = "mean",
        loss_weight: float = 1.0,
        mode: str = "linear",
        linear: bool = False,
    ) -> None:
        super().__init__(eps, reduction, loss_weight)
        if mode != "linear" and not linear:
            raise ValueError(
                f"{type(self).__name__} takes only mode='linear', got {mode!r}: its overlap can be negative, "
                "where a logarithm is undefined and a square would reward moving away"
            )

    def _loss(
        self, pred: Tensor, target: Tensor, weight: Tensor | None, reduction: str, scale: float
    ) -> Tensor:
        return ops.rotated_iou_loss(pred, target, weight, reduction, scale, self.overlap)


@MODELS.register_module()
class RotatedGIoULoss(_RotatedLoss):
    """1 - GIoU of rotated boxes (cx, cy, w, h, angle), which are enclosed in their convex hull.

    It takes the arguments of `RotatedIoULoss` by name, with "linear" as the only `mode`. `eps` has no effect.
    """

    overlap = "giou"


@MODELS.register_module()
class RotatedDIoULoss(_RotatedLoss):
    """1 - IoU + (distance of the centres / diagonal of the horizontal box around both)², for rotated boxes.

    It takes the arguments of `RotatedGIoULoss`.
    """

    overlap = "diou"
