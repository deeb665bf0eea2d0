"""Quadrilaterals and point sets. An outline is (..., corners, 2), and may repeat corners."""

from functools import partial

import torch
from torch import Tensor

from ._pairs import all_pairs
from .box_iou_rotated import following
from .loops import gradients, in_pieces

__all__ = ["box_iou_quadri", "convex_giou", "convex_iou", "min_area_polygons", "points_in_polygons"]

_MAX_COORDINATE = 1e150
QUAD_COST, _SET_COST = 256, 1024


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b != 0, a / torch.where(b != 0, b, 1), 0)


def _is_usable(rows: Tensor) -> Tensor:
    return (rows.abs() < min(_MAX_COORDINATE, torch.finfo(rows.dtype).max)).all(-1, keepdim=True)


def points_of(rows: Tensor) -> Tensor:
    """A row that is not usable becomes one point."""
    return torch.where(_is_usable(rows), rows, 0).unflatten(-1, (rows.shape[-1] // 2, 2))


def _signed_area(outline: Tensor) -> Tensor:
    outline = outline - outline[..., :1, :]
    return _cross(outline, following(outline)).sum(-1) / 2


def _pick(points: Tensor, rank: Tensor, tie_break: Tensor) -> Tensor:
    """The first point of the lowest rank and, among those, of the lowest tie break."""
    index = torch.where(rank == rank.amin(-1, keepdim=True), tie_break, torch.inf).argmin(-1)
    return points.gather(-2, index[..., None, None].expand(*index.shape, 1, 2))


def _lower_hull(points: Tensor) -> Tensor:
    """From the leftmost point towards the rightmost, always along the lowest slope and as far as it goes."""
    chain = [_pick(points, points[..., 0], points[..., 1])]
    for _ in range(points.shape[-2] - 2):
        dx, dy = (points - chain[-1]).detach().unbind(-1)
        ahead = (dx > 0) | ((dx == 0) & (dy > 0))
        slope = torch.where(ahead & (dx > 0), dy / dx, torch.inf)
        step = _pick(points, slope, torch.where(ahead, -dx - dy.abs(), torch.inf))
        chain.append(torch.where(ahead.any(-1)[..., None, None], step, chain[-1]))
    return torch.cat(chain, -2)


def _hull(points: Tensor) -> Tensor:
    return torch.cat([_lower_hull(points), -_lower_hull(-points)], -2)


def _triangles(quad: Tensor) -> Tensor:
    """Two triangles of positive area that make up a quadrilateral, as (..., 2, 3, 2)."""

    def cut(corners: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        a, b, c, d = corners.unbind(-2)
        diagonal_inside = _cross(c - a, b - a).sign() * _cross(c - a, d - a).sign() <= 0
        side_c, side_d = _cross(b - a, c - a), _cross(b - a, d - a)
        waist = c + (d - c) * _ratio(side_c, side_c - side_d)[..., None]
        halves = torch.stack([a, b, c, c, d, a], -2)
        lobes = torch.stack([waist, b, c, waist, d, a], -2)
        crossed = side_c.sign() * side_d.sign() < 0
        return diagonal_inside[..., None, None], halves, crossed[..., None, None], lobes

    inside, halves, crossed, lobes = cut(quad)
    other_inside, other_halves, _, other_lobes = cut(following(quad))
    lobes = torch.where(crossed, lobes, other_lobes)
    triangles = torch.where(inside, halves, torch.where(other_inside, other_halves, lobes)).unflatten(
        -2, (2, 3)
    )
    return torch.where(_signed_area(triangles)[..., None, None] < 0, triangles.flip(-2), triangles)


def _beyond_an_edge(convex: Tensor, points: Tensor) -> Tensor:
    edges = (following(convex) - convex)[..., None, :]
    sides = _cross(edges, points[..., None, :, :] - convex[..., None, :])
    return ((sides <= 0) & (edges != 0).any(-1)).all(-1).any(-1)


def _clipped_area(convex: Tensor, triangle: Tensor) -> Tensor:
    """Clips by each side in turn. A corner outside moves onto the side's line, where it adds no area."""
    apart = _beyond_an_edge(convex, triangle) | _beyond_an_edge(triangle, convex)
    outline, triangle = convex - triangle[..., :1, :], triangle - triangle[..., :1, :]
    for i in range(3):
        start = triangle[..., i, None, :]
        side = triangle[..., (i + 1) % 3, None, :] - start
        depth = _cross(side, outline - start)[..., None]
        next_depth = following(depth)
        kept = torch.where(depth >= 0, outline, start)
        crossing = outline + (following(outline) - outline) * _ratio(depth, depth - next_depth)
        second = torch.where((depth >= 0) != (next_depth >= 0), crossing, kept)
        outline = torch.stack([kept, second], -2).flatten(-3, -2)
    return torch.where(apart | (_signed_area(triangle) <= 0), 0, _signed_area(outline))


def _areas(pieces: Tensor, triangles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The common area, the first shape's area and the union, of two shapes given as convex pieces."""
    common = _clipped_area(pieces[..., None, :, :], triangles[..., None, :, :, :]).sum((-1, -2))
    first, second = _signed_area(pieces).sum(-1), _signed_area(triangles).sum(-1)
    return common, first, first + second - common


def overlap(first: Tensor, quads: Tensor, mode: str = "iou") -> Tensor:
    """Row by row. `first` holds quadrilaterals or hulls."""
    first, quads = first - quads[:, :1], quads - quads[:, :1]  # Scene coordinates would eat the mantissa.
    pieces = _triangles(first) if first.shape[1] == 4 else first[:, None]
    common, area, union = _areas(pieces, _triangles(quads))
    return _ratio(common, area if mode == "iof" else union).nan_to_num(0).clamp(0, 1)


def bounds(outlines: Tensor) -> Tensor:
    return torch.cat([outlines.amin(1), outlines.amax(1)], 1)


def box_iou_quadri(bboxes1: Tensor, bboxes2: Tensor, mode: str = "iou", aligned: bool = False) -> Tensor:
    first, second, measure = (
        points_of(bboxes1.detach()),
        points_of(bboxes2.detach()),
        partial(overlap, mode=mode),
    )
    if aligned:
        return in_pieces(measure, [first, second], [], QUAD_COST)
    return all_pairs(measure, first, bounds(first), second, bounds(second), QUAD_COST)


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    hulls, quads = _hull(points_of(pointsets.detach())), points_of(polygons.detach())
    return all_pairs(overlap, hulls, bounds(hulls), quads, bounds(quads), _SET_COST)


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    def giou(pointsets: Tensor) -> Tensor:
        return in_pieces(_giou, [pointsets, polygons.detach()], [], _SET_COST)

    value = giou(pointsets)
    return value, gradients(giou, [pointsets], torch.ones_like(value))[0].nan_to_num(0)


def _giou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    usable = _is_usable(pointsets) & _is_usable(polygons)
    points, quads = points_of(torch.where(usable, pointsets, 0)), points_of(torch.where(usable, polygons, 0))
    points, quads = points - quads[:, :1], quads - quads[:, :1]
    common, _, union = _areas(_hull(points)[:, None], _triangles(quads))
    enclosing = _signed_area(_hull(torch.cat([quads, points], 1)))
    return (_ratio(common, union) - _ratio(enclosing - union, enclosing)).nan_to_num(0)


def min_area_polygons(pointsets: Tensor) -> Tensor:
    return in_pieces(_least_rectangle, [points_of(pointsets.detach())], [], 2 * _SET_COST)


def _least_rectangle(points: Tensor) -> Tensor:
    """Tries the direction between every two points, which includes the hull's edges."""
    offsets = points - points[:, :1]
    dx, dy = (points[:, :, None] - points[:, None]).flatten(1, 2).unbind(-1)
    turn = (dx.sign() * dy.sign() < 0) | (dx == 0)
    axes = torch.stack([torch.where(turn, dy, dx), torch.where(turn, dx, dy)], -1).abs()
    axes = _ratio(axes, axes.amax(-1, keepdim=True))  # or its square could overflow
    length = axes.norm(dim=-1, keepdim=True)
    axes = torch.where(length > 0, axes / length, 1 - torch.arange(2, device=axes.device))[:, :, None]
    u, v = (axes * offsets[:, None]).sum(-1), _cross(axes, offsets[:, None])
    u_min, u_max, v_min, v_max = u.amin(-1), u.amax(-1), v.amin(-1), v.amax(-1)
    u, v = torch.stack([u_max, u_min, u_min, u_max], -1), torch.stack([v_min, v_min, v_max, v_max], -1)
    cos, sin = axes.unbind(-1)
    rectangles = points[:, :1, None] + torch.stack([u * cos - v * sin, u * sin + v * cos], -1)
    best = ((u_max - u_min) * (v_max - v_min)).argmin(1)
    return rectangles.flatten(2).gather(1, best[:, None, None].expand(-1, 1, 8))[:, 0]


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    def inside(points: Tensor, a: Tensor) -> Tensor:
        point = points[:, None, None]
        b = following(a)
        side = _cross(b - a, point - a)
        rising = b[..., 1] > point[..., 1]
        crossings = ((a[..., 1] > point[..., 1]) != rising) & (torch.where(rising, side, -side) > 0)
        on_outline = (side == 0) & (((a - point) * (b - point)).sum(-1) <= 0)
        return (crossings.sum(-1) % 2 == 1) & ~on_outline.any(-1)

    found = in_pieces(inside, [points], [points_of(polygons)], 8 * polygons.shape[0])
    return (found & _is_usable(points)).to(points.dtype)
