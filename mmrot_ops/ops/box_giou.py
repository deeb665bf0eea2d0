"""Generalised IoU of horizontal boxes."""

from collections.abc import Callable

from torch import Tensor

from ..reference.box_giou import box_giou as plain_giou
from ._box_pairs import WANTED, checked_pair
from .checks import check_choice
from .library import Op
from .samples import Arguments, horizontal, sample

_box_giou = Op("box_giou(Tensor boxes1, Tensor boxes2, bool centred, bool iof, bool aligned) -> Tensor")


def box_giou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", mode: str = "iou", aligned: bool = False
) -> Tensor:
    """I / U - (E - U) / E, for the intersection I, the union U and the enclosing box E.

    It is differentiable in both inputs. A term whose denominator is zero counts as 0. A box with NaN or
    infinity gives -1 and no gradient.

    Args:
        boxes1: (N, 4).
        boxes2: (M, 4).
        fmt: "xyxy" for (x1, y1, x2, y2), or "cxcywh" for the centre and the size.
        mode: "iou", or "iof" to divide I by the area of the first box in place of U.
        aligned: Compare row by row, which needs N = M.

    Returns:
        (N, M), or (N,) if aligned. It is float64 if an input is, and otherwise float32.

    Example:
        >>> box_giou(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 1, 3, 3]]))  # 1/7 - 2/9
        tensor([[-0.0794]])
    """
    check_choice("fmt", fmt, ("xyxy", "cxcywh"))
    check_choice("mode", mode, ("iou", "iof"))
    return _box_giou(*checked_pair(boxes1, boxes2, 4, aligned), fmt == "cxcywh", mode == "iof", bool(aligned))


@_box_giou.fake
def _(boxes1: Tensor, boxes2: Tensor, aligned: bool) -> Tensor:
    return boxes1.new_empty(boxes1.shape[:1] if aligned else (boxes1.shape[0], boxes2.shape[0]))


@_box_giou.plain
def _(boxes1: Tensor, boxes2: Tensor, centred: bool, iof: bool, aligned: bool) -> Tensor:
    fmt, mode = "cxcywh" if centred else "xyxy", "iof" if iof else "iou"
    return plain_giou(boxes1, boxes2, fmt, mode, aligned).contiguous()


_box_giou.backward("boxes1", "boxes2", flags=WANTED)


@sample(box_giou, "boxes1", "boxes2", large=dict(count=900, others=100))
def _(
    count: int = 7, others: int = 19, shapes: Callable[[int], Tensor] = horizontal, **options: object
) -> Arguments:
    return dict(boxes1=shapes(count), boxes2=shapes(count if options.get("aligned") else others), **options)
