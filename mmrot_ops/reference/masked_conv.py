"""A convolution at chosen pixels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .sampling import in_format_of

__all__ = ["masked_conv2d"]


def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
) -> Tensor:
    windows = torch.nn.functional.unfold(features, weight.shape[2:], padding=padding, stride=stride)  # type: ignore[arg-type]
    result = (weight.flatten(1) @ windows).unflatten(2, mask.shape[1:])
    if bias is not None:
        result = result + bias[:, None, None]
    return in_format_of(torch.where(mask[:, None] > 0, result, 0), features)
