"""Nearest neighbours between two batches of point sets."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference._loops import gradients
from ..reference.chamfer_distance import distance
from ._autograd import register_gradient
from ._checks import check_tensor, coordinate_dtype
from ._library import define, plain_form

_forward = define("chamfer_distance(Tensor xyz1, Tensor xyz2) -> (Tensor, Tensor, Tensor, Tensor)")
_backward = define(
    "chamfer_distance_backward(Tensor grad_dist1, Tensor grad_dist2, Tensor xyz1, Tensor xyz2, Tensor idx1, "
    "Tensor idx2) -> (Tensor, Tensor)"
)


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each point of the sets (B, n, 2) and (B, m, 2), the nearest point of the other set.

    Returns:
        dist1 (B, n) and dist2 (B, m), the squared distances, which are differentiable in both sets; then
        idx1 and idx2, the int32 indices of those points, the lowest on ties. A point that has none at a
        finite distance gets infinity, the index -1 and no gradient.
    """
    check_tensor("xyz1", xyz1, ("B", "n", 2))
    check_tensor("xyz2", xyz2, (xyz1.shape[0], "m", 2), like=xyz1)
    dtype = coordinate_dtype(xyz1, xyz2)
    return _forward(xyz1.to(dtype), xyz2.to(dtype))


@torch.library.register_fake(_forward)
def _(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, ...]:
    dtypes = (xyz1.dtype, torch.int32)
    return tuple(xyz.new_empty(xyz.shape[:2], dtype=dtype) for dtype in dtypes for xyz in (xyz1, xyz2))


@torch.library.register_fake(_backward)
def _(
    grad_dist1: Tensor, grad_dist2: Tensor, xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor
) -> tuple[Tensor, Tensor]:
    return xyz1.new_empty(xyz1.shape), xyz2.new_empty(xyz2.shape)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs, *output[2:])


def _gradient(
    ctx: Any, saved: Sequence[Tensor], grad_dist1: Tensor, grad_dist2: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor]:
    return _backward(grad_dist1, grad_dist2, *saved)


register_gradient(_forward, _gradient, _save)
plain_form(_forward)(reference.chamfer_distance)


@plain_form(_backward)
def _(
    grad_dist1: Tensor, grad_dist2: Tensor, xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor
) -> tuple[Tensor, ...]:
    def distances(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return distance(a, b, idx1), distance(b, a, idx2)

    return tuple(grad.contiguous() for grad in gradients(distances, [xyz1, xyz2], [grad_dist1, grad_dist2]))
