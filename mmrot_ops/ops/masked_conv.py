"""The masked convolution of guided anchoring."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .checks import FLOATS, INDICES, check_pair, check_tensor
from .deform_conv import output_size
from .samples import Arguments, sample


def masked_conv2d(
    features: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int | Sequence[int] = 0,
    stride: int | Sequence[int] = 1,
) -> Tensor:
    """A convolution where `mask` is positive, and zero elsewhere.

    It is torch's convolution of the whole map: to list the chosen pixels, the host would wait for the device.

    Args:
        features: (N, C, H, W).
        mask: (N, Ho, Wo), the size of the result.
        weight: (Co, C, kh, kw).
        bias: (Co,) or None.

    Returns:
        (N, Co, Ho, Wo), differentiable in `features`, `weight` and `bias`.

    Example:
        >>> ones = torch.ones(1, 1, 1, 3)
        >>> masked_conv2d(ones, torch.tensor([[[True, True, False]]]), ones, None, padding=(0, 1))
        tensor([[[[2., 3., 0.]]]])
    """
    check_tensor("features", features, ("N", "C", "H", "W"))
    check_tensor("weight", weight, ("Co", features.shape[1], "kh", "kw"), like=features)
    if weight.numel() == 0 or 0 in features.shape[2:]:
        raise ValueError(
            f"weight and each map of features must not be empty, got {weight.shape}, {features.shape}"
        )
    if bias is not None:
        check_tensor("bias", bias, (weight.shape[0],), like=features)
        bias = bias.to(features.dtype)
    stride, padding = check_pair("stride", stride, 1), check_pair("padding", padding, 0)
    size = output_size(features, weight, stride, padding, (1, 1))
    if min(size) < 1:
        raise ValueError(
            f"weight is larger than features with their padding: {weight.shape}, {features.shape}"
        )
    dtypes = (torch.bool, torch.uint8, *INDICES, *FLOATS)
    check_tensor("mask", mask, (features.shape[0], *size), like=features, dtypes=dtypes)
    result = torch.conv2d(features, weight.to(features.dtype), bias, stride, padding)
    return result.masked_fill_(~(mask[:, None] > 0), 0)


@sample(
    masked_conv2d,
    "features",
    "weight",
    "bias",
    large=dict(count=1, channels=256, outputs=80, size=(100, 168), stride=1),
)
def _(
    count: int = 1, channels: int = 4, outputs: int = 3, size: tuple[int, int] = (6, 7), stride: int = 2
) -> Arguments:
    return dict(
        features=torch.randn(count, channels, *size),
        mask=torch.rand(count, *[(side - 1) // stride + 1 for side in size]) < 0.3,
        weight=torch.randn(outputs, channels, 3, 3),
        bias=torch.randn(outputs),
        padding=1,
        stride=stride,
    )
