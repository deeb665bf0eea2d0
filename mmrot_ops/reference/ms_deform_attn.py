"""Multi-scale deformable attention, as Deformable DETR defines it."""

import torch
from torch import Tensor

from .loops import in_pieces
from .sampling import pixel_table, sample

__all__ = ["ms_deform_attn"]


def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    batch, keys, heads, channels = value.shape
    _, queries, _, levels, points = attention_weights.shape
    table = pixel_table(value.permute(0, 3, 2, 1))  # by image, then head, then key
    images, head = (torch.arange(count, device=value.device) for count in (batch, heads))
    firsts = ((images[:, None] * heads + head) * keys)[:, None].expand(batch, queries, heads).flatten()
    height, width = spatial_shapes.unbind(1)
    fits = (height >= 0) & (width >= 0) & (level_start_index >= 0)
    fits = fits & (level_start_index + height.clamp(max=keys + 1) * width.clamp(max=keys + 1) <= keys)
    maps = torch.where(fits, torch.stack([level_start_index, height, width]), 0)[..., None]

    def attend(
        locations: Tensor, weights: Tensor, first: Tensor, real: Tensor, table: Tensor, maps: Tensor
    ) -> Tensor:
        start, height, width = maps.unbind(0)
        height = height * real[:, None, None]  # A piece's padding must read nothing: the batch may be empty.
        y, x = locations[..., 1] * height - 0.5, locations[..., 0] * width - 0.5
        samples = sample(table, first[:, None, None] + start, height, width, y, x, clamp=False)
        return (weights[..., None] * samples).sum((1, 2))

    fields = [field.flatten(0, 2).to(table.dtype) for field in (sampling_locations, attention_weights)]
    rows = in_pieces(
        attend, [*fields, firsts, torch.ones_like(firsts)], [table, maps], levels * points * channels
    )
    result = rows + torch.where(fits, 0, torch.nan).sum()
    return result.reshape(batch, queries, heads * channels).to(value.dtype)
