"""Greedy non-maximum suppression of horizontal and rotated boxes."""

from functools import partial

import torch
from torch import Tensor

from . import _horizontal
from ._suppression import detections, survivors
from .box_iou_rotated import PAIR_COST, bounds, overlap

__all__ = ["nms", "nms_rotated"]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    if score_threshold > 0:
        good = (scores > score_threshold).nonzero()[:, 0]
        labels = None if labels is None else labels[good]
        kept = good[horizontal_survivors(boxes.detach()[good], scores[good], labels, iou_threshold, offset)]
    else:
        kept = horizontal_survivors(boxes.detach(), scores, labels, iou_threshold, offset)
    return detections(boxes, scores, kept[:max_num] if max_num > 0 else kept)


def nms_rotated(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None, clockwise: bool = True
) -> tuple[Tensor, Tensor]:
    boxes = dets.detach() * dets.new_tensor([1, 1, 1, 1, 1 if clockwise else -1])
    return detections(dets, scores, rotated_survivors(boxes, scores, labels, iou_threshold))


def horizontal_survivors(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float, inclusive: int
) -> Tensor:
    measure = partial(_horizontal.overlap, offset=int(inclusive))
    outer = torch.cat([boxes[:, :2], boxes[:, 2:] + int(inclusive)], 1)
    return survivors(measure, boxes, outer, _horizontal.PAIR_COST, scores, labels, iou_threshold)


def rotated_survivors(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    return survivors(overlap, boxes, bounds(boxes), PAIR_COST, scores, labels, iou_threshold)
