"""Refinement heads and their alignment modules."""

from importlib.util import find_spec
from typing import Any

from ...errors import missing_extra
from ...registry import MODELS
from .alignment import FeatureRefineModule, OrientedAlignConv

if find_spec("mmrotate"):
    from .align_refine_head import AlignRefineHead
else:

    @MODELS.register_module()
    class AlignRefineHead:  # type: ignore[no-redef]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            raise ImportError(f"AlignRefineHead cannot be built. {missing_extra('mmrotate', 'mmrotate')}")


__all__ = ["AlignRefineHead", "FeatureRefineModule", "OrientedAlignConv"]
