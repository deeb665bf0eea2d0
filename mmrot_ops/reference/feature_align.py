"""R3Det's rotated feature alignment."""

import torch
from torch import Tensor

from .sampling import like, pixel_table, rotate, sample


def rotated_feature_align(
    features: Tensor, boxes: Tensor, spatial_scale: float = 1 / 8, points: int = 1, box_order: str = "xy"
) -> Tensor:
    n, c, h, w = features.shape
    table = pixel_table(features)
    boxes = boxes.detach().to(table.dtype).reshape(n, h, w, 5)
    cx, cy, width, height = (boxes[..., :4] * spatial_scale).unbind(-1)
    if box_order == "yx":
        cx, cy = cy, cx
    first = torch.arange(n, device=features.device)[:, None, None] * (h * w)
    finite = torch.isfinite(boxes).all(-1, keepdim=True)
    total = table.reshape(n, h, w, c)
    for u, v in [(0, 0), (-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)][:points]:
        dx, dy = rotate(u * width, v * height, boxes[..., 4])
        total = total + torch.where(finite, sample(table, first, h, w, cy + dy, cx + dx, clamp=True), 0)
    return like(total.permute(0, 3, 1, 2), features)
