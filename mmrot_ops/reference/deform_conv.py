"""Deformable, modulated and box-aligned convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .loops import in_pieces
from .sampling import in_format_of, pixel_maps, pixel_table, rotate, sample

__all__ = ["deform_conv2d", "modulated_deform_conv2d", "oriented_align_conv"]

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
    kernel, size = weight.shape[2:], offset.shape[2:]

    def by_pixel(field: Tensor, *values: int) -> Tensor:
        rows = field.to(torch.promote_types(input.dtype, torch.float32)).permute(0, 2, 3, 1).flatten(0, 2)
        return rows.unflatten(1, (deform_groups, kernel[0] * kernel[1], *values))

    geometry = [*kernel, *stride, *padding, *dilation, *size]
    mask = None if mask is None else by_pixel(mask)
    output = convolve(input, weight, by_pixel(offset, 2).flip(3), mask, None, 1.0, geometry, groups)
    return in_format_of(output if bias is None else output + bias[:, None, None], input)


def oriented_align_conv(input: Tensor, boxes: Tensor, weight: Tensor, stride: float) -> Tensor:
    boxes = boxes.detach().to(torch.promote_types(input.dtype, torch.float32)).reshape(-1, 5)
    geometry = [*weight.shape[2:], 1, 1, 0, 0, 1, 1, *input.shape[2:]]
    return in_format_of(convolve(input, weight, None, None, boxes, stride, geometry, 1), input)


def convolve(
    input: Tensor,
    weight: Tensor,
    offset: Tensor | None,
    mask: Tensor | None,
    boxes: Tensor | None,
    box_stride: float,
    geometry: list[int],
    groups: int,
) -> Tensor:
    """The arguments are those of the op `deform_conv`, which has a row of offsets or a box for each pixel."""
    n, c, h, w = input.shape
    (outputs, _, kh, kw), (rows, columns) = weight.shape, geometry[-2:]
    tap = torch.arange(kh * kw, device=input.device)
    if offset is not None:
        stride, padding, dilation = geometry[2:4], geometry[4:6], geometry[6:8]
        pixel = torch.arange(n * rows * columns, device=input.device)[:, None, None]
        y = pixel // columns % rows * stride[0] - padding[0] + tap // kw * dilation[0] + offset[..., 1]
        x = pixel % columns * stride[1] - padding[1] + tap % kw * dilation[1] + offset[..., 0]
    else:
        assert boxes is not None
        cx, cy, width, height = (boxes[:, None, None, :4] / box_stride).unbind(3)
        v, u = ((i.to(boxes.dtype) - (k - 1) / 2) / k for i, k in ((tap // kw, kh), (tap % kw, kw)))
        dx, dy = rotate(u * width, v * height, boxes[:, 4, None, None])
        y, x = cy + dy, cx + dx

    def of_pixels(y: Tensor, x: Tensor, mask: Tensor, maps: Tensor, table: Tensor, filters: Tensor) -> Tensor:
        """`y`, `x` and `mask` are (pixels, offset groups, taps). Each offset group is a map of its own."""
        first, height, width = maps[:, None, None].unbind(3)
        first = first * y.shape[1] + torch.arange(y.shape[1], device=y.device)[:, None] * height * width
        values = sample(table, first, height, width, y, x, clamp=False) * mask[..., None]
        by_group = values.transpose(1, 2).flatten(2).unflatten(2, (filters.shape[0], -1)).permute(2, 0, 1, 3)
        return (by_group.flatten(2) @ filters).transpose(0, 1).flatten(1)

    table = pixel_table(input.reshape(n * y.shape[1], c // y.shape[1], h, w))
    filters = weight.to(table.dtype).unflatten(0, (groups, -1)).permute(0, 3, 4, 2, 1).flatten(1, 3)
    fields = [y, x, torch.ones_like(y) if mask is None else mask, pixel_maps(input, rows, columns)]
    output = in_pieces(of_pixels, fields, [table, filters], kh * kw * c)
    return output.reshape(n, rows, columns, outputs).permute(0, 3, 1, 2)
