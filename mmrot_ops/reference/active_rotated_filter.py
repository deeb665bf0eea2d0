"""Rotated copies of a convolution filter."""

import torch
from torch import Tensor

__all__ = ["active_rotated_filter"]


def active_rotated_filter(input: Tensor, indices: Tensor) -> Tensor:
    outputs, inputs, orientations, height, width = input.shape
    size, rotations = orientations * height * width, indices.shape[3]
    positions = torch.arange(1, size + 1, device=input.device)
    moves = indices.flatten(0, 2).clamp(1, size)[..., None] == positions  # (from, rotation, to)
    rotated = torch.einsum("abf,frt->arbt", input.flatten(2), moves.to(input.dtype))
    return rotated.reshape(outputs * rotations, inputs * orientations, height, width)
