"""Overlaps, losses, NMS and assignment of horizontal and rotated boxes."""

import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import horizontal, rotated
from tests.ops.table import Row


def centred(count):
    return rotated(count)[:, :4]


BAD_LOSS = [
    ({"target": torch.ones(3, 4)}, "target must have shape"),
    ({"weight": torch.ones(21, 2)}, "weight must have shape"),
    ({"reduction": "max"}, "reduction must be one of"),
    ({"scale": float("inf")}, "scale must be finite"),
]

BAD_NMS = [
    ({"scores": torch.ones(3)}, r"scores must have shape \(40\)"),
    ({"labels": torch.ones(40, 1, dtype=torch.int64)}, "labels must have shape"),
    ({"iou_threshold": -0.1}, "iou_threshold must not be negative"),
    ({"iou_threshold": float("nan")}, "iou_threshold must be finite"),
]

ROWS = [
    Row(
        ops.box_iou_rotated,
        more={
            "aligned iof anticlockwise": dict(count=37, mode="iof", clockwise=False),
            "giou": dict(count=600, mode="giou"),
            "diou": dict(count=50, mode="diou"),
            "wide": dict(count=9, others=531),
            "tall iof anticlockwise": dict(count=133, others=19, mode="iof", clockwise=False),
            "no rows": dict(count=0, others=3),
            "no columns": dict(count=3, others=0),
        },
        bad=[
            ({"boxes1": torch.ones(21, 4)}, r"boxes1 must have shape \(N, 5\)"),
            ({"boxes2": torch.ones(20, 5)}, r"boxes2 must have shape \(21, 5\)"),
            ({"boxes2": torch.ones(21, 5, dtype=torch.int64)}, "boxes2 must have one of the dtypes"),
            ({"mode": "ciou"}, "mode must be one of"),
            ({"mode": "giou", "aligned": False}, "needs aligned=True"),
        ],
    ),
    Row(
        ops.nms,
        more={
            "options": dict(count=300, iou_threshold=0.3, offset=1, score_threshold=0.25, max_num=60),
            "labels": dict(count=300, iou_threshold=0.0, classes=3, score_threshold=0.1),
            "several chunks": dict(count=2100, iou_threshold=0.4, classes=2, scene=400.0),
        },
        bad=[
            *BAD_NMS,
            ({"boxes": torch.ones(40, 5)}, "boxes must have shape"),
            ({"offset": 2}, "offset must"),
        ],
        selects=True,
    ),
    Row(
        ops.nms_rotated,
        more={
            "labels anticlockwise": dict(count=150, classes=3, clockwise=False),
            "any overlap": dict(count=270, iou_threshold=0.0, scene=400.0),
        },
        bad=[*BAD_NMS, ({"dets": torch.ones(40, 6)}, "dets must have shape")],
        selects=True,
    ),
    Row(
        ops.nms_match,
        more={
            "many": dict(count=2100, scene=150.0, iou_threshold=0.2),
            "one group": dict(iou_threshold=0.0),
            "no groups": dict(iou_threshold=1.5),
            "on the threshold": lambda: dict(dets=torch.randint(4, (90, 5)).float(), iou_threshold=0.5),
        },
        bad=[({"dets": torch.ones(3, 4)}, "dets must have shape"), *BAD_NMS[2:]],
        selects=True,
        compiles=False,
    ),
    Row(
        ops.box_giou,
        more={
            "wide centred iof": dict(count=19, others=1100, shapes=centred, fmt="cxcywh", mode="iof"),
            "tall": dict(count=1100, others=33),
            "aligned": dict(count=4200, aligned=True),
            "aligned centred iof": dict(count=37, aligned=True, shapes=centred, fmt="cxcywh", mode="iof"),
            "no pairs": dict(count=0, aligned=True),
            "no columns": dict(count=3, others=0),
        },
        bad=[
            ({"boxes2": torch.ones(19, 5)}, r"boxes2 must have shape \(M, 4\)"),
            ({"aligned": True}, r"boxes2 must have shape \(7, 4\)"),
            ({"fmt": "xywh"}, "fmt must be one of"),
            ({"mode": "giou"}, "mode must be one of"),
        ],
    ),
    Row(
        ops.giou_loss,
        more={
            "long sum": dict(count=4200, weights=(4,), reduction="sum", scale=1.0),
            "each": dict(count=600, weights=None, reduction="none", scale=1.0, eps=500.0),
        },
        bad=[*BAD_LOSS, ({"eps": -1.0}, "eps must not be negative")],
    ),
    Row(
        ops.rotated_iou_loss,
        more={
            "long sum": dict(count=1100, weights=(5,), reduction="sum", scale=1.0, mode="diou"),
            "each": dict(count=70, reduction="none", scale=1.0, mode="iou"),
        },
        bad=[*BAD_LOSS, ({"mode": "ciou"}, "mode must be one of")],
    ),
    Row(
        ops.max_iou_assign,
        more={
            "many boxes": dict(count=140, boxes=150, ignored=0, min_pos_iou=0.1, gt_max_assign_all=False),
            "many priors": dict(
                shapes=horizontal, count=2100, boxes=140, ignored=140, ignore_wrt_candidates=False
            ),
            "lonely boxes": dict(shapes=horizontal, count=20, boxes=30, ignored=30, gt_max_assign_all=False),
            "thresholds only": dict(
                shapes=horizontal, ignored=0, neg_iou_thr=(0.1, 0.3), match_low_quality=False
            ),
            "no boxes": dict(count=9, boxes=0),
        },
        bad=[
            ({"priors": torch.ones(3, 8)}, r"priors must have shape \(N, 4 or 5\)"),
            ({"boxes": torch.ones(3, 4)}, r"boxes must have shape \(G, 5\)"),
            ({"ignored": torch.ones(3, 4)}, "ignored must have shape"),
            ({"neg_iou_thr": (0.1, 0.2, 0.3)}, "neg_iou_thr must be a number or a pair"),
        ],
        onnx=False,
    ),
]
