"""Chooses the tiles, levels, anchors, proposal counts and steps of `quickstart` from the training labels."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from mmengine.config import Config

from ..checkpoints import read_checkpoint, stored_detector
from ..config_files import datasets_of, type_of
from ..datasets.crops import SceneObjects, cells_of
from ..datasets.folder import Scene
from ..datasets.geometry import sides_of
from ..datasets.tiling import (
    LONGEST_SIDE,
    MOST_HALVINGS,
    REPORTING_SLACK,
    Tiling,
    choose_scale,
    objects_by_window,
)
from ..open_settings import LEVELS, MIXED_ON_CPUS, NETWORK, PRECISION, inherit, open_settings, value_at
from . import pipelines

# All sizes are in the model's pixels, unless they say otherwise.
_STAGE_STRIDES = (4, 8, 16)
_FINE_BELOW = 16  # A class with a narrower median gets a level of stride 4.
_LEAST_TILE, _LEAST_CROP = 320, 192
_LARGEST_MIRRORED = 1024  # Mirrors take four times as long, which on a larger scene is minutes.
_PIXELS_PER_STEP = 2**18
_EPOCHS = 10
_MOST_CROPS_PER_OBJECT = 500
# A small folder is trained on this many pixels for each class, halving and fine level, up to the second
# figure. The third is for scenes with halvings: they are large, and scoring them takes minutes.
_PIXELS_PER_TASK, _MOST_PIXELS, _MOST_WITH_HALVINGS = 250e6, 850e6, 750e6


class _Objects:
    """The training objects, each as large as the model sees it at the scale that suits it."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        scenes = [scene for scene in scenes if scene.labels]
        names = [label.name for scene in scenes for label in scene.labels]
        self.classes = np.unique(names, return_inverse=True)[1]
        self.corners = np.concatenate([scene.corners for scene in scenes])
        self.breadths, self.lengths = sides_of(self.corners).T
        ends = np.cumsum([len(scene.labels) for scene in scenes])[:-1]
        parts = (np.split(rows, ends) for rows in (self.corners, self.lengths, self.classes))
        # The images have not been opened, so each is taken to end with its last object.
        self.scenes = []
        for corners, lengths, classes in zip(*parts, strict=True):
            width, height = np.ceil(corners.max(axis=(0, 1)).clip(1)).astype(int).tolist()
            self.scenes.append(SceneObjects(height, width, corners, lengths, classes))
        self.extent = np.max([scene[:2] for scene in self.scenes], axis=0)  # in the scenes' pixels

    def zooms(self, tiling: Tiling) -> np.ndarray:
        return tiling.scale / 2 ** tiling.halving_of(self.lengths)

    def are_fine(self, tiling: Tiling) -> bool:
        return bool(self.by_class(self.breadths * self.zooms(tiling), 50).min() < _FINE_BELOW)

    def by_class(self, values: np.ndarray, percentile: float) -> np.ndarray:
        """So that a rare class counts as much as a common one, and a few odd labels do not."""
        return np.array(
            [np.percentile(values[self.classes == k], percentile) for k in np.unique(self.classes)]
        )


class _Choices:
    """Writes to a config what its user has left open, so that each choice builds on the final values."""

    def __init__(self, cfg: Config, keys: Collection[str]) -> None:
        self.cfg, self.keys = cfg, keys
        self.made: list[str] = []

    def __call__(self, key: str, value: Any) -> Any:
        if key in self.keys:
            self.cfg.merge_from_dict({key: value})
            self.made.append(key)
        return value_at(self.cfg, key)


def settings_to_choose(cfg: Config, options: Collection[str]) -> list[str]:
    """The open settings of a new run. With `load_from`, the config gets the network's from that file."""
    keys = open_settings(cfg, options)
    if not keys or not cfg.get("load_from"):
        return keys
    stored = stored_detector(read_checkpoint(cfg.load_from)) or {}
    inherit(cfg, [key for key in keys if key in NETWORK], stored)
    return [key for key in keys if key not in NETWORK]


def has_plain_tiles(cfg: Config) -> bool:
    """Whether one data folder is cut by the top-level `tiling`, and reaches the model at that scale."""
    dataset = cfg.train_dataloader.dataset
    return (
        datasets_of(cfg.train_dataloader) == [dataset]
        and isinstance(cfg.get("tiling"), dict)
        and "tiling" not in dataset
        and "LoadTile" in map(type_of, dataset.get("pipeline", []))
        and not pipelines.fits_to_size(dataset.pipeline)
    )


