"""Bilinear sampling from a table of pixels, with the two rules for a map's border."""

import torch
from torch import Tensor


def pixel_table(*maps: Tensor) -> Tensor:
    """The pixels of (N, C, H, W) maps as rows, in float32 at least, after a row of zeros for all outside."""
    rows = [features.permute(0, 2, 3, 1).flatten(0, 2) for features in maps]
    table = torch.cat([rows[0].new_zeros(1, rows[0].shape[1]), *rows])
    return table.to(torch.promote_types(table.dtype, torch.float32))


def pixel_maps(features: Tensor, rows: int, columns: int) -> Tensor:
    """For each of `rows` × `columns` places in each image: its map's first pixel, height and width."""
    n, _, h, w = features.shape
    image = torch.arange(n, device=features.device)[:, None].expand(n, rows * columns).flatten()
    return torch.stack([image * (h * w), image * 0 + h, image * 0 + w], 1)


def sample(
    table: Tensor, first: Tensor, height: Tensor, width: Tensor, y: Tensor, x: Tensor, clamp: bool
) -> Tensor:
    """The channels at each (y, x) of the map that starts at pixel `first`. All arguments broadcast.

    With `clamp` the map's edge repeats for one pixel and is zero beyond; without, all outside it is zero.
    """
    if clamp:
        near = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
    else:
        near = (y > -1) & (y < height) & (x > -1) & (x < width)
    y, x = torch.where(near, y, 0), torch.where(near, x, 0)
    if clamp:
        y, x = _clamp(y, height), _clamp(x, width)
    top, left = y.floor(), x.floor()
    taps = []
    for row, row_weight in ((top.long(), 1 - (y - top)), (top.long() + 1, y - top)):
        for column, column_weight in ((left.long(), 1 - (x - left)), (left.long() + 1, x - left)):
            inside = near & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = torch.where(inside, 1 + first + row * width + column, 0)
            taps.append((row_weight * column_weight)[..., None] * torch.nn.functional.embedding(index, table))
    return taps[0] + taps[1] + taps[2] + taps[3]


def _clamp(position: Tensor, size: Tensor) -> Tensor:
    """Unlike `torch.clamp`, this has no slope at the far edge itself."""
    last = torch.zeros_like(position) + (size - 1)
    return torch.where(position < 0, 0, torch.where(position < last, position, last))


def rotate(u: Tensor, v: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """(x, y) of the point at (u, v) along a box's own axes."""
    cos, sin = angle.cos(), angle.sin()
    return u * cos - v * sin, u * sin + v * cos


def in_format_of(result: Tensor, features: Tensor) -> Tensor:
    """`result` in the dtype and the layout of `features`."""
    channels_last = features.stride(1) == 1 and not features.is_contiguous()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return result.to(features.dtype).contiguous(memory_format=layout)
