"""Quadrilaterals and point sets.

A quadrilateral is (x1, y1, ..., x4, y4), in order along its outline in either direction. It may be concave,
and if its outline crosses itself it is its two lobes. A point set is (x1, y1, ..., x9, y9) and stands for its
convex hull. Results are float64 if an argument is, and otherwise float32.
"""

from typing import Literal

import torch
from torch import Tensor

from ..reference import polygons as plain
from . import samples
from .checks import check_choice, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, quads, sample

_box_iou_quadri = Op("box_iou_quadri(Tensor bboxes1, Tensor bboxes2, bool iof, bool aligned) -> Tensor")
_convex_iou = Op("convex_iou(Tensor pointsets, Tensor polygons) -> Tensor")
_convex_giou = Op("convex_giou(Tensor pointsets, Tensor polygons) -> (Tensor, Tensor)")
_min_area_polygons = Op("min_area_polygons(Tensor pointsets) -> Tensor")
_points_in_polygons = Op("points_in_polygons(Tensor points, Tensor polygons) -> Tensor")


def _constants(*tensors: Tensor) -> list[Tensor]:
    dtype = coordinate_dtype(*tensors)
    return [tensor.detach().to(dtype) for tensor in tensors]


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: Literal["iou", "iof"] = "iou", aligned: bool = False
) -> Tensor:
    """The overlap of quadrilaterals (N, 8) and (M, 8), as (N, M). It is not differentiable.

    Mode "iou" divides the common area by the union, and "iof" by the area of the one from `bboxes1`. With
    `aligned`, row i meets only row i and the result is (N,).

    >>> box_iou_quadri(torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]]), torch.tensor([[1.0, 0, 2, 1, 1, 2, 0, 1]]))
    tensor([[0.5000]])
    """
    check_tensor("bboxes1", bboxes1, ("N", 8))
    check_tensor("bboxes2", bboxes2, (bboxes1.shape[0] if aligned else "M", 8), like=bboxes1)
    check_choice("mode", mode, ("iou", "iof"))
    return _box_iou_quadri(*_constants(bboxes1, bboxes2), mode == "iof", bool(aligned))


@_box_iou_quadri.fake
def _(bboxes1: Tensor, bboxes2: Tensor, aligned: bool) -> Tensor:
    return bboxes1.new_empty((bboxes1.shape[0],) if aligned else (bboxes1.shape[0], bboxes2.shape[0]))


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """The IoU of point sets (N, 18) and quadrilaterals (K, 8), as (N, K). It is not differentiable.

    >>> points = torch.tensor([[1.0, 0, 2, 1, 1, 2, 0, 1] + [1, 1] * 5])
    >>> convex_iou(points, torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]]))
    tensor([[0.5000]])
    """
    check_tensor("pointsets", pointsets, ("N", 18))
    check_tensor("polygons", polygons, ("K", 8), like=pointsets)
    return _convex_iou(*_constants(pointsets, polygons))


@_convex_iou.fake
def _(pointsets: Tensor, polygons: Tensor) -> Tensor:
    return pointsets.new_empty(pointsets.shape[0], polygons.shape[0])


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """The GIoU of each point set (N, 18) with its quadrilateral (N, 8). The enclosing shape is their hull.

    Returns:
        The GIoU (N,), which is differentiable in `pointsets`, and that gradient (N, 18). Only corners of the
        hull have one, and of coinciding points only the first.

    Example:
        >>> points = torch.tensor([[1.0, 0, 2, 1, 1, 2, 0, 1] + [1, 1] * 5])
        >>> convex_giou(points, torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]]))[0]
        tensor([0.5000])
    """
    check_tensor("pointsets", pointsets, ("N", 18))
    check_tensor("polygons", polygons, (pointsets.shape[0], 8), like=pointsets)
    dtype = coordinate_dtype(pointsets, polygons)
    return _convex_giou(pointsets.to(dtype), polygons.detach().to(dtype))


@_convex_giou.fake
def _(pointsets: Tensor) -> tuple[Tensor, Tensor]:
    return pointsets.new_empty(pointsets.shape[0]), pointsets.new_empty(pointsets.shape)


@_convex_giou.gradient("pointsets", keep=lambda output: dict(gradient=output[1]))
def _(grad: Tensor, gradient: Tensor, pointsets: Tensor) -> Tensor:
    """`gradient` depends on `pointsets`, so that is named too: a second derivative by it must raise."""
    return grad[:, None] * gradient


def min_area_polygons(pointsets: Tensor) -> Tensor:
    """The rectangle of least area around each point set (N, 18), as (N, 8). It is not differentiable.

    Collinear points give a rectangle with no width, and a set with NaN or infinity gives zeros.

    >>> corners = min_area_polygons(torch.tensor([[0.0, 0, 4, 0, 4, 2, 0, 2] + [1, 1] * 5]))
    >>> sorted(corners.view(4, 2).int().tolist())
    [[0, 0], [0, 2], [4, 0], [4, 2]]
    """
    check_tensor("pointsets", pointsets, ("N", 18))
    return _min_area_polygons(*_constants(pointsets))


@_min_area_polygons.fake
def _(pointsets: Tensor) -> Tensor:
    return pointsets.new_empty(pointsets.shape[0], 8)


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """(B, M): 1.0 where a point (B, 2) is inside a quadrilateral (M, 8), else 0.0. The outline is outside.

    >>> points_in_polygons(torch.tensor([[1.0, 1], [2, 1]]), torch.tensor([[0.0, 0, 2, 0, 2, 2, 0, 2]])).T
    tensor([[1., 0.]])
    """
    check_tensor("points", points, ("B", 2))
    check_tensor("polygons", polygons, ("M", 8), like=points)
    return _points_in_polygons(*_constants(points, polygons))


@_points_in_polygons.fake
def _(points: Tensor, polygons: Tensor) -> Tensor:
    return points.new_empty(points.shape[0], polygons.shape[0])


@_box_iou_quadri.plain
def _(bboxes1: Tensor, bboxes2: Tensor, iof: bool, aligned: bool) -> Tensor:
    return plain.box_iou_quadri(bboxes1, bboxes2, "iof" if iof else "iou", aligned)


_convex_iou.plain(plain.convex_iou)
_convex_giou.plain(plain.convex_giou)
_min_area_polygons.plain(plain.min_area_polygons)
_points_in_polygons.plain(plain.points_in_polygons)


@sample(box_iou_quadri, large=dict(count=2000, others=2000, scene=1024.0))
def _(count: int = 7, others: int = 9, scene: float = 20.0, **options: object) -> Arguments:
    return dict(bboxes1=quads(count, scene), bboxes2=quads(others, scene), **options)


@sample(convex_iou, large=dict(count=20_000, others=100, scene=1024.0))
def _(count: int = 7, others: int = 9, scene: float = 20.0) -> Arguments:
    return dict(pointsets=samples.pointsets(count, scene), polygons=quads(others, scene))


@sample(convex_giou, "pointsets", large=dict(count=2000))
def _(count: int = 11, scene: float = 20.0) -> Arguments:
    return dict(pointsets=samples.pointsets(count, scene), polygons=quads(count, scene))


@sample(min_area_polygons, large=dict(count=20_000))
def _(count: int = 11) -> Arguments:
    return dict(pointsets=samples.rounded_pointsets(count))


@sample(points_in_polygons, large=dict(count=20_000, others=100, scene=1024.0))
def _(count: int = 50, others: int = 9, scene: float = 10.0) -> Arguments:
    return dict(points=(scene + 20) * torch.rand(count, 2), polygons=quads(others, scene))
