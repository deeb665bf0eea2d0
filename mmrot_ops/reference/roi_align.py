"""RoIAlign and its rotated, rotation-invariant and deformable forms."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ._suppression import order
from .loops import fold, in_pieces, is_traced, piece_length, runs
from .sampling import in_format_of, pixel_table, rotate, sample

__all__ = ["deform_roi_pool", "pyramid_roi_align", "riroi_align_rotated", "roi_align", "roi_align_rotated"]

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
    size = (output_size, output_size) if isinstance(output_size, int) else output_size
    offset = None if offset is None else offset.permute(0, 2, 3, 1)
    placement = (levels, offset, size, spatial_scales, sampling_ratio, aligned, clockwise, gamma)
    pooled = pool(features, rois.detach(), *placement, pool_mode=pool_mode)[0]
    if num_orientations:
        pooled = turn_orientations(pooled, rois[:, 5], num_orientations)
    return in_format_of(pooled, features[0])


def pool(
    features: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor | None,
    offset: Tensor | None,
    size: Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    gamma: float,
    pool_mode: str = "avg",
) -> list[Tensor]:
    """The pooled (K, C, *size) and, for "max", the x and the y of each. `offset` is (K, *size, 2)."""
    table = pixel_table(*features)
    maps, boxes, grids = _place(
        features, rois.to(table.dtype), levels, size, scales, sampling_ratio, aligned, clockwise
    )
    shifts = boxes.new_zeros(boxes.shape[0], *size, 2) if offset is None else gamma * offset.to(table.dtype)
    rows, cost = [maps, boxes, grids, shifts], size[0] * size[1] * (table.shape[1] + 8)

    def pool_rows(rows: list[Tensor], samples: int, fixed: bool) -> Sequence[Tensor]:
        run = min(samples, piece_length(cost, table))
        function = partial(
            _pool_bins, run=run, samples=samples if fixed else None, average=pool_mode == "avg"
        )
        pooled = in_pieces(function, rows, [table], run * cost)
        return [pooled] if isinstance(pooled, Tensor) else pooled

    if sampling_ratio > 0:
        results = pool_rows(rows, sampling_ratio**2, True)
    else:
        groups = _by_work(grids[:, 0] * grids[:, 1])
        parts = [pool_rows([tensor[index] for tensor in rows], samples, False) for index, samples in groups]
        back = order(torch.cat([index for index, _ in groups]))
        results = [torch.cat(tensors)[back] for tensors in zip(*parts, strict=True)]
    return [result.permute(0, 3, 1, 2) for result in results]


def pool_at(
    features: Sequence[Tensor],
    argmax: Tensor,
    rois: Tensor,
    levels: Tensor | None,
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Max pooling, given the x and y of each maximum as (K, C, rows, columns, 2)."""

    def of_rois(maps: Tensor, argmax: Tensor, table: Tensor) -> Tensor:
        first, height, width = maps[:, None, None, None].unbind(4)
        first = (
            first * argmax.shape[1]
            + torch.arange(argmax.shape[1], device=maps.device)[:, None, None] * height * width
        )
        return sample(table, first, height, width, argmax[..., 1], argmax[..., 0], clamp=True)[..., 0]

    table = pixel_table(*(level.flatten(0, 1)[:, None] for level in features))  # a map for each channel
    maps, _, grids = _place(features, rois, levels, argmax.shape[2:4], scales, sampling_ratio, aligned, True)
    maps = maps * (grids > 0).all(1, keepdim=True)
    return in_pieces(of_rois, [maps, argmax], [table], 4 * math.prod(argmax.shape[1:]))