def choose_recipe(cfg: Config, keys: Collection[str], scenes: Sequence[Scene]) -> str:
    """Fill in the open `keys`, and return a report of the whole recipe."""
    objects, choose = _Objects(scenes), _Choices(cfg, keys)
    tiling = _choose_tiling(cfg, choose, objects)
    _choose_mirrors(cfg, choose, objects, tiling)
    _choose_network(choose, objects, tiling)
    crop = _choose_steps(cfg, choose, objects, tiling)
    _choose_capacity(choose, objects, tiling, crop)
    choose(PRECISION, MIXED_ON_CPUS)
    return _report(cfg, choose.made)


def _choose_tiling(cfg: Config, choose: _Choices, objects: _Objects) -> Tiling:
    given = cfg.tiling
    if given.get("scale") == "auto":
        given.scale = choose_scale(objects.corners, objects.classes.tolist())
        choose.made.append("tiling.scale")
    size = None if "tiling.size" in choose.keys else given.get("size", Tiling.size)
    scale = Tiling(size or Tiling.size, 0, given.get("scale", 1)).scale
    longest = objects.by_class(objects.lengths * scale, 99).max()
    halvings = min(max(0, math.ceil(math.log2(longest / LONGEST_SIDE / REPORTING_SLACK))), MOST_HALVINGS)
    halvings = choose("tiling.halvings", halvings if (size or math.inf) >= LONGEST_SIDE * 4 / 3 else 0)
    overlap = _round_up(min(max(longest, 96), LONGEST_SIDE if halvings else 1024), 32)
    overlap = choose("tiling.overlap", min(overlap, size // 2) if size else overlap)
    if isinstance(overlap, int):  # `Tiling` names any other fault.
        size = max(_LEAST_TILE, min(_round_up(overlap * 10 / 3, 32), max(1024, 2 * overlap)))
        # Images that nearly fit would be seen two to four times over. Labels may reach a little past one.
        extent = objects.extent.max() * scale
        choose("tiling.size", _round_up(extent, 32) if 1.05 < extent / size < 1.5 else size)
    return Tiling(**cfg.tiling)


def _choose_mirrors(cfg: Config, choose: _Choices, objects: _Objects, tiling: Tiling) -> None:
    """A narrow object's box and score turn on where it lies on the grid, which each mirror image changes."""
    flips = [step for step in cfg.train_dataloader.dataset.pipeline if type_of(step) == "RandomFlip"]
    learnt = {
        way for step in flips if step.get("prob") for way in np.ravel(step.get("direction", "horizontal"))
    }
    small = objects.extent.max() * tiling.scale <= 1.05 * _LARGEST_MIRRORED
    choose(
        "tiling.mirrors", bool(small and objects.are_fine(tiling) and {"horizontal", "vertical"} <= learnt)
    )


def _choose_network(choose: _Choices, objects: _Objects, tiling: Tiling) -> None:
    zooms = objects.zooms(tiling)
    # The proposal head matches anchors with the objects' horizontal bounds.
    bounds = np.ptp(objects.corners, axis=1).clip(1) * zooms[:, None]
    sizes, aspects = np.sqrt(bounds.prod(axis=1)), bounds.max(axis=1) / bounds.min(axis=1)
    least, greatest = objects.by_class(sizes, 5).min(), objects.by_class(sizes, 90).max()

    stages = [0, 1, 2] if objects.are_fine(tiling) else [1, 2]
    strides = [_STAGE_STRIDES[stage] for stage in stages]
    while greatest > 12 * strides[-1]:
        strides.append(2 * strides[-1])
    values = (stages, [64 << stage for stage in stages], len(strides), strides, strides[: len(stages)])
    strides = [choose(key, value) for key, value in zip(LEVELS, values, strict=True)][3]
    finest, coarsest = np.min(strides), np.max(strides)
    choose("model.roi_head.bbox_roi_extractor.finest_scale", 4 * int(finest))

    low, high = sorted((least / finest, greatest / coarsest))
    high = max(high, low * math.sqrt(2))  # The levels double, so two scales then leave even gaps.
    count = 1 + math.ceil(math.log(high / low, 3))
    scales = np.unique(np.geomspace(low, high, count).round(1).clip(0.5))
    choose("model.rpn_head.anchor_generator.scales", scales.tolist())
    thin = objects.by_class(aspects, 90).max() > 5
    choose("model.rpn_head.anchor_generator.ratios", [0.15, 0.5, 1.0, 2.0, 6.5] if thin else [0.5, 1.0, 2.0])


def _choose_steps(cfg: Config, choose: _Choices, objects: _Objects, tiling: Tiling) -> int:
    """Return the side of a training sample."""
    dataset = cfg.train_dataloader.dataset
    if dataset.get("crops", {}) is None or dataset.get("indices") is not None:
        return tiling.size
    longest = objects.by_class(objects.lengths * objects.zooms(tiling), 90).max()
    size = max(_round_up(longest * 1.3, 32), _LEAST_CROP)
    size = choose("train_dataloader.dataset.crops.size", min(size, tiling.size))
    if not (isinstance(size, int) and size > 0):  # `Crops` names the fault.
        return tiling.size
    area = np.clip(objects.extent * tiling.scale, min(size, _LEAST_CROP), size).prod()
    batch = choose("train_dataloader.batch_size", min(max(_round_up(_PIXELS_PER_STEP / area, 1), 2), 8))

    # Each place that has an object is shown once an epoch at least.
    places = len(np.unique(cells_of(objects.scenes, tiling, size), axis=0))
    tasks = objects.classes.max() + 1 + tiling.halvings + objects.are_fine(tiling)
    pixels = min(_PIXELS_PER_TASK * tasks, _MOST_WITH_HALVINGS if tiling.halvings else _MOST_PIXELS)
    # Hundreds of epochs are meant as passes over the folder, and not as so many times the work.
    epochs = max(_EPOCHS, (value_at(cfg, "train_cfg.max_epochs") or 0) / 3)
    count = max(places, min(pixels / area, _MOST_CROPS_PER_OBJECT * len(objects.classes)) / epochs)
    choose("train_dataloader.dataset.crops.count", _round_up(count, batch))
    return size


def _choose_capacity(choose: _Choices, objects: _Objects, tiling: Tiling, crop: int) -> None:
    crowd = np.unique(cells_of(objects.scenes, tiling, crop), axis=0, return_counts=True)[1]
    usual = int(np.percentile(crowd, 90))
    rois = choose("model.train_cfg.rcnn.sampler.num", min(max(_round_up(4 * usual, 16), 64), 256))
    choose("model.train_cfg.rpn.sampler.num", min(max(_round_up(8 * usual, 64), 128), 512))
    for key in ("nms_pre", "max_per_img"):
        choose(f"model.train_cfg.rpn_proposal.{key}", max(rois, _round_up(2 * np.percentile(crowd, 99), 16)))

    most = max(
        len(near)
        for scene in objects.scenes
        for halving in range(tiling.halvings + 1)
        for near in objects_by_window(scene.corners, tiling.windows(scene.height, scene.width, halving))
    )
    proposals = max(_round_up(4 * most, 100), _round_up(tiling.size**2 / 1024, 100), 300)
    for key in ("nms_pre", "max_per_img"):
        choose(f"model.test_cfg.rpn.{key}", proposals)
    choose("model.test_cfg.rcnn.max_per_img", max(2000, proposals))


def _round_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step


def _report(cfg: Config, chosen: Collection[str]) -> str:
    rows = {
        "scale": "tiling.scale",
        "halvings": "tiling.halvings",
        "tile": "tiling.size",
        "overlap": "tiling.overlap",
        "mirror images too": "tiling.mirrors",
        "strides of the levels": "model.rpn_head.anchor_generator.strides",
        "anchor scales": "model.rpn_head.anchor_generator.scales",
        "anchor ratios": "model.rpn_head.anchor_generator.ratios",
        "proposals in a tile": "model.test_cfg.rpn.max_per_img",
        "RoIs in a crop": "model.train_cfg.rcnn.sampler.num",
        "crop": "train_dataloader.dataset.crops.size",
        "crops in a step": "train_dataloader.batch_size",
        "crops in an epoch": "train_dataloader.dataset.crops.count",
        "precision": PRECISION,
    }
    lines = [
        f"{name:<22} {value_at(cfg, key)!s:<28} {key}{'' if key in chosen else ' (as configured)'}"
        for name, key in rows.items()
        if value_at(cfg, key) is not None
    ]
    return "\n  ".join(["The recipe, chosen from the labels:", *lines])
