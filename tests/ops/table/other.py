import torch

from mmrot_ops import ops, reference
from tests.ops.table import Row


def filters(outputs, inputs, orientations, side, rotations):
    size = orientations * side * side
    indices = torch.rand(size, rotations).argsort(0).int() + 1
    return dict(
        input=torch.randn(outputs, inputs, orientations, side, side),
        indices=indices.reshape(orientations, side, side, rotations),
    )


def sets(batch, n, m):
    return dict(xyz1=10 * torch.rand(batch, n, 2), xyz2=10 * torch.rand(batch, m, 2))


def logits(rows, classes, **options):
    return dict(
        input=4 * torch.randn(rows, classes), target=torch.randint(-1, classes + 1, (rows,)), **options
    )


def detections(count, **options):
    corners = 60 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + 5 + 20 * torch.rand(count, 2)], 1)
    return dict(boxes=boxes, scores=torch.rand(count), **options)


ROWS = [
    Row(
        ops.active_rotated_filter,
        reference.active_rotated_filter,
        cases={
            "typical": lambda: filters(3, 2, 1, 3, 8),
            "oriented": lambda: filters(2, 3, 4, 3, 4),
            "empty": lambda: filters(0, 2, 1, 3, 8),
        },
        bad=[
            (dict(input=torch.zeros(3, 2, 3, 3)), "input must have shape"),
            (dict(indices=torch.ones(2, 3, 3, 8).int()), "indices must have shape"),
            (dict(indices=torch.ones(1, 3, 3, 8)), "indices must have one of the dtypes"),
        ],
        differentiable=("input",),
        features=("input",),
    ),
    Row(
        ops.chamfer_distance,
        reference.chamfer_distance,
        cases={
            "typical": lambda: sets(2, 5, 7),
            "many": lambda: sets(45, 40, 37),
            "one-against-many": lambda: sets(1, 1, 300),
            "empty": lambda: sets(0, 5, 7),
        },
        bad=[
            (dict(xyz1=torch.zeros(2, 5, 3)), "xyz1 must have shape"),
            (dict(xyz2=torch.zeros(3, 7, 2)), r"xyz2 must have shape \(2, m, 2\)"),
        ],
        differentiable=("xyz1", "xyz2"),
        tolerance=1e-6,
    ),
    Row(
        ops.sigmoid_focal_loss,
        reference.sigmoid_focal_loss,
        cases={
            "typical": lambda: logits(9, 5, weight=torch.rand(5), reduction="none"),
            "many": lambda: logits(1200, 15, weight=torch.rand(15), gamma=1.5, alpha=0.4, reduction="none"),
            "mean": lambda: logits(70, 15),
            "wide": lambda: logits(3, 1203, gamma=0, reduction="sum"),
            "no-classes": lambda: logits(3, 0),
            "empty": lambda: logits(0, 5),
        },
        bad=[
            (dict(target=torch.zeros(9)), "target must have one of the dtypes"),
            (dict(target=torch.zeros(8).long()), "target must have shape"),
            (dict(weight=torch.ones(6)), "weight must have shape"),
            (dict(gamma=-1.0), "gamma must not be negative"),
            (dict(alpha=float("nan")), "alpha must be finite"),
            (dict(reduction="max"), "reduction must be one of"),
        ],
        differentiable=("input",),
        tolerance=1e-6,
    ),
    Row(
        ops.soft_nms,
        reference.soft_nms,
        cases={
            "typical": lambda: detections(40),
            "gaussian": lambda: detections(200, method="gaussian", sigma=0.3, min_score=0.02),
            "naive": lambda: detections(200, method="naive", offset=1),
            "empty": lambda: detections(0),
        },
        bad=[
            (dict(scores=torch.zeros(3)), "scores must have shape"),
            (dict(method="cubic"), "method must be one of"),
            (dict(method="gaussian", sigma=0), "sigma must be positive"),
            (dict(offset=2), "offset must be one of"),
        ],
        tolerance=1e-7,
    ),
]
