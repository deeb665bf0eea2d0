"""Deformable, modulated and box-aligned convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..reference.deform_conv import convolve
from . import _columns
from .checks import check_int, check_number, check_pair, check_tensor, coordinate_dtype
from .feature_align import boxes_per_pixel
from .features import as_features, empty_features, is_channels_last
from .library import Op
from .samples import Arguments, pixel_boxes, sample

Pair = int | Sequence[int]

# Here `offset` is (pixels, offset groups, taps, 2) with x first, `mask` is (pixels, offset groups, taps) and
# `boxes` is (pixels, 5). `geometry` is the kernel, stride, padding, dilation and output size, each as y, x.
conv = Op(
    "deform_conv(Tensor input, Tensor weight, Tensor? offset, Tensor? mask, Tensor? boxes, float box_stride, "
    "SymInt[] geometry, int groups, bool channels_last) -> Tensor",
    _columns.forward,
)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """A convolution whose every tap moves by a learnt offset. Outside the map the input is zero.

    `input` is (N, C, H, W) and `weight` is (Co, C / groups, kh, kw). `offset` is
    (N, deform_groups · kh · kw · 2, Ho, Wo) in pixels, with each tap's y before its x.

    >>> deform_conv2d(torch.ones(1, 4, 5, 5), torch.zeros(1, 18, 3, 3), torch.ones(2, 4, 3, 3)).shape
    torch.Size([1, 2, 3, 3])
    """
    return conv(*arrange(input, offset, None, weight, stride, padding, dilation, groups, deform_groups))


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """`deform_conv2d` with each tap scaled by `mask`, (N, deform_groups · kh · kw, Ho, Wo), plus a bias.

    >>> ones, offset, mask = torch.ones(1, 1, 3, 3), torch.zeros(1, 18, 1, 1), torch.full((1, 9, 1, 1), 0.5)
    >>> modulated_deform_conv2d(ones, offset, mask, weight=ones, bias=torch.ones(1))
    tensor([[[[5.5000]]]])
    """
    check_tensor("mask", mask, ("N", "taps", "Ho", "Wo"))
    output = conv(*arrange(input, offset, mask, weight, stride, padding, dilation, groups, deform_groups))
    if bias is None:
        return output
    check_tensor("bias", bias, (weight.shape[0],), input)
    return output + bias.to(output.dtype)[:, None, None]


def oriented_align_conv(input: Tensor, boxes: Tensor, weight: Tensor, stride: float) -> Tensor:
    """S2A-Net's alignment convolution: at each pixel the kernel is stretched over that pixel's box.

    `boxes` is (N, H, W, 5), or that flattened: cx, cy, w, h in image pixels and a clockwise angle in radians.
    `stride` is the size of a feature pixel in image pixels. `weight` is (Co, C, kh, kw).

    >>> boxes = torch.tensor([16.0, 16, 24, 12, 0.3]).expand(1, 5, 5, 5)
    >>> oriented_align_conv(torch.ones(1, 4, 5, 5), boxes, torch.ones(2, 4, 3, 3), stride=8).shape
    torch.Size([1, 2, 5, 5])
    """
    _check_weight(input, weight, 1)
    boxes = boxes_per_pixel(boxes, input)
    check_number("stride", stride, positive=True)
    geometry = [*weight.shape[2:], 1, 1, 0, 0, 1, 1, *input.shape[2:]]
    input, weight = _common_dtype(input, weight)
    return conv(
        input,
        weight,
        None,
        None,
        boxes.to(coordinate_dtype(input)),
        stride,
        geometry,
        1,
        is_channels_last(input),
    )


def _check_weight(input: Tensor, weight: Tensor, groups: int) -> None:
    check_tensor("input", input, ("N", "C", "H", "W"))
    if input.shape[1] % check_int("groups", groups, 1):
        raise ValueError(f"groups must divide the {input.shape[1]} input channels, got {groups}")
    check_tensor("weight", weight, ("Co", input.shape[1] // groups, "kh", "kw"), input)
    if weight.shape[0] % groups:
        raise ValueError(f"groups must divide the {weight.shape[0]} output channels, got {groups}")
    if weight.numel() == 0 or max(weight.shape[2:]) > 1023:
        raise ValueError(
            f"weight must have channels, and kernel sides from 1 to 1023, got {tuple(weight.shape)}"
        )


def _common_dtype(input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Autocast lowers these two, as it does for any convolution."""
    dtype, device = torch.promote_types(input.dtype, weight.dtype), input.device.type
    # The meta device has no autocast. torch 2.10 cannot compile `is_autocast_available`.
    if dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
    return input.to(dtype), weight.to(dtype)


