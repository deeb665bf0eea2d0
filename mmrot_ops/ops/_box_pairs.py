"""What the ops on two lists of boxes share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ..reference._loops import gradients
from ._autograd import register_gradient
from ._checks import check_tensor, coordinate_dtype
from ._library import define, plain_form


def checked_pair(
    boxes1: Tensor, boxes2: Tensor, columns: int, aligned: bool, names: tuple[str, str] = ("boxes1", "boxes2")
) -> tuple[Tensor, Tensor]:
    """Both lists, checked and in one dtype of at least float32."""
    check_tensor(names[0], boxes1, ("N", columns))
    check_tensor(names[1], boxes2, (boxes1.shape[0] if aligned else "M", columns), like=boxes1)
    if boxes1.dtype == boxes2.dtype == torch.float32:
        return boxes1, boxes2
    dtype = coordinate_dtype(boxes1, boxes2)
    return boxes1.to(dtype), boxes2.to(dtype)


def define_differentiable(name: str, arguments: str, form: Callable[..., Tensor]) -> OpOverload:
    """Declare `name(boxes1, boxes2, ...)` and its backward op, and connect them.

    The backward op takes the result's gradient, the same arguments, and which of the two gradients are
    wanted. One that is not comes back with no rows. `form` is the op in plain torch.
    """
    op = define(f"{name}({arguments}) -> Tensor")
    backward_op = define(
        f"{name}_backward(Tensor grad, {arguments}, bool for_first, bool for_second) -> (Tensor, Tensor)"
    )
    tensors = arguments.count("Tensor")

    @torch.library.register_fake(backward_op)
    def _(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        wanted = zip((boxes1, boxes2), rest[-2:], strict=True)
        return tuple(boxes.new_empty(boxes.shape[0] if on else 0, boxes.shape[1]) for boxes, on in wanted)

    plain_form(op)(form)

    @plain_form(backward_op)
    def _(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        found = gradients(lambda *boxes: form(*boxes, *rest[:-2]), [boxes1, boxes2], grad)
        return tuple((g if on else g[:0]).contiguous() for g, on in zip(found, rest[-2:], strict=True))

    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:tensors])
        ctx.options = inputs[tensors:]

    def backward(ctx: Any, saved: Sequence[Tensor], grad: Tensor) -> tuple[Tensor | None, ...]:
        for_first, for_second, *rest = ctx.needs_input_grad
        first, second = backward_op(grad, *saved, *ctx.options, for_first, for_second)
        return first if for_first else None, second if for_second else None, *[None] * len(rest)

    register_gradient(op, backward, setup_context)
    return op
