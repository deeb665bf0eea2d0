"""Draws training crops at random, each a collage of small pieces, most of them around objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .tiling import Tiling, Window

# The shares of pieces that are drawn with no regard to objects, and of those that go to false alarms instead.
_ANYWHERE, _AT_ALARMS = 0.4, 0.6
_MOST_VIEWS = 25  # of a sure false alarm in an epoch, lest one unlabelled object take all their share
_ZOOMED, _MOST_ZOOM = 0.7, 1.3
# In the model's pixels: the sides of a piece, unless its object needs more, and the room around an object.
_SIDES, _MARGIN = (64, 96), 12
_THINNEST = 48  # A piece takes any narrower rest of the crop with it.
_TRIES = 10  # to find an object that fits in the rest of a crop


class SceneObjects(NamedTuple):
    """An image's size, and a row for each of its objects."""

    height: int
    width: int
    corners: np.ndarray
    lengths: np.ndarray
    classes: np.ndarray


class Piece(NamedTuple):
    """At `scale`, a scene's `window` covers `place` in the crop, and may reach a little past it."""

    scene: int
    halving: int
    window: Window
    scale: float
    place: Window


class FalseAlarm(NamedTuple):
    scene: int
    corners: np.ndarray
    length: float
    score: float


class _Subject(NamedTuple):
    """What a piece is to show: an object's corners, or a point."""

    scene: int
    halving: int
    corners: np.ndarray
    scale: float


