"""The operators as functions. They need torch alone."""

from .active_rotated_filter import active_rotated_filter
from .box_iou_rotated import box_iou_rotated
from .deform_conv import deform_conv2d, modulated_deform_conv2d, oriented_align_conv
from .feature_align import rotated_feature_align
from .nms import nms, nms_rotated
from .roi_pool import deform_roi_pool, pyramid_roi_align, riroi_align_rotated, roi_align, roi_align_rotated

__all__ = [
    "active_rotated_filter",
    "box_iou_rotated",
    "deform_conv2d",
    "deform_roi_pool",
    "modulated_deform_conv2d",
    "nms",
    "nms_rotated",
    "oriented_align_conv",
    "pyramid_roi_align",
    "riroi_align_rotated",
    "roi_align",
    "roi_align_rotated",
    "rotated_feature_align",
]
