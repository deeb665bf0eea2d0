"""Pixels that are in memory: a caller's array, or a file that OpenCV decodes whole."""

import mmap
import os
from pathlib import Path

import cv2
import numpy as np

from ...errors import InputError
from .bands import Bands, check_bands
from .raster import MAX_PIXELS_AT_ONCE, Bounds, damaged, too_large

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class ArraySource:
    """H×W or H×W×C pixels in OpenCV's order, which has a file's first and third bands swapped."""

    block, inverted, in_memory = (1, 1), False, True

    def __init__(self, pixels: np.ndarray, bands: Bands | None, name: str) -> None:
        if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))):
            raise InputError(f"{name}: expected H×W pixels of 1, 3 or 4 channels, got shape {pixels.shape}")
        if pixels.dtype.kind not in "uif":
            raise InputError(f"{name}: the pixels are {pixels.dtype}, and must be integers or floats")
        self._pixels, self.dtype = np.atleast_3d(pixels), pixels.dtype
        self.height, self.width, count = self._pixels.shape
        self._order: slice | list[int] = slice(3)
        if bands is not None:
            check_bands(bands, count, name)
            self._order = [(2, 1, 0, 3)[band - 1] if count > 1 else 0 for band in reversed(bands)]
        self.channels = min(count, 3) if bands is None else len(bands)

    def read(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        left, top, right, bottom = window
        pixels = self._pixels[top:bottom, left:right, self._order]
        return pixels, np.isfinite(pixels) if self.dtype.kind == "f" else None


def decode(path: Path) -> np.ndarray:
    try:
        # Given `dst`, OpenCV decodes straight into the returned array. Otherwise it holds two copies.
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        pixels = None if _is_cut_jpeg(path) else cv2.imread(os.fsencode(path), None, flags)  # type: ignore[call-overload]
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise too_large(path, MAX_PIXELS_AT_ONCE) from error
        raise damaged(path, f" ({error.err})") from error
    if pixels is None or pixels.size == 0:
        raise damaged(path)
    return pixels


def _is_cut_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(2) != _JPEG_START:
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            # A broken download leaves zeros, which decode without an error.
            if data[-16:] == bytes(16) and data.find(_JPEG_END, _first_scan(data)) < 0:
                return True
    # `imread` fills the missing part of a JPEG with grey, where `imdecode` fails.
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8) is None


def _first_scan(data: mmap.mmap) -> int:
    """Step over the header's segments: a thumbnail in one of them has an end marker of its own."""
    at = len(_JPEG_START)
    while data[at : at + 1] == b"\xff" and data[at : at + 2] != _JPEG_SCAN:
        at += 1 if data[at : at + 2] == b"\xff\xff" else 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return at
