"""Areas of horizontal boxes (x1, y1, x2, y2). Leading dimensions broadcast."""

import torch
from torch import Tensor

PAIR_COST = 8


def intersection(a: Tensor, b: Tensor, offset: int = 0) -> Tensor:
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2]) + offset).relu()
    return sides[..., 0] * sides[..., 1]


def overlap(a: Tensor, b: Tensor, iof: bool = False, offset: int = 0, eps: float = 0.0) -> Tensor:
    """The denominator is at least `eps`, and a box of no finite area gets 0."""
    shared, area_a, area_b = (
        intersection(a, b, offset),
        intersection(a, a, offset),
        intersection(b, b, offset),
    )
    ratio = shared / (area_a if iof else area_a + area_b - shared).clamp(min=eps)
    return torch.where((shared > 0) & area_a.isfinite() & area_b.isfinite(), ratio, 0)
