"""Draws boxes on images."""

import colorsys
import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ..datasets.images import Raster, open_image
from .detections import Detections

Colour = tuple[int, ...]  # in BGR order
# Blue, yellow and red: many cannot tell red from green.
HIT, MISS, FALSE_ALARM = (255, 200, 60), (40, 240, 255), (40, 40, 240)

_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.38
_SUBPIXEL_BITS = 4
_SMALLEST_CAPTIONED = 24  # pixels; a smaller box would be lost beside its caption
_BACKGROUND, _TEXT = (32, 32, 32), (230, 230, 230)
_LINE = 16  # pixels from one line of a legend to the next


def draw(
    image: np.ndarray | Raster, found: Detections, longest: int, scores: bool = True, legend: bool = True
) -> np.ndarray:
    """Return a copy of the image with the boxes on it, shrunk if need be to `longest` pixels a side."""
    counts = np.bincount(found.labels)
    key = {f"{found.classes[i]} ({counts[i]})": _colour(i) for i in np.flatnonzero(counts).tolist()}
    colours = [_colour(label) for label in found.labels.tolist()]
    return _paint(
        image, longest, found, colours, _captions(found) if scores else found.names, key if legend else {}
    )


def draw_outcomes(
    image: np.ndarray | Raster, hits: Detections, misses: Detections, false_alarms: Detections, longest: int
) -> np.ndarray:
    """As `draw`, but the colours tell right from wrong. The mistakes lie on top, and are captioned first."""
    kinds = {"misses": (misses, MISS), "false alarms": (false_alarms, FALSE_ALARM), "hits": (hits, HIT)}
    key = {f"{name} ({len(boxes)})": colour for name, (boxes, colour) in kinds.items()}
    colours = [colour for boxes, colour in kinds.values() for _ in range(len(boxes))]
    captions = [*misses.names, *_captions(false_alarms), *_captions(hits)]
    return _paint(image, longest, Detections.join([misses, false_alarms, hits]), colours, captions, key)


def contact_sheet(pictures: Sequence[tuple[str, np.ndarray]], classes: Sequence[str]) -> np.ndarray:
    """Lay titled pictures out in a grid, above one legend of the classes."""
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
        _write(cell, name, 0, title - 5, _TEXT)
    key = {name: _colour(i) for i, name in enumerate(classes)}
    if not key:
        return sheet
    legend = _legend(key, math.ceil(len(key) / max(1, sheet.shape[1] // _column_width(key))))[
        :, : sheet.shape[1]
    ]
    spare = sheet.shape[1] - legend.shape[1]
    return np.vstack(
        [sheet, cv2.copyMakeBorder(legend, 0, 0, 0, spare, cv2.BORDER_CONSTANT, value=_BACKGROUND)]
    )


def _paint(
    image: np.ndarray | Raster,
    longest: int,
    found: Detections,
    colours: Sequence[Colour],
    captions: Sequence[str],
    key: Mapping[str, Colour],
) -> np.ndarray:
    raster = open_image(image)
    canvas, zoom = raster.shrunk(longest), min(1, longest / max(raster.height, raster.width))
    # Boxes count from a pixel's corner, and OpenCV draws from its centre.
    outlines = (found.corners * zoom - 0.5).clip(-(2**20), 2**20)
    points = np.round(outlines * 2**_SUBPIXEL_BITS).astype(np.int32)
    sides = np.sort(found.boxes[:, 2:4], axis=1) * zoom
    taken = np.zeros(canvas.shape[:2], np.uint8)  # where text would hide something
    cv2.polylines(taken, list(points), True, 1, 2, cv2.LINE_8, _SUBPIXEL_BITS)
    if key:
        _place_legend(canvas, taken, key)
    for i in reversed(range(len(found))):  # The best come first, and belong on top.
        thickness = 2 if sides[i, 0] >= _SMALLEST_CAPTIONED else 1
        cv2.polylines(canvas, [points[i]], True, colours[i], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    for i in np.flatnonzero(
        (sides[:, 1] >= _SMALLEST_CAPTIONED) & np.isfinite(outlines).all(axis=(1, 2))
    ).tolist():
        _place_caption(canvas, taken, captions[i], outlines[i], colours[i])
    return canvas


def _captions(found: Detections) -> list[str]:
    return [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]


def _colour(label: int) -> Colour:
    """Steps of the golden ratio keep any number of hues apart."""
    hue = (0.14 + label * 0.382) % 1
    rgb = colorsys.hsv_to_rgb(hue, 0.55 if 0.6 < hue < 0.8 else 0.85, 1)  # Deep blue is lost on water.
    return tuple(round(255 * channel) for channel in reversed(rgb))


def _place_caption(
    canvas: np.ndarray, taken: np.ndarray, text: str, outline: np.ndarray, colour: Colour
) -> None:
    """Above the box or else below it, and only where it touches no box and no other text."""
    width, height = _text_width(text) + 2, _LINE - 3
    left = int(max(0, min(outline[:, 0].mean() - width / 2, canvas.shape[1] - width)))
    for top in (int(outline[:, 1].min()) - height - 2, int(outline[:, 1].max()) + 4):
        place = np.s_[max(top, 0) : max(top + height, 0), left : left + width]
        if taken[place].shape == (height, width) and not taken[place].any():
            canvas[place], taken[place] = colour, 1
            _write(canvas[place], text, 1, height - 3, (0, 0, 0))
            return


def _place_legend(canvas: np.ndarray, taken: np.ndarray, key: Mapping[str, Colour]) -> None:
    """In the corner with the fewest boxes, unless it would hide much of a small image."""
    zoom = max(1, min(canvas.shape[:2]) // 1000)  # A large scene is looked at shrunk.
    legend = _legend(key, min(len(key), 20))
    legend = cv2.resize(legend, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
    height, width = legend.shape[:2]
    if height > canvas.shape[0] or width > canvas.shape[1] or 6 * legend.size > canvas.size:
        return
    corners = [
        (rows, columns)
        for rows in (np.s_[:height], np.s_[-height:])
        for columns in (np.s_[:width], np.s_[-width:])
    ]
    corner = min(corners, key=lambda place: np.count_nonzero(taken[place]))
    canvas[corner], taken[corner] = legend, 1


def _legend(key: Mapping[str, Colour], rows: int) -> np.ndarray:
    width = _column_width(key)
    legend = np.full((rows * _LINE + 6, math.ceil(len(key) / rows) * width, 3), _BACKGROUND, np.uint8)
    for i, (name, colour) in enumerate(key.items()):
        left, top = i // rows * width + 6, i % rows * _LINE + 6
        legend[top : top + 10, left : left + 10] = colour
        _write(legend, name, left + 15, top + 9, _TEXT)
    return legend


def _column_width(key: Mapping[str, Colour]) -> int:
    return max(map(_text_width, key)) + 28


def _text_width(text: str) -> int:
    return cv2.getTextSize(_printable(text), _FONT, _FONT_SCALE, 1)[0][0]


def _write(canvas: np.ndarray, text: str, left: int, baseline: int, colour: Colour) -> None:
    cv2.putText(canvas, _printable(text), (left, baseline), _FONT, _FONT_SCALE, colour, 1, cv2.LINE_AA)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()  # A file's name need not be Unicode.
