"""Overlap and NMS of horizontal and rotated boxes."""

from torch import Tensor

from ... import ops
from .. import direct

__all__ = ["box_iou_rotated", "nms", "nms_match", "nms_rotated"]


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    mode = "iof" if mode_flag else "iou"
    ious.copy_(direct.box_iou_rotated(boxes1, boxes2, mode, aligned).view_as(ious))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(boxes, scores, iou_threshold, offset)[1]


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    return [group.tolist() for group in ops.nms_match(dets, iou_threshold)]


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """`order` comes from an unstable sort, so it is not used."""
    return ops.nms_rotated(dets[:, :5], scores, iou_threshold, labels if multi_label else None)[1]
