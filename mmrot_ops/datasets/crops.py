"""Draws training crops at random, most of them around objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .tiling import Tiling, Window

# The shares of crops that are drawn with no regard to objects, and of those that go to false alarms instead.
_ANYWHERE, _AT_ALARMS = 0.4, 0.6
_MOST_VIEWS = 10  # of a sure false alarm in an epoch, lest one unlabelled object take all their share
_MOST_ZOOM = 1.17


class SceneObjects(NamedTuple):
    """An image's size, and a row for each of its objects."""

    height: int
    width: int
    corners: np.ndarray
    lengths: np.ndarray
    classes: np.ndarray


class Crop(NamedTuple):
    scene: int
    halving: int
    window: Window
    scale: float


class FalseAlarm(NamedTuple):
    scene: int
    corners: np.ndarray
    length: float
    score: float


class Crops:
    """Spends training on what there is to learn, however sparse the scenes and however rare a class.

    Args:
        size: The side of a crop, in the model's pixels.
        count: How many make an epoch.
        background: Whether some crops may show no object.
    """

    def __init__(
        self, scenes: Sequence[SceneObjects], tiling: Tiling, size: int, count: int, background: bool = True
    ) -> None:
        for name, value, least in (("size", size, 32), ("count", count, 1)):
            if not (isinstance(value, int) and value >= least):
                raise InputError(f"crops.{name} must be a whole number, at least {least}, but is {value!r}")
        self.scenes, self.tiling, self.size, self.count = scenes, tiling, size, count
        self._objects, chances = weigh_objects(scenes, tiling, size)
        self._by_object = np.cumsum(chances)
        sides = np.array([(scene.height, scene.width) for scene in scenes])[:, None]
        in_crops = np.maximum(sides * np.array(tiling.scales)[:, None] / size, 1).prod(axis=2)
        self._by_area = np.cumsum(in_crops)
        self._anywhere = 1 if not len(chances) else _ANYWHERE * background
        self.aim_at([])

    def aim_at(self, alarms: Sequence[FalseAlarm]) -> None:
        """Have some of the crops show these, in place of those given before."""
        self._alarms, self._by_score = alarms, np.cumsum([alarm.score for alarm in alarms])
        wanted = _MOST_VIEWS * sum(alarm.score for alarm in alarms) / self.count
        self._at_alarms = min(wanted, self._anywhere * _AT_ALARMS)

    def draw(self) -> Crop:
        """It uses numpy's global generator, which the runner seeds for each rank and worker."""
        if (chance := np.random.rand()) < self._at_alarms:
            return self._around(*self._alarms[_choose(self._by_score)][:3])
        if chance < self._anywhere:
            number, halving = divmod(_choose(self._by_area), len(self.tiling.scales))
            scene = self.scenes[number]
            return self._place(number, halving, np.random.rand(1, 2) * (scene.width, scene.height))
        number, index = self._objects[_choose(self._by_object)].tolist()
        return self._around(number, self.scenes[number].corners[index], self.scenes[number].lengths[index])

    def random_tiles(self, pixels: float) -> Iterator[tuple[int, Window]]:
        """Scenes' numbers and their tiles, each at most once, until they hold this many pixels."""
        tiles = [(i, tile) for i, scene in enumerate(self.scenes) for tile in self.tiling.windows(*scene[:2])]
        for number, tile in map(tiles.__getitem__, np.random.permutation(len(tiles))):
            if pixels <= 0:
                return
            pixels -= (tile.right - tile.left) * (tile.bottom - tile.top) * self.tiling.scale**2
            yield number, tile

    def _around(self, number: int, corners: np.ndarray, length: float) -> Crop:
        seen_at = [k for k in range(len(self.tiling.scales)) if self.tiling.reports(np.array(length), k)]
        return self._place(number, seen_at[np.random.randint(len(seen_at))], corners)

    def _place(self, number: int, halving: int, corners: np.ndarray) -> Crop:
        """A crop that holds the corners, if any does. Half are zoomed a little, which blurs them too."""
        zoom = _MOST_ZOOM ** np.random.uniform(-1, 1) if np.random.rand() < 0.5 else 1
        scale = self.tiling.scales[halving] * zoom
        extent = np.array([self.scenes[number].width, self.scenes[number].height])
        side = np.minimum(self.size / self.tiling.scales[halving], extent) / zoom
        side = side.astype(int).clip(1, extent)
        first, last = corners.max(axis=0) - side, corners.min(axis=0)
        start = np.clip(np.round(first + np.random.rand(2) * (last - first)), 0, extent - side).astype(int)
        return Crop(number, halving, Window(*start.tolist(), *(start + side).tolist()), scale)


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

    The objects of a class that one crop would show count as one. A class weighs the root of what it counts.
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
