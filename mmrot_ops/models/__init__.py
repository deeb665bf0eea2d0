"""The types that configs name. Importing this registers them."""

from .. import layers
from ..registry import MODELS
from .heads import AlignRefineHead, FeatureRefineModule, OrientedAlignConv
from .roi_extractors import PyramidRoIExtractor

__all__ = [
    "AlignRefineHead",
    "FeatureRefineModule",
    "OrientedAlignConv",
    "PyramidRoIExtractor",
]

for _name in layers.__all__:
    MODELS.register_module(module=getattr(layers, _name))
