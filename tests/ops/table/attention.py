import torch

from mmrot_ops import ops
from tests.ops.table import Row

ROWS = [
    Row(
        ops.ms_deform_attn,
        more={
            "detr": dict(count=1, shapes=[(9, 8), (5, 4), (3, 2), (1, 1)], queries=67, channels=32, points=4),
            "odd channels": dict(queries=9, heads=3, channels=35, points=17),
            "two slices": dict(count=1, queries=3, heads=1, channels=40),
            "an empty level": dict(shapes=[(0, 3), (4, 4)]),
            "no queries": dict(queries=0),
            "no points": dict(points=0),
        },
        bad=[
            (dict(value=torch.zeros(2, 41, 16)), "value must have shape"),
            (dict(spatial_shapes=torch.ones(2, 2)), "spatial_shapes must have one of the dtypes"),
            (dict(level_start_index=torch.zeros(3).long()), "level_start_index must have shape"),
            (dict(sampling_locations=torch.zeros(2, 6, 3, 2, 3, 2)), "sampling_locations must have shape"),
            (dict(attention_weights=torch.zeros(2, 6, 2, 6)), "attention_weights must have shape"),
        ],
        features=("value",),
        counted=("value", "sampling_locations", "attention_weights"),
    ),
]
