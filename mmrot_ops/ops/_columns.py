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
from .features import empty_features, is_channels_last
from .library import Op, no_gradient

# Elements in a stretch. On a CPU each costs a repacking of the weights, and on a GPU launches.
STRETCH = {"cpu": 1 << 23, "cuda": 1 << 27}
# The filter is one row high, so this changes no result. It steers torch to oneDNN, which on one thread it
# would pass over for a matrix product that takes two to four times as long on some CPUs.
DILATION = {"cpu": (2, 1), "cuda": (1, 1)}
NARROW = 16  # The CPU samples a group of this many channels one channel at a time.
FEW_PIXELS = 32
SMALL_PRODUCT = 1 << 18  # multiplications

_COLUMNS = (
    "Tensor input, Tensor? offset, Tensor? mask, Tensor? boxes, float box_stride, int[] geometry, "
    "int first, int count"
)
_sample = Op(f"conv_columns({_COLUMNS}) -> Tensor")
_sample_backward = Op(
    "conv_columns_backward(Tensor grad, Tensor(a!)? grad_input, Tensor(b!)? grad_offset, "
    f"Tensor(c!)? grad_mask, {_COLUMNS}, bool deterministic) -> ()"
)
_relayout = Op("relayout(Tensor features, bool channels_last, bool swap_pairs) -> Tensor")


@_relayout.fake
def _(features: Tensor, channels_last: bool) -> Tensor:
    return empty_features(features, features.shape, channels_last)


