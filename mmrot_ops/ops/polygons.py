"""Quadrilaterals and point sets.

A quadrilateral is (x1, y1, ..., x4, y4), in order along its outline in either direction. It may be concave,
and if its outline crosses itself it is its two lobes. A point set is (x1, y1, ..., x9, y9) and stands for its
convex hull. Results are float64 if an argument is, and otherwise float32.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from .. import reference
from ._autograd import register_gradient
from ._checks import check_choice, check_tensor, coordinate_dtype
from ._library import define, plain_form

_box_iou_quadri = define("box_iou_quadri(Tensor bboxes1, Tensor bboxes2, bool iof, bool aligned) -> Tensor")
_convex_iou = define("convex_iou(Tensor pointsets, Tensor polygons) -> Tensor")
_convex_giou = define("convex_giou(Tensor pointsets, Tensor polygons) -> (Tensor, Tensor)")
_min_area_polygons = define("min_area_polygons(Tensor pointsets) -> Tensor")
_points_in_polygons = define("points_in_polygons(Tensor points, Tensor polygons) -> Tensor")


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


@torch.library.register_fake(_box_iou_quadri)
def _(bboxes1: Tensor, bboxes2: Tensor, iof: bool, aligned: bool) -> Tensor:
    return bboxes1.new_empty((bboxes1.shape[0],) if aligned else (bboxes1.shape[0], bboxes2.shape[0]))


def convex_iou(pointsets: Tensor, polygons: Tensor) -> Tensor:
    """The IoU of point sets (N, 18) and quadrilaterals (K, 8), as (N, K). It is not differentiable."""
    check_tensor("pointsets", pointsets, ("N", 18))
    check_tensor("polygons", polygons, ("K", 8), like=pointsets)
    return _convex_iou(*_constants(pointsets, polygons))


@torch.library.register_fake(_convex_iou)
def _(pointsets: Tensor, polygons: Tensor) -> Tensor:
    return pointsets.new_empty(pointsets.shape[0], polygons.shape[0])


def convex_giou(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    """The GIoU of each point set (N, 18) with its quadrilateral (N, 8). The enclosing shape is their hull.

    Returns:
        The GIoU (N,), which is differentiable in `pointsets`, and that gradient (N, 18). Only corners of the
        hull have one, and of coinciding points only the first.
    """
    check_tensor("pointsets", pointsets, ("N", 18))
    check_tensor("polygons", polygons, (pointsets.shape[0], 8), like=pointsets)
    dtype = coordinate_dtype(pointsets, polygons)
    return _convex_giou(pointsets.to(dtype), polygons.detach().to(dtype))


@torch.library.register_fake(_convex_giou)
def _(pointsets: Tensor, polygons: Tensor) -> tuple[Tensor, Tensor]:
    return pointsets.new_empty(pointsets.shape[0]), pointsets.new_empty(pointsets.shape)


def _save_gradient(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], inputs[0])


def _giou_backward(ctx: Any, saved: Sequence[Tensor], grad: Tensor, _: Tensor) -> tuple[Tensor, None]:
    return grad[:, None] * saved[0], None


register_gradient(_convex_giou, _giou_backward, _save_gradient)


def min_area_polygons(pointsets: Tensor) -> Tensor:
    """The rectangle of least area around each point set (N, 18), as (N, 8). It is not differentiable.

    Collinear points give a rectangle with no width, and a set with NaN or infinity gives zeros.
    """
    check_tensor("pointsets", pointsets, ("N", 18))
    return _min_area_polygons(*_constants(pointsets))


@torch.library.register_fake(_min_area_polygons)
def _(pointsets: Tensor) -> Tensor:
    return pointsets.new_empty(pointsets.shape[0], 8)


def points_in_polygons(points: Tensor, polygons: Tensor) -> Tensor:
    """(B, M): 1.0 where a point (B, 2) is inside a quadrilateral (M, 8), else 0.0. The outline is outside."""
    check_tensor("points", points, ("B", 2))
    check_tensor("polygons", polygons, ("M", 8), like=points)
    return _points_in_polygons(*_constants(points, polygons))


@torch.library.register_fake(_points_in_polygons)
def _(points: Tensor, polygons: Tensor) -> Tensor:
    return points.new_empty(points.shape[0], polygons.shape[0])


@plain_form(_box_iou_quadri)
def _(bboxes1: Tensor, bboxes2: Tensor, iof: bool, aligned: bool) -> Tensor:
    return reference.box_iou_quadri(bboxes1, bboxes2, "iof" if iof else "iou", aligned)


plain_form(_convex_iou)(reference.convex_iou)
plain_form(_convex_giou)(reference.convex_giou)
plain_form(_min_area_polygons)(reference.min_area_polygons)
plain_form(_points_in_polygons)(reference.points_in_polygons)