def _place(
    features: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor | None,
    size: Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each RoI's map (first pixel, height, width), its box there, and a bin's rows and columns of samples."""
    valid = rois.isfinite().all(1) & (rois[:, 0] > -1) & (rois[:, 0] < features[0].shape[0])
    rois = torch.where(valid[:, None], rois, 0)
    image = rois[:, 0].long()
    levels = torch.zeros_like(image) if levels is None else levels
    first, height, width, scale, start = image * 0, image * 0, image * 0, torch.zeros_like(rois[:, :1]), 0
    for index, level in enumerate(features):
        here, (n, _, h, w) = (valid & (levels == index)).long(), level.shape
        first, height, width = first + here * (start + image * h * w), height + here * h, width + here * w
        scale = scale + here[:, None].to(scale.dtype) * scales[index]
        start = start + n * h * w

    rotated = rois.shape[1] == 6
    place = rois[:, 1:3] * scale - (0.5 if aligned else 0.0)
    sides = (rois[:, 3:5] if rotated else rois[:, 3:5] - rois[:, 1:3]) * scale
    sides = sides if aligned else sides.clamp(min=1)
    angle = rois[:, 5:] if rotated else torch.zeros_like(scale)
    boxes = torch.cat([place if rotated else place + sides / 2, sides, angle if clockwise else -angle], 1)
    counts = [
        (side / bins).nan_to_num(0).ceil().clamp(0, MAX_SAMPLES_PER_SIDE // bins).long()
        for side, bins in ((sides[:, 1], size[0]), (sides[:, 0], size[1]))
    ]
    grids = torch.stack([image * 0 + sampling_ratio] * 2 if sampling_ratio > 0 else counts, 1)
    return torch.stack([first, height, width], 1), boxes, grids


def _by_work(samples: Tensor) -> list[tuple[Tensor, int]]:
    """The RoIs in groups, each with the samples to take at once, so that small ones wait for no large one."""
    if is_traced(samples):
        return [(order(samples), 2)]
    powers = samples.clamp(min=1).float().log2().ceil().long()
    return [((powers == power).nonzero()[:, 0], 2**power) for power in set(powers.tolist()) or {0}]


def _pool_bins(
    maps: Tensor,
    boxes: Tensor,
    grids: Tensor,
    shifts: Tensor,
    table: Tensor,
    run: int,
    samples: int | None,
    average: bool,
) -> Tensor | tuple[Tensor, ...]:
    """Go through each bin's `samples` in runs. Results are (K, rows, columns, C)."""
    counts = (grids[:, 0] * grids[:, 1])[:, None, None, None]
    most = samples or torch.cat([counts.flatten(), counts.new_ones(1)]).max().item()
    torch._check(most >= 1)
    numbers, shared = runs(most - 1, run, table.device), [maps, boxes, grids, shifts, table]  # type: ignore[arg-type]
    zeros = table.new_zeros(*shifts.shape[:3], table.shape[1])
    if average:
        return fold(_add_samples, [zeros], numbers, shared)[0] / counts.clamp(min=1)
    return tuple(fold(_keep_largest, [zeros, zeros - 1, zeros - 1], numbers, shared))


def _add_samples(
    total: Tensor, numbers: Tensor, maps: Tensor, boxes: Tensor, grids: Tensor, shifts: Tensor, table: Tensor
) -> list[Tensor]:
    return [total + _samples(numbers, maps, boxes, grids, shifts, table)[0].sum(0)]


def _keep_largest(
    best: Tensor,
    best_x: Tensor,
    best_y: Tensor,
    numbers: Tensor,
    maps: Tensor,
    boxes: Tensor,
    grids: Tensor,
    shifts: Tensor,
    table: Tensor,
) -> list[Tensor]:
    values, used, x, y = _samples(numbers, maps, boxes, grids, shifts, table)
    largest, which = torch.where(used[..., None], values, -math.inf).max(0, keepdim=True)
    x, y = (place.detach()[..., None].expand_as(values).gather(0, which)[0] for place in (x, y))
    better = used[0, ..., None] & ((largest[0] > best) | (numbers[:1] == 0))
    return [torch.where(better, new, old) for new, old in ((largest[0], best), (x, best_x), (y, best_y))]


def _samples(
    numbers: Tensor, maps: Tensor, boxes: Tensor, grids: Tensor, shifts: Tensor, table: Tensor
) -> tuple[Tensor, ...]:
    """These samples of each bin, whether a RoI has them, and their x and y, by (sample, RoI, *bin)."""
    first, height, width = maps[:, None, None].unbind(3)
    cx, cy, w, h, angle = boxes[:, None, None].unbind(3)
    rows, columns = grids[:, None, None].unbind(3)
    number = numbers[:, None, None, None]
    used, rows, columns = number < rows * columns, rows.clamp(min=1), columns.clamp(min=1)

    def fraction(index: Tensor, count: Tensor, bins: int, *shape: int) -> Tensor:
        bin = torch.arange(bins, device=index.device).view(bins, *shape)
        return (bin + (index.to(w.dtype) + 0.5) / count) / bins

    ty = fraction(number // columns, rows, shifts.shape[1], 1) + shifts[..., 1]
    tx = fraction(number % columns, columns, shifts.shape[2]) + shifts[..., 0]
    dx, dy = rotate((tx - 0.5) * w, (ty - 0.5) * h, angle)
    x, y = cx + dx, cy + dy
    return sample(table, first, height, width, y, torch.where(used, x, torch.nan), clamp=True), used, x, y


def turn_orientations(pooled: Tensor, angles: Tensor, orientations: int, transpose: bool = False) -> Tensor:
    turns = (
        angles.detach().to(torch.promote_types(pooled.dtype, torch.float32)) * orientations / (2 * math.pi)
    )
    turns = torch.where(torch.isfinite(turns), turns, 0)[:, None, None, None]
    whole = turns.floor()
    channel = torch.arange(pooled.shape[1], device=pooled.device)[:, None, None]
    back = (whole % orientations).long()
    sign = -1 if transpose else 1
    taps = [
        pooled.gather(
            1,
            (channel - channel % orientations + (channel + sign * (tap - back)) % orientations).expand_as(
                pooled
            ),
        )
        for tap in (0, 1)
    ]
    return in_format_of((1 - (turns - whole)) * taps[0] + (turns - whole) * taps[1], pooled)
