import math

import torch

from mmrot_ops import ops
from mmrot_ops.ops.box_coders import BoxCoder
from tests.ops.table import Row

MOMENTS = dict(means=(0.1, -0.1, 0.2, 0, 0.05), stds=(0.1, 0.1, 0.2, 0.2, 0.5))
CODERS = {
    "xywh": BoxCoder("xywh", (0.1, 0, 0, -0.2), (0.1, 0.1, 0.2, 0.2), clips=True),
    "xywh of rotated": BoxCoder("xywh_of_rotated", centre_clamp=8),
    "oc": BoxCoder("xywht", **MOMENTS, centre_clamp=8),
    "le135": BoxCoder("xywht", angle_version="le135", angle_unit=math.pi, proj_xy=True),
    "on horizontal": BoxCoder("xywht_on_horizontal", **MOMENTS, angle_version="le90", edge_swap=True),
    "distance": BoxCoder("distance", clips=True),
    "distance angle": BoxCoder("distance_angle", angle_version="le90"),
}
MIDPOINT = BoxCoder("midpoint", stds=(1, 1, 1, 1, 0.5, 0.5), angle_version="le90")
EACH_CODER = {name: dict(coder=coder) for name, coder in CODERS.items()}


def tied():
    arguments = ops.samples.SAMPLES["detect_boxes"].make(count=500, scene=300.0, top_k=70, max_count=90)
    return arguments | dict(scores=(arguments["scores"] * 4).round() / 4)


def with_factors():
    arguments = ops.samples.SAMPLES["detect_boxes"].make(coder=CODERS["distance angle"], top_k=20)
    return arguments | dict(score_factors=torch.rand(2, 60))


def with_own_priors():
    arguments = ops.samples.SAMPLES["detect_boxes"].make(per_class=True, level_sizes=None, top_k=-1)
    priors = torch.stack([arguments["priors"], arguments["priors"].flip(0)])
    return arguments | dict(priors=priors, counts=torch.tensor([41, 0]), max_count=-1)


ROWS = [
    Row(
        ops.encode_boxes,
        counted=("boxes",),
        passes_nan=True,
        more=EACH_CODER | {"midpoint": dict(coder=MIDPOINT), "many": dict(count=1100)},
        bad=[
            (dict(priors=torch.zeros(19, 5)), r"priors must have shape \(20, 5\)"),
            (dict(boxes=torch.zeros(2, 20, 4)), "boxes must have shape"),
            (dict(coder="xywht"), "coder must be"),
        ],
    ),
    Row(
        ops.decode_boxes,
        counted=("deltas",),
        passes_nan=True,
        more=EACH_CODER
        | {"clamped": dict(spread=10.0), "clamped above": dict(coder=CODERS["oc"], spread=10.0)}
        | {"many": dict(count=1100)},
        bad=[
            (dict(priors=torch.zeros(3, 20, 5)), r"priors must have shape \(2, 20, 5\)"),
            (dict(deltas=torch.zeros(2, 20, 6)), "deltas must have shape"),
        ],
    ),
    Row(
        ops.detect_boxes,
        counted=("scores", "deltas", "images"),
        passes_nan=True,
        more={
            "horizontal": dict(coder=CODERS["xywh"], min_size=10, class_agnostic=True),
            "proposals": dict(
                coder=MIDPOINT,
                classes=1,
                proposals=True,
                score_threshold=None,
                iou_threshold=0.6,
                rescale=False,
            ),
            "tied": tied,
            "factors": with_factors,
            "own priors": with_own_priors,
            "nothing passes": dict(score_threshold=1.0),
        },
        bad=[
            (dict(deltas=torch.zeros(2, 60, 2, 5)), r"deltas must have shape \(2, 60, 3, 5\)"),
            (dict(images=torch.zeros(2, 2)), "images must have shape"),
            (dict(level_sizes=[30, 20]), "level_sizes must be up to 16 numbers that add up to 60"),
            (dict(iou_threshold=-0.1), "iou_threshold must not be negative"),
            (dict(counts=torch.zeros(2)), "counts must have one of the dtypes"),
        ],
    ),
]
