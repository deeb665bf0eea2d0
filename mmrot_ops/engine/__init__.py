"""What the commands do, and `Detector`, which predicts from Python."""

from . import hooks, loops, pretrained  # noqa: F401  (they register themselves)
from .detections import Detections
from .detector import Detector

__all__ = ["Detections", "Detector"]
