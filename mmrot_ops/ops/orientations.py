"""The turn of orientation channels that makes RoIAlign rotation-invariant."""

from typing import Any

import torch
from torch import Tensor

from ..reference import roi_pool as reference
from ._checks import check_int, coordinate_dtype
from ._features import as_features, empty_features
from ._library import define, plain_form

turn = define(
    "turn_orientations(Tensor pooled, Tensor angles, int orientations, bool transpose, bool channels_last) "
    "-> Tensor"
)


def turn_orientations(pooled: Tensor, angles: Tensor, orientations: int, channels_last: bool) -> Tensor:
    if pooled.shape[1] % check_int("num_orientations", orientations, 1):
        raise ValueError(f"num_orientations must divide the {pooled.shape[1]} channels, got {orientations}")
    return turn(pooled, angles.detach().to(coordinate_dtype(pooled)), orientations, False, channels_last)


@torch.library.register_fake(turn)
def _(pooled: Tensor, angles: Tensor, orientations: int, transpose: bool, channels_last: bool) -> Tensor:
    return empty_features(pooled, pooled.shape, channels_last)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    _, angles, ctx.orientations, ctx.transpose, ctx.channels_last = inputs
    ctx.save_for_backward(angles)


def _backward(ctx: Any, grad: Tensor) -> tuple:
    return turn(grad, *ctx.saved_tensors, ctx.orientations, not ctx.transpose, ctx.channels_last), *[None] * 4


torch.library.register_autograd(turn, _backward, setup_context=_save)


@plain_form(turn)
def _(pooled: Tensor, angles: Tensor, orientations: int, transpose: bool, channels_last: bool) -> Tensor:
    return as_features(
        reference.turn_orientations(pooled, angles, orientations, transpose), pooled, channels_last
    )
