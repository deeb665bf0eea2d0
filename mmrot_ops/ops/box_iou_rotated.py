"""Overlap of rotated boxes."""

import torch
from torch import Tensor

from .. import reference
from ._box_pairs import checked_pair, define_differentiable
from ._checks import check_choice
from ._library import define, plain_form

MODES = ("iou", "iof", "giou", "diou")  # in the kernels' order

_pairwise = define("box_iou_rotated(Tensor boxes1, Tensor boxes2, bool iof) -> Tensor")
_aligned = define_differentiable(
    "box_iou_rotated_aligned",
    "Tensor boxes1, Tensor boxes2, int mode",
    lambda boxes1, boxes2, mode: reference.box_iou_rotated(boxes1, boxes2, MODES[mode], aligned=True),
)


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


@torch.library.register_fake(_pairwise)
def _(boxes1: Tensor, boxes2: Tensor, iof: bool) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0], boxes2.shape[0])


@torch.library.register_fake(_aligned)
def _(boxes1: Tensor, boxes2: Tensor, mode: int) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0])


@plain_form(_pairwise)
def _(boxes1: Tensor, boxes2: Tensor, iof: bool) -> Tensor:
    return reference.box_iou_rotated(boxes1, boxes2, MODES[iof])
