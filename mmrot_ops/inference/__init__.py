"""Runs a trained model on images of any size, and writes what it finds."""

from .detections import Detections
from .detector import Detector

__all__ = ["Detections", "Detector"]
