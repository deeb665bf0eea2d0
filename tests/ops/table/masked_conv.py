import torch

from mmrot_ops import ops
from tests.ops.table import Row

ROWS = [
    Row(
        ops.masked_conv2d,
        more={"a batch at stride 1": dict(count=3, stride=1)},
        bad=[
            (dict(mask=torch.ones(1, 4, 5)), r"mask must have shape \(1, 3, 4\)"),
            (dict(features=torch.ones(2, 4, 6, 7)), r"mask must have shape \(2, 3, 4\)"),
            (dict(weight=torch.ones(3, 5, 3, 3)), "weight must have shape"),
            (dict(weight=torch.ones(3, 4, 9, 3)), "weight is larger than features"),
            (dict(bias=torch.ones(4)), "bias must have shape"),
            (dict(padding=-1), "padding must be between"),
        ],
        features=("features", "weight", "bias"),
    ),
]
