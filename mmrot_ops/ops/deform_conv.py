"""Deformable, modulated and box-aligned convolutions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..reference._loops import gradients
from ..reference.deform_conv import convolve
from . import _columns
from ._autograd import register_gradient
from ._checks import check_int, check_number, check_pair, check_tensor, coordinate_dtype
from ._features import as_features, deterministic, empty_features, is_channels_last
from ._library import define, plain_form
from .feature_align import boxes_per_pixel

Pair = int | Sequence[int]

# Here `offset` is (pixels, offset groups, taps, 2) with x first, `mask` is (pixels, offset groups, taps) and
# `boxes` is (pixels, 5). `geometry` is the kernel, stride, padding, dilation and output size, each as y, x.
_CONV = (
    "Tensor input, Tensor weight, Tensor? offset, Tensor? mask, Tensor? boxes, float box_stride, "
    "SymInt[] geometry, int groups, bool channels_last"
)
conv = define(f"deform_conv({_CONV}) -> Tensor", _columns.forward)
# The gradients of input, weight, offset and mask. One that is not `wanted` comes back empty.
conv_backward = define(
    f"deform_conv_backward(Tensor grad, {_CONV}, bool[4] wanted, bool deterministic) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _columns.backward,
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
    """`deform_conv2d` with each tap scaled by `mask`, (N, deform_groups · kh · kw, Ho, Wo), plus a bias."""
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
    offset = offset.unflatten(1, (deform_groups * taps, 2)).flip(2).permute(0, 3, 4, 1, 2)
    offset = offset.to(dtype, memory_format=torch.contiguous_format).reshape(*fields, 2)
    if mask is not None:
        check_tensor("mask", mask, (images, deform_groups * taps, *size), input)
        mask = mask.permute(0, 2, 3, 1).to(dtype, memory_format=torch.contiguous_format).reshape(fields)
    geometry = [*kernel, *steps[0], *steps[1], *steps[2], *size]
    return input, weight, offset, mask, None, 1.0, geometry, groups, is_channels_last(input)


@torch.library.register_fake(conv)
def _(input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    *_, geometry, _, channels_last = rest
    return empty_features(input, (input.shape[0], weight.shape[0], *geometry[-2:]), channels_last)


@torch.library.register_fake(conv_backward)
def _(grad: Tensor, input: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, channels_last, wanted, _ = rest
    grad_input = empty_features(input, input.shape, channels_last) if wanted[0] else input.new_empty(0)
    others = zip(rest[:3], wanted[1:], strict=True)
    return grad_input, *(like.new_empty(like.shape) if want else input.new_empty(0) for like, want in others)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.options = inputs[5:]


def _backward(ctx: Any, saved: Sequence[Tensor], grad: Tensor) -> tuple:
    wanted = ctx.needs_input_grad[:4]
    found = conv_backward(grad, *saved, *ctx.options, wanted, deterministic())
    return *(g if want else None for g, want in zip(found, wanted, strict=True)), *[None] * 5


register_gradient(conv, _backward, _save)


@plain_form(conv)
def _plain(input: Tensor, *rest: Any) -> Tensor:
    return as_features(convolve(input, *rest[:-1]), input, channels_last=rest[-1])


@plain_form(conv_backward)
def _(grad: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *arguments, wanted, _ = rest
    found = gradients(_plain, arguments, grad, wanted)
    grad_input = as_features(found[0], grad, channels_last=arguments[-1]) if wanted[0] else grad.new_empty(0)
    return grad_input, *(grad.new_empty(0) if g is None else g.contiguous() for g in found[1:])
