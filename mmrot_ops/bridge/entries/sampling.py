"""RoI pooling and rotated feature alignment. Each backward entry calls the backward op directly."""

from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...ops import feature_align, orientations
from ...ops.checks import check_tensor, coordinate_dtype
from ...ops.features import deterministic, is_channels_last
from ...ops.roi_align import Placement, checked_placement, offset_backward, pool_backward, pool_max

__all__ = [
    "deform_roi_pool_backward",
    "deform_roi_pool_forward",
    "riroi_align_rotated_backward",
    "riroi_align_rotated_forward",
    "roi_align_backward",
    "roi_align_forward",
    "roi_align_rotated_backward",
    "roi_align_rotated_forward",
    "rotated_feature_align_backward",
    "rotated_feature_align_forward",
]

MAX, AVERAGE = 0, 1  # mmcv's pool_mode


def _placement(
    cells: Tensor,
    rois: Tensor,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = True,
    clockwise: bool = True,
    offset: Tensor | None = None,
    gamma: float = 0.0,
    **output_size: int,
) -> Placement:
    """The arguments that the pooling ops share. `cells` is the output or its gradient, and has the size."""
    return checked_placement(
        cells, rois, None, cells.shape[2:], [spatial_scale], sampling_ratio, aligned, clockwise, offset, gamma
    )


def _scatter(grad: Tensor, grad_input: Tensor, placement: Placement, argmax: Tensor | None = None) -> None:
    layout = is_channels_last(grad_input)
    grad_input.copy_(pool_backward(grad, grad_input.shape, argmax, *placement, layout, deterministic())[0])


def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    *,
    pool_mode: int,
    **options: Any,
) -> None:
    if pool_mode == AVERAGE:
        scale, ratio, aligned = options["spatial_scale"], options["sampling_ratio"], options["aligned"]
        output.copy_(ops.roi_align(input, rois, output.shape[2:], scale, ratio, "avg", aligned))
        return
    check_tensor("rois", rois, ("K", 5), input)
    pooled, argmax = pool_max([input], *_placement(output, rois, **options), False)
    output.copy_(pooled)
    # The wrapper's buffers have the features' dtype, and half precision would misplace the gradient.
    argmax_x.data, argmax_y.data = argmax.unbind(-1)


def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    *,
    pool_mode: int,
    **options: Any,
) -> None:
    argmax = torch.stack([argmax_x, argmax_y], -1).to(coordinate_dtype(grad)) if pool_mode == MAX else None
    _scatter(grad, grad_input, _placement(grad, rois, **options), argmax)


def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, output: Tensor, *, pooled_height: int, pooled_width: int, **options: Any
) -> None:
    output.copy_(ops.roi_align_rotated(input, rois, (pooled_height, pooled_width), **options))


def roi_align_rotated_backward(grad: Tensor, rois: Tensor, grad_input: Tensor, **options: Any) -> None:
    _scatter(grad, grad_input, _placement(grad, rois, **options))


def riroi_align_rotated_forward(
    features: Tensor, rois: Tensor, output: Tensor, *, pooled_height: int, pooled_width: int, **options: Any
) -> None:
    output.copy_(ops.riroi_align_rotated(features, rois, (pooled_height, pooled_width), **options))


def riroi_align_rotated_backward(
    grad: Tensor, rois: Tensor, grad_input: Tensor, *, num_samples: int, num_orientations: int, **options: Any
) -> None:
    angles = rois[:, 5].to(coordinate_dtype(grad))
    grad = orientations.turn(grad, angles, num_orientations, True, is_channels_last(grad))
    _scatter(grad, grad_input, _placement(grad, rois, sampling_ratio=num_samples, aligned=False, **options))


def deform_roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    output: Tensor,
    *,
    pooled_height: int,
    pooled_width: int,
    **options: Any,
) -> None:
    given = offset if offset.numel() else None
    output.copy_(ops.deform_roi_pool(input, rois, given, (pooled_height, pooled_width), **options))


def deform_roi_pool_backward(
    grad: Tensor,
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    **options: Any,
) -> None:
    placement = _placement(grad, rois, offset=offset if offset.numel() else None, **options)
    _scatter(grad, grad_input, placement)
    if offset.numel():
        grad_offset.copy_(offset_backward(grad, [input], *placement).permute(0, 3, 1, 2))


def rotated_feature_align_forward(
    features: Tensor, boxes: Tensor, output: Tensor, *, spatial_scale: float, points: int
) -> None:
    output.copy_(ops.rotated_feature_align(features, boxes.flatten(0, -2), spatial_scale, points, "yx"))


def rotated_feature_align_backward(
    grad: Tensor, boxes: Tensor, grad_input: Tensor, *, spatial_scale: float, points: int
) -> None:
    boxes, layout = feature_align.boxes_per_pixel(boxes.flatten(0, -2), grad), is_channels_last(grad_input)
    grad_input.copy_(
        feature_align.align_backward(grad, boxes, spatial_scale, points == 5, True, layout, deterministic())
    )
