"""Label assignment."""

from importlib.util import find_spec

from .fused_max_iou_assigner import FusedMaxIoUAssigner
from .fused_soft_label_assigner import FusedDynamicSoftLabelAssigner

if find_spec("mmrotate"):
    from . import fused_atss_assigner as fused_atss_assigner

__all__ = ["FusedDynamicSoftLabelAssigner", "FusedMaxIoUAssigner"]
