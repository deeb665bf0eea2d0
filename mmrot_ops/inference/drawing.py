"""Draws boxes on images."""

import colorsys
import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ..datasets.images import Raster, open_image
from ..fonts import ink
from .detections import Detections

Colour = tuple[int, ...]  # in BGR order
# Blue, yellow and red: many cannot tell red from green.
HIT, MISS, FALSE_ALARM = (255, 200, 60), (40, 240, 255), (40, 40, 240)

_SUBPIXEL_BITS = 4
_SMALLEST_CAPTIONED = 24  # pixels; a smaller box would be lost beside its caption
_BACKGROUND, _TEXT = (32, 32, 32), (230, 230, 230)
_TONES = ((0.85, 1), (0.4, 1), (1, 0.7), (0.45, 0.7))
_TEXT_HEIGHT = 14  # pixels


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
        _write(cell, ink(name, _TEXT_HEIGHT), 0, 2, _TEXT)
    return _above_legend(sheet, {name: _colour(i) for i, name in enumerate(classes)}) if classes else sheet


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
    has_legend = bool(key) and _place_legend(canvas, taken, key)
    for i in reversed(range(len(found))):  # The best come first, and belong on top.
        thickness = 2 if sides[i, 0] >= _SMALLEST_CAPTIONED else 1
        cv2.polylines(canvas, [points[i]], True, colours[i], thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    for i in np.flatnonzero(
        (sides[:, 1] >= _SMALLEST_CAPTIONED) & np.isfinite(outlines).all(axis=(1, 2))
    ).tolist():
        _place_caption(canvas, taken, captions[i], outlines[i], colours[i])
    return canvas if has_legend or len(key) < 2 else _above_legend(canvas, key)


def _captions(found: Detections) -> list[str]:
    return [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]


def _colour(label: int) -> Colour:
    """Steps of the golden ratio keep hues apart. The eye tells only about eight, so the tone changes too."""
    hue = (0.14 + label * 0.382) % 1
    saturation, value = _TONES[label // 8 % len(_TONES)]
    if 0.6 < hue < 0.8:  # Deep blue is lost on water.
        saturation *= 0.65
    rgb = colorsys.hsv_to_rgb(hue, saturation, value)
    return tuple(round(255 * channel) for channel in reversed(rgb))


def _place_caption(
    canvas: np.ndarray, taken: np.ndarray, text: str, outline: np.ndarray, colour: Colour
) -> None:
    """Above the box or else below it, and only where it touches no box and no other text."""
    letters = ink(text, _TEXT_HEIGHT)
    height, width = letters.shape
    left = int(max(0, min(outline[:, 0].mean() - width / 2, canvas.shape[1] - width)))
    for top in (int(outline[:, 1].min()) - height - 2, int(outline[:, 1].max()) + 4):
        place = np.s_[max(top, 0) : max(top + height, 0), left : left + width]
        if taken[place].shape == (height, width) and not taken[place].any():
            canvas[place], taken[place] = colour, 1
            _write(canvas[place], letters, 0, 0, (0, 0, 0))
            return


def _place_legend(canvas: np.ndarray, taken: np.ndarray, key: Mapping[str, Colour]) -> bool:
    """In the corner with the fewest boxes. False if it would hide much of a small image."""
    zoom = max(1, min(canvas.shape[:2]) // 1000)  # A large scene is looked at shrunk.
    legend = _legend(key, min(len(key), 20), zoom)
    height, width = legend.shape[:2]
    if height > canvas.shape[0] or width > canvas.shape[1] or 6 * legend.size > canvas.size:
        return False
    corners = [
        (rows, columns)
        for rows in (np.s_[:height], np.s_[-height:])
        for columns in (np.s_[:width], np.s_[-width:])
    ]
    corner = min(corners, key=lambda place: np.count_nonzero(taken[place]))
    canvas[corner], taken[corner] = legend, 1
    return True


def _above_legend(picture: np.ndarray, key: Mapping[str, Colour]) -> np.ndarray:
    width = picture.shape[1]
    legend = _legend(key, math.ceil(len(key) / max(1, width // _column_width(key))))[:, :width]
    spare = width - legend.shape[1]
    return np.vstack(
        [picture, cv2.copyMakeBorder(legend, 0, 0, 0, spare, cv2.BORDER_CONSTANT, value=_BACKGROUND)]
    )


def _legend(key: Mapping[str, Colour], rows: int, zoom: int = 1) -> np.ndarray:
    width, line, gap = _column_width(key, zoom), (_TEXT_HEIGHT + 2) * zoom, 3 * zoom
    legend = np.full((rows * line + 2 * gap, math.ceil(len(key) / rows) * width, 3), _BACKGROUND, np.uint8)
    for i, (name, colour) in enumerate(key.items()):
        left, top = i // rows * width + gap, i % rows * line + gap
        legend[top + gap : top + line - gap, left + gap : left + line - gap] = colour
        _write(legend, ink(name, _TEXT_HEIGHT * zoom), left + line, top + zoom, _TEXT)
    return legend


def _column_width(key: Mapping[str, Colour], zoom: int = 1) -> int:
    return max(ink(name, _TEXT_HEIGHT * zoom).shape[1] for name in key) + 26 * zoom


def _write(canvas: np.ndarray, letters: np.ndarray, left: int, top: int, colour: Colour) -> None:
    place = canvas[top : top + letters.shape[0], left : left + letters.shape[1]]
    cover = letters[: place.shape[0], : place.shape[1], None]
    place[:] = np.rint(place * (1 - cover) + cover * colour)
