"""Rotated copies of a convolution filter. One scatter does it, so there is no kernel."""

import torch
from torch import Tensor

from .checks import INDICES, check_tensor
from .samples import Arguments, sample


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
    if not indices.is_cpu or torch.compiler.is_compiling():
        indices = indices.clamp(1, size)
    shape = (outputs, rotations, inputs, size)
    destinations = (indices.long() - 1).flatten(0, 2).T[:, None].expand(shape)
    try:
        rotated = input.new_zeros(shape).scatter_(3, destinations, input.flatten(2)[:, None].expand(shape))
    except RuntimeError:  # The CPU's scatter checks its indices.
        if len(wrong := indices[indices != indices.clamp(1, size)]):
            raise ValueError(f"indices must be between 1 and {size}, got {int(wrong[0])}") from None
        raise
    return rotated.view(outputs * rotations, inputs * orientations, height, width)


@sample(active_rotated_filter, "input", large=dict(count=32, inputs=256))
def _(count: int = 3, inputs: int = 2, orientations: int = 1, rotations: int = 8) -> Arguments:
    indices = torch.rand(orientations * 9, rotations).argsort(0).int() + 1
    return dict(
        input=torch.randn(count, inputs, orientations, 3, 3),
        indices=indices.reshape(orientations, 3, 3, rotations),
    )
