"""What extends mmengine: the runner, hooks, loops and the data plan."""

from ..inference import Detections, Detector
from . import hooks, loops, mining, precision  # noqa: F401  (they register themselves)

__all__ = ["Detections", "Detector"]