def _checked_steps(stride: Pair, padding: Pair, dilation: Pair) -> tuple[tuple[int, int], ...]:
    return (
        check_pair("stride", stride, 1),
        check_pair("padding", padding, 0),
        check_pair("dilation", dilation, 1),
    )


def output_size(
    input: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int]
) -> list[int]:
    return [
        (input.shape[2 + i] + 2 * padding[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1) // stride[i] + 1
        for i in (0, 1)
    ]


def arrange(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    deform_groups: int,
) -> tuple:
    """Check a deformable convolution's arguments, and return them as the `deform_conv` op takes them."""
    _check_weight(input, weight, groups)
    if input.shape[1] % check_int("deform_groups", deform_groups, 1):
        raise ValueError(
            f"deform_groups must divide the {input.shape[1]} input channels, got {deform_groups}"
        )
    kernel = weight.shape[2:]
    steps = _checked_steps(stride, padding, dilation)
    size = output_size(input, weight, *steps)
    if size[0] < 1 or size[1] < 1:
        raise ValueError(f"input must be as large as the kernel once padded, got {tuple(input.shape[2:])}")
    images, taps = input.shape[0], kernel[0] * kernel[1]
    input, weight = _common_dtype(input, weight)
    dtype, fields = coordinate_dtype(input), (images * size[0] * size[1], deform_groups, taps)
    check_tensor("offset", offset, (images, deform_groups * taps * 2, *size), input)
    offset = _columns.offsets_by_pixel(offset).to(dtype).reshape(*fields, 2)
    if mask is not None:
        check_tensor("mask", mask, (images, deform_groups * taps, *size), input)
        mask = _columns.by_pixel(mask).to(dtype).reshape(fields)
    geometry = [*kernel, *steps[0], *steps[1], *steps[2], *size]
    return input, weight, offset, mask, None, 1.0, geometry, groups, is_channels_last(input)


@conv.fake
def _(input: Tensor, weight: Tensor, geometry: list[int], channels_last: bool) -> Tensor:
    return empty_features(input, (input.shape[0], weight.shape[0], *geometry[-2:]), channels_last)


@conv.plain
def _(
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
    output = convolve(input, weight, offset, mask, boxes, box_stride, geometry, groups)
    return as_features(output, input, channels_last)


conv_backward = conv.backward(
    "input", "weight", "offset", "mask", flags="bool[4] wanted, bool deterministic", kernel=_columns.backward
)

_LARGE = dict(channels=256, outputs=256, size=(64, 64))


@sample(deform_conv2d, "input", "weight", "offset", large=_LARGE)
def _deformable(
    count: int = 2,
    channels: int = 6,
    outputs: int = 4,
    size: Sequence[int] = (6, 7),
    kernel: Sequence[int] = (3, 3),
    spread: float = 1.5,
    **options: Any,
) -> Arguments:
    options = dict(stride=1, padding=1, dilation=1, groups=1, deform_groups=1) | options
    input, weight = (
        torch.randn(count, channels, *size),
        torch.randn(outputs, channels // options["groups"], *kernel),
    )
    steps = _checked_steps(options["stride"], options["padding"], options["dilation"])
    fields = 2 * options["deform_groups"] * kernel[0] * kernel[1]
    offset = spread * torch.randn(count, fields, *output_size(input, weight, *steps))
    return dict(input=input, offset=offset, weight=weight, **options)


@sample(modulated_deform_conv2d, "input", "weight", "offset", "mask", "bias", large=_LARGE)
def _(**options: object) -> Arguments:
    made = _deformable(**options)
    return made | dict(mask=torch.rand(made["offset"][:, ::2].shape), bias=torch.randn(len(made["weight"])))


@sample(oriented_align_conv, "input", "weight", large=_LARGE)
def _(
    count: int = 2, channels: int = 6, outputs: int = 4, size: Sequence[int] = (6, 7), kernel: int = 3
) -> Arguments:
    input, boxes = torch.randn(count, channels, *size), pixel_boxes(count, *size)
    return dict(input=input, boxes=boxes, weight=torch.randn(outputs, channels, kernel, kernel), stride=8)
