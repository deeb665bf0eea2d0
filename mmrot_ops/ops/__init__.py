"""The operators as functions. They need torch alone."""

from typing import TYPE_CHECKING

from . import samples
from .active_rotated_filter import active_rotated_filter as active_rotated_filter
from .box_coders import decode_boxes as decode_boxes
from .box_coders import encode_boxes as encode_boxes
from .box_giou import box_giou as box_giou
from .box_iou_rotated import box_iou_rotated as box_iou_rotated
from .carafe import carafe as carafe
from .chamfer_distance import chamfer_distance as chamfer_distance
from .deform_conv import deform_conv2d as deform_conv2d
from .deform_conv import modulated_deform_conv2d as modulated_deform_conv2d
from .deform_conv import oriented_align_conv as oriented_align_conv
from .detect_boxes import detect_boxes as detect_boxes
from .diff_iou_rotated import diff_iou_rotated_2d as diff_iou_rotated_2d
from .feature_align import rotated_feature_align as rotated_feature_align
from .iou_losses import giou_loss as giou_loss
from .iou_losses import rotated_iou_loss as rotated_iou_loss
from .masked_conv import masked_conv2d as masked_conv2d
from .max_iou_assign import max_iou_assign as max_iou_assign
from .ms_deform_attn import ms_deform_attn as ms_deform_attn
from .nms import nms as nms
from .nms import nms_rotated as nms_rotated
from .nms_match import nms_match as nms_match
from .nms_quadri import nms_quadri as nms_quadri
from .polygons import box_iou_quadri as box_iou_quadri
from .polygons import convex_giou as convex_giou
from .polygons import convex_iou as convex_iou
from .polygons import min_area_polygons as min_area_polygons
from .polygons import points_in_polygons as points_in_polygons
from .roi_align import deform_roi_pool as deform_roi_pool
from .roi_align import pyramid_roi_align as pyramid_roi_align
from .roi_align import riroi_align_rotated as riroi_align_rotated
from .roi_align import roi_align as roi_align
from .roi_align import roi_align_rotated as roi_align_rotated
from .sigmoid_focal_loss import sigmoid_focal_loss as sigmoid_focal_loss
from .soft_nms import soft_nms as soft_nms
from .topk_assign import atss_assign as atss_assign
from .topk_assign import soft_label_assign as soft_label_assign
from .training_targets import training_targets as training_targets

if not TYPE_CHECKING:  # A type checker goes by the `as`.
    __all__ = sorted(samples.SAMPLES)
