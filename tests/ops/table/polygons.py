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


def detections(count, spread, iou_threshold, **options):
    return dict(dets=quads(count, spread), scores=torch.rand(count), iou_threshold=iou_threshold, **options)


def box_batches(batch, count):
    scale = torch.tensor([8, 8, 20, 10, 6])
    return {name: 2 + scale * torch.rand(batch, count, 5) for name in ("box1", "box2")}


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
    Row(
        ops.nms_quadri,
        reference.nms_quadri,
        cases={
            "typical": lambda: detections(30, 10, 0.1),
            "many": lambda: detections(140, 50, 0.0),
            "labels": lambda: detections(70, 10, 0.15, labels=torch.randint(3, (70,))),
            "empty": lambda: detections(0, 10, 0.1),
        },
        bad=[
            (dict(dets=torch.zeros(30, 5)), "dets must have shape"),
            (dict(labels=torch.zeros(3).long()), "labels must have shape"),
            (dict(iou_threshold=-0.1), "iou_threshold must not be negative"),
        ],
        tolerance=0,
    ),
    Row(
        ops.diff_iou_rotated_2d,
        reference.diff_iou_rotated_2d,
        cases={"typical": lambda: box_batches(2, 5), "empty": lambda: box_batches(1, 0)},
        bad=[
            (dict(box1=torch.zeros(5, 5)), "box1 must have shape"),
            (dict(box2=torch.zeros(5, 2, 5)), r"box2 must have shape \(2, 5, 5\)"),
        ],
        differentiable=("box1", "box2"),
    ),
]
