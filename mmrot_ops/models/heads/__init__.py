"""Refinement heads and their alignment modules."""

from importlib.util import find_spec
from typing import Any

from ...registry import MODELS
from .alignment import FeatureRefineModule, OrientedAlignConv

if find_spec("mmrotate"):
    from .align_refine_head import AlignRefineHead
else:

    @MODELS.register_module()
    class AlignRefineHead:  # type: ignore[no-redef]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            raise ImportError('AlignRefineHead needs mmrotate: pip install "mmrot_ops[mmrotate]"')


__all__ = ["AlignRefineHead", "FeatureRefineModule", "OrientedAlignConv"]
