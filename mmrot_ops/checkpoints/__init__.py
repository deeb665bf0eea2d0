"""Reads checkpoints safely, records in them what decides a prediction, and fits their weights to a model."""

from .adoption import Trained, build_network, dataset_classes, open_trained
from .config_text import stored_config
from .fitting import load_weights
from .heads import set_class_count
from .mmrotate0 import convert_mmrotate0
from .network import adopt_network
from .pretrained import checked_pretrained_weights
from .reading import drop_scheduler_functions, read_checkpoint
from .record import FORMAT, classes_of, make_record, stored_detector, trained_tiling

__all__ = [
    "FORMAT",
    "Trained",
    "adopt_network",
    "build_network",
    "checked_pretrained_weights",
    "classes_of",
    "convert_mmrotate0",
    "dataset_classes",
    "drop_scheduler_functions",
    "load_weights",
    "make_record",
    "open_trained",
    "read_checkpoint",
    "set_class_count",
    "stored_config",
    "stored_detector",
    "trained_tiling",
]
