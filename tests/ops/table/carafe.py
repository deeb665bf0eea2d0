import torch

from mmrot_ops import ops
from tests.ops.table import Row

ROWS = [
    Row(
        ops.carafe,
        more={
            "groups": dict(count=1, channels=38, kernel_size=3, group_size=2, scale_factor=3),
            "bands": dict(count=1, channels=2, size=(19, 130)),
            "a window wider than the map": dict(size=(1, 2), kernel_size=7, scale_factor=4),
            "no window": dict(kernel_size=1, group_size=6, scale_factor=1),
            "no channels": dict(channels=0),
        },
        bad=[
            (dict(masks=torch.zeros(2, 25, 5, 7)), r"masks must have shape \(2, 25, 10, 14\)"),
            (dict(kernel_size=4), "kernel_size must be odd"),
            (dict(kernel_size=33), "kernel_size must be between 1 and 31"),
            (dict(kernel_size=31, scale_factor=4), "kernel_size × scale_factor must be at most 96"),
            (dict(group_size=4), "group_size must divide the 6 channels"),
            (dict(scale_factor=0), "scale_factor must be between"),
        ],
        features=("features", "masks"),
    ),
]
