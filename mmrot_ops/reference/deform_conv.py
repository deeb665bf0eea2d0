"""Deformable, modulated and box-aligned convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .sampling import like, pixel_table, rotate, sample

Pair = int | Sequence[int]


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
    return modulated_deform_conv2d(
        input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups
    )


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    stride, padding, dilation = ((v, v) if isinstance(v, int) else v for v in (stride, padding, dilation))
    taps = weight.shape[2:]
    dtype = torch.promote_types(input.dtype, torch.float32)
    dy, dx = offset.to(dtype).unflatten(1, (deform_groups, *taps, 2)).unbind(4)

    def regular(axis: int) -> Tensor:
        """(tap, output pixel) -> input pixel."""
        tap = torch.arange(taps[axis], device=input.device)[:, None]
        pixel = torch.arange(offset.shape[2 + axis], device=input.device)
        return (pixel * stride[axis] - padding[axis] + tap * dilation[axis]).to(dtype)

    y, x = regular(0)[:, None, :, None] + dy, regular(1)[None, :, None, :] + dx
    mask = None if mask is None else mask.to(dtype).unflatten(1, (deform_groups, *taps))
    output = _convolve(input, weight, y, x, mask, groups)
    return like(output if bias is None else output + bias[:, None, None], input)


def oriented_align_conv(input: Tensor, boxes: Tensor, weight: Tensor, stride: float) -> Tensor:
    n, _, h, w = input.shape
    boxes = boxes.detach().to(torch.promote_types(input.dtype, torch.float32)).reshape(n, 1, 1, 1, h, w, 5)
    cx, cy, width, height = (boxes[..., :4] / stride).unbind(-1)
    v, u = (
        (torch.arange(k, device=input.device).to(boxes.dtype) - (k - 1) / 2) / k for k in weight.shape[2:]
    )
    dx, dy = rotate(u[:, None, None] * width, v[:, None, None, None] * height, boxes[..., 4])
    return like(_convolve(input, weight, cy + dy, cx + dx, None, 1), input)


def _convolve(
    input: Tensor, weight: Tensor, y: Tensor, x: Tensor, mask: Tensor | None, groups: int
) -> Tensor:
    """`y`, `x` and `mask` are (N, offset groups, kh, kw, Ho, Wo). One tap at a time, to save memory."""
    n, c, h, w = input.shape
    deform_groups = y.shape[1]
    table = pixel_table(input.reshape(n * deform_groups, c // deform_groups, h, w))
    first = torch.arange(n * deform_groups, device=input.device).reshape(n, deform_groups, 1, 1) * (h * w)
    output = table.new_zeros(())
    for i in range(weight.shape[2]):
        for j in range(weight.shape[3]):
            values = sample(table, first, h, w, y[:, :, i, j], x[:, :, i, j], clamp=False)
            if mask is not None:
                values = values * mask[:, :, i, j, :, :, None]
            shifted = values.permute(0, 1, 4, 2, 3).flatten(1, 2)
            tap = weight[:, :, i : i + 1, j : j + 1].to(table.dtype)
            output = output + torch.nn.functional.conv2d(shifted, tap, groups=groups)
    return output
