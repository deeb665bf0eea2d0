"""`mmcv.ops`' functions, with their arguments and result dtypes, straight on our ops.

Through `_ext`, mmcv would allocate and zero each result and gradient, and ours would be copied into them.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.modules.utils import _pair

from .. import ops
from ..ops.checks import check_pair
from ..ops.deform_conv import output_size as convolved_size
from ..ops.roi_align import PoolMode

Size = int | Sequence[int]


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: PoolMode = "avg",
    aligned: bool = True,
) -> Tensor:
    size, scale = _pair(output_size), float(spatial_scale)
    return ops.roi_align(input, rois, size, scale, sampling_ratio, pool_mode, aligned)


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    size, scale = _pair(output_size), float(spatial_scale)
    return ops.roi_align_rotated(input, rois, size, scale, sampling_ratio, aligned, clockwise)


active_rotated_filter = ops.active_rotated_filter
riroi_align_rotated = ops.riroi_align_rotated
carafe = ops.carafe
masked_conv2d = ops.masked_conv2d


def carafe_naive(
    features: Tensor, masks: Tensor, kernel_size: int, group_size: int, scale_factor: int
) -> Tensor:
    return ops.carafe(features, masks, kernel_size, group_size, scale_factor)


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    settings = _pair(output_size), float(spatial_scale), int(sampling_ratio), float(gamma)
    if offset is None or offset.numel() == 0 < len(rois):
        return ops.deform_roi_pool(input, rois, None, *settings).contiguous()  # mmcv's layers `view` it
    return ops.deform_roi_pool(input, rois, offset, *settings)


def rotated_feature_align(
    features: Tensor, best_rbboxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1
) -> Tensor:
    return ops.rotated_feature_align(features, best_rbboxes.flatten(0, -2), spatial_scale, points, "yx")


def _operands(input: Tensor, weight: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """mmcv convolves in the offsets' dtype. Autocast, where it is on, would only convert them again."""
    if torch.is_autocast_enabled(input.device.type) and offset.dtype != torch.float64:
        return input, weight
    return input.to(offset.dtype), weight.to(offset.dtype)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """`im2col_step` sizes mmcv's scratch memory, so here it need not divide the batch."""
    if bias is not False:
        raise ValueError(f"bias must be False, as mmcv's deform_conv2d has none, got {bias!r}")
    input, weight = _operands(input, weight, offset)
    settings = _pair(stride), _pair(padding), _pair(dilation), groups, deform_groups
    return ops.deform_conv2d(input, offset, weight, *settings).to(offset.dtype)


def leading(field: Tensor, size: Sequence[int]) -> Tensor:
    """Read an offset or mask that is larger than the output as mmcv does: DyHead's weights depend on it."""
    if field.dim() != 4 or field.shape[2:] == tuple(size) or field.shape[2:].numel() < size[0] * size[1]:
        return field  # If it does not fit, the op will say why.
    return field.flatten(1)[:, : field.shape[1] * size[0] * size[1]].unflatten(1, (field.shape[1], *size))


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    input, weight = _operands(input, weight, offset)
    steps = (
        check_pair("stride", stride, 1),
        check_pair("padding", padding, 0),
        check_pair("dilation", dilation, 1),
    )
    if input.dim() == weight.dim() == 4:
        size = convolved_size(input, weight, *steps)
        offset, mask = leading(offset, size), leading(mask, size)
    output = ops.modulated_deform_conv2d(input, offset, mask, weight, bias, *steps, groups, deform_groups)
    return output.to(offset.dtype)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> Tensor:
    loss = ops.sigmoid_focal_loss(input, target, float(gamma), float(alpha), weight, reduction)
    return loss.to(input.dtype)


def first_columns(rows: Tensor, count: int) -> Tensor:
    """mmrotate's evaluation leaves the scores attached, and an empty list may have any shape."""
    return rows.detach()[..., :count] if len(rows) else rows.new_empty(0, count)


def box_iou_rotated(
    bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    boxes = first_columns(bboxes1, 5), first_columns(bboxes2, 5)
    return ops.box_iou_rotated(*boxes, mode, aligned, clockwise).to(bboxes1.dtype)


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: Literal["iou", "iof"] = "iou", aligned: bool = False
) -> Tensor:
    return ops.box_iou_quadri(first_columns(bboxes1, 8), first_columns(bboxes2, 8), mode, aligned).to(
        bboxes1.dtype
    )


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    if dets.shape[-1] <= 5:
        return ops.nms_rotated(dets, scores, iou_threshold, labels, clockwise)
    found, kept = ops.nms_rotated(dets[:, :5], scores, iou_threshold, labels, clockwise)
    return torch.cat([dets[kept], found[:, 5:]], 1), kept


def nms_match(dets: Any, iou_threshold: float) -> list[Any]:
    """Groups of an array come as arrays."""
    if dets.shape[0] == 0:
        return []
    groups = ops.nms_match(torch.as_tensor(dets), float(iou_threshold))
    return groups if isinstance(dets, Tensor) else [group.numpy() for group in groups]


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    return ops.convex_iou(pointsets, polygons).to(pointsets.dtype)


def min_area_polygons(pointsets: Tensor) -> Tensor:
    return ops.min_area_polygons(pointsets).to(pointsets.dtype)
