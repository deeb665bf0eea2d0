"""The focal loss of one-against-all classifiers."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import reference
from ..reference._loops import gradients
from ..reference.iou_losses import mean_of_rows
from ._autograd import register_gradient
from ._checks import INDICES, check_choice, check_number, check_tensor, coordinate_dtype
from ._library import define, plain_form

_ARGUMENTS = "Tensor input, Tensor target, Tensor? weight, float gamma, float alpha"
_forward = define(f"sigmoid_focal_loss({_ARGUMENTS}) -> Tensor")
_backward = define(f"sigmoid_focal_loss_backward(Tensor grad, {_ARGUMENTS}) -> Tensor")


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
    loss = _forward(input, target.long(), weight, gamma, alpha)
    if reduction == "none":
        return loss
    return mean_of_rows(loss) if reduction == "mean" else loss.sum()


@torch.library.register_fake(_forward)
def _(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    return input.new_empty(input.shape, dtype=coordinate_dtype(input))


@torch.library.register_fake(_backward)
def _(
    grad: Tensor, input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float
) -> Tensor:
    return input.new_empty(input.shape)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.gamma, ctx.alpha = inputs[3:]


def _gradient(ctx: Any, saved: Sequence[Tensor], grad: Tensor) -> tuple[Tensor, None, None, None, None]:
    return _backward(grad, *saved, ctx.gamma, ctx.alpha), None, None, None, None


register_gradient(_forward, _gradient, _save)


@plain_form(_forward)
def _plain(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    return reference.sigmoid_focal_loss(
        input.to(coordinate_dtype(input)), target, gamma, alpha, weight, "none"
    )


@plain_form(_backward)
def _(grad: Tensor, input: Tensor, *rest: Any) -> Tensor:
    return gradients(lambda input: _plain(input, *rest), [input], grad)[0]
