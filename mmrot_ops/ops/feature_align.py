"""R3Det's rotated feature alignment."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import reference
from ..reference._loops import gradients
from ._autograd import register_gradient
from ._checks import check_choice, check_number, check_tensor
from ._features import as_coordinates, as_features, deterministic, empty_features, is_channels_last
from ._library import define, plain_form

_BOXES = "Tensor boxes, float scale, bool corners, bool y_first, bool channels_last"
align = define(f"feature_align(Tensor features, {_BOXES}) -> Tensor")
align_backward = define(f"feature_align_backward(Tensor grad, {_BOXES}, bool deterministic) -> Tensor")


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


@torch.library.register_fake(align)
def _(features: Tensor, *rest: Any) -> Tensor:
    return empty_features(features, features.shape, channels_last=rest[-1])


@torch.library.register_fake(align_backward)
def _(grad: Tensor, *rest: Any) -> Tensor:
    return empty_features(grad, grad.shape, channels_last=rest[-2])


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    _, boxes, *ctx.options = inputs
    ctx.save_for_backward(boxes)


def _backward(ctx: Any, saved: Sequence[Tensor], grad: Tensor) -> tuple:
    return align_backward(grad, *saved, *ctx.options, deterministic()), *[None] * 5


register_gradient(align, _backward, _save)


@plain_form(align)
def _plain(
    features: Tensor, boxes: Tensor, scale: float, corners: bool, y_first: bool, channels_last: bool
) -> Tensor:
    aligned = reference.rotated_feature_align(
        features, boxes, scale, 5 if corners else 1, "yx" if y_first else "xy"
    )
    return as_features(aligned, features, channels_last)


@plain_form(align_backward)
def _(grad: Tensor, *rest: Any) -> Tensor:
    # The op is linear, so its gradient is the same at any features.
    found = gradients(lambda features: _plain(features, *rest[:-1]), [torch.zeros_like(grad)], grad)
    return as_features(found[0], grad, channels_last=rest[-2])
