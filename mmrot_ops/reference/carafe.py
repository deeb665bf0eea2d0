"""Content-aware reassembly of features (Wang et al., 2019, equation 3)."""

import itertools

import torch
from torch import Tensor

from .sampling import in_format_of

__all__ = ["carafe"]


def carafe(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    n, c, h, w = features.shape
    dtype = torch.promote_types(features.dtype, torch.float32)
    padded = torch.nn.functional.pad(features.to(dtype), [kernel_size // 2] * 4)
    padded = padded.reshape(n, group_size, c // group_size, padded.shape[2], 1, padded.shape[3], 1)
    weights = masks.to(dtype).reshape(n, group_size, kernel_size**2, h, scale_factor, w, scale_factor)
    result = padded.new_zeros(())
    for tap, (i, j) in enumerate(itertools.product(range(kernel_size), repeat=2)):
        result = result + weights[:, :, tap : tap + 1] * padded[:, :, :, i : i + h, :, j : j + w]
    return in_format_of(result.reshape(n, c, h * scale_factor, w * scale_factor), features)
