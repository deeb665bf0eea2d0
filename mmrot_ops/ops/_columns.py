"""Deformable convolution on the CPU and CUDA: sample a stretch of columns, then let torch multiply.

The column matrix is nine times the input for a 3×3 kernel, and no more than a stretch of it exists at once.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from .checks import coordinate_dtype
from .features import empty_features
from .library import Op, no_gradient

# Elements in a stretch. On a CPU each costs a repacking of the weights, and on a GPU launches.
STRETCH = {"cpu": 1 << 23, "cuda": 1 << 27}
# The filter is one row high, so this changes no result. It steers torch to oneDNN, which on one thread it
# would pass over for a matrix product that takes two to four times as long on some CPUs.
DILATION = {"cpu": (2, 1), "cuda": (1, 1)}

_COLUMNS = (
    "Tensor input, Tensor? offset, Tensor? mask, Tensor? boxes, float box_stride, int[] geometry, "
    "int first, int count"
)
_sample = Op(f"conv_columns({_COLUMNS}) -> Tensor")
_sample_backward = Op(
    "conv_columns_backward(Tensor grad, Tensor(a!)? grad_input, Tensor(b!)? grad_offset, "
    f"Tensor(c!)? grad_mask, {_COLUMNS}, bool deterministic) -> ()"
)
_relayout = Op("relayout(Tensor features, bool channels_last) -> Tensor")


@_relayout.fake
def _(features: Tensor, channels_last: bool) -> Tensor:
    return empty_features(features, features.shape, channels_last)


@_relayout.plain
def _(features: Tensor, channels_last: bool) -> Tensor:
    return features.clone(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


@_relayout.gradient("features")
def _(grad: Tensor) -> Tensor:
    return grad


def by_pixel(field: Tensor) -> Tensor:
    """(N, C, H, W) as dense (N, H, W, C). On a CPU, torch's own copy takes ten times as long."""
    return _as_layout(field, True).permute(0, 2, 3, 1)


