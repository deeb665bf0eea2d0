"""R3Det's rotated feature alignment."""

import torch
from torch import Tensor

from .loops import in_pieces
from .sampling import in_format_of, pixel_maps, pixel_table, rotate, sample

__all__ = ["rotated_feature_align"]


def rotated_feature_align(
    features: Tensor, boxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1, box_order: str = "xy"
) -> Tensor:
    def at_boxes(boxes: Tensor, maps: Tensor, table: Tensor) -> Tensor:
        cx, cy, width, height = (boxes[:, :4] * spatial_scale).unbind(1)
        if box_order == "yx":
            cx, cy = cy, cx
        zero = torch.zeros_like(cx)
        u = torch.stack([zero, -width, width, -width, width][:points]) / 2
        v = torch.stack([zero, -height, -height, height, height][:points]) / 2
        dx, dy = rotate(u, v, boxes[:, 4])
        x = torch.where(boxes.isfinite().all(1), cx + dx, torch.nan)
        first, rows, columns = maps.unbind(1)
        return sample(table, first, rows, columns, cy + dy, x, clamp=True).sum(0)

    n, c, h, w = features.shape
    table = pixel_table(features)
    rows = [boxes.detach().to(table.dtype).reshape(n * h * w, 5), pixel_maps(features, h, w)]
    total = table[1:] + in_pieces(at_boxes, rows, [table], points * (c + 8))
    return in_format_of(total.reshape(n, h, w, c).permute(0, 3, 1, 2), features)
