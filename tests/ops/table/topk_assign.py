"""Rows for the assigners in which each object claims its best few priors."""

import torch

from mmrot_ops import ops
from tests.ops.table import Row

SHARED = {
    "crowd": dict(count=96, counts=(70, 45), masked=False),
    "many packs": dict(count=272, counts=(3, 5)),
    "longest list": dict(counts=(6,), topk=32),
    "shortest list": dict(topk=1),
    "fewer priors than topk": dict(count=16),
    "no objects": dict(counts=(0, 0)),
    "no images": dict(counts=()),
}
BAD = [
    ({"boxes": torch.ones(11, 8)}, r"boxes must have shape \(G, 5\)"),
    ({"counts": [7, 1, 4]}, "counts must be 3 numbers that add up to 11"),
    ({"counts": [12, -1, 0]}, "counts must be between 0"),
    ({"valid": torch.ones(3, 4, dtype=torch.bool)}, "valid must have shape"),
    ({"topk": 33}, "topk must be between 1 and 32"),
]

ROWS = [
    Row(
        ops.soft_label_assign,
        more={
            **SHARED,
            "horizontal": dict(horizontal=True, counts=(40, 3), soft_center_radius=1.5, iou_weight=0.5),
            "one class": dict(classes=1, iou_weight=0),
        },
        bad=[
            *BAD,
            ({"priors": torch.ones(115, 4)}, r"priors must have shape \(115, 3\)"),
            ({"predictions": torch.ones(3, 115, 6)}, r"predictions must have shape \(B, N, 4 or 5\)"),
            ({"labels": torch.ones(11)}, "labels must have one of the dtypes"),
            ({"iou_weight": -1}, "iou_weight must not be negative"),
        ],
        onnx=False,
        compiles=False,
    ),
    Row(
        ops.atss_assign,
        more={**SHARED, "one level": dict(strides=(8,))},
        bad=[*BAD, ({"level_sizes": [5, 5]}, "level_sizes must be 2 numbers that add up to 120")],
        onnx=False,
        compiles=False,
    ),
]
