"""Average precision of rotated detections."""

from .metric import RotatedAPMetric

__all__ = ["RotatedAPMetric"]
