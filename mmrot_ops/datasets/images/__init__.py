"""Finds, reads and writes images. rasterio is imported only for a TIFF or for map coordinates."""

from .bands import Bands, parse_bands
from .files import IMAGE_SUFFIXES, list_files, write_image
from .opening import cached_image, open_image, read_image
from .raster import Raster, as_bgr

__all__ = [
    "IMAGE_SUFFIXES",
    "Bands",
    "Raster",
    "as_bgr",
    "cached_image",
    "list_files",
    "open_image",
    "parse_bands",
    "read_image",
    "write_image",
]
