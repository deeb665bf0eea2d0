"""RoIAlign and its rotated, rotation-invariant and deformable forms, on one map or a whole pyramid."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..reference.loops import gradients
from ..reference.roi_align import MAX_SAMPLES_PER_SIDE, pool_at
from ..reference.roi_align import pool as plain_pool
from . import samples
from .checks import INDICES, check_choice, check_int, check_number, check_pair, check_tensor, coordinate_dtype
from .features import as_coordinates, as_features, deterministic, empty_features, is_channels_last
from .library import Op
from .orientations import turn_orientations
from .samples import Arguments, sample

MAX_LEVELS = 8

Size = int | Sequence[int]
PoolMode = Literal["avg", "max"]


class Placement(NamedTuple):
    """The arguments that place the samples, which all four ops take."""

    rois: Tensor
    levels: Tensor | None
    offset: Tensor | None  # (K, height, width, 2), with x first
    size: Sequence[int]
    scales: Sequence[float]
    sampling_ratio: int
    aligned: bool
    clockwise: bool
    gamma: float


# These ops are RoIAlign, whatever their public names say. `argmax` is (K, C, height, width, 2), with x first.
_ROIS = (
    "Tensor rois, Tensor? levels, Tensor? offset, int[] size, float[] scales, int sampling_ratio, "
    "bool aligned, bool clockwise, float gamma"
)
pool = Op(f"roi_pool(Tensor[] features, {_ROIS}, bool channels_last) -> Tensor")
pool_max = Op(f"roi_pool_max(Tensor[] features, {_ROIS}, bool channels_last) -> (Tensor, Tensor)")
pool_backward = Op(
    f"roi_pool_backward(Tensor grad, SymInt[] shapes, Tensor? argmax, {_ROIS}, bool channels_last, "
    "bool deterministic) -> Tensor[]"
)
offset_backward = Op(f"roi_pool_offset_backward(Tensor grad, Tensor[] features, {_ROIS}) -> Tensor")


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: PoolMode = "avg",
    aligned: bool = True,
) -> Tensor:
    """Pool (N, C, H, W) features over horizontal RoIs into (K, C, *output_size).

    `rois` is (K, 5): batch index, x1, y1, x2, y2, in pixels that `spatial_scale` takes to the map's.
    Each bin has `sampling_ratio`² samples or, if that is 0, about one per pixel. `aligned` puts pixel
    centres at half-integer coordinates.

    >>> roi_align(torch.ones(1, 3, 8, 8), torch.tensor([[0.0, 1, 1, 6, 4]]), 2).shape
    torch.Size([1, 3, 2, 2])
    """
    _check_single(input, rois, 5, spatial_scale)
    return _pool(
        [input], rois, None, output_size, [spatial_scale], sampling_ratio, aligned, pool_mode=pool_mode
    )


def roi_align_rotated(
    input: Tensor,
    rois: Tensor,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """`roi_align` over rotated RoIs, (K, 6): batch index, cx, cy, w, h and an angle in radians.

    With `clockwise`, a positive angle turns +x towards +y. mmrotate's boxes do, though the default,
    which is mmcv's, is the opposite.

    >>> rois = torch.tensor([[0.0, 4, 4, 5, 2, 0.3]])
    >>> roi_align_rotated(torch.ones(1, 3, 8, 8), rois, (2, 4), clockwise=True).shape
    torch.Size([1, 3, 2, 4])
    """
    _check_single(input, rois, 6, spatial_scale)
    return _pool([input], rois, None, output_size, [spatial_scale], sampling_ratio, aligned, clockwise)


def riroi_align_rotated(
    features: Tensor,
    rois: Tensor,
    out_size: Size,
    spatial_scale: float,
    num_samples: int = 0,
    num_orientations: int = 8,
    clockwise: bool = False,
) -> Tensor:
    """ReDet's rotation-invariant pooling: unaligned `roi_align_rotated`, after which each run of
    `num_orientations` channels is turned cyclically by the RoI's angle.

    >>> features = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 8, 8)
    >>> rois = torch.tensor([[0.0, 4, 4, 2, 2, torch.pi / 2]])
    >>> riroi_align_rotated(features, rois, 1, 1.0, num_orientations=4).flatten().round()
    tensor([3., 0., 1., 2.])
    """
    _check_single(features, rois, 6, spatial_scale, "features")
    pooled = _pool([features], rois, None, out_size, [spatial_scale], num_samples, False, clockwise)
    return turn_orientations(pooled, rois[:, 5], num_orientations, is_channels_last(features))


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Aligned average pooling in which every bin moves by a learnt offset.

    `rois` is (K, 5), or (K, 6) with clockwise angles. `offset` is (K, 2, *output_size) or None. Its first
    plane moves a bin along the RoI's width, by `gamma` widths per unit, and its second along the height.
    Gradients reach `input` and `offset`.

    >>> ramp, rois = torch.arange(8.0).expand(1, 1, 8, 8), torch.tensor([[0.0, 1, 1, 5, 5]])
    >>> deform_roi_pool(ramp, rois, torch.tensor([1.0, 0]).view(1, 2, 1, 1), 1, gamma=0.25)  # 2.5 + 4 / 4
    tensor([[[[3.5000]]]])
    """
    _check_single(input, rois, "5 or 6", spatial_scale)
    return _pool([input], rois, None, output_size, [spatial_scale], sampling_ratio, True, True, offset, gamma)


