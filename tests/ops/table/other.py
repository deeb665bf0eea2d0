import torch

from mmrot_ops import ops
from tests.ops.table import Row

ROWS = [
    Row(
        ops.active_rotated_filter,
        more={
            "oriented": dict(count=2, inputs=3, orientations=4, rotations=4),
            "many": dict(count=9, inputs=250),
        },
        bad=[
            (dict(input=torch.zeros(3, 2, 3, 3)), "input must have shape"),
            (dict(indices=torch.ones(2, 3, 3, 8).int()), "indices must have shape"),
            (dict(indices=torch.ones(1, 3, 3, 8)), "indices must have one of the dtypes"),
        ],
        features=("input",),
    ),
    Row(
        ops.chamfer_distance,
        more={"many": dict(count=45, n=40, m=37), "one-against-many": dict(count=1, n=1, m=300)},
        bad=[
            (dict(xyz1=torch.zeros(2, 5, 3)), "xyz1 must have shape"),
            (dict(xyz2=torch.zeros(3, 7, 2)), r"xyz2 must have shape \(2, m, 2\)"),
        ],
        tolerance=1e-6,
    ),
    Row(
        ops.sigmoid_focal_loss,
        more={
            "many": dict(count=1200, classes=15, gamma=1.5, alpha=0.4),
            "mean": dict(count=70, classes=15, weight=None, reduction="mean"),
            "wide": dict(count=3, classes=1203, weight=None, gamma=0, reduction="sum"),
            "no-classes": dict(count=3, classes=0, weight=None, reduction="mean"),
            "mean of nothing": dict(count=0, reduction="mean"),
        },
        bad=[
            (dict(target=torch.zeros(9)), "target must have one of the dtypes"),
            (dict(target=torch.zeros(8).long()), "target must have shape"),
            (dict(weight=torch.ones(6)), "weight must have shape"),
            (dict(gamma=-1.0), "gamma must not be negative"),
            (dict(alpha=float("nan")), "alpha must be finite"),
            (dict(reduction="max"), "reduction must be one of"),
        ],
        tolerance=1e-6,
    ),
    Row(
        ops.soft_nms,
        more={
            "gaussian": dict(count=200, method="gaussian", sigma=0.3, min_score=0.02),
            "naive": dict(count=200, method="naive", offset=1),
            "by label": dict(count=200, classes=7, min_score=0.2),
            "more labels than boxes": dict(classes=100, min_score=0.5),
        },
        bad=[
            (dict(scores=torch.zeros(3)), "scores must have shape"),
            (dict(method="cubic"), "method must be one of"),
            (dict(method="gaussian", sigma=0), "sigma must be positive"),
            (dict(offset=2), "offset must be one of"),
        ],
        tolerance=1e-7,
        selects=True,
    ),
]
