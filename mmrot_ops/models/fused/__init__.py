"""Fused twins of the stock heads, and `fuse`, which puts them in a config. Importing this registers them."""

from importlib.util import find_spec

from . import twins as twins
from .swapping import fuse

if find_spec("mmrotate"):
    from . import rotated_twins as rotated_twins

__all__ = ["fuse"]
