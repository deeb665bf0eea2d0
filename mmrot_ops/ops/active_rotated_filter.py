"""Rotated copies of a convolution filter."""

from typing import Any

import torch
from torch import Tensor

from .checks import INDICES, check_tensor
from .library import Op
from .samples import Arguments, sample

# From (Co, Ci, size) to (Co · R, Ci, size) or, as its transpose, back. `indices` is (size, R).
rotate = Op("active_rotated_filter(Tensor filters, Tensor indices, bool transpose) -> Tensor")


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    """Expand each filter into its R rotations, as the oriented convolution of S2A-Net does.

    Args:
        input: Filters, (Co, Ci, O, kh, kw), with O orientations.
        indices: (O, kh, kw, R). Where each weight goes in each rotation, as a position in the flattened
            (O, kh, kw) that counts from 1. An entry out of range raises on the CPU. Where that check would
            make the host wait or break a graph, the entry is clamped.

    Returns:
        (Co * R, Ci * O, kh, kw), differentiable in `input`.

    Example:
        >>> swap = torch.tensor([[[[1, 2], [2, 1]]]])
        >>> active_rotated_filter(torch.tensor([5.0, 7]).view(1, 1, 1, 1, 2), swap).flatten(1)
        tensor([[5., 7.],
                [7., 5.]])
    """
    check_tensor("input", input, ("Co", "Ci", "O", "kh", "kw"))
    outputs, inputs, orientations, height, width = input.shape
    check_tensor("indices", indices, (orientations, height, width, "R"), like=input, dtypes=INDICES)
    size, rotations = orientations * height * width, indices.shape[3]
    shape = (outputs * rotations, inputs * orientations, height, width)
    if rotations == 0:
        return input[:0].reshape(shape)
    if torch.compiler.is_compiling():
        indices = indices.clamp(1, size)
    try:
        return rotate(input.flatten(2), indices.flatten(0, 2), False).view(shape)
    except RuntimeError:  # The CPU's kernel checks the indices.
        if indices.is_cpu and len(wrong := indices[indices != indices.clamp(1, size)]):
            raise ValueError(f"indices must be between 1 and {size}, got {int(wrong[0])}") from None
        raise


@rotate.fake
def _(filters: Tensor, indices: Tensor, transpose: bool) -> Tensor:
    count, rotations = filters.shape[0], indices.shape[1]
    return filters.new_empty(count // rotations if transpose else count * rotations, *filters.shape[1:])


@rotate.plain
def _(filters: Tensor, indices: Tensor, transpose: bool) -> Tensor:
    size, rotations = indices.shape
    copies = (
        filters.unflatten(0, (-1, rotations)) if transpose else filters[:, None].expand(-1, rotations, -1, -1)
    )
    places = (indices.clamp(1, size).long() - 1).T[:, None].expand(copies.shape)
    if transpose:
        return copies.gather(3, places).sum(1).contiguous()
    return copies.new_zeros(copies.shape).scatter(3, places, copies).flatten(0, 1)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.transpose = inputs[2]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return rotate(grad, *ctx.saved_tensors, not ctx.transpose), None, None


# Not `Op.gradient`, since this op has derivatives of every order.
torch.library.register_autograd(rotate.overload, _backward, setup_context=_save)


@sample(active_rotated_filter, "input", large=dict(count=32, inputs=256))
def _(count: int = 3, inputs: int = 2, orientations: int = 1, rotations: int = 8) -> Arguments:
    indices = torch.rand(orientations * 9, rotations).argsort(0).int() + 1
    return dict(
        input=torch.randn(count, inputs, orientations, 3, 3),
        indices=indices.reshape(orientations, 3, 3, rotations),
    )
