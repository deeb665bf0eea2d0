"""Gives an op its first derivative, and makes the second raise."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only


class _FirstOrderOnly(torch.autograd.Function):
    """Ties a gradient to all that it depends on, so that differentiating it by any of those raises."""

    @staticmethod
    def forward(gradient: Tensor, op: OpOverload, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.op = inputs[1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise NotImplementedError(
            f"{ctx.op.name()} has no second derivative. For one, use the function in mmrot_ops.reference."
        )


def register_gradient(op: OpOverload, backward: Callable[..., tuple], save: Callable[..., None]) -> None:
    """`backward` takes the context, its saved tensors and the outputs' gradients.

    `save` must save every input that a gradient depends on.
    """

    def first_order(ctx: Any, *grads: Tensor) -> tuple:
        saved: Sequence[Tensor | None] = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return backward(ctx, saved, *grads)
        with torch.no_grad():
            found = backward(ctx, saved, *grads)
        return tree_map_only(Tensor, lambda result: _FirstOrderOnly.apply(result, op, *saved, *grads), found)

    torch.library.register_autograd(op, first_order, setup_context=save)
