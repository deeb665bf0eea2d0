"""Channel counts take each route: 3 goes by blocks, 37 has a ragged pack, 160 works in place."""

import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import SAMPLES
from tests.ops.table import Row

POOLING = {
    "adaptive": dict(channels=37, sampling_ratio=0),
    "unaligned": dict(channels=3, sampling_ratio=0, aligned=False),
    "wide": dict(count=24, channels=160, size=7),
    "sparse": dict(count=1, channels=64, size=1, sampling_ratio=1),
    "many bins": dict(count=3, size=(19, 17), sampling_ratio=1),
}

POOLING_BAD = [
    (dict(input=torch.zeros(5, 8, 8)), r"input must have shape \(N, C, H, W\), got \(5, 8, 8\)"),
    (
        dict(input=torch.zeros(2, 5, 8, 8, dtype=torch.uint8)),
        "input must have one of the dtypes .* torch.uint8",
    ),
    (dict(rois=torch.zeros(9, 4)), r"rois must have shape .* got \(9, 4\)"),
    (dict(rois=[[0, 1, 2, 3, 4]]), "rois must be a tensor, got list"),
    (dict(output_size=0), "output_size must be between 1 and"),
    (dict(output_size=(1, 2, 3)), "output_size must be an integer or a pair"),
    (dict(spatial_scale=float("nan")), "spatial_scale must be positive and finite"),
    (dict(sampling_ratio=10**6), "sampling_ratio must be between"),
    (dict(sampling_ratio=1.5), "sampling_ratio must be an integer"),
]


def convolving(modulated, padding=0, **options):
    sample = SAMPLES["modulated_deform_conv2d" if modulated else "deform_conv2d"]
    return lambda: sample.make(padding=padding, **options)


def convolution_row(op, modulated):
    return Row(
        op,
        more={
            "everything": dict(
                count=3,
                channels=36,
                outputs=6,
                size=(9, 11),
                kernel=(2, 3),
                stride=(2, 1),
                padding=(0, 2),
                dilation=(3, 2),
                groups=2,
                deform_groups=3,
            ),
            "wide": dict(channels=128, deform_groups=2),
            "depthwise": dict(outputs=6, kernel=(1, 1), padding=0, groups=6, deform_groups=6),
            "whole pixels": dict(spread=0),
            "smaller than the kernel": dict(size=(1, 2)),
        },
        bad=[
            (dict(offset=torch.zeros(2, 18, 5, 7)), r"offset must have shape \(2, 18, 6, 7\)"),
            (dict(weight=torch.zeros(4, 5, 3, 3)), r"weight must have shape \(Co, 6, kh, kw\)"),
            (dict(groups=4), "groups must divide the 6 input channels"),
            (dict(deform_groups=4), "deform_groups must divide"),
            (dict(stride=0), "stride must be between 1"),
            (dict(dilation=9), "input must be as large as the kernel"),
            *([(dict(mask=torch.zeros(2, 9, 6, 6)), "mask must have shape")] if modulated else []),
        ],
        features=("input", "weight"),
    )


ROWS = [
    Row(
        ops.roi_align,
        more={
            **POOLING,
            "max": dict(channels=11, pool_mode="max"),
            "adaptive max": dict(sampling_ratio=0, pool_mode="max"),
        },
        bad=[*POOLING_BAD, (dict(pool_mode="sum"), "pool_mode must be one of")],
        features=("input",),
    ),
    Row(
        ops.roi_align_rotated,
        more={**POOLING, "clockwise": dict(sampling_ratio=0, clockwise=True)},
        bad=POOLING_BAD,
        features=("input",),
    ),
    Row(
        ops.deform_roi_pool,
        more={
            "horizontal": dict(rotated=False, channels=37, sampling_ratio=0, gamma=0.3),
            "narrow": dict(channels=2, sampling_ratio=0),
            "wide": dict(count=30, channels=160),
            "no offset": dict(sampling_ratio=0, offset=None),
        },
        bad=[*POOLING_BAD, (dict(offset=torch.zeros(9, 2, 2, 3)), r"offset must have shape \(9, 2, 3, 2\)")],
        features=("input",),
    ),
    Row(
        ops.riroi_align_rotated,
        more={"adaptive": dict(channels=96, num_orientations=3, num_samples=0, clockwise=False)},
        bad=[(dict(num_orientations=5), "num_orientations must divide the 16 channels")],
        features=("features",),
    ),
    Row(
        ops.pyramid_roi_align,
        more={
            "an unused level": dict(rotated=False, channels=64, used=2, sampling_ratio=0),
            "deformable": dict(channels=32, deformable=True, sampling_ratio=0),
            "max": dict(pool_mode="max", sampling_ratio=3),
            "invariant": dict(aligned=False, num_orientations=3, sampling_ratio=0),
        },
        bad=[
            (dict(features=[]), "features must be a list of 1 to 8 maps"),
            (dict(features=[torch.zeros(2, c, 4, 4) for c in (6, 6, 7)]), r"features\[2\] must have shape"),
            (dict(spatial_scales=[1.0]), "spatial_scales must have 3 entries"),
            (dict(levels=torch.zeros(12)), "levels must have one of the dtypes"),
        ],
        features=("features",),
    ),
    Row(
        ops.rotated_feature_align,
        more={
            "centre": dict(channels=37, size=(17, 19), points=1),
            "transposed": dict(channels=3, box_order="yx"),
            "wide": dict(channels=160, spatial_scale=0.1),
            "one pixel": dict(channels=32, size=(1, 1), points=1),
        },
        bad=[
            (dict(boxes=torch.zeros(2, 7, 6, 5)), r"boxes must have shape \(2, 6, 7, 5\)"),
            (dict(points=3), r"points must be one of \(1, 5\), got 3"),
            (dict(box_order="XY"), "box_order must be one of"),
        ],
        features=("features",),
    ),
    convolution_row(ops.deform_conv2d, modulated=False),
    convolution_row(ops.modulated_deform_conv2d, modulated=True),
    Row(
        ops.oriented_align_conv,
        more={"five": dict(channels=64, kernel=5)},
        bad=[
            (dict(boxes=torch.zeros(83, 5)), r"boxes must have shape \(84, 5\)"),
            (dict(stride=0), "stride must be positive"),
        ],
        features=("input", "weight"),
    ),
]
