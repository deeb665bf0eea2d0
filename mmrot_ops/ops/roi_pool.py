"""RoIAlign and its rotated, rotation-invariant and deformable forms, on one map or a whole pyramid."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..reference import roi_pool as reference
from ..reference._loops import gradients
from ..reference.roi_pool import MAX_SAMPLES_PER_SIDE
from ._autograd import register_gradient
from ._checks import (
    INDICES,
    check_choice,
    check_int,
    check_number,
    check_pair,
    check_tensor,
    coordinate_dtype,
)
from ._features import as_coordinates, as_features, deterministic, empty_features, is_channels_last
from ._library import define, plain_form
from .orientations import turn_orientations

MAX_LEVELS = 8

Size = int | Sequence[int]
PoolMode = Literal["avg", "max"]

# `offset` is (K, height, width, 2) here, and `argmax` (K, C, height, width, 2); both have x first.
_ROIS = (
    "Tensor rois, Tensor? levels, Tensor? offset, int[] size, float[] scales, int sampling_ratio, "
    "bool aligned, bool clockwise, float gamma"
)
pool = define(f"roi_pool(Tensor[] features, {_ROIS}, bool channels_last) -> Tensor")
pool_max = define(f"roi_pool_max(Tensor[] features, {_ROIS}, bool channels_last) -> (Tensor, Tensor)")
pool_backward = define(
    f"roi_pool_backward(Tensor grad, SymInt[] shapes, Tensor? argmax, {_ROIS}, bool channels_last, "
    "bool deterministic) -> Tensor[]"
)
offset_backward = define(f"roi_pool_offset_backward(Tensor grad, Tensor[] features, {_ROIS}) -> Tensor")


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
    arguments = placement(
        first, rois, levels, output_size, scales, sampling_ratio, aligned, clockwise, offset, gamma
    )
    if pool_mode == "max":
        return pool_max(features, *arguments, is_channels_last(first))[0]
    return pool(features, *arguments, is_channels_last(first))


def placement(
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
) -> tuple:
    """Check the arguments that place the samples, and return them as all four ops take them."""
    size = check_pair("output_size", output_size, 1, MAX_SAMPLES_PER_SIDE)
    check_int(
        "sampling_ratio", sampling_ratio, -1, MAX_SAMPLES_PER_SIDE // max(size)
    )  # torchvision writes -1
    check_number("gamma", gamma)
    if offset is not None:
        check_tensor("offset", offset, (rois.shape[0], 2, *size), rois)
        offset = as_coordinates(offset, features).permute(0, 2, 3, 1)
    rois = as_coordinates(rois.detach(), features)
    return rois, levels, offset, size, scales, sampling_ratio, aligned, clockwise, gamma


@torch.library.register_fake(pool)
def _fake_pool(
    features: list[Tensor], rois: Tensor, levels: Any, offset: Any, size: list[int], *rest: Any
) -> Tensor:
    return empty_features(features[0], (rois.shape[0], features[0].shape[1], *size), channels_last=rest[-1])


@torch.library.register_fake(pool_max)
def _(features: list[Tensor], rois: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    pooled = _fake_pool(features, rois, *rest)
    return pooled, rois.new_empty((*pooled.shape, 2), dtype=coordinate_dtype(pooled))


@torch.library.register_fake(pool_backward)
def _(grad: Tensor, shapes: list[int], *rest: Any) -> list[Tensor]:
    return [empty_features(grad, shapes[i : i + 4], channels_last=rest[-2]) for i in range(0, len(shapes), 4)]


@torch.library.register_fake(offset_backward)
def _(grad: Tensor, features: list[Tensor], rois: Tensor, *rest: Any) -> Tensor:
    return rois.new_empty((grad.shape[0], *grad.shape[2:], 2), dtype=coordinate_dtype(grad))


def _save(ctx: Any, inputs: tuple, output: Tensor | tuple[Tensor, Tensor]) -> None:
    features, rois, levels, offset, *ctx.options, ctx.channels_last = inputs
    ctx.shapes = [size for level in features for size in level.shape]
    argmax = output[1] if isinstance(output, tuple) else None
    if argmax is not None:
        ctx.mark_non_differentiable(argmax)
    # The features themselves matter only to the offsets' gradient.
    ctx.save_for_backward(argmax, rois, levels, offset, *(features if offset is not None else ()))


def _backward(ctx: Any, saved: Sequence[Tensor], grad: Tensor, *_: Tensor) -> tuple:
    argmax, rois, levels, offset, *features = saved
    arguments = (rois, levels, offset, *ctx.options)
    found = list(tree_map(lambda _: None, ctx.needs_input_grad))
    if any(ctx.needs_input_grad[0]):
        found[0] = pool_backward(grad, ctx.shapes, argmax, *arguments, ctx.channels_last, deterministic())
    if ctx.needs_input_grad[3]:
        found[3] = offset_backward(grad, features, *arguments)
    return tuple(found)


register_gradient(pool, _backward, _save)
register_gradient(pool_max, _backward, _save)


@plain_form(pool)
def _(features: list[Tensor], *rest: Any) -> Tensor:
    return as_features(reference.pool(features, *rest[:-1])[0], features[0], channels_last=rest[-1])


@plain_form(pool_max)
def _(features: list[Tensor], *rest: Any) -> tuple[Tensor, Tensor]:
    pooled, x, y = reference.pool(features, *rest[:-1], pool_mode="max")  # type: ignore[misc]
    return as_features(pooled, features[0], channels_last=rest[-1]), torch.stack([x, y], -1).contiguous()


@plain_form(pool_backward)
def _(grad: Tensor, shapes: list[int], argmax: Tensor | None, *rest: Any) -> list[Tensor]:
    rois, levels, _, _, scales, sampling_ratio, aligned, _, _, channels_last, _ = rest
    rois = rois.to(coordinate_dtype(grad))

    def pooled(*features: Tensor) -> Tensor:
        if argmax is None:
            return reference.pool(features, *rest[:-2])[0]
        return reference.pool_at(features, argmax, rois, levels, scales, sampling_ratio, aligned)

    # Pooling is linear, so its gradient is the same at any features.
    zeros = [rois.new_zeros(shapes[i : i + 4]) for i in range(0, len(shapes), 4)]
    return [as_features(found, grad, channels_last) for found in gradients(pooled, zeros, grad)]


@plain_form(offset_backward)
def _(grad: Tensor, features: list[Tensor], rois: Tensor, levels: Any, offset: Tensor, *rest: Any) -> Tensor:
    maps, offset = [level.detach() for level in features], offset.to(coordinate_dtype(grad))
    found = gradients(lambda offset: reference.pool(maps, rois, levels, offset, *rest)[0], [offset], grad)
    return found[0].contiguous()
