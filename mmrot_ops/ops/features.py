"""What the ops on feature maps share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .checks import coordinate_dtype


def is_channels_last(features: Tensor) -> bool:
    """Also true of a slice of a channels-last tensor. A tensor that fits both layouts is not."""
    return features.stride(1) == 1 and not features.is_contiguous()


def empty_features(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def as_features(values: Tensor, like: Tensor, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return values.to(like.dtype).contiguous(memory_format=layout)


def as_coordinates(values: Tensor, features: Tensor) -> Tensor:
    """Boxes or offsets in at least float32, but for those that our own kernels widen as they read."""
    if values.dtype == features.dtype and (features.is_cuda or features.is_cpu):
        return values
    return values.to(coordinate_dtype(features))


def deterministic() -> bool:
    return torch.are_deterministic_algorithms_enabled()
