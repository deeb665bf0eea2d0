"""The differentiable IoU of rotated boxes, in batches."""

from torch import Tensor

from ._checks import check_tensor
from .box_iou_rotated import box_iou_rotated


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """The aligned `box_iou_rotated` of (B, N, 5) and (B, N, 5), as (B, N). It is differentiable in both."""
    check_tensor("box1", box1, ("B", "N", 5))
    check_tensor("box2", box2, box1.shape, like=box1)
    return box_iou_rotated(box1.flatten(0, 1), box2.flatten(0, 1), aligned=True).view(box1.shape[:2])
