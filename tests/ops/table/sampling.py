"""Channel counts are chosen to take each route: 3 is narrow, 37 has a ragged block, 160 works in place."""

import torch

from mmrot_ops import ops
from mmrot_ops.reference import deform_conv, feature_align, roi_pool
from tests.ops.table import Row


def uniform(low, high, *shape):
    return torch.rand(shape) * (high - low) + low


def rois(count, rotated, images=2, extent=40.0):
    """Some cross the border of the map, and some lie outside it."""
    image = torch.randint(images, (count, 1)).float()
    centre, size = uniform(-0.15 * extent, 1.15 * extent, count, 2), uniform(0.5, 0.6 * extent, count, 2)
    if rotated:
        return torch.cat([image, centre, size, uniform(-7, 7, count, 1)], 1)
    return torch.cat([image, centre - size / 2, centre + size / 2], 1)


def pooling(rotated, count=9, channels=5, size=(3, 2), **options):
    return lambda: dict(
        input=torch.randn(2, channels, 17, 21),
        rois=rois(count, rotated),
        output_size=size,
        spatial_scale=0.5,
        **options,
    )


def pooling_cases(rotated):
    return {
        "fixed": pooling(rotated, sampling_ratio=2),
        "adaptive": pooling(rotated, channels=37),
        "unaligned": pooling(rotated, channels=3, aligned=False),
        "wide": pooling(rotated, count=24, channels=160, size=7, sampling_ratio=2),
        "sparse": pooling(rotated, count=1, channels=64, size=1, sampling_ratio=1),
        "many bins": pooling(rotated, count=3, size=(19, 17), sampling_ratio=1),
        "empty": pooling(rotated, count=0),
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


def deformable(rotated, count=9, **options):
    return lambda: pooling(rotated, count, **options)() | dict(offset=torch.randn(count, 2, 3, 2))


def invariant(count=6, channels=16, **options):
    return lambda: dict(
        features=torch.randn(2, channels, 9, 11),
        rois=rois(count, True),
        out_size=(2, 3),
        spatial_scale=0.25,
        **options,
    )


def pyramid(rotated, count=12, channels=6, used=3, offset=False, **options):
    return lambda: dict(
        features=[torch.randn(2, channels, 40 // stride, 44 // stride) for stride in (2, 4, 8)],
        rois=rois(count, rotated),
        levels=torch.randint(used, (count,)),
        output_size=(3, 2),
        spatial_scales=[1 / 2, 1 / 4, 1 / 8],
        **(dict(offset=torch.randn(count, 2, 3, 2)) if offset else {}),
        **options,
    )


def pixel_boxes(n, h, w):
    return torch.cat(
        [
            uniform(-16, 8 * max(h, w) + 16, n, h, w, 2),
            uniform(1, 40, n, h, w, 2),
            uniform(-4, 4, n, h, w, 1),
        ],
        -1,
    )


def refining(n=2, channels=5, h=6, w=7, **options):
    return lambda: dict(features=torch.randn(n, channels, h, w), boxes=pixel_boxes(n, h, w), **options)


def convolving(modulated, n=2, channels=6, out=4, size=(6, 7), kernel=(3, 3), spread=1.5, **options):
    def make():
        input, weight = (
            torch.randn(n, channels, *size),
            torch.randn(out, channels // options.get("groups", 1), *kernel),
        )
        plain = {key: value for key, value in options.items() if key != "deform_groups"}
        output = torch.nn.functional.conv2d(input, weight, **plain).shape[2:]
        taps = options.get("deform_groups", 1) * kernel[0] * kernel[1]
        made = dict(input=input, offset=spread * torch.randn(n, 2 * taps, *output), weight=weight, **options)
        return made | (dict(mask=torch.rand(n, taps, *output), bias=torch.randn(out)) if modulated else {})

    return make


def convolution_row(op, reference, modulated):
    return Row(
        op,
        reference,
        {
            "padded": convolving(modulated, padding=1),
            "everything": convolving(
                modulated,
                3,
                36,
                6,
                (9, 11),
                (2, 3),
                stride=(2, 1),
                padding=(0, 2),
                dilation=(3, 2),
                groups=2,
                deform_groups=3,
            ),
            "wide": convolving(modulated, channels=128, padding=1, deform_groups=2),
            "depthwise": convolving(modulated, out=6, kernel=(1, 1), groups=6, deform_groups=6),
            "whole pixels": convolving(modulated, padding=1, spread=0),
            "smaller than the kernel": convolving(modulated, size=(1, 2), padding=1),
            "empty": convolving(modulated, n=0),
        },
        [
            (dict(offset=torch.zeros(2, 18, 5, 7)), r"offset must have shape \(2, 18, 6, 7\)"),
            (dict(weight=torch.zeros(4, 5, 3, 3)), r"weight must have shape \(Co, 6, kh, kw\)"),
            (dict(groups=4), "groups must divide the 6 input channels"),
            (dict(deform_groups=4), "deform_groups must divide"),
            (dict(stride=0), "stride must be between 1"),
            (dict(dilation=9), "input must be as large as the kernel"),
            *([(dict(mask=torch.zeros(2, 9, 6, 6)), "mask must have shape")] if modulated else []),
        ],
        differentiable=("input", "weight", "offset", "mask", "bias"),
        features=("input", "weight"),
    )


def aligning(n=2, channels=6, kernel=3):
    return lambda: dict(
        input=torch.randn(n, channels, 6, 7),
        boxes=pixel_boxes(n, 6, 7),
        weight=torch.randn(4, channels, kernel, kernel),
        stride=8,
    )


ON_INPUT = dict(differentiable=("input", "offset"), features=("input",))
ON_FEATURES = dict(differentiable=("features", "offset"), features=("features",))

ROWS = [
    Row(
        ops.roi_align,
        roi_pool.roi_align,
        pooling_cases(False)
        | {
            "max": pooling(False, channels=11, sampling_ratio=2, pool_mode="max"),
            "adaptive max": pooling(False, pool_mode="max"),
        },
        [*POOLING_BAD, (dict(pool_mode="sum"), "pool_mode must be one of")],
        **ON_INPUT,
    ),
    Row(
        ops.roi_align_rotated,
        roi_pool.roi_align_rotated,
        pooling_cases(True) | {"clockwise": pooling(True, clockwise=True)},
        POOLING_BAD,
        **ON_INPUT,
    ),
    Row(
        ops.deform_roi_pool,
        roi_pool.deform_roi_pool,
        {
            "rotated": deformable(True, sampling_ratio=2),
            "horizontal": deformable(False, channels=37, gamma=0.3),
            "narrow": deformable(True, channels=2),
            "wide": deformable(True, count=30, channels=160, sampling_ratio=2),
            "no offset": pooling(True, offset=None),
            "empty": deformable(True, count=0),
        },
        [*POOLING_BAD, (dict(offset=torch.zeros(9, 2, 2, 3)), r"offset must have shape \(9, 2, 3, 2\)")],
        **ON_INPUT,
    ),
    Row(
        ops.riroi_align_rotated,
        roi_pool.riroi_align_rotated,
        {
            "fixed": invariant(num_samples=2, clockwise=True),
            "adaptive": invariant(channels=96, num_orientations=3),
            "empty": invariant(count=0),
        },
        [(dict(num_orientations=5), "num_orientations must divide the 16 channels")],
        **ON_FEATURES,
    ),
    Row(
        ops.pyramid_roi_align,
        roi_pool.pyramid_roi_align,
        {
            "rotated": pyramid(True, sampling_ratio=2),
            "an unused level": pyramid(False, channels=64, used=2),
            "deformable": pyramid(True, channels=32, offset=True),
            "max": pyramid(True, pool_mode="max", sampling_ratio=3),
            "invariant": pyramid(True, aligned=False, num_orientations=3),
            "empty": pyramid(True, count=0),
        },
        [
            (dict(features=[]), "features must be a list of 1 to 8 maps"),
            (dict(features=[torch.zeros(2, c, 4, 4) for c in (6, 6, 7)]), r"features\[2\] must have shape"),
            (dict(spatial_scales=[1.0]), "spatial_scales must have 3 entries"),
            (dict(levels=torch.zeros(12)), "levels must have one of the dtypes"),
        ],
        **ON_FEATURES,
    ),
    Row(
        ops.rotated_feature_align,
        feature_align.rotated_feature_align,
        {
            "corners": refining(points=5),
            "centre": refining(channels=37, h=17, w=19),
            "transposed": refining(channels=3, points=5, box_order="yx"),
            "wide": refining(channels=160, points=5, spatial_scale=0.1),
            "one pixel": refining(channels=32, h=1, w=1),
            "empty": refining(n=0),
        },
        [
            (dict(boxes=torch.zeros(2, 7, 6, 5)), r"boxes must have shape \(2, 6, 7, 5\)"),
            (dict(points=3), r"points must be one of \(1, 5\), got 3"),
            (dict(box_order="XY"), "box_order must be one of"),
        ],
        **ON_FEATURES,
    ),
    convolution_row(ops.deform_conv2d, deform_conv.deform_conv2d, modulated=False),
    convolution_row(ops.modulated_deform_conv2d, deform_conv.modulated_deform_conv2d, modulated=True),
    Row(
        ops.oriented_align_conv,
        deform_conv.oriented_align_conv,
        {"three": aligning(), "five": aligning(channels=64, kernel=5), "empty": aligning(n=0)},
        [
            (dict(boxes=torch.zeros(83, 5)), r"boxes must have shape \(84, 5\)"),
            (dict(stride=0), "stride must be positive"),
        ],
        differentiable=("input", "weight"),
        features=("input", "weight"),
    ),
]
