"""Nearest neighbours between two batches of point sets."""

import torch
from torch import Tensor

from ..reference.chamfer_distance import chamfer_distance as plain_chamfer_distance
from ..reference.chamfer_distance import distance
from ..reference.loops import gradients
from .checks import check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, sample

_forward = Op("chamfer_distance(Tensor xyz1, Tensor xyz2) -> (Tensor, Tensor, Tensor, Tensor)")
_backward = Op(
    "chamfer_distance_backward(Tensor grad_dist1, Tensor grad_dist2, Tensor xyz1, Tensor xyz2, Tensor idx1, "
    "Tensor idx2) -> (Tensor, Tensor)"
)


def chamfer_distance(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each point of the sets (B, n, 2) and (B, m, 2), the nearest point of the other set.

    Returns:
        dist1 (B, n) and dist2 (B, m), the squared distances, which are differentiable in both sets; then
        idx1 and idx2, the int32 indices of those points, the lowest on ties. A point that has none at a
        finite distance gets infinity, the index -1 and no gradient.

    Example:
        >>> chamfer_distance(torch.tensor([[[0.0, 0]]]), torch.tensor([[[3.0, 4], [1, 1]]]))[:2]
        (tensor([[2.]]), tensor([[25.,  2.]]))
    """
    check_tensor("xyz1", xyz1, ("B", "n", 2))
    check_tensor("xyz2", xyz2, (xyz1.shape[0], "m", 2), like=xyz1)
    dtype = coordinate_dtype(xyz1, xyz2)
    return _forward(xyz1.to(dtype), xyz2.to(dtype))


@_forward.fake
def _(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, ...]:
    dtypes = (xyz1.dtype, torch.int32)
    return tuple(xyz.new_empty(xyz.shape[:2], dtype=dtype) for dtype in dtypes for xyz in (xyz1, xyz2))


_forward.plain(plain_chamfer_distance)


@_forward.gradient("xyz1", "xyz2", keep=lambda output: dict(idx1=output[2], idx2=output[3]), outputs=2)
def _(
    grad: tuple[Tensor, Tensor], xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor
) -> tuple[Tensor, Tensor]:
    return _backward(*grad, xyz1, xyz2, idx1, idx2)


@_backward.fake
def _(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor]:
    return xyz1.new_empty(xyz1.shape), xyz2.new_empty(xyz2.shape)


@_backward.plain
def _(
    grad_dist1: Tensor, grad_dist2: Tensor, xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor
) -> tuple[Tensor, ...]:
    def distances(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return distance(a, b, idx1), distance(b, a, idx2)

    return tuple(grad.contiguous() for grad in gradients(distances, [xyz1, xyz2], [grad_dist1, grad_dist2]))


@sample(chamfer_distance, "xyz1", "xyz2", large=dict(count=2000, n=40, m=40))
def _(count: int = 2, n: int = 5, m: int = 7) -> Arguments:
    return dict(xyz1=10 * torch.rand(count, n, 2), xyz2=10 * torch.rand(count, m, 2))
