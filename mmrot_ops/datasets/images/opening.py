"""Picks the reader for an image."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path

import numpy as np

from .arrays import ArraySource, decode
from .bands import Bands
from .files import TIFF_SIGNATURES, signature
from .raster import Raster


def open_image(image: str | os.PathLike | np.ndarray | Raster, bands: Bands | None = None) -> Raster:
    """Open a file or an array. A TIFF is then read by windows, and any other file is decoded at once.

    Args:
        image: A path; H×W or H×W×C pixels in OpenCV's order; or an open image, which keeps its own bands.
        bands: Those to read as red, green and blue, or one to read as grey. By default, the image's colours.
    """
    if isinstance(image, Raster):
        return image
    if isinstance(image, np.ndarray):
        return Raster(ArraySource(image, bands, "image"))
    if not isinstance(image, str | os.PathLike):  # Such as the None of a failed `cv2.imread`.
        raise TypeError(
            f"An image is a path, or a numpy array in OpenCV's BGR order, but got {type(image).__name__}"
        )
    path = Path(image)
    if signature(path).startswith(TIFF_SIGNATURES):
        from .tiff import TiffSource

        return Raster(TiffSource(path, bands), path)
    return Raster(ArraySource(decode(path), bands, str(path)), path)


def read_image(path: str | os.PathLike, bands: Bands | None = None) -> np.ndarray:
    """Return all of a file as 8-bit pixels: H×W if it is grey, else H×W×3 in BGR order."""
    return open_image(path, bands).read()


def cached_image(path: Path, bands: Bands | None, folder: Path) -> Raster:
    """Open an image through a file of its 8-bit pixels in `folder`, which the first caller writes."""
    status = path.stat()
    key = hashlib.sha256(ascii((os.path.abspath(path), status.st_size, status.st_mtime_ns, bands)).encode())
    cached = folder / f"{key.hexdigest()}.npy"
    if not cached.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{os.uname().nodename}.{os.getpid()}.npy")
        image = open_image(path, bands)
        with partial.open("wb") as file:
            for strip in image.strips():
                if not file.tell():
                    header = dict(descr="|u1", fortran_order=False, shape=(image.height, *strip.shape[1:]))
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(np.ascontiguousarray(strip).data)
        partial.replace(cached)
    shape, offset = _layout(cached)
    pixels = np.asarray(np.memmap(os.fspath(cached), np.uint8, "r", offset, shape))
    return Raster(ArraySource(pixels, None, str(path)), path)


@lru_cache(2**16)
def _layout(cached: Path) -> tuple[tuple[int, ...], int]:
    """Parsing the header takes longer than reading a piece. A map left open would hold a descriptor."""
    pixels = np.load(cached, mmap_mode="r")
    return pixels.shape, pixels.offset
