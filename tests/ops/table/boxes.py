"""Overlaps, losses, NMS and assignment of horizontal and rotated boxes."""

import torch

from mmrot_ops import ops, reference
from tests.ops.table import Row


def rotated(count, scene=60.0, low=8.0, high=40.0):
    centres, sizes = torch.rand(count, 2) * scene, low + torch.rand(count, 2) * (high - low)
    return torch.cat([centres, sizes, torch.rand(count, 1) * 14 - 7], dim=1)


def horizontal(count, **options):
    boxes = rotated(count, **options)
    return torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], dim=1)


def pair(make, first, second=None, **options):
    """Without `second`, aligned pairs."""
    sizes = (first, first if second is None else second)
    return lambda: dict(boxes1=make(sizes[0]), boxes2=make(sizes[1]), aligned=second is None, **options)


def scored(name, make, count, threshold, classes=0, scene=150.0, **options):
    def case():
        # Few distinct scores, so that there are ties.
        made = {name: make(count, scene=scene), "scores": torch.randint(-8, 57, (count,)) / 64}
        labels = torch.randint(-1, classes - 1, (count,)) if classes else None
        return made | dict(iou_threshold=threshold, labels=labels, **options)

    return case


BAD_NMS = [
    ({"scores": torch.ones(3)}, r"scores must have shape \(40\)"),
    ({"labels": torch.ones(40, 1, dtype=torch.int64)}, "labels must have shape"),
    ({"iou_threshold": -0.1}, "iou_threshold must not be negative"),
    ({"iou_threshold": float("nan")}, "iou_threshold must be finite"),
]

ROWS = [
    Row(
        ops.box_iou_rotated,
        reference.box_iou_rotated,
        cases={
            "aligned": pair(rotated, 21),
            "aligned iof anticlockwise": pair(rotated, 37, mode="iof", clockwise=False),
            "giou": pair(rotated, 600, mode="giou"),
            "diou": pair(rotated, 50, mode="diou"),
            "wide": pair(rotated, 9, 531),
            "tall iof anticlockwise": pair(rotated, 133, 19, mode="iof", clockwise=False),
            "empty": pair(rotated, 0),
            "no rows": pair(rotated, 0, 3),
            "no columns": pair(rotated, 3, 0),
        },
        bad=[
            ({"boxes1": torch.ones(21, 4)}, r"boxes1 must have shape \(N, 5\)"),
            ({"boxes2": torch.ones(20, 5)}, r"boxes2 must have shape \(21, 5\)"),
            ({"boxes2": torch.ones(21, 5, dtype=torch.int64)}, "boxes2 must have one of the dtypes"),
            ({"mode": "ciou"}, "mode must be one of"),
            ({"mode": "giou", "aligned": False}, "needs aligned=True"),
        ],
        differentiable=("boxes1", "boxes2"),
    ),
    Row(
        ops.nms,
        reference.nms,
        cases={
            "few": scored("boxes", horizontal, 40, 0.2),
            "options": scored("boxes", horizontal, 300, 0.3, offset=1, score_threshold=0.25, max_num=60),
            "labels": scored("boxes", horizontal, 300, 0.0, classes=3, score_threshold=0.1),
            "several chunks": scored("boxes", horizontal, 2100, 0.4, classes=2, scene=400.0),
            "empty": scored("boxes", horizontal, 0, 0.5),
        },
        bad=[
            *BAD_NMS,
            ({"boxes": torch.ones(40, 5)}, "boxes must have shape"),
            ({"offset": 2}, "offset must"),
        ],
    ),
    Row(
        ops.nms_rotated,
        reference.nms_rotated,
        cases={
            "few": scored("dets", rotated, 40, 0.1),
            "labels anticlockwise": scored("dets", rotated, 150, 0.2, classes=3, clockwise=False),
            "any overlap": scored("dets", rotated, 270, 0.0, scene=400.0),
            "empty": scored("dets", rotated, 0, 0.5),
        },
        bad=[*BAD_NMS, ({"dets": torch.ones(40, 6)}, "dets must have shape")],
    ),
]
