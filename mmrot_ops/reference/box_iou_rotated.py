"""Overlap of rotated boxes, by clipping one outline to the other box. Leading dimensions broadcast."""

import math

import torch
from torch import Tensor

from .box_giou import ratio


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    a, b = (boxes1, boxes2) if aligned else (boxes1.detach()[:, None], boxes2.detach()[None])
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
    whole = area_a.expand_as(shared) if mode == "iof" else area_a + area_b - shared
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
    square = size.new_tensor([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])
    return centre[..., None, :] + _rotated(square * size[..., None, :], angle[..., None])


def _area(outline: Tensor) -> Tensor:
    following = outline.roll(-1, -2)
    return (outline[..., 0] * following[..., 1] - outline[..., 1] * following[..., 0]).sum(-1) / 2


def _beside(outline: Tensor, limits: Tensor) -> Tensor:
    """Whether a whole outline lies beyond one side of the box [-limits, limits]."""
    return ((outline.amin(-2) >= limits) | (outline.amax(-2) <= -limits)).any(-1)


def _clipped(outline: Tensor, limits: Tensor, axis: int) -> Tensor:
    """The outline pressed into a band. Each edge gives its start and where it crosses the band's borders."""
    step = outline.roll(-1, -2) - outline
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
