"""Says what will go wrong when a planned config meets its training labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ..config_files import nodes
from ..datasets.folder import Scene
from ..datasets.geometry import sides_of
from ..datasets.tiling import SMALLEST_CLASS_SIDE, Tiling, objects_by_window

Sizes = Mapping[Path, tuple[int, int]]  # each image's height and width


def measured_sizes(dataset: Any) -> Sizes:
    """Those that a built dataset has measured, inside any wrappers."""
    members = getattr(dataset, "datasets", [dataset.dataset] if hasattr(dataset, "dataset") else [])
    sizes = dict(getattr(dataset, "image_sizes", {}))
    for member in members:
        sizes.update(measured_sizes(member))
    return sizes


def misfits(cfg: Config, scenes: Sequence[Scene], sizes: Sizes) -> list[str]:
    """A warning for each kind of object that the model will miss or misplace, with the setting that helps."""
    scenes = [scene for scene in scenes if scene.labels and scene.image in sizes]
    tiling = None if cfg.get("tiling") is None else Tiling(**cfg.tiling)
    if not scenes:
        return []
    warnings = [] if tiling is None else [*_too_large(scenes, tiling), *_too_small(scenes, tiling)]
    return [*warnings, *_too_many(cfg, scenes, sizes, tiling)]


def _too_large(scenes: Sequence[Scene], tiling: Tiling) -> Iterator[str]:
    scale = tiling.scales[-1]
    extents = np.concatenate([np.ptp(scene.corners, axis=1).max(axis=1) for scene in scenes]) * scale
    names = _names(scenes)
    if large := Counter(names[extents > tiling.size].tolist()):
        counts = ", ".join(
            f"{count} of {(names == name).sum()} {name}" for name, count in large.most_common()
        )
        yield (
            f"Objects are larger than a tile of {tiling.size} pixels, so training sees only pieces of them: "
            f"{counts}. The largest spans {extents.max():.0f} at scale {scale:g}. "
            "Raise tiling.size or tiling.halvings, or lower tiling.scale"
        )


def _too_small(scenes: Sequence[Scene], tiling: Tiling) -> Iterator[str]:
    sides = np.concatenate([sides_of(scene.corners)[:, 0] for scene in scenes]) * tiling.scale
    names = _names(scenes)
    medians = {name: round(float(np.median(sides[names == name])), 1) for name in np.unique(names).tolist()}
    if small := {name: side for name, side in medians.items() if side < SMALLEST_CLASS_SIDE}:
        listed = ", ".join(f"{name} ({side:g})" for name, side in small.items())
        yield (
            f"At scale {tiling.scale:g}, the median short side of these classes is under "
            f"{SMALLEST_CLASS_SIDE} pixels, so many will be missed: {listed}. Raise tiling.scale"
        )


def _too_many(cfg: Config, scenes: Sequence[Scene], sizes: Sizes, tiling: Tiling | None) -> Iterator[str]:
    counts = [count for scene in scenes for count in _objects_per_tile(scene, sizes[scene.image], tiling)]
    for key, limit in _limits(cfg.model.get("test_cfg") or {}).items():
        if crowded := [count for count in counts if count > limit]:
            yield (
                f"{len(crowded)} {'tiles' if tiling else 'images'} hold more objects than {key}={limit} "
                f"keeps, up to {max(crowded)}, so some will be missed. Raise it to {2 * max(crowded)}"
            )


def _limits(test_cfg: Mapping[str, Any]) -> dict[str, int]:
    """The settings that cap a tile's detections, by their key."""
    stages = {id(node): f"{key}." for key, node in test_cfg.items()}
    return {
        f"model.test_cfg.{stages.get(id(node), '')}{key}": node[key]
        for node in nodes(test_cfg)
        for key in ("nms_pre", "max_per_img")
        if isinstance(node.get(key), int) and node[key] > 0
    }


def _objects_per_tile(scene: Scene, size: tuple[int, int], tiling: Tiling | None) -> list[int]:
    if tiling is None:
        return [len(scene.labels)]
    centres = scene.corners.mean(axis=1, keepdims=True).repeat(4, axis=1)
    return list(map(len, objects_by_window(centres, tiling.windows(*size))))


def _names(scenes: Sequence[Scene]) -> np.ndarray:
    return np.array([label.name for scene in scenes for label in scene.labels])
