"""What the greedy NMS ops share, whatever their shapes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ._checks import FLOATS, INDICES, check_number, check_tensor
from ._library import define, plain_form


def define_nms(name: str, form: Callable[..., Tensor], options: str = "") -> OpOverload:
    """Declare an op that returns the indices of the survivors, by falling score, as `form` does."""
    op = define(
        f"{name}(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold{options}) -> Tensor"
    )

    @torch.library.register_fake(op)
    def _(boxes: Tensor, *rest: Any) -> Tensor:
        return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    plain_form(op)(form)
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


def _plain(values: Tensor) -> Tensor:
    values = values.detach() if values.requires_grad else values
    return values.float() if values.element_size() < 4 else values


def survivors(
    op: OpOverload, boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None, *options: Any
) -> Tensor:
    """Call an op from `define_nms` on arguments that passed `check_nms`."""
    return op(
        _plain(boxes), _plain(scores), None if labels is None else labels.long(), iou_threshold, *options
    )


def detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The kept boxes with their scores as a last column, and their indices."""
    return torch.cat([boxes.index_select(0, kept), scores.index_select(0, kept).unsqueeze(1)], dim=1), kept
