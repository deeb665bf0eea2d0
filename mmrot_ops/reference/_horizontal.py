"""Areas of horizontal boxes (x1, y1, x2, y2). Leading dimensions broadcast."""

import torch
from torch import Tensor


def intersection(a: Tensor, b: Tensor, offset: int = 0) -> Tensor:
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2]) + offset).relu()
    return sides[..., 0] * sides[..., 1]


def overlaps(boxes1: Tensor, boxes2: Tensor, iof: bool = False, offset: int = 0, eps: float = 0.0) -> Tensor:
    """(N, M) overlaps, in which the denominator is at least `eps` and a box of no finite area gets 0."""
    a, b = boxes1[:, None], boxes2[None]
    shared, area_a, area_b = (
        intersection(a, b, offset),
        intersection(a, a, offset),
        intersection(b, b, offset),
    )
    ratio = shared / (area_a if iof else area_a + area_b - shared).clamp(min=eps)
    return torch.where((shared > 0) & area_a.isfinite() & area_b.isfinite(), ratio, 0)