def pyramid_roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    output_size: Size,
    spatial_scales: Sequence[float],
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = True,
    offset: Tensor | None = None,
    gamma: float = 0.1,
    pool_mode: PoolMode = "avg",
    num_orientations: int = 0,
) -> Tensor:
    """Pool RoI k from `features[levels[k]]`, all in one call. Every level gets a gradient.

    `rois` is (K, 5) or (K, 6). `offset` makes this `deform_roi_pool`, and `num_orientations` with
    `aligned=False` makes it `riroi_align_rotated`.

    >>> maps = [torch.full((1, 1, 8, 8), 5.0), torch.full((1, 1, 4, 4), 7.0)]
    >>> rois = torch.tensor([[0.0, 1, 1, 3, 3], [0, 1, 1, 7, 7]])
    >>> pyramid_roi_align(maps, rois, torch.tensor([0, 1]), 1, [1, 0.5]).flatten().round()
    tensor([5., 7.])
    """
    if isinstance(features, Tensor) or not 0 < len(features) <= MAX_LEVELS:
        got = "a tensor" if isinstance(features, Tensor) else len(features)
        raise ValueError(f"features must be a list of 1 to {MAX_LEVELS} maps, got {got}")
    if len(spatial_scales) != len(features):
        raise ValueError(f"spatial_scales must have {len(features)} entries, got {len(spatial_scales)}")
    first = features[0]
    check_tensor("features[0]", first, ("N", "C", "H", "W"))
    dtype = first.dtype
    for i, level in enumerate(features):
        check_tensor(f"features[{i}]", level, (first.shape[0], first.shape[1], "H", "W"), first)
        check_number(f"spatial_scales[{i}]", spatial_scales[i], positive=True)
        dtype = torch.promote_types(dtype, level.dtype)
    _check_rois(rois, 6 if num_orientations else "5 or 6", first)
    check_tensor("levels", levels, (rois.shape[0],), first, INDICES)
    maps = [level.to(dtype) for level in features]
    pooled = _pool(
        maps,
        rois,
        levels.long(),
        output_size,
        spatial_scales,
        sampling_ratio,
        aligned,
        clockwise,
        offset,
        gamma,
        pool_mode,
    )
    if num_orientations:
        return turn_orientations(pooled, rois[:, 5], num_orientations, is_channels_last(first))
    return pooled


def _check_rois(rois: Tensor, columns: int | str, like: Tensor) -> None:
    check_tensor("rois", rois, ("K", columns), like)
    if rois.shape[1] not in (5, 6):
        raise ValueError(f"rois must have shape (K, 5) or (K, 6), got {tuple(rois.shape)}")


def _check_single(input: Tensor, rois: Tensor, columns: int | str, scale: float, name: str = "input") -> None:
    check_tensor(name, input, ("N", "C", "H", "W"))
    _check_rois(rois, columns, input)
    check_number("spatial_scale", scale, positive=True)


def _pool(
    features: list[Tensor],
    rois: Tensor,
    levels: Tensor | None,
    output_size: Size,
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool = True,
    offset: Tensor | None = None,
    gamma: float = 0.0,
    pool_mode: PoolMode = "avg",
) -> Tensor:
    check_choice("pool_mode", pool_mode, ("avg", "max"))
    if pool_mode == "max" and offset is not None:
        raise ValueError("pool_mode must be 'avg' when there is an offset, got 'max'")
    first = features[0]
    arguments = checked_placement(
        first, rois, levels, output_size, scales, sampling_ratio, aligned, clockwise, offset, gamma
    )
    if pool_mode == "max":
        return pool_max(features, *arguments, is_channels_last(first))[0]
    return pool(features, *arguments, is_channels_last(first))


