"""Deformable convolutions. mmcv's scratch space (`columns`, `ones`, `im2col_step`) is not needed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...ops import deform_conv
from ...ops.features import deterministic
from ..direct import leading

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]

_PLAIN = ("dH", "dW", "padH", "padW", "dilationH", "dilationW")
_MODULATED = ("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w")


def _settings(options: dict[str, Any], names: Sequence[str]) -> tuple:
    """stride, padding, dilation, groups and deform_groups."""
    values = [options[name] for name in names]
    return values[0:2], values[2:4], values[4:6], options["group"], options["deformable_group"]


def _fill_gradients(
    grad: Tensor, arguments: Sequence[Tensor | None], settings: tuple, buffers: Sequence[Tensor | None]
) -> None:
    """`arguments` and `buffers` are both: input, weight, offset, mask. A buffer of None is not wanted."""
    wanted = [buffer is not None for buffer in buffers]
    with torch.enable_grad():  # Autograd undoes the rearrangement of the fields.
        leaves: list[Any] = [None if t is None else t.detach().requires_grad_() for t in arguments]
        input, weight, offset, mask = leaves
        mask = None if mask is None else leading(mask, grad.shape[2:])
        arranged = deform_conv.arrange(
            input.to(grad.dtype), leading(offset, grad.shape[2:]), mask, weight.to(grad.dtype), *settings
        )
    gradients = deform_conv.conv_backward(grad.to(arranged[0].dtype), *arranged, wanted, deterministic())
    for leaf, used, gradient, buffer in zip(leaves, arranged, gradients, buffers, strict=False):
        if buffer is not None:
            buffer.add_(torch.autograd.grad(used, leaf, gradient)[0])


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    **options: Any,
) -> None:
    output.copy_(ops.deform_conv2d(input, offset, weight, *_settings(options, _PLAIN)))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    **options: Any,
) -> None:
    _fill_gradients(
        grad, (input, weight, offset, None), _settings(options, _PLAIN), (grad_input, None, grad_offset, None)
    )


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *,
    scale: float,
    **options: Any,
) -> None:
    # The weight's gradient does not depend on its values, so its buffer stands in for it.
    grad = grad if scale == 1 else grad * scale
    _fill_gradients(
        grad, (input, grad_weight, offset, None), _settings(options, _PLAIN), (None, grad_weight, None, None)
    )


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    **options: Any,
) -> None:
    fields = leading(offset, output.shape[2:]), leading(mask, output.shape[2:])
    given = bias if options["with_bias"] else None
    output.copy_(ops.modulated_deform_conv2d(input, *fields, weight, given, *_settings(options, _MODULATED)))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad: Tensor,
    **options: Any,
) -> None:
    buffers = grad_input, grad_weight, grad_offset, grad_mask
    _fill_gradients(grad, (input, weight, offset, mask), _settings(options, _MODULATED), buffers)
    if options["with_bias"]:
        grad_bias.add_(grad.sum((0, 2, 3)))
