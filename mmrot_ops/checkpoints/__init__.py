"""Reads checkpoints safely, and fits their weights to a model."""

from .adoption import adopt_checkpoint
from .fitting import load_weights
from .heads import set_class_count
from .pretrained import checked_pretrained_weights
from .reading import FORMAT, read_checkpoint, safe_loading
from .record import classes_of, trained_tiling

__all__ = [
    "FORMAT",
    "adopt_checkpoint",
    "checked_pretrained_weights",
    "classes_of",
    "load_weights",
    "read_checkpoint",
    "safe_loading",
    "set_class_count",
    "trained_tiling",
]