@_relayout.plain
def _(features: Tensor, channels_last: bool, swap_pairs: bool) -> Tensor:
    if swap_pairs:
        features = features.unflatten(1, (features.shape[1] // 2, 2)).flip(2).flatten(1, 2)
    return features.clone(memory_format=_layout(channels_last))


@_relayout.gradient("features", keep=lambda features: dict(was_channels_last=is_channels_last(features)))
def _(grad: Tensor, swap_pairs: bool, was_channels_last: bool) -> Tensor:
    return _relayout(grad, was_channels_last, True) if swap_pairs else grad


def by_pixel(field: Tensor) -> Tensor:
    """(N, C, H, W) as dense (N, H, W, C). On a CPU, torch's own copy takes ten times as long."""
    return _as_layout(field, True).permute(0, 2, 3, 1)


def offsets_by_pixel(offset: Tensor) -> Tensor:
    """`by_pixel`, and in the same pass each (y, x) becomes (x, y)."""
    return _relayout(offset, True, True).permute(0, 2, 3, 1)


def _layout(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def _as_layout(features: Tensor, channels_last: bool) -> Tensor:
    ready = features.is_contiguous(memory_format=_layout(channels_last))
    return features if ready else _relayout(features, channels_last, False)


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


def _for_sampling(input: Tensor, offset: Tensor | None, geometry: list[int]) -> Tensor:
    """Channels-last, unless a CPU would read it a channel at a time anyway, or read little of it."""
    narrow = input.shape[1] <= NARROW * (1 if offset is None else offset.shape[1])
    sparse = 4 * math.prod(geometry[:2] + geometry[-2:]) < input.shape[2] * input.shape[3]
    return input if input.is_cpu and (narrow or sparse) else _as_layout(input, True)


class _Filter:
    """The weights, as a convolution from columns to output rows. On some CPUs it is twice as fast as `mm`.

    It is 1 × taps, or without groups 1 × 1 over all the taps' channels.
    """

    def __init__(self, weight: Tensor, groups: int) -> None:
        self.shape, self.groups, self.device = weight.shape, groups, weight.device.type
        channels = weight.shape[1] if groups > 1 else weight[0].numel()
        self.filter = by_pixel(weight).reshape(weight.shape[0], 1, -1, channels).permute(0, 3, 1, 2)

    def apply(self, columns: Tensor) -> Tensor:
        columns = _regroup(columns, self.filter.shape[1] * self.groups)
        return F.conv2d(columns, self.filter, dilation=DILATION[self.device], groups=self.groups)[
            0, :, :, 0
        ].T

    def transposed(self, rows: Tensor) -> Tensor:
        dilation = DILATION[self.device]
        spread = F.conv_transpose2d(_as_column(rows), self.filter, groups=self.groups, dilation=dilation)
        return _regroup(spread, self.shape[1] * self.groups)

    def gradient(self, rows: Tensor, columns: Tensor) -> Tensor:
        found = FILTER_GRADIENT[self.device](rows, columns, self.filter, self.groups)
        return found.unflatten(1, self.shape[2:]).permute(0, 3, 1, 2)


class _Matrices:
    """The same as a matrix for each group. The columns are reordered, and the weights read where they lie."""

    def __init__(self, weight: Tensor, groups: int) -> None:
        self.shape, self.groups = weight.shape, groups
        self.matrices = weight.reshape(groups, weight.shape[0] // groups, -1)

    def _by_group(self, rows: Tensor) -> Tensor:
        return rows.reshape(rows.shape[0], self.groups, -1).transpose(0, 1)

    def apply(self, columns: Tensor) -> Tensor:
        return torch.bmm(self.matrices, self._by_group(columns[0].transpose(0, 1)).mT).flatten(0, 1).T

    def transposed(self, rows: Tensor) -> Tensor:
        spread = torch.bmm(self._by_group(rows), self.matrices).transpose(0, 1)
        return spread.reshape(1, rows.shape[0], self.shape[1] * self.groups, -1).transpose(1, 2)

    def gradient(self, rows: Tensor, columns: Tensor) -> Tensor:
        return torch.bmm(self._by_group(rows).mT, self._by_group(columns[0].transpose(0, 1))).view(self.shape)


def _product(input: Tensor, weight: Tensor, geometry: list[int], groups: int) -> _Filter | _Matrices:
    """A CPU's convolution repacks the weights, which a few pixels or a small product do not repay."""
    pixels = input.shape[0] * geometry[-2] * geometry[-1]
    few = pixels <= FEW_PIXELS or pixels * weight.numel() <= SMALL_PRODUCT
    plain = input.is_cpu and weight.element_size() >= 4 and few
    return (_Matrices if plain else _Filter)(weight, groups)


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
    input, product = _for_sampling(input, offset, geometry), _product(input, weight, geometry, groups)
    size, stretches = (input.shape[0], *geometry[-2:]), list(_stretches(input, geometry))

    def convolve(first: int, count: int) -> Tensor:
        fields = _rows(first, count, offset, mask, boxes)
        return product.apply(_sample(input, *fields, box_stride, geometry, first, count))

    with torch.autocast(input.device.type, enabled=False):
        if len(stretches) == 1:
            rows = convolve(*stretches[0])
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
    input, product = _for_sampling(input, offset, geometry), _product(input, weight, geometry, groups)
    grad_rows = _as_layout(grad, True).permute(0, 2, 3, 1).reshape(-1, weight.shape[0])
    sums = coordinate_dtype(input)
    layout = _layout(is_channels_last(input))
    grad_input = torch.zeros_like(input, dtype=sums, memory_format=layout) if wanted[0] else None
    grad_weight = None
    grad_offset = offset.new_empty(offset.shape) if offset is not None and wanted[2] else None
    grad_mask = mask.new_empty(mask.shape) if mask is not None and wanted[3] else None
    with torch.autocast(input.device.type, enabled=False):
        for first, count in _stretches(input, geometry):
            place = (input, *_rows(first, count, offset, mask, boxes), box_stride, geometry, first, count)
            rows = grad_rows[first : first + count]
            if wanted[1]:
                part = product.gradient(rows, _sample(*place))
                grad_weight = part if grad_weight is None else grad_weight.to(sums).add_(part)
            if wanted[0] or wanted[2] or wanted[3]:
                fields = _rows(first, count, grad_offset, grad_mask)
                _sample_backward(product.transposed(rows), grad_input, *fields, *place, deterministic)
    if grad_input is not None:
        grad_input = _as_layout(grad_input.to(input.dtype), channels_last)
    if grad_weight is not None:
        grad_weight = _as_layout(grad_weight.to(weight.dtype), False)
    elif wanted[1]:
        grad_weight = weight.new_zeros(weight.shape)
    found = zip((input, weight, offset, mask), (grad_input, grad_weight, grad_offset, grad_mask), strict=True)
    return tuple(
        no_gradient(argument, grad) if gradient is None else gradient for argument, gradient in found
    )
