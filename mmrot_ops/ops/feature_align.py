"""R3Det's rotated feature alignment."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ..reference.feature_align import rotated_feature_align as plain_align
from ..reference.loops import gradients
from .checks import check_choice, check_number, check_tensor
from .features import as_coordinates, as_features, deterministic, empty_features, is_channels_last
from .library import Op
from .samples import Arguments, pixel_boxes, sample

_BOXES = "Tensor boxes, float scale, bool corners, bool y_first, bool channels_last"
align = Op(f"feature_align(Tensor features, {_BOXES}) -> Tensor")
align_backward = Op(f"feature_align_backward(Tensor grad, {_BOXES}, bool deterministic) -> Tensor")


def rotated_feature_align(
    features: Tensor,
    boxes: Tensor,
    spatial_scale: float = 1 / 8,
    points: int = 1,
    box_order: Literal["xy", "yx"] = "xy",
) -> Tensor:
    """Add to each pixel the features at the centre of its box and, with `points=5`, at its corners.

    `features` is (N, C, H, W). `boxes` is (N, H, W, 5), (N, H·W, 5) or (N·H·W, 5): cx, cy, w, h in image
    pixels and a clockwise angle in radians. `box_order="yx"` reads the centre transposed, as mmcv does
    and as published R3Det weights expect.

    >>> rotated_feature_align(torch.ones(1, 1, 1, 2), torch.tensor([[0.0, 0, 8, 8, 0], [99, 0, 8, 8, 0]]))
    tensor([[[[2., 1.]]]])
    """
    check_tensor("features", features, ("N", "C", "H", "W"))
    boxes = boxes_per_pixel(boxes, features)
    check_number("spatial_scale", spatial_scale, positive=True)
    check_choice("points", points, (1, 5))
    check_choice("box_order", box_order, ("xy", "yx"))
    return align(features, boxes, spatial_scale, points == 5, box_order == "yx", is_channels_last(features))


def boxes_per_pixel(boxes: Tensor, features: Tensor) -> Tensor:
    """Check that there is a box for each pixel, and return them as (N·H·W, 5) coordinates."""
    n, _, h, w = features.shape
    shapes = {2: (n * h * w, 5), 3: (n, h * w, 5)}
    check_tensor("boxes", boxes, shapes.get(getattr(boxes, "ndim", 4), (n, h, w, 5)), features)
    return as_coordinates(boxes.detach(), features).reshape(n * h * w, 5)


@align.fake
def _(features: Tensor, channels_last: bool) -> Tensor:
    return empty_features(features, features.shape, channels_last)


@align.plain
def _plain(
    features: Tensor, boxes: Tensor, scale: float, corners: bool, y_first: bool, channels_last: bool
) -> Tensor:
    aligned = plain_align(features, boxes, scale, 5 if corners else 1, "yx" if y_first else "xy")
    return as_features(aligned, features, channels_last)


@align.gradient("features")
def _(grad: Tensor, boxes: Tensor, scale: float, corners: bool, y_first: bool, channels_last: bool) -> Tensor:
    return align_backward(grad, boxes, scale, corners, y_first, channels_last, deterministic())


@align_backward.fake
def _(grad: Tensor, channels_last: bool) -> Tensor:
    return empty_features(grad, grad.shape, channels_last)


@align_backward.plain
def _(grad: Tensor, boxes: Tensor, scale: float, corners: bool, y_first: bool, channels_last: bool) -> Tensor:
    def aligned(features: Tensor) -> Tensor:
        return _plain(features, boxes, scale, corners, y_first, channels_last)

    # The op is linear, so its gradient is the same at any features.
    return as_features(gradients(aligned, [torch.zeros_like(grad)], grad)[0], grad, channels_last)


@sample(rotated_feature_align, "features", large=dict(channels=256, size=(128, 128)))
def _(
    count: int = 2, channels: int = 5, size: Sequence[int] = (6, 7), points: int = 5, **options: object
) -> Arguments:
    features = torch.randn(count, channels, *size)
    return dict(features=features, boxes=pixel_boxes(count, *size), points=points, **options)
