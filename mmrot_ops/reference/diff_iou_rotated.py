"""The differentiable IoU of rotated boxes, in batches."""

from torch import Tensor

from .box_iou_rotated import box_iou_rotated

__all__ = ["diff_iou_rotated_2d"]


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    return box_iou_rotated(box1.flatten(0, 1), box2.flatten(0, 1), aligned=True).view(box1.shape[:2])
