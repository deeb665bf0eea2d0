"""Box regression losses."""

from .iou_losses import FusedGIoULoss, RotatedDIoULoss, RotatedGIoULoss

__all__ = ["FusedGIoULoss", "RotatedDIoULoss", "RotatedGIoULoss"]
