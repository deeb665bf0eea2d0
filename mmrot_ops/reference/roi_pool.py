"""RoIAlign and its rotated, rotation-invariant and deformable forms."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .sampling import like, pixel_table, rotate, sample

MAX_SAMPLES_PER_SIDE = 2048

Size = int | Sequence[int]


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    return pyramid_roi_align(
        [input], rois, None, output_size, [spatial_scale], sampling_ratio, aligned, pool_mode=pool_mode
    )


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    return pyramid_roi_align(
        [input], rois, None, output_size, [spatial_scale], sampling_ratio, aligned, clockwise
    )


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: Size,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    pooled = roi_align_rotated(features, rois, out_size, spatial_scale, num_samples, False, clockwise)
    return turn_orientations(pooled, rois[:, 5], num_orientations)


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    return pyramid_roi_align(
        [input], rois, None, output_size, [spatial_scale], sampling_ratio, offset=offset, gamma=gamma
    )


def pyramid_roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor | None,
    output_size: Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = True,
    offset: Tensor | None = None,
    gamma: float = 0.1,
    pool_mode: str = "avg",
    num_orientations: int = 0,
) -> Tensor:
    table = torch.cat([pixel_table(level) for level in features])
    rois = rois.detach().to(table.dtype)
    image = rois[:, 0].long()
    levels = torch.zeros_like(image) if levels is None else levels
    valid = torch.isfinite(rois).all(1) & (image >= 0) & (image < features[0].shape[0])
    first, height, width, scale, start = image * 0, image * 0, image * 0, torch.zeros_like(rois[:, 0]), 0
    for index, level in enumerate(features):
        here, (n, _, h, w) = valid & (levels == index), level.shape
        first, height, width = first + here * (start + image * h * w), height + here * h, width + here * w
        scale = scale + here.to(scale.dtype) * spatial_scales[index]
        start = start + n * h * w

    # From here on the axes are: RoI, bin row, bin column, sample row, sample column.
    def per_roi(*values: Tensor) -> list[Tensor]:
        return [value[:, None, None, None, None] for value in values]

    cx, cy, w, h, angle = per_roi(*_boxes(torch.where(valid[:, None], rois, 0), scale, aligned))
    rows, columns = (output_size, output_size) if isinstance(output_size, int) else output_size
    ty, used_rows = _fractions(h, rows, sampling_ratio)
    tx, used_columns = _fractions(w, columns, sampling_ratio)
    tx, used_columns = tx.transpose(1, 2).transpose(3, 4), used_columns.transpose(3, 4)
    if offset is not None:
        shift = gamma * offset.to(table.dtype)[..., None, None]
        tx, ty = tx + shift[:, 0], ty + shift[:, 1]
    dx, dy = rotate((tx - 0.5) * w, (ty - 0.5) * h, angle if clockwise else -angle)
    first, height, width = per_roi(first, height, width)
    values = sample(table, first, height, width, cy + dy, cx + dx, clamp=True).flatten(3, 4)
    used = (used_rows & used_columns).flatten(3, 4)[..., None]
    if pool_mode == "max":
        pooled = torch.where(used.any(3), torch.where(used, values, -math.inf).max(3).values, 0)
    else:
        pooled = torch.where(used, values, 0).sum(3) / used.sum(3).clamp(min=1)
    pooled = pooled.permute(0, 3, 1, 2)
    if num_orientations:
        pooled = turn_orientations(pooled, rois[:, 5], num_orientations)
    return like(pooled, features[0])


def _boxes(rois: Tensor, scale: Tensor, aligned: bool) -> tuple[Tensor, ...]:
    """cx, cy, w, h and angle on the feature map."""
    rotated = rois.shape[1] == 6
    place = rois[:, 1:3] * scale[:, None] - (0.5 if aligned else 0.0)
    size = (rois[:, 3:5] if rotated else rois[:, 3:5] - rois[:, 1:3]) * scale[:, None]
    size = size if aligned else size.clamp(min=1)
    centre = place if rotated else place + size / 2
    return *centre.unbind(1), *size.unbind(1), rois[:, 5] if rotated else torch.zeros_like(scale)


def _fractions(side: Tensor, bins: int, sampling_ratio: int) -> tuple[Tensor, Tensor]:
    """How far along the side each sample lies, (K, bins, 1, samples, 1), and which samples a RoI has."""
    if sampling_ratio > 0:
        count, most = torch.full_like(side, sampling_ratio), sampling_ratio
    else:
        count = (side / bins).ceil().clamp(0, MAX_SAMPLES_PER_SIDE // bins)
        most = torch.sym_int(torch.cat([count.flatten(), count.new_ones(1)]).max().long().item())
        torch._check(most >= 1)
    index = torch.arange(most, device=side.device).to(side.dtype)[:, None]
    bin = torch.arange(bins, device=side.device).to(side.dtype)[:, None, None, None]
    return (bin + (index + 0.5) / count.clamp(min=1)) / bins, index < count


def turn_orientations(pooled: Tensor, angles: Tensor, orientations: int) -> Tensor:
    turns = (
        angles.detach().to(torch.promote_types(pooled.dtype, torch.float32)) * orientations / (2 * math.pi)
    )
    turns = torch.where(torch.isfinite(turns), turns, 0)[:, None, None, None]
    whole = turns.floor()
    channel = torch.arange(pooled.shape[1], device=pooled.device)[:, None, None]
    back = (whole % orientations).long()
    taps = [
        pooled.gather(
            1, (channel - channel % orientations + (channel - back + tap) % orientations).expand_as(pooled)
        )
        for tap in (0, 1)
    ]
    return like((1 - (turns - whole)) * taps[0] + (turns - whole) * taps[1], pooled)
