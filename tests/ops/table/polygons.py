import math

import torch

from mmrot_ops import ops, reference
from tests.ops.table import Row


def quads(count, spread=20.0):
    """Convex, concave and self-crossing ones, in both directions."""
    return (spread * torch.rand(count, 1, 2) + 20 * torch.rand(count, 4, 2)).flatten(1)


def pointsets(count, spread=20.0):
    return (spread * torch.rand(count, 1, 2) + 20 * torch.rand(count, 9, 2)).flatten(1)


def rounded_pointsets(count):
    """Near an ellipse, so that no two rectangles tie for the least area as they do around a triangle."""
    angles = (torch.rand(count, 9).argsort(1) + 0.4 * torch.rand(count, 9)) * (2 * math.pi / 9)
    points = torch.complex(20 * angles.cos(), 12 * angles.sin()) * torch.exp(7j * torch.rand(count, 1))
    return (torch.view_as_real(points) + 50 * torch.rand(count, 1, 2)).flatten(1)


def spoiled(rows):
    rows[1, 0], rows[2, -1], rows[3, 1], rows[4] = math.nan, math.inf, -math.inf, 7.0
    return rows


ROWS = [
    Row(
        ops.box_iou_quadri,
        reference.box_iou_quadri,
        cases={
            "typical": lambda: dict(bboxes1=quads(7), bboxes2=quads(9)),
            "many": lambda: dict(bboxes1=quads(67, 60), bboxes2=quads(131, 60), mode="iof"),
            "aligned": lambda: dict(bboxes1=quads(530, 5), bboxes2=quads(530, 5), aligned=True),
            "spoiled": lambda: dict(bboxes1=spoiled(quads(7)), bboxes2=spoiled(quads(9))),
            "empty": lambda: dict(bboxes1=quads(3), bboxes2=quads(0)),
        },
        bad=[
            (dict(bboxes1=torch.zeros(7, 5)), "bboxes1 must have shape"),
            (dict(aligned=True), r"bboxes2 must have shape \(7, 8\)"),
            (dict(mode="giou"), "mode must be one of"),
        ],
        tolerance=1e-7,
    ),
    Row(
        ops.convex_iou,
        reference.convex_iou,
        cases={
            "typical": lambda: dict(pointsets=pointsets(7), polygons=quads(9)),
            "many": lambda: dict(pointsets=pointsets(67, 60), polygons=quads(66, 60)),
            "spoiled": lambda: dict(pointsets=spoiled(pointsets(7)), polygons=spoiled(quads(9))),
            "empty": lambda: dict(pointsets=pointsets(0), polygons=quads(3)),
        },
        bad=[
            (dict(pointsets=torch.zeros(7, 9, 2)), "pointsets must have shape"),
            (dict(polygons=torch.zeros(9, 8).long()), "polygons must have one of the dtypes"),
        ],
        tolerance=1e-7,
    ),
    Row(
        ops.convex_giou,
        reference.convex_giou,
        cases={
            "typical": lambda: dict(pointsets=pointsets(11), polygons=quads(11)),
            "many": lambda: dict(pointsets=pointsets(530, 8), polygons=quads(530, 8)),
            "spoiled": lambda: dict(pointsets=spoiled(pointsets(9)), polygons=spoiled(quads(9)).flip(0)),
            "empty": lambda: dict(pointsets=pointsets(0), polygons=quads(0)),
        },
        bad=[(dict(polygons=torch.zeros(3, 8)), r"polygons must have shape \(11, 8\)")],
        differentiable=("pointsets",),
        tolerance=1e-7,
    ),
    Row(
        ops.min_area_polygons,
        reference.min_area_polygons,
        cases={
            "typical": lambda: dict(pointsets=rounded_pointsets(11)),
            "many": lambda: dict(pointsets=rounded_pointsets(530)),
            "spoiled": lambda: dict(pointsets=spoiled(rounded_pointsets(7))),
            "empty": lambda: dict(pointsets=pointsets(0)),
        },
        bad=[(dict(pointsets=torch.zeros(3, 8)), "pointsets must have shape")],
        tolerance=1e-7,
    ),
    Row(
        ops.points_in_polygons,
        reference.points_in_polygons,
        cases={
            "typical": lambda: dict(points=30 * torch.rand(50, 2), polygons=quads(9, 10)),
            "many": lambda: dict(points=40 * torch.rand(530, 2), polygons=quads(70)),
            "spoiled": lambda: dict(points=spoiled(20 * torch.rand(50, 2)), polygons=spoiled(quads(9, 0))),
            "empty": lambda: dict(points=torch.rand(0, 2), polygons=quads(3)),
        },
        bad=[(dict(points=torch.zeros(3, 3)), "points must have shape")],
        tolerance=0,
    ),
]
