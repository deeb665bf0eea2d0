"""Every op in plain torch, written from its definition. Each has its op's name and arguments."""

from .active_rotated_filter import active_rotated_filter
from .box_giou import box_giou
from .box_iou_rotated import box_iou_rotated
from .chamfer_distance import chamfer_distance
from .deform_conv import deform_conv2d, modulated_deform_conv2d, oriented_align_conv
from .diff_iou_rotated import diff_iou_rotated_2d
from .feature_align import rotated_feature_align
from .iou_losses import giou_loss, rotated_iou_loss
from .max_iou_assign import max_iou_assign
from .nms import nms, nms_rotated
from .nms_quadri import nms_quadri
from .polygons import box_iou_quadri, convex_giou, convex_iou, min_area_polygons, points_in_polygons
from .roi_pool import deform_roi_pool, pyramid_roi_align, riroi_align_rotated, roi_align, roi_align_rotated
from .sigmoid_focal_loss import sigmoid_focal_loss
from .soft_nms import soft_nms

__all__ = [
    "active_rotated_filter",
    "box_giou",
    "box_iou_quadri",
    "box_iou_rotated",
    "chamfer_distance",
    "convex_giou",
    "convex_iou",
    "deform_conv2d",
    "deform_roi_pool",
    "diff_iou_rotated_2d",
    "giou_loss",
    "max_iou_assign",
    "min_area_polygons",
    "modulated_deform_conv2d",
    "nms",
    "nms_quadri",
    "nms_rotated",
    "oriented_align_conv",
    "points_in_polygons",
    "pyramid_roi_align",
    "riroi_align_rotated",
    "roi_align",
    "roi_align_rotated",
    "rotated_feature_align",
    "rotated_iou_loss",
    "sigmoid_focal_loss",
    "soft_nms",
]
