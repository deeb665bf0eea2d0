"""Quadrilaterals and point sets."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import ops
from .. import direct

__all__ = [
    "box_iou_quadri",
    "convex_giou",
    "convex_iou",
    "diff_iou_rotated_sort_vertices_forward",
    "min_area_polygons",
    "nms_quadri",
    "points_in_polygons_forward",
]


def box_iou_quadri(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    ious.copy_(direct.box_iou_quadri(boxes1, boxes2, "iof" if mode_flag else "iou", aligned).view_as(ious))


def nms_quadri(
    dets: Tensor, scores: Tensor, order: Tensor, dets_sorted: Tensor, iou_threshold: float, multi_label: bool
) -> Tensor:
    """`order` comes from an unstable sort, so it is not used."""
    return ops.nms_quadri(dets[:, :8], scores, iou_threshold, dets[:, 8] if multi_label else None)[1]


def convex_iou(pointsets: Tensor, polygons: Tensor, ious: Tensor) -> None:
    ious.copy_(ops.convex_iou(pointsets, polygons))


def convex_giou(pointsets: Tensor, polygons: Tensor, output: Tensor) -> None:
    output[:, 18], output[:, :18] = ops.convex_giou(pointsets.detach(), polygons)


def min_area_polygons(pointsets: Tensor, polygons: Tensor) -> None:
    polygons.copy_(ops.min_area_polygons(pointsets))


def points_in_polygons_forward(points: Tensor, polygons: Tensor, output: Tensor) -> None:
    output.copy_(ops.points_in_polygons(points, polygons))


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, num_valid: Tensor) -> Tensor:
    """The slots of the marked vertices (B, N, 24, 2) by angle, the first again, then padding: (B, N, 9).

    Two rectangles meet in at most 8 corners. Any more are repeats but for rounding, so the 8 that lie
    farthest from their predecessors stay.
    """
    vertices = vertices.detach().to(torch.promote_types(vertices.dtype, torch.float32))
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).remainder(2 * torch.pi)
    angles, slots = torch.where(mask, angles, torch.nan).sort(dim=-1, stable=True)  # NaN sorts last.
    marked = ~angles.isnan()
    # Filled up with its last vertex, the ring closes at any length.
    slots = torch.where(marked, slots, slots.gather(-1, (marked.sum(-1, keepdim=True) - 1).clamp(min=0)))
    ring = vertices.gather(-2, slots[..., None].expand_as(vertices))
    gaps = torch.where(marked, (ring - ring.roll(1, -2)).abs().sum(-1), 0)
    gaps, places = gaps.topk(8)
    slots = slots.gather(-1, torch.where(gaps > 0, places, 23).sort().values)
    count = (gaps > 0).sum(-1, keepdim=True)

    position = torch.arange(9, device=mask.device)
    closed = torch.where(position < count, pad(slots, (0, 1)), slots[..., :1])
    # The caller's array has (0, 0), with no gradient, only at the unmarked crossings: slots 8 and up.
    padding = 8 + mask[..., 8:].byte().argmin(-1, keepdim=True)
    return torch.where((position <= count) & (count >= 3), closed, padding).int()
