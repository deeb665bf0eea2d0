"""Every op in plain torch, written from its definition. Each has its op's name and arguments."""

from .active_rotated_filter import active_rotated_filter
from .box_iou_rotated import box_iou_rotated
from .nms import nms, nms_rotated

__all__ = [
    "active_rotated_filter",
    "box_iou_rotated",
    "nms",
    "nms_rotated",
]