class Crops:
    """Spends training on what there is to learn, however sparse the scenes and however rare a class.

    A step costs by the pixel, and a small object needs few. So a crop is filled with pieces of several
    scenes, each not much larger than its object.

    Args:
        size: The side of a crop, in the model's pixels. It is no larger than the largest scene.
        count: How many make an epoch.
        background: Whether some pieces may show no object.
    """

    def __init__(
        self, scenes: Sequence[SceneObjects], tiling: Tiling, size: int, count: int, background: bool = True
    ) -> None:
        for name, value, least in (("size", size, 32), ("count", count, 1)):
            if not (isinstance(value, int) and value >= least):
                raise InputError(f"crops.{name} must be a whole number, at least {least}, but is {value!r}")
        self.scenes, self.tiling, self.size, self.count = scenes, tiling, size, count
        self._objects, chances = weigh_objects(scenes, tiling, min(size, _SIDES[1]))
        self._by_object = np.cumsum(chances)
        sides = np.array([(scene.height, scene.width) for scene in scenes])
        self.height, self.width = np.clip(sides.max(axis=0) * tiling.scale, 1, size).astype(int).tolist()
        in_crops = np.maximum(sides[:, None] * np.array(tiling.scales)[:, None] / size, 1).prod(axis=2)
        self._by_area = np.cumsum(in_crops)
        self._anywhere = 1 if not len(chances) else _ANYWHERE * background
        self.aim_at([])

    def aim_at(self, alarms: Sequence[FalseAlarm]) -> None:
        """Have some of the pieces show these, in place of those given before."""
        self._alarms, self._by_score = alarms, np.cumsum([alarm.score for alarm in alarms])
        pieces = self.count * max(1, self.height * self.width / np.prod(_SIDES))
        wanted = _MOST_VIEWS * sum(alarm.score for alarm in alarms) / pieces
        self._at_alarms = min(wanted, self._anywhere * _AT_ALARMS)

    def draw(self) -> list[Piece]:
        """A crop. It uses numpy's global generator, which the runner seeds for each rank and worker."""
        pieces, free = [], [Window(0, 0, self.width, self.height)]
        while free:
            left, top, right, bottom = space = free.pop()
            pieces.append(self._piece_in(space))
            x, y = pieces[-1].place[2:]
            if np.random.rand() < 0.5:
                rests = Window(x, top, right, y), Window(left, y, right, bottom)
            else:
                rests = Window(x, top, right, bottom), Window(left, y, x, bottom)
            # Only a scene that is too small leaves a thin rest, which stays blank.
            free += [rest for rest in rests if min(rest.right - rest.left, rest.bottom - rest.top) >= 16]
        return pieces

    def random_tiles(self, pixels: float) -> Iterator[tuple[int, Window]]:
        """Scenes' numbers and their tiles, each at most once, until they hold this many pixels."""
        tiles = [(i, tile) for i, scene in enumerate(self.scenes) for tile in self.tiling.windows(*scene[:2])]
        for number, tile in map(tiles.__getitem__, np.random.permutation(len(tiles))):
            if pixels <= 0:
                return
            pixels -= (tile.right - tile.left) * (tile.bottom - tile.top) * self.tiling.scale**2
            yield number, tile

    def _piece_in(self, space: Window) -> Piece:
        """One in the top left corner of the space."""
        room = np.subtract(space[2:], space[:2])
        for _ in range(_TRIES):
            number, halving, corners, scale = self._subject()
            low, high = corners.min(axis=0), corners.max(axis=0)
            if ((high - low) * scale <= room).all():
                break
        sides = np.maximum((high - low) * scale + 2 * _MARGIN, np.random.uniform(*_SIDES, 2)).astype(int)
        extent = np.array([self.scenes[number].width, self.scenes[number].height])
        sides = np.where(room - sides < _THINNEST, room, sides)
        sides = np.minimum(sides, extent * scale).astype(int).clip(1)

        span = np.minimum(np.ceil(sides / scale), extent).astype(int)
        play = sides / scale - (high - low)
        margin = np.minimum(play / 2, _MARGIN / scale)
        start = np.round(low - margin - np.random.rand(2) * (play - 2 * margin))
        start = start.clip(0, extent - span).astype(int)
        window = Window(*start.tolist(), *(start + span).tolist())
        return Piece(number, halving, window, scale, Window(*space[:2], *(sides + space[:2]).tolist()))

    def _subject(self) -> _Subject:
        scales = self.tiling.scales
        if self._at_alarms <= (chance := np.random.rand()) < self._anywhere:
            number, halving = divmod(_choose(self._by_area), len(scales))
            corners = np.random.rand(1, 2) * (self.scenes[number].width, self.scenes[number].height)
        else:
            if chance < self._at_alarms:
                number, corners, length, _ = self._alarms[_choose(self._by_score)]
            else:
                number, index = self._objects[_choose(self._by_object)].tolist()
                corners, length = self.scenes[number].corners[index], self.scenes[number].lengths[index]
            seen_at = [k for k in range(len(scales)) if self.tiling.reports(np.array(length), k)]
            halving = seen_at[np.random.randint(len(seen_at))]
        # A zoom blurs too, so some pieces go without.
        zoom = _MOST_ZOOM ** np.random.uniform(-1, 1) if np.random.rand() < _ZOOMED else 1
        return _Subject(number, halving, corners, scales[halving] * zoom)


def cells_of(scenes: Sequence[SceneObjects], tiling: Tiling, size: int) -> np.ndarray:
    """For each object, the scene, halving, column and row of the square of `size` that it lies in."""
    rows = [np.zeros((0, 4), int)]
    for number, scene in enumerate(scenes):
        halvings = tiling.halving_of(scene.lengths)
        places = scene.corners.mean(axis=1) * np.array(tiling.scales)[halvings, None] // size
        rows.append(np.column_stack([np.full_like(halvings, number), halvings, places.astype(int)]))
    return np.concatenate(rows)


def weigh_objects(scenes: Sequence[SceneObjects], tiling: Tiling, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each object's scene and index, and its weight.

    The objects of a class that one piece would show count as one. A class weighs the root of what it counts.
    """
    cells = cells_of(scenes, tiling, size)
    classes = np.concatenate([scene.classes for scene in scenes])
    keys = np.column_stack([classes, cells])
    _, group, members = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    shares = 1 / members[group.ravel()]
    indices = np.concatenate([np.arange(len(scene.classes)) for scene in scenes])
    return np.column_stack([cells[:, 0], indices]), shares / np.sqrt(np.bincount(classes, shares)[classes])


def _choose(cumulative: np.ndarray) -> int:
    return int(np.searchsorted(cumulative, np.random.rand() * cumulative[-1]))
