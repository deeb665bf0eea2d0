"""An image of any size and type, seen through windows of 8-bit pixels."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from ...errors import InputError
from .stretch import Stretch, fit_stretches

Bounds = tuple[int, int, int, int]  # left, top, right, bottom

MAX_PIXELS_AT_ONCE = 2**30  # OpenCV refuses more, as soon as it has read a file's header
MAX_SIDE = 2**20
_PIECE = 2**22  # pixels; a piece may take 24 bytes a pixel while it is stretched
_HELD = 2**26  # pixels


class Source(Protocol):
    """Pixels as they are stored."""

    height: int
    width: int
    channels: int  # 1 or 3
    dtype: np.dtype
    block: tuple[int, int]  # the height and width of what can only be decoded whole
    inverted: bool  # whether the least value is white
    in_memory: bool  # whether `read` returns a view

    def read(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        """Return H×W×C pixels in BGR order, and the mask of their valid values unless all are valid."""


class Raster:
    """What `open_image` returns. Pixels are H×W if the image is grey, else H×W×3 in BGR order.

    A window is (left, top, right, bottom). Any method raises `InputError` if it meets damage in the file.
    """

    def __init__(self, source: Source, path: Path | None = None) -> None:
        self.path, self.height, self.width = path, source.height, source.width
        self._source = source
        self._held: tuple[Bounds, np.ndarray, np.ndarray | None] | None = None

    def read(self, window: Bounds | None = None) -> np.ndarray:
        """Return the part of a window that lies in the image, or the whole image. It may be a view."""
        return self._through_held(self._clip(window))[0]

    def is_blank(self, window: Bounds) -> bool:
        """Whether the window holds nothing but nodata."""
        if _area(window) > _HELD:
            return all(map(self.is_blank, self._pieces(window)))
        valid = self._through_held(self._clip(window))[1]
        return valid is not None and not valid.any()

    def tile(self, window: Bounds, scale: float) -> np.ndarray:
        """Return a copy of a window's pixels at a model's scale, in BGR."""
        left, top, right, bottom = window = self._clip(window)
        if scale < 1 and _area(window) > _HELD:
            size = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
            return self._shrink(window, size, (scale, scale))
        tile = self.read(window)
        if scale != 1:
            missing = [max(0, math.ceil(1 / scale) - side) for side in tile.shape[:2]]
            if any(missing):  # It would shrink to nothing.
                tile = cv2.copyMakeBorder(tile, 0, missing[0], 0, missing[1], cv2.BORDER_REPLICATE)
            method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
            tile = cv2.resize(tile, None, fx=scale, fy=scale, interpolation=method)
        return as_bgr(tile)

    def shrunk(self, longest: int) -> np.ndarray:
        """Return a copy in BGR, with at most `longest` pixels a side."""
        zoom = longest / max(self.height, self.width)
        if zoom >= 1:
            return as_bgr(self.read())
        width, height = max(1, round(self.width * zoom)), max(1, round(self.height * zoom))
        return self._shrink(self._clip(None), (width, height), (width / self.width, height / self.height))

    def strips(self) -> Iterator[np.ndarray]:
        """Yield all the rows from the top, some at a time."""
        rows = _whole_blocks(max(1, _HELD // self.width), self._source.block[0])
        for top in range(0, self.height, rows):
            yield self._decode(self._clip((0, top, self.width, top + rows)))[0]

    def check(self) -> None:
        """Decode the whole image, to find any damage."""
        for piece in self._pieces(self._clip(None)):
            self._source.read(piece)

    def digest(self) -> bytes:
        """Decode the whole image, and return a hash of its pixels."""
        digest = hashlib.sha256(f"{self.width} {self.height}".encode())
        for strip in self.strips():
            digest.update(np.ascontiguousarray(strip).data)
        return digest.digest()

    @cached_property
    def _stretches(self) -> list[Stretch]:
        if self._source.dtype == np.int8:
            return [Stretch(-128, 127)]
        return fit_stretches(map(self._source.read, self._pieces(self._clip(None))))

    def _stretch(self, pixels: np.ndarray) -> np.ndarray:
        bands = zip(range(pixels.shape[2]), itertools.cycle(self._stretches))
        return np.dstack([stretch(pixels[..., band]) for band, stretch in bands])

    def _clip(self, window: Bounds | None) -> Bounds:
        left, top, right, bottom = window or (0, 0, self.width, self.height)
        return max(0, left), max(0, top), min(right, self.width), min(bottom, self.height)

    def _pieces(self, window: Bounds) -> Iterator[Bounds]:
        left, top, right, bottom = window
        block_height, block_width = self._source.block
        columns = min(right - left, _whole_blocks(max(block_width, _PIECE // block_height), block_width))
        rows = _whole_blocks(max(1, _PIECE // columns), block_height)
        for y, x in itertools.product(range(top, bottom, rows), range(left, right, columns)):
            yield x, y, min(x + columns, right), min(y + rows, bottom)

    def _through_held(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        """Decode a window, unless it lies within the last one."""
        left, top, right, bottom = window
        if self._held is None or not _contains(self._held[0], window):
            self._held = None  # Two at once would double the memory.
            # A file in strips decodes whole rows, which the tiles to the right will need too.
            rows = (0, top, self.width, bottom)
            wanted = rows if self._source.block[1] >= self.width and _area(rows) <= 2 * _HELD else window
            self._held = (wanted, *self._decode(wanted))
        (x, y, _, _), pixels, valid = self._held
        part = np.s_[top - y : bottom - y, left - x : right - x]
        return pixels[part], None if valid is None else valid[part]

    def _decode(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        """Return 8-bit pixels, and the H×W mask of the valid ones unless all are valid."""
        left, top, right, bottom = window
        if _area(window) > MAX_PIXELS_AT_ONCE:
            raise InputError(
                f"{self.path}: {right - left:,} × {bottom - top:,} pixels are too many to hold at once"
                f" (the limit is {MAX_PIXELS_AT_ONCE:,}); use a config with `tiling`"
            )
        pieces = list(self._pieces(window))
        if len(pieces) == 1 or (self._source.in_memory and self._source.dtype == np.uint8):
            return self._decode_piece(window)
        shape = (bottom - top, right - left)
        pixels, valid = np.empty(shape if self._source.channels == 1 else (*shape, 3), np.uint8), None
        for piece in pieces:
            part = np.s_[piece[1] - top : piece[3] - top, piece[0] - left : piece[2] - left]
            pixels[part], mask = self._decode_piece(piece)
            if mask is not None:
                valid = np.ones(shape, bool) if valid is None else valid
                valid[part] = mask
        return pixels, valid

    def _decode_piece(self, window: Bounds) -> tuple[np.ndarray, np.ndarray | None]:
        pixels, mask = self._source.read(window)
        valid = None if mask is None else np.logical_or.reduce([mask[..., i] for i in range(mask.shape[2])])
        if pixels.dtype != np.uint8:
            if valid is not None and not valid.any():
                pixels = np.zeros(pixels.shape, np.uint8)
            else:
                pixels = self._stretch(pixels)
                if valid is not None:
                    pixels[~valid] = 0
        if self._source.inverted:
            pixels = 255 - pixels
        return pixels[..., 0] if self._source.channels == 1 else pixels, valid

    def _shrink(self, window: Bounds, size: tuple[int, int], scales: tuple[float, float]) -> np.ndarray:
        """Shrink a window piece by piece. A piece's edges move by up to half a pixel of the image."""
        left, top, right, bottom = window
        self._held = None
        shrunk = np.empty((size[1], size[0], 3), np.uint8)
        columns = size[0] if self._source.block[1] >= self.width else max(1, int(4096 * scales[0]))
        rows = max(1, int(_HELD / 4 * scales[0] * scales[1] / columns))
        for y, x in itertools.product(range(0, size[1], rows), range(0, size[0], columns)):
            part = shrunk[y : y + rows, x : x + columns]
            height, width = part.shape[:2]
            piece = (
                left + round(x / scales[0]),
                top + round(y / scales[1]),
                min(right, left + round((x + width) / scales[0])),
                min(bottom, top + round((y + height) / scales[1])),
            )
            small = cv2.resize(self._decode(piece)[0], (width, height), interpolation=cv2.INTER_AREA)
            part[:] = small.reshape(height, width, -1)
        return shrunk


def as_bgr(image: np.ndarray) -> np.ndarray:
    """Return a three-channel copy."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else np.array(image, order="C")


def too_large(source: object, limit: int) -> InputError:
    side = math.isqrt(limit)
    return InputError(
        f"{source}: the image has more than {limit:,} pixels ({side:,} × {side:,}) or a side over"
        f" {MAX_SIDE:,}; cut it into parts"
    )


def damaged(path: Path, detail: str = "") -> InputError:
    return InputError(
        f"{path}: cannot be read as an image; it is damaged, cut short or of another type{detail}"
    )


def _area(window: Bounds) -> int:
    return (window[2] - window[0]) * (window[3] - window[1])


def _contains(outer: Bounds, inner: Bounds) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def _whole_blocks(length: int, block: int) -> int:
    """Round down to whole blocks, if there is room for one."""
    return length // block * block or length
