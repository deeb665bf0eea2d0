import math

import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import pointsets, quads, rounded_pointsets
from tests.ops.table import Row


def spoiled(rows):
    rows[1, 0], rows[2, -1], rows[3, 1], rows[4] = math.nan, math.inf, -math.inf, 7.0
    return rows


ROWS = [
    Row(
        ops.box_iou_quadri,
        more={
            "many": dict(count=67, others=131, scene=60, mode="iof"),
            "aligned": dict(count=530, others=530, scene=5, aligned=True),
            "no columns": dict(others=0),
            "spoiled": lambda: dict(bboxes1=spoiled(quads(7)), bboxes2=spoiled(quads(9))),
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
        more={
            "many": dict(count=67, others=66, scene=60),
            "spoiled": lambda: dict(pointsets=spoiled(pointsets(7)), polygons=spoiled(quads(9))),
        },
        bad=[
            (dict(pointsets=torch.zeros(7, 9, 2)), "pointsets must have shape"),
            (dict(polygons=torch.zeros(9, 8).long()), "polygons must have one of the dtypes"),
        ],
        tolerance=1e-7,
    ),
    Row(
        ops.convex_giou,
        more={
            "many": dict(count=530, scene=8),
            "spoiled": lambda: dict(pointsets=spoiled(pointsets(9)), polygons=spoiled(quads(9)).flip(0)),
        },
        bad=[(dict(polygons=torch.zeros(3, 8)), r"polygons must have shape \(11, 8\)")],
        tolerance=1e-7,
        onnx=False,
    ),
    Row(
        ops.min_area_polygons,
        more={
            "many": dict(count=530),
            "spoiled": lambda: dict(pointsets=spoiled(rounded_pointsets(7))),
        },
        bad=[(dict(pointsets=torch.zeros(3, 8)), "pointsets must have shape")],
        tolerance=1e-7,
    ),
    Row(
        ops.points_in_polygons,
        more={
            "many": dict(count=530, others=70, scene=20),
            "spoiled": lambda: dict(points=spoiled(20 * torch.rand(50, 2)), polygons=spoiled(quads(9, 0))),
        },
        bad=[(dict(points=torch.zeros(3, 3)), "points must have shape")],
        tolerance=0,
    ),
    Row(
        ops.nms_quadri,
        more={
            "many": dict(count=140, scene=50, iou_threshold=0.0),
            "labels": dict(count=70, iou_threshold=0.15, classes=3),
        },
        bad=[
            (dict(dets=torch.zeros(40, 5)), "dets must have shape"),
            (dict(labels=torch.zeros(3).long()), "labels must have shape"),
            (dict(iou_threshold=-0.1), "iou_threshold must not be negative"),
        ],
        tolerance=0,
        selects=True,
    ),
    Row(
        ops.diff_iou_rotated_2d,
        bad=[
            (dict(box1=torch.zeros(5, 5)), "box1 must have shape"),
            (dict(box2=torch.zeros(5, 2, 5)), r"box2 must have shape \(2, 5, 5\)"),
        ],
    ),
]
