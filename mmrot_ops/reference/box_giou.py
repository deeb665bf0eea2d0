"""Generalised IoU of horizontal boxes."""

import torch
from torch import Tensor

from ._horizontal import PAIR_COST, intersection
from .loops import in_pieces

__all__ = ["box_giou"]


def box_giou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", mode: str = "iou", aligned: bool = False
) -> Tensor:
    if fmt == "cxcywh":
        boxes1, boxes2 = _corners(boxes1), _corners(boxes2)
    if aligned:
        return giou(boxes1, boxes2, mode == "iof", eps=0.0)

    def of_rows(a: Tensor, b: Tensor) -> Tensor:
        return giou(a[:, None], b, mode == "iof", eps=0.0)

    return in_pieces(of_rows, [boxes1], [boxes2], PAIR_COST * boxes2.shape[0])


def giou(a: Tensor, b: Tensor, iof: bool, eps: float) -> Tensor:
    """Leading dimensions broadcast. Denominators are at least `eps`."""
    valid_a, valid_b = _area(a).isfinite(), _area(b).isfinite()
    a, b = torch.where(valid_a[..., None], a, 0), torch.where(valid_b[..., None], b, 0)
    least = a.new_full((), eps)
    shared = intersection(a, b)
    union = torch.maximum(_area(a) + _area(b) - shared, least)
    around = torch.cat([torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])], dim=-1)
    sides = (around[..., 2:] - around[..., :2]).relu()
    enclosing = torch.maximum(sides[..., 0] * sides[..., 1], least)
    value = ratio(shared, torch.maximum(_area(a), least) if iof else union) - ratio(
        enclosing - union, enclosing
    )
    return torch.where(valid_a & valid_b & value.isfinite(), value, -1)


def ratio(part: Tensor, whole: Tensor) -> Tensor:
    """0, with no gradient, where the whole is not positive."""
    return torch.where(whole > 0, part / torch.where(whole > 0, whole, 1), 0)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _corners(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], dim=1)
