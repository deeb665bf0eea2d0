"""Workarounds for upstream faults, one module for each package.

This loads in the middle of an upstream import, so a cure imports torch or OpenMMLab inside its function.
"""

from . import ceilings, configs, direct, mmcv, mmdet, mmengine, mmrotate, mmrotate0
from ._hook import CURES, Cure, cure_imported_modules, find_cured_spec

__all__ = [
    "CURES",
    "Cure",
    "ceilings",
    "configs",
    "cure_imported_modules",
    "direct",
    "find_cured_spec",
    "mmcv",
    "mmdet",
    "mmengine",
    "mmrotate",
    "mmrotate0",
]
