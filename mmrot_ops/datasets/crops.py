"""Draws training crops at random, most of them around objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .tiling import Tiling, Window

_ANYWHERE = 0.35  # the share of crops that are drawn with no regard to objects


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

    def draw(self) -> Crop:
        """It uses numpy's global generator, which the runner seeds for each rank and worker."""
        if np.random.rand() < self._anywhere:
            number, halving = divmod(_choose(self._by_area), len(self.tiling.scales))
            scene = self.scenes[number]
            corners = np.random.rand(1, 2) * (scene.width, scene.height)
        else:
            number, index = self._objects[_choose(self._by_object)].tolist()
            scene = self.scenes[number]
            corners, length = scene.corners[index], scene.lengths[index : index + 1]
            seen_at = [k for k in range(len(self.tiling.scales)) if self.tiling.reports(length, k)[0]]
            halving = seen_at[np.random.randint(len(seen_at))]
        extent = np.array([scene.width, scene.height])
        side = np.minimum(round(self.size / self.tiling.scales[halving]), extent)
        first, last = corners.max(axis=0) - side, corners.min(axis=0)
        start = np.clip(np.round(first + np.random.rand(2) * (last - first)), 0, extent - side).astype(int)
        return Crop(number, halving, Window(*start.tolist(), *(start + side).tolist()))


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
