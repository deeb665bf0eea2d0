"""The groups that greedy NMS forms."""

import torch
from torch import Tensor

from . import _horizontal
from .loops import in_pieces

__all__ = ["nms_match"]


def nms_match(dets: Tensor, iou_threshold: float) -> list[Tensor]:
    boxes, left, groups = dets.detach()[:, :4], by_falling_score(dets), []
    while len(left):
        joins = _horizontal.overlap(boxes[left[0]], boxes[left]) >= iou_threshold
        joins[0] = True
        groups.append(left[joins])
        left = left[~joins]
    return groups


def by_falling_score(dets: Tensor) -> Tensor:
    """NaN comes first, wherever a device would sort it, and ties keep their input order."""
    return (-dets.detach()[:, 4].nan_to_num(torch.inf)).argsort(stable=True)


def first_matches(boxes: Tensor, survivors: Tensor, iou_threshold: float) -> Tensor:
    """For each box, the position of the first survivor whose IoU with it is above the threshold, or -1."""

    def first(boxes: Tensor, survivors: Tensor) -> Tensor:
        matches = _horizontal.overlap(boxes[:, None], survivors) > iou_threshold
        return torch.nn.functional.pad(matches.int(), (1, 0)).argmax(1) - 1

    return in_pieces(first, [boxes], [survivors], survivors.shape[0] * _horizontal.PAIR_COST)
