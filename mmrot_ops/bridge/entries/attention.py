"""Multi-scale deformable attention. `im2col_step` splits mmcv's batch, so here it need not divide it."""

from torch import Tensor

from ... import ops
from ...ops.features import deterministic
from ...ops.ms_deform_attn import attend_backward, checked

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    levels = value_spatial_shapes, value_level_start_index
    return ops.ms_deform_attn(value, *levels, sampling_locations, attention_weights)


def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> None:
    levels = value_spatial_shapes, value_level_start_index
    arguments = checked(value, *levels, sampling_locations, attention_weights)
    found = attend_backward(grad_output, *arguments, deterministic())
    for buffer, gradient in zip((grad_value, grad_sampling_loc, grad_attn_weight), found, strict=True):
        buffer.copy_(gradient)
