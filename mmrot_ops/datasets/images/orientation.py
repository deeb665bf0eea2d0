"""The Orientation tag of TIFF and EXIF. Viewers and OpenCV apply it, and GDAL does not."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_TAG = 274
_SWAPS, _REVERSES_X, _REVERSES_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


@dataclass(frozen=True)
class Orientation:
    """The tag's value, and the height and width of the pixels as they are stored."""

    tag: int
    stored: tuple[int, int]

    def turned(self, shape: tuple[int, int]) -> tuple[int, int]:
        return (shape[1], shape[0]) if self.tag in _SWAPS else shape

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.tag in _SWAPS else pixels
        return pixels[:: -1 if self.tag in _REVERSES_Y else 1, :: -1 if self.tag in _REVERSES_X else 1]

    def to_stored(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns and rows of the file at which these points of the upright image lie."""
        height, width = self.turned(self.stored)
        x, y = width - x if self.tag in _REVERSES_X else x, height - y if self.tag in _REVERSES_Y else y
        return (y, x) if self.tag in _SWAPS else (x, y)


def tiff_orientation(path: Path) -> int:
    """Read the tag from a TIFF that GDAL has opened, and so has a sound directory."""
    with path.open("rb") as file:
        header = file.read(16)
        order = "<" if header.startswith(b"II") else ">"
        start, count, entry = ("8xQ", "Q", "H10xH6x") if b"+" in header[2:4] else ("4xI", "H", "H6xH2x")
        file.seek(*struct.unpack_from(order + start, header))
        (length,) = struct.unpack_from(order + count, file.read(struct.calcsize(count)))
        entries = file.read(length * struct.calcsize(order + entry))
    return dict(struct.iter_unpack(order + entry, entries)).get(_TAG, 1)
