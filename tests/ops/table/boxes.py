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


def centred(count):
    return rotated(count)[:, :4]


def regression(make, count, weight_shape=None, **options):
    def case():
        # Runs of zero weights, as dense heads have.
        weight = None if weight_shape is None else torch.rand(count, *weight_shape)
        if weight is not None:
            weight[count // 4 : count // 2] = 0
        return dict(pred=make(count), target=make(count), weight=weight, **options)

    return case


def assignment(make, priors, boxes, ignored=0, neg_iou_thr=0.2, **options):
    def case():
        # Repeats make ties. The sizes are close, so no box lies inside two different priors by chance.
        made = make(priors + boxes, scene=200.0, low=20.0, high=24.0)
        made[priors // 2 : priors // 2 + priors // 4] = made[: priors // 4]
        made[priors + boxes // 2 : priors + boxes // 2 + boxes // 4] = made[priors : priors + boxes // 4]
        regions = dict(ignored=make(ignored, scene=400.0), ignore_iof_thr=0.4) if ignored else {}
        thresholds = dict(pos_iou_thr=0.45, neg_iou_thr=neg_iou_thr)
        return dict(priors=made[:priors], boxes=made[priors:], **thresholds, **regions, **options)

    return case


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
    Row(
        ops.box_giou,
        reference.box_giou,
        cases={
            "few": pair(horizontal, 7, 19),
            "wide centred iof": pair(centred, 19, 1100, fmt="cxcywh", mode="iof"),
            "tall": pair(horizontal, 1100, 33),
            "aligned": pair(horizontal, 4200),
            "aligned centred iof": pair(centred, 37, fmt="cxcywh", mode="iof"),
            "empty": pair(horizontal, 0),
            "no rows": pair(horizontal, 0, 3),
            "no columns": pair(horizontal, 3, 0),
        },
        bad=[
            ({"boxes2": torch.ones(19, 5)}, r"boxes2 must have shape \(M, 4\)"),
            ({"aligned": True}, r"boxes2 must have shape \(7, 4\)"),
            ({"fmt": "xywh"}, "fmt must be one of"),
            ({"mode": "giou"}, "mode must be one of"),
        ],
        differentiable=("boxes1", "boxes2"),
    ),
    Row(
        ops.giou_loss,
        reference.giou_loss,
        cases={
            "weighted": regression(horizontal, 21, (), scale=21.0),
            "long sum": regression(horizontal, 4200, (4,), reduction="sum"),
            "each": regression(horizontal, 600, reduction="none", eps=500.0),
            "empty": regression(horizontal, 0),
        },
        bad=[*BAD_LOSS, ({"eps": -1.0}, "eps must not be negative")],
        differentiable=("pred", "target"),
    ),
    Row(
        ops.rotated_iou_loss,
        reference.rotated_iou_loss,
        cases={
            "weighted": regression(rotated, 21, (), scale=21.0),
            "long sum": regression(rotated, 1100, (5,), reduction="sum", mode="diou"),
            "each": regression(rotated, 70, (), reduction="none", mode="iou"),
            "empty": regression(rotated, 0, ()),
        },
        bad=[*BAD_LOSS, ({"mode": "ciou"}, "mode must be one of")],
        differentiable=("pred", "target"),
    ),
    Row(
        ops.max_iou_assign,
        reference.max_iou_assign,
        cases={
            "rotated": assignment(rotated, 150, 12, ignored=9),
            "many boxes": assignment(rotated, 140, 150, min_pos_iou=0.1, gt_max_assign_all=False),
            "many priors": assignment(horizontal, 2100, 140, ignored=140, ignore_wrt_candidates=False),
            "lonely boxes": assignment(horizontal, 20, 30, ignored=30, gt_max_assign_all=False),
            "thresholds only": assignment(
                horizontal, 200, 9, neg_iou_thr=(0.1, 0.3), match_low_quality=False
            ),
            "no boxes": assignment(rotated, 9, 0, ignored=9),
            "empty": assignment(horizontal, 0, 4),
        },
        bad=[
            ({"priors": torch.ones(3, 8)}, r"priors must have shape \(N, 4 or 5\)"),
            ({"boxes": torch.ones(3, 4)}, r"boxes must have shape \(G, 5\)"),
            ({"ignored": torch.ones(3, 4)}, "ignored must have shape"),
            ({"neg_iou_thr": (0.1, 0.2, 0.3)}, "neg_iou_thr must be a number or a pair"),
        ],
    ),
]
