"""CARAFE upsampling."""

import torch
from torch import Tensor

from ..reference.carafe import carafe as plain_carafe
from .checks import check_int, check_tensor
from .features import as_features, empty_features, is_channels_last
from .library import Op
from .samples import Arguments, sample

MAX_KERNEL, MAX_SCALE = 31, 32
MAX_PRODUCT = 96  # The CPU keeps a padded plane for each tap of each new pixel, however small the map.

_carafe = Op(
    "carafe(Tensor features, Tensor masks, int kernel_size, int group_size, int scale_factor, "
    "bool channels_last) -> Tensor"
)


def carafe(features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int) -> Tensor:
    """Enlarge a map: each new pixel is a weighted sum of the window around the pixel that it comes from.

    Args:
        features: (N, C, H, W). Pixels outside the map are zero.
        masks: (N, group_size * kernel_size², H * scale_factor, W * scale_factor). For each group, the
            window's weights row by row. They are rounded to the dtype of `features`.
        kernel_size: The window's side: odd, and at most 31.
        group_size: The number of groups of channels, each with masks of its own.
        scale_factor: At most 32, and times `kernel_size` at most 96.

    Returns:
        (N, C, H * scale_factor, W * scale_factor) in the dtype and layout of `features`, differentiable in
        both tensors.

    Example:
        >>> carafe(torch.tensor([[[[3.0, 6.0]]]]), torch.full((1, 9, 1, 2), 1 / 9), 3, 1, 1)
        tensor([[[[1., 1.]]]])
    """
    check_tensor("features", features, ("N", "C", "H", "W"))
    n, c, h, w = features.shape
    if check_int("kernel_size", kernel_size, 1, MAX_KERNEL) % 2 == 0:
        raise ValueError(f"kernel_size must be odd, got {kernel_size}")
    if c % check_int("group_size", group_size, 1):
        raise ValueError(f"group_size must divide the {c} channels of features, got {group_size}")
    if (product := check_int("scale_factor", scale_factor, 1, MAX_SCALE) * kernel_size) > MAX_PRODUCT:
        raise ValueError(f"kernel_size × scale_factor must be at most {MAX_PRODUCT}, got {product}")
    check_tensor(
        "masks", masks, (n, group_size * kernel_size**2, h * scale_factor, w * scale_factor), features
    )
    settings = kernel_size, group_size, scale_factor, is_channels_last(features)
    return _carafe(features, masks.to(features.dtype), *settings)


@_carafe.fake
def _(features: Tensor, masks: Tensor, channels_last: bool) -> Tensor:
    return empty_features(features, (*features.shape[:2], *masks.shape[2:]), channels_last)


@_carafe.plain
def _(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int, channels_last: bool
) -> Tensor:
    result = plain_carafe(features, masks, kernel_size, group_size, scale_factor)
    return as_features(result, features, channels_last)


carafe_backward = _carafe.backward("features", "masks")


@sample(carafe, "features", "masks", large=dict(count=2, channels=256, size=(50, 84)))
def _(
    count: int = 2,
    channels: int = 6,
    size: tuple[int, int] = (5, 7),
    kernel_size: int = 5,
    group_size: int = 1,
    scale_factor: int = 2,
) -> Arguments:
    masks = torch.rand(count, group_size * kernel_size**2, size[0] * scale_factor, size[1] * scale_factor)
    settings = dict(kernel_size=kernel_size, group_size=group_size, scale_factor=scale_factor)
    return dict(features=torch.randn(count, channels, *size), masks=masks, **settings)
