"""The focal loss of one-against-all classifiers."""

from typing import Literal

import torch
from torch import Tensor

from ..reference.iou_losses import mean_of_rows
from ..reference.sigmoid_focal_loss import sigmoid_focal_loss as plain_loss
from .checks import INDICES, check_choice, check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, sample

_loss = Op(
    "sigmoid_focal_loss(Tensor input, Tensor target, Tensor? weight, float gamma, float alpha) -> Tensor"
)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> Tensor:
    """With p = sigmoid(input): -α (1 - p)^γ ln p in the target's column, -(1 - α) p^γ ln(1 - p) elsewhere.

    Args:
        input: Logits, (N, C). The loss is differentiable in these alone.
        target: Classes, (N,). C, or a negative number, is background. A larger one raises on the CPU, and
            makes its row NaN on other devices.
        weight: (C,). Scales each row by its target's weight. Background has the weight 1.
        reduction: "none" gives (N, C). "mean" divides the sum by N, not by N * C, and is 0 for no rows.

    Returns:
        The loss, in float64 if `input` is and otherwise in float32.

    Example:
        >>> sigmoid_focal_loss(torch.zeros(1, 2), torch.tensor([0]), reduction="none")
        tensor([[0.0433, 0.1300]])
    """
    check_tensor("input", input, ("N", "C"))
    check_tensor("target", target, (input.shape[0],), like=input, dtypes=INDICES)
    check_number("alpha", alpha)
    if check_number("gamma", gamma) < 0:
        raise ValueError(f"gamma must not be negative, got {gamma}")
    check_choice("reduction", reduction, ("none", "mean", "sum"))
    if weight is not None:
        check_tensor("weight", weight, (input.shape[1],), like=input)
        weight = weight.detach().to(coordinate_dtype(input))
    loss = _loss(input, target.long(), weight, gamma, alpha)
    if reduction == "none":
        return loss
    return mean_of_rows(loss) if reduction == "mean" else loss.sum()


@_loss.fake
def _(input: Tensor) -> Tensor:
    return input.new_empty(input.shape, dtype=coordinate_dtype(input))


@_loss.plain
def _(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    return plain_loss(input.to(coordinate_dtype(input)), target, gamma, alpha, weight, "none")


_loss.backward("input")


@sample(sigmoid_focal_loss, "input", large=dict(count=200_000, classes=15, reduction="mean"))
def _(count: int = 9, classes: int = 5, **options: object) -> Arguments:
    weight, input = torch.rand(classes), 4 * torch.randn(count, classes)
    target = torch.randint(-1, classes + 1, (count,))
    return dict(input=input, target=target, weight=weight, reduction="none") | options
