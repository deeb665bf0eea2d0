"""Overlap of rotated boxes."""

import torch
from torch import Tensor

from ..reference.box_iou_rotated import box_iou_rotated as plain_iou
from ._box_pairs import WANTED, checked_pair
from .checks import check_choice
from .library import Op
from .samples import Arguments, rotated, sample

MODES = ("iou", "iof", "giou", "diou")  # in the kernels' order

_pairwise = Op("box_iou_rotated(Tensor boxes1, Tensor boxes2, bool iof) -> Tensor")
_aligned = Op("box_iou_rotated_aligned(Tensor boxes1, Tensor boxes2, int mode) -> Tensor")


def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """The overlap of rotated boxes (cx, cy, w, h, angle in radians), within 1e-5 of exact arithmetic.

    A box with NaN, infinity or a side that is not positive overlaps nothing.

    Args:
        boxes1: (N, 5).
        boxes2: (M, 5).
        mode: "iou", or "iof" for the intersection over the area of the first box. Aligned pairs also have
            "giou", which encloses both boxes in their convex hull, and "diou", which measures the distance
            of the centres against the diagonal of the horizontal box around both.
        aligned: Compare row by row, which needs N = M. Only this form is differentiable, in both inputs.
        clockwise: A positive angle turns +x towards +y, which is clockwise on the screen.

    Returns:
        (N, M), or (N,) if aligned. It is float64 if an input is, and otherwise float32.

    Example:
        >>> box_iou_rotated(torch.tensor([[0, 0, 52, 9, 1.1]]), torch.tensor([[0, 0, 26, 9, 1.1]]))
        tensor([[0.5000]])
    """
    check_choice("mode", mode, MODES)
    boxes1, boxes2 = checked_pair(boxes1, boxes2, 5, aligned)
    if not clockwise:
        boxes1, boxes2 = reverse_angles(boxes1), reverse_angles(boxes2)
    if aligned:
        return _aligned(boxes1, boxes2, MODES.index(mode))
    if mode not in MODES[:2]:
        raise ValueError(f"mode {mode!r} needs aligned=True; all pairs can be compared by 'iou' or 'iof'")
    return _pairwise(boxes1.detach(), boxes2.detach(), mode == "iof")


def reverse_angles(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :4], -boxes[:, 4:]], dim=1)


@_pairwise.fake
def _(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0], boxes2.shape[0])


@_pairwise.plain
def _(boxes1: Tensor, boxes2: Tensor, iof: bool) -> Tensor:
    return plain_iou(boxes1, boxes2, MODES[iof])


@_aligned.fake
def _(boxes1: Tensor) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0])


@_aligned.plain
def _(boxes1: Tensor, boxes2: Tensor, mode: int) -> Tensor:
    return plain_iou(boxes1, boxes2, MODES[mode], aligned=True)


_aligned.backward("boxes1", "boxes2", flags=WANTED)


@sample(box_iou_rotated, "boxes1", "boxes2", large=dict(count=2000, others=2000, scene=1024.0))
def _(count: int = 21, others: int | None = None, scene: float = 60.0, **options: object) -> Arguments:
    """Without `others`, aligned pairs."""
    first, second = rotated(count, scene), rotated(count if others is None else others, scene)
    return dict(boxes1=first, boxes2=second, aligned=others is None, **options)