def _as_layout(features: Tensor, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return features if features.is_contiguous(memory_format=layout) else _relayout(features, channels_last)


def _stretches(input: Tensor, geometry: list[int]) -> Iterator[tuple[int, int]]:
    """The first output pixel and the length of each. Equal lengths let torch reuse its plan."""
    pixels = input.shape[0] * geometry[-2] * geometry[-1]
    most = max(STRETCH[input.device.type] // (input.shape[1] * geometry[0] * geometry[1]), 64)
    length = -(-pixels // -(-pixels // most)) if pixels else 1
    for first in range(0, pixels, length):
        yield first, min(length, pixels - first)


def _rows(first: int, count: int, *tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor[first : first + count] for tensor in tensors]


def _regroup(features: Tensor, channels: int) -> Tensor:
    """View channels-last (A, C, P, W) with another split of each row into width and channels."""
    images, _, pixels, _ = features.shape
    return features.permute(0, 2, 3, 1).reshape(images, pixels, -1, channels).permute(0, 3, 1, 2)


def _as_column(rows: Tensor) -> Tensor:
    """View (pixels, channels) as a channels-last map that is one pixel wide."""
    return rows.view(1, rows.shape[0], 1, -1).permute(0, 3, 1, 2)


def _as_filter(weight: Tensor, groups: int) -> Tensor:
    """The filter that reduces columns to outputs. On some CPUs a convolution is twice as fast as `mm`.

    It is 1 × taps, or without groups 1 × 1 over all the taps' channels.
    """
    row = _as_layout(weight, True).permute(0, 2, 3, 1)
    channels = weight.shape[1] if groups > 1 else weight[0].numel()
    return row.reshape(weight.shape[0], 1, -1, channels).permute(0, 3, 1, 2)


def forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor | None,
    mask: Tensor | None,
    boxes: Tensor | None,
    box_stride: float,
    geometry: list[int],
    groups: int,
    channels_last: bool,
) -> Tensor:
    input, filter = _as_layout(input, True), _as_filter(weight, groups)
    size, stretches = (input.shape[0], *geometry[-2:]), list(_stretches(input, geometry))

    def convolve(first: int, count: int) -> Tensor:
        columns = _sample(
            input, *_rows(first, count, offset, mask, boxes), box_stride, geometry, first, count
        )
        columns = _regroup(columns, filter.shape[1] * groups)
        return F.conv2d(columns, filter, dilation=DILATION[input.device.type], groups=groups)[0, :, :, 0].T

    with torch.autocast(input.device.type, enabled=False):
        if len(stretches) == 1:
            rows = convolve(*stretches[0]).contiguous()
        else:
            rows = input.new_empty(math.prod(size), weight.shape[0])
            for first, count in stretches:
                rows[first : first + count] = convolve(first, count)
    # Detached, or autograd would take it for a view and forbid changing it in place.
    return _as_layout(rows.view(*size, weight.shape[0]).permute(0, 3, 1, 2), channels_last).detach()


def _filter_gradient_by_product(rows: Tensor, columns: Tensor, filter: Tensor, groups: int) -> Tensor:
    """(outputs, taps, inputs of a group). A CPU's convolution would be five times slower at some lengths."""
    by_group = columns[0].permute(1, 2, 0).unflatten(2, (groups, -1))
    return torch.einsum("pgo,ptgi->goti", rows.unflatten(1, (groups, -1)), by_group).flatten(0, 1)


def _filter_gradient_by_convolution(rows: Tensor, columns: Tensor, filter: Tensor, groups: int) -> Tensor:
    """The same. By torch's defaults a GPU uses TF32 for a convolution, and not for a matrix product."""
    found = conv2d_weight(
        _regroup(columns, filter.shape[1] * groups), filter.shape, _as_column(rows), groups=groups
    )
    return found.permute(0, 2, 3, 1).reshape(filter.shape[0], columns.shape[3], -1)


FILTER_GRADIENT = {"cpu": _filter_gradient_by_product, "cuda": _filter_gradient_by_convolution}


def backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    offset: Tensor | None,
    mask: Tensor | None,
    boxes: Tensor | None,
    box_stride: float,
    geometry: list[int],
    groups: int,
    channels_last: bool,
    wanted: list[bool],
    deterministic: bool,
) -> tuple[Tensor, ...]:
    input, filter = _as_layout(input, True), _as_filter(weight, groups)
    grad_rows = _as_layout(grad, True).permute(0, 2, 3, 1).reshape(-1, weight.shape[0])
    sums = coordinate_dtype(input)
    grad_input = torch.zeros_like(input, dtype=sums) if wanted[0] else None
    grad_weight = None
    grad_offset = offset.new_empty(offset.shape) if offset is not None and wanted[2] else None
    grad_mask = mask.new_empty(mask.shape) if mask is not None and wanted[3] else None
    with torch.autocast(input.device.type, enabled=False):
        for first, count in _stretches(input, geometry):
            place = (input, *_rows(first, count, offset, mask, boxes), box_stride, geometry, first, count)
            rows = grad_rows[first : first + count]
            if wanted[1]:
                part = FILTER_GRADIENT[input.device.type](rows, _sample(*place), filter, groups)
                grad_weight = part if grad_weight is None else grad_weight.to(sums).add_(part)
            if wanted[0] or wanted[2] or wanted[3]:
                spread = F.conv_transpose2d(
                    _as_column(rows), filter, groups=groups, dilation=DILATION[input.device.type]
                )
                fields = _rows(first, count, grad_offset, grad_mask)
                _sample_backward(_regroup(spread, input.shape[1]), grad_input, *fields, *place, deterministic)
                del spread
    if grad_input is not None:
        grad_input = _as_layout(grad_input.to(input.dtype), channels_last)
    if grad_weight is not None:
        taps_first = grad_weight.unflatten(1, weight.shape[2:]).to(weight.dtype)
        grad_weight = _as_layout(taps_first.permute(0, 3, 1, 2), False)
    elif wanted[1]:
        grad_weight = weight.new_zeros(weight.shape)
    found = zip((input, weight, offset, mask), (grad_input, grad_weight, grad_offset, grad_mask), strict=True)
    return tuple(
        no_gradient(argument, grad) if gradient is None else gradient for argument, gradient in found
    )
