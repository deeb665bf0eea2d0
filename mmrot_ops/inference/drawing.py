"""Draws boxes on images."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from ..datasets.images import Raster, open_image
from .detections import Detections

_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.38
_SUBPIXEL_BITS = 4
_SMALLEST_CAPTIONED = 24  # pixels; on a smaller box the caption would hide the object
_BACKGROUND = (32, 32, 32)


def draw(image: np.ndarray | Raster, found: Detections, longest: int, scores: bool = True) -> np.ndarray:
    """Return a copy of the image with the boxes on it, shrunk if need be to `longest` pixels a side."""
    raster = open_image(image)
    canvas, zoom = raster.shrunk(longest), min(1, longest / max(raster.height, raster.width))
    # Boxes count from a pixel's corner, and OpenCV draws from its centre.
    outlines = (found.corners * zoom - 0.5).clip(-(2**20), 2**20)
    roomy = found.boxes[:, 2:4].max(axis=1, initial=0) * zoom >= _SMALLEST_CAPTIONED
    for i in reversed(range(len(found))):  # The best come first, and belong on top.
        colour = _colour(int(found.labels[i]))
        points = np.round(outlines[i] * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [points], True, colour, 2 if roomy[i] else 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        if roomy[i]:
            text = found.classes[found.labels[i]] + (f" {found.scores[i]:.2f}" if scores else "")
            _caption(canvas, text, outlines[i, :, 0].mean(), outlines[i, :, 1].min(), colour)
    return canvas


def contact_sheet(pictures: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """Lay titled pictures out in a grid."""
    gap, title = 6, 18
    cell_height = max(picture.shape[0] for _, picture in pictures) + title + gap
    cell_width = max(picture.shape[1] for _, picture in pictures) + gap
    columns = min(len(pictures), 4)
    rows = math.ceil(len(pictures) / columns)
    sheet = np.full((rows * cell_height, columns * cell_width + gap, 3), _BACKGROUND, np.uint8)
    for i, (name, picture) in enumerate(pictures):
        top, left = i // columns * cell_height, i % columns * cell_width + gap
        cell = sheet[top : top + cell_height, left : left + cell_width - gap]
        cell[title : title + picture.shape[0], : picture.shape[1]] = picture
        printable = name.encode(errors="replace").decode()
        cv2.putText(cell, printable, (0, title - 5), _FONT, _FONT_SCALE, (230, 230, 230), 1, cv2.LINE_AA)
    return sheet


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    rgb = colorsys.hsv_to_rgb((0.14 + label * 0.382) % 1, 0.85, 1)
    return tuple(round(255 * channel) for channel in reversed(rgb))


def _caption(canvas: np.ndarray, text: str, centre: float, bottom: float, colour: tuple[int, ...]) -> None:
    (width, height), _ = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)
    left = int(max(0, min(centre - width / 2, canvas.shape[1] - width - 2)))
    base = int(max(height + 1, bottom - 4))
    cv2.rectangle(canvas, (left, base - height - 1), (left + width + 1, base + 2), colour, -1)
    cv2.putText(canvas, text, (left + 1, base), _FONT, _FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)
