"""Label assignment."""

from .fused_max_iou_assigner import FusedMaxIoUAssigner

__all__ = ["FusedMaxIoUAssigner"]
