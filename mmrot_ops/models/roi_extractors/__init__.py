"""RoI extractors."""

from .pyramid import PyramidRoIExtractor

__all__ = ["PyramidRoIExtractor"]
