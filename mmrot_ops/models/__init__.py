"""The types that configs name. Importing this registers them."""

from .. import layers
from ..registry import MODELS
from .assigners import FusedDynamicSoftLabelAssigner, FusedMaxIoUAssigner
from .fused import fuse
from .heads import AlignRefineHead, FeatureRefineModule, OrientedAlignConv
from .losses import FusedGIoULoss, RotatedDIoULoss, RotatedGIoULoss
from .roi_extractors import PyramidRoIExtractor

__all__ = [
    "AlignRefineHead",
    "FeatureRefineModule",
    "FusedDynamicSoftLabelAssigner",
    "FusedGIoULoss",
    "FusedMaxIoUAssigner",
    "OrientedAlignConv",
    "PyramidRoIExtractor",
    "RotatedDIoULoss",
    "RotatedGIoULoss",
    "fuse",
]

for _name in layers.__all__:
    MODELS.register_module(module=getattr(layers, _name))
