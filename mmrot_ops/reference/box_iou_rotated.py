"""Overlap of rotated boxes, by clipping one outline to the other box."""

import math
from functools import partial

import torch
from torch import Tensor

from ._pairs import all_pairs
from .box_giou import ratio
from .loops import in_pieces

__all__ = ["box_iou_rotated"]

PAIR_COST, HULL_COST = 128, 512


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    measure = partial(overlap, mode=mode, clockwise=clockwise)
    if aligned:
        return in_pieces(measure, [boxes1, boxes2], [], HULL_COST if mode == "giou" else PAIR_COST)
    boxes1, boxes2 = boxes1.detach(), boxes2.detach()
    return all_pairs(measure, boxes1, bounds(boxes1), boxes2, bounds(boxes2), PAIR_COST)


def bounds(boxes: Tensor) -> Tensor:
    """A horizontal box around each, with a margin for rounding."""
    x, y, width, height, angle = boxes.unbind(1)
    cos, sin = angle.cos().abs() + 1e-3, angle.sin().abs() + 1e-3
    dx, dy = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return torch.stack([x - dx, y - dy, x + dx, y + dy], 1)


def overlap(a: Tensor, b: Tensor, mode: str = "iou", clockwise: bool = True) -> Tensor:
    """Row by row."""
    finite = a.isfinite().all(-1) & b.isfinite().all(-1)
    (centre_a, size_a, angle_a), (centre_b, size_b, angle_b) = _parts(a, clockwise), _parts(b, clockwise)
    offset = centre_b - centre_a
    # Each box in the other's frame.
    outline_b = _corners(_rotated(offset, -angle_a), size_b, angle_b - angle_a)
    outline_a = _corners(_rotated(-offset, -angle_b), size_a, angle_a - angle_b)
    area_a, area_b = size_a[..., 0] * size_a[..., 1], size_b[..., 0] * size_b[..., 1]

    shared = _area(_clipped(_clipped(outline_b, size_a / 2, 0), size_a / 2, 1))
    apart = _beside(outline_b, size_a / 2) | _beside(outline_a, size_b / 2) | (area_a == 0) | (area_b == 0)
    shared = torch.where(apart, 0, shared)
    whole = area_a if mode == "iof" else area_a + area_b - shared
    value = ratio(shared, whole)
    value = value + (value.clamp(0, 1) - value).detach()  # rounding must not cost the gradient

    if mode in ("giou", "diou"):
        points = torch.cat([_corners(0 * offset, size_a, angle_a), _corners(offset, size_b, angle_b)], dim=-2)
        if mode == "giou":
            hull = _area(_hull(points))
            value = value - ratio(hull - whole, hull)
        else:
            span = points.amax(-2) - points.amin(-2)
            value = value - ratio(offset.square().sum(-1), span.square().sum(-1))
    return torch.where(finite & value.isfinite(), value, -1 if mode in ("giou", "diou") else 0)


def _parts(boxes: Tensor, clockwise: bool) -> tuple[Tensor, Tensor, Tensor]:
    boxes = torch.where(boxes.isfinite(), boxes, 0)
    size = boxes[..., 2:4]
    return boxes[..., :2], torch.where(size >= 0, size, 0), boxes[..., 4] if clockwise else -boxes[..., 4]


def _rotated(points: Tensor, angle: Tensor) -> Tensor:
    (x, y), cos, sin = points.unbind(-1), angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)


def _corners(centre: Tensor, size: Tensor, angle: Tensor) -> Tensor:
    x, y = (size / 2).unbind(-1)
    upright = torch.stack([torch.stack([-x, x, x, -x], -1), torch.stack([-y, -y, y, y], -1)], -1)
    return centre[..., None, :] + _rotated(upright, angle[..., None])


def following(outline: Tensor) -> Tensor:
    """The next corner of each in (..., corners, 2). ONNX's form of `roll` fails on empty tensors."""
    return torch.cat([outline[..., 1:, :], outline[..., :1, :]], -2)


def _area(outline: Tensor) -> Tensor:
    after = following(outline)
    return (outline[..., 0] * after[..., 1] - outline[..., 1] * after[..., 0]).sum(-1) / 2


def _beside(outline: Tensor, limits: Tensor) -> Tensor:
    """Whether a whole outline lies beyond one side of the box [-limits, limits]."""
    return ((outline.amin(-2) >= limits) | (outline.amax(-2) <= -limits)).any(-1)


def _clipped(outline: Tensor, limits: Tensor, axis: int) -> Tensor:
    """The outline pressed into a band. Each edge gives its start and where it crosses the band's borders."""
    step = following(outline) - outline
    limit, start, rise = limits[..., None, None, axis], outline[..., axis, None], step[..., axis, None]
    to_borders = torch.cat([-limit - start, limit - start], dim=-1) * torch.where(rise < 0, -1, 1)
    to_borders = torch.where(rise < 0, to_borders.flip(-1), to_borders)
    crosses = (to_borders > 0) & (to_borders < rise.abs())
    shares = torch.where(crosses, to_borders / torch.where(crosses, rise.abs(), 1), (to_borders > 0).to(rise))
    shares = torch.cat([torch.zeros_like(rise), shares], dim=-1)
    points = (outline[..., None, :] + shares[..., None] * step[..., None, :]).flatten(-3, -2)
    pressed = torch.maximum(torch.minimum(points[..., axis], limit[..., 0]), -limit[..., 0])
    return torch.stack([pressed, points[..., 1]] if axis == 0 else [points[..., 0], pressed], dim=-1)


def _hull(points: Tensor) -> Tensor:
    """The hull's corners in order, with repeats: the furthest point in each direction that can matter."""
    fixed = points.detach()
    chords = (fixed[..., :, None, :] - fixed[..., None, :, :]).flatten(-3, -2)
    normals = torch.atan2(chords[..., 0], -chords[..., 1]).sort(-1).values
    between = (normals + torch.cat([normals[..., 1:], normals[..., :1] + 2 * math.pi], dim=-1)) / 2
    reach = (
        between.cos()[..., None] * fixed[..., None, :, 0] + between.sin()[..., None] * fixed[..., None, :, 1]
    )
    furthest = reach.argmax(-1)
    return points.gather(-2, furthest[..., None].expand(*furthest.shape, 2))
