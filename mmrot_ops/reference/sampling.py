"""Bilinear sampling from a table of pixels, with the two rules for a map's border."""

import torch
from torch import Tensor


def pixel_table(features: Tensor) -> Tensor:
    """(N, C, H, W) as (N·H·W, C), in float32 at least."""
    rows = features.permute(0, 2, 3, 1).flatten(0, 2)
    return rows.to(torch.promote_types(rows.dtype, torch.float32))


def sample(
    table: Tensor, first: Tensor, height: Tensor | int, width: Tensor | int, y: Tensor, x: Tensor, clamp: bool
) -> Tensor:
    """The channels at each (y, x) of the map that starts at row `first`. All arguments broadcast.

    With `clamp` the map's edge repeats for one pixel and is zero beyond; without, all outside it is zero.
    """
    if clamp:
        near = (y >= -1) & (y <= height) & (x >= -1) & (x <= width)
    else:
        near = (y > -1) & (y < height) & (x > -1) & (x < width)
    y, x = torch.where(near, y, 0), torch.where(near, x, 0)
    if clamp:
        y, x = _clamp(y, height), _clamp(x, width)
    table = torch.cat([table.new_zeros(1, table.shape[1]), table])  # row 0 stands for all outside the map
    top, left = y.floor(), x.floor()
    values = table.new_zeros(())
    for row, row_weight in ((top.long(), 1 - (y - top)), (top.long() + 1, y - top)):
        for column, column_weight in ((left.long(), 1 - (x - left)), (left.long() + 1, x - left)):
            inside = near & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = torch.where(inside, 1 + first + row * width + column, 0)
            values = values + (row_weight * column_weight)[..., None] * torch.nn.functional.embedding(
                index, table
            )
    return values


def _clamp(position: Tensor, size: Tensor | int) -> Tensor:
    """Unlike `torch.clamp`, this has no slope at the far edge itself."""
    last = torch.zeros_like(position) + (size - 1)
    return torch.where(position < 0, 0, torch.where(position < last, position, last))


def rotate(u: Tensor, v: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """(x, y) of the point at (u, v) along a box's own axes."""
    cos, sin = angle.cos(), angle.sin()
    return u * cos - v * sin, u * sin + v * cos


def like(result: Tensor, features: Tensor) -> Tensor:
    """`result` in the dtype and the layout of `features`."""
    channels_last = features.stride(1) == 1 and not features.is_contiguous()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return result.to(features.dtype).contiguous(memory_format=layout)
