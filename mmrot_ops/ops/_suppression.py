"""What the greedy NMS ops share, whatever their shapes."""

from collections.abc import Callable

import torch
from torch import Tensor

from .checks import FLOATS, INDICES, check_number, check_tensor
from .library import Op
from .samples import Arguments, tied_scores


def define_nms(name: str, form: Callable[..., Tensor], options: str = "") -> Op:
    """Declare an op that returns the indices of the survivors, by falling score, as `form` does."""
    op = Op(f"{name}(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold{options}) -> Tensor")
    op.fake(lambda boxes: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64))
    op.plain(form)
    return op


def check_nms(
    name: str, boxes: Tensor, columns: int, scores: Tensor, iou_threshold: float, labels: Tensor | None
) -> None:
    check_tensor(name, boxes, ("N", columns))
    check_tensor("scores", scores, (boxes.shape[0],), like=boxes)
    if labels is not None:
        check_tensor("labels", labels, (boxes.shape[0],), like=boxes, dtypes=INDICES + FLOATS)
    if check_number("iou_threshold", iou_threshold) < 0:
        raise ValueError(f"iou_threshold must not be negative, got {iou_threshold}")


def constant(values: Tensor) -> Tensor:
    values = values.detach() if values.requires_grad else values
    return values.float() if values.element_size() < 4 else values


def survivors(
    op: Op, boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None, *options: bool
) -> Tensor:
    """Call an op from `define_nms` on arguments that passed `check_nms`."""
    return op(
        constant(boxes), constant(scores), None if labels is None else labels.long(), iou_threshold, *options
    )


def detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The kept boxes with their scores as a last column, and their indices."""
    return torch.cat([boxes.index_select(0, kept), scores.index_select(0, kept).unsqueeze(1)], dim=1), kept


def scored(
    name: str,
    shapes: Callable[[int, float], Tensor],
    count: int = 40,
    classes: int = 0,
    scene: float = 150.0,
    **options: object,
) -> Arguments:
    """Sample inputs, in which `name` is the argument that holds the shapes."""
    made = {name: shapes(count, scene), "scores": tied_scores(count), "iou_threshold": 0.2}
    return made | dict(labels=torch.randint(-1, classes - 1, (count,)) if classes else None, **options)
