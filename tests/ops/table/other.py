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
]
