"""Reads label files. Each format has a module, and all give `Annotations`."""

from .record import Annotations, Label

__all__ = ["Annotations", "Label"]