def checked_placement(
    features: Tensor,
    rois: Tensor,
    levels: Tensor | None,
    output_size: Size,
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    offset: Tensor | None,
    gamma: float,
) -> Placement:
    size = check_pair("output_size", output_size, 1, MAX_SAMPLES_PER_SIDE)
    # torchvision writes -1 for an adaptive ratio.
    check_int("sampling_ratio", sampling_ratio, -1, MAX_SAMPLES_PER_SIDE // max(size))
    check_number("gamma", gamma)
    if offset is not None:
        check_tensor("offset", offset, (rois.shape[0], 2, *size), rois)
        offset = as_coordinates(offset, features).permute(0, 2, 3, 1)
    rois = as_coordinates(rois.detach(), features)
    return Placement(rois, levels, offset, size, scales, sampling_ratio, aligned, clockwise, gamma)


@pool.fake
def _fake_pool(features: list[Tensor], rois: Tensor, size: list[int], channels_last: bool) -> Tensor:
    return empty_features(features[0], (rois.shape[0], features[0].shape[1], *size), channels_last)


@pool.plain
def _(features: list[Tensor], placement: Placement, channels_last: bool) -> Tensor:
    return as_features(plain_pool(features, *placement)[0], features[0], channels_last)


@pool_max.fake
def _(features: list[Tensor], rois: Tensor, size: list[int], channels_last: bool) -> tuple[Tensor, Tensor]:
    pooled = _fake_pool(features, rois, size, channels_last)
    return pooled, rois.new_empty((*pooled.shape, 2), dtype=coordinate_dtype(pooled))


@pool_max.plain
def _(features: list[Tensor], placement: Placement, channels_last: bool) -> tuple[Tensor, Tensor]:
    pooled, x, y = plain_pool(features, *placement, pool_mode="max")
    return as_features(pooled, features[0], channels_last), torch.stack([x, y], -1).contiguous()


def _keep(features: list[Tensor], offset: Tensor | None, output: Tensor | tuple[Tensor, Tensor]) -> Arguments:
    return dict(
        shapes=[size for level in features for size in level.shape],
        argmax=output[1] if isinstance(output, tuple) else None,
        features=[] if offset is None else features,  # They matter only to the offsets' gradient.
    )


@pool.gradient("features", "offset", keep=_keep)
@pool_max.gradient("features", "offset", keep=_keep)
def _(
    grad: Tensor,
    wanted: list[bool],
    features: Sequence[Tensor],
    shapes: list[int],
    argmax: Tensor | None,
    placement: Placement,
    channels_last: bool,
) -> tuple[list[Tensor] | None, Tensor | None]:
    return (
        pool_backward(grad, shapes, argmax, *placement, channels_last, deterministic())
        if wanted[0]
        else None,
        offset_backward(grad, features, *placement) if wanted[1] else None,
    )


@pool_backward.fake
def _(grad: Tensor, shapes: list[int], channels_last: bool) -> list[Tensor]:
    return [empty_features(grad, shapes[i : i + 4], channels_last) for i in range(0, len(shapes), 4)]


@pool_backward.plain
def _(
    grad: Tensor, shapes: list[int], argmax: Tensor | None, at: Placement, channels_last: bool
) -> list[Tensor]:
    rois = at.rois.to(coordinate_dtype(grad))

    def pooled(*features: Tensor) -> Tensor:
        if argmax is None:
            return plain_pool(features, *at)[0]
        return pool_at(features, argmax, rois, at.levels, at.scales, at.sampling_ratio, at.aligned)

    # Pooling is linear, so its gradient is the same at any features.
    zeros = [rois.new_zeros(shapes[i : i + 4]) for i in range(0, len(shapes), 4)]
    return [as_features(found, grad, channels_last) for found in gradients(pooled, zeros, grad)]


@offset_backward.fake
def _(grad: Tensor, rois: Tensor) -> Tensor:
    return rois.new_empty((grad.shape[0], *grad.shape[2:], 2), dtype=coordinate_dtype(grad))


@offset_backward.plain
def _(grad: Tensor, features: list[Tensor], offset: Tensor, placement: Placement) -> Tensor:
    def pooled(offset: Tensor) -> Tensor:
        return plain_pool([level.detach() for level in features], *placement._replace(offset=offset))[0]

    return gradients(pooled, [offset.to(coordinate_dtype(grad))], grad)[0].contiguous()


_LARGE = dict(count=512, channels=256, size=(7, 7))


@sample(roi_align_rotated, "input", large=_LARGE)
def _pooling(
    count: int = 9, channels: int = 5, size: Size = (3, 2), rotated: bool = True, **options: object
) -> Arguments:
    input, rois = torch.randn(2, channels, 17, 21), samples.rois(count, rotated)
    return dict(input=input, rois=rois, output_size=size, spatial_scale=0.5, sampling_ratio=2) | options


sample(roi_align, "input", large=_LARGE)(partial(_pooling, rotated=False))


@sample(deform_roi_pool, "input", "offset", large=_LARGE)
def _(**options: object) -> Arguments:
    made = _pooling(**options)
    return dict(made, offset=made.get("offset", torch.randn(len(made["rois"]), 2, *made["output_size"])))


@sample(riroi_align_rotated, "features", large=_LARGE)
def _(count: int = 6, channels: int = 16, size: Size = (2, 3), **options: object) -> Arguments:
    features, rois = torch.randn(2, channels, 9, 11), samples.rois(count, True)
    return (
        dict(features=features, rois=rois, out_size=size, spatial_scale=0.25, num_samples=2, clockwise=True)
        | options
    )


@sample(pyramid_roi_align, "features", "offset", large=_LARGE)
def _(
    count: int = 12,
    channels: int = 6,
    size: Sequence[int] = (3, 2),
    rotated: bool = True,
    used: int = 3,
    deformable: bool = False,
    **options: object,
) -> Arguments:
    features = [torch.randn(2, channels, 40 // stride, 44 // stride) for stride in (2, 4, 8)]
    made = dict(features=features, rois=samples.rois(count, rotated), levels=torch.randint(used, (count,)))
    if deformable:
        made["offset"] = torch.randn(count, 2, *size)
    return made | dict(output_size=size, spatial_scales=[1 / 2, 1 / 4, 1 / 8], sampling_ratio=2) | options
