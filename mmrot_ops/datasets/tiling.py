"""Cuts a scene into overlapping tiles at a fixed scale."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .geometry import corners_of, enclosing_box, sides_of

SMALLEST_MEDIAN_SIDE = 12  # model pixels; the shipped CPU models have a finest stride of 8
SMALLEST_CLASS_SIDE = 8  # the same, for the median of any one class
LONGEST_SIDE = 192  # model pixels; with `halvings`, a longer object is left to the next scale
REPORTING_SLACK = 1.15  # how far past its own lengths a scale's detections still count
MOST_HALVINGS = 6


class Window(NamedTuple):
    """A tile's place in its scene, in the scene's pixels."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Tiling:
    """How a model sees a scene.

    Args:
        size: The side of a tile, in the model's pixels.
        overlap: The least overlap of neighbours, in the model's pixels. An object that is no longer than this
            lies whole in some tile.
        scale: Model pixels per scene pixel. It is the same for every image, whatever its size.
        halvings: How many times the scene is seen again, each time at half the scale, for its long objects.
        mirrors: Whether prediction also sees each tile's three mirror images, and averages the four.
    """

    size: int = 1024
    overlap: int = 200
    scale: float = 1.0
    halvings: int = 0
    mirrors: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.size, int) and self.size >= 32):
            raise InputError(f"tiling.size must be a whole number, at least 32, but is {self.size!r}")
        if not (isinstance(self.overlap, int) and 0 <= self.overlap <= 0.75 * self.size):
            raise InputError(
                f"tiling.overlap must be from 0 to {self.size * 3 // 4}, but is {self.overlap!r}"
            )
        if not (isinstance(self.scale, int | float) and 1 / 64 <= self.scale <= 8):
            raise InputError(f"tiling.scale must be from 1/64 to 8, but is {self.scale!r}")
        if not (isinstance(self.halvings, int) and 0 <= self.halvings <= MOST_HALVINGS):
            raise InputError(f"tiling.halvings must be from 0 to {MOST_HALVINGS}, but is {self.halvings!r}")
        if not isinstance(self.mirrors, bool):
            raise InputError(f"tiling.mirrors must be True or False, but is {self.mirrors!r}")

    def as_config(self) -> dict[str, Any]:
        extras = ("halvings", "mirrors")
        return {key: value for key, value in asdict(self).items() if value or key not in extras}

    @property
    def scales(self) -> list[float]:
        return [self.scale / 2**halving for halving in range(self.halvings + 1)]

    def halving_of(self, lengths: np.ndarray) -> np.ndarray:
        """The one that suits an object with each long side. Here and below, those are in scene pixels."""
        halvings = np.ceil(np.log2(np.maximum(lengths * self.scale / LONGEST_SIDE, 1)))
        return np.minimum(halvings, self.halvings).astype(int)

    def reports(self, lengths: np.ndarray, halving: int) -> np.ndarray:
        """Which detections count at this halving. Its range laps the next, so that none falls between."""
        return ~np.logical_or(*self.out_of_range(lengths, halving, REPORTING_SLACK))

    def out_of_range(self, lengths: np.ndarray, halving: int, slack: float) -> tuple[np.ndarray, np.ndarray]:
        """Which objects are too short for this halving by more than a factor, and which too long."""
        shares = lengths * self.scales[halving] / LONGEST_SIDE
        return (shares < 0.5 / slack) & (halving > 0), (shares > slack) & (halving < self.halvings)

    def windows(self, height: int, width: int, halving: int = 0) -> list[Window]:
        """Evenly spread tiles of one size, row by row. An image that fits is its own single tile."""
        rows, columns = (self._spans(length, self.scales[halving]) for length in (height, width))
        return [Window(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]

    def _spans(self, length: int, scale: float) -> list[tuple[int, int]]:
        size, overlap = round(self.size / scale), int(self.overlap / scale)
        if length <= size:
            return [(0, length)]
        steps = math.ceil((length - size) / (size - overlap))
        starts = [i * (length - size) // steps for i in range(steps + 1)]
        return [(start, start + size) for start in starts]


def choose_scale(corners: ArrayLike, names: Sequence[str]) -> float:
    """Halve the scale for as long as the typical object stays easy to see, and every class detectable."""
    sides, classes = sides_of(corners)[:, 0], np.asarray(names)
    smallest = min(np.median(sides[classes == name]) for name in set(names))
    room = min(np.median(sides) / SMALLEST_MEDIAN_SIDE, smallest / SMALLEST_CLASS_SIDE)
    return 0.5 ** int(np.clip(np.log2(room), 0, 6))


def objects_by_window(corners: np.ndarray, windows: Sequence[Window]) -> list[list[int]]:
    """For each of `Tiling.windows`, the objects whose bounds reach into it."""
    columns = np.unique([(window.left, window.right) for window in windows], axis=0)
    rows = np.unique([(window.top, window.bottom) for window in windows], axis=0)
    low, high = corners.min(axis=1), corners.max(axis=1)
    reach = []
    for axis, spans in enumerate((columns, rows)):
        reach.append(np.searchsorted(spans[:, 1], low[:, axis], "right").tolist())
        reach.append(np.searchsorted(spans[:, 0], high[:, axis], "left").tolist())
    near: list[list[int]] = [[] for _ in windows]
    for i, (first_column, end_column, first_row, end_row) in enumerate(zip(*reach, strict=True)):
        for row in range(first_row, end_row):
            for column in range(first_column, end_column):
                near[row * len(columns) + column].append(i)
    return near


def cut_objects(
    corners: np.ndarray, window: Window, tile: int | None = None
) -> list[tuple[int, np.ndarray, bool]]:
    """Return the objects that a window shows: their index, visible corners and whether only a sliver shows.

    A cut object keeps its angle and shrinks to its visible part. `tile` is the side of the sample, if the
    window is only a part of one.
    """
    start, end = np.array(window[:2]), np.array(window[2:])
    low, high = corners.min(axis=1), corners.max(axis=1)
    shown = []
    for i in np.flatnonzero(((high > start) & (low < end)).all(axis=1)).tolist():
        if (low[i] >= start).all() and (high[i] <= end).all():
            shown.append((i, corners[i], False))
            continue
        box = enclosing_box(corners[i])
        part = _clip(corners_of(box[None])[0] - start, end - start)
        area = cv2.contourArea(part.astype(np.float32)) if len(part) else 0.0
        if area < 1:
            continue
        cos, sin = np.cos(box[4]), np.sin(box[4])
        axes = np.array([[cos, sin], [-sin, cos]])
        local = part @ axes.T
        centre = (local.min(axis=0) + local.max(axis=0)) / 2 @ axes + start
        visible = corners_of(np.array([[*centre, *np.ptp(local, axis=0), box[4]]]))[0]
        # The second bound keeps the pieces of an object that is much longer than a tile.
        sliver = area < box[2] * box[3] / 4 and np.ptp(local, axis=0).max() < (tile or min(end - start)) / 2
        shown.append((i, visible, bool(sliver)))
    return shown


def _clip(polygon: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The part of a convex polygon between (0, 0) and `size`.

    OpenCV's `intersectConvexConvex` can return the whole rectangle when an edge lies on its border.
    """
    points = polygon.tolist()
    for axis, sign, border in ((0, 1, 0), (1, 1, 0), (0, -1, float(size[0])), (1, -1, float(size[1]))):
        kept = []
        for p, q in zip(points, points[1:] + points[:1], strict=True):
            p_depth, q_depth = sign * (p[axis] - border), sign * (q[axis] - border)
            if p_depth >= 0:
                kept.append(p)
            if p_depth * q_depth < 0:
                share = p_depth / (p_depth - q_depth)
                kept.append([a + share * (b - a) for a, b in zip(p, q, strict=True)])
        points = kept
    return np.array(points).reshape(-1, 2)
