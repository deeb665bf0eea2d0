"""Settles how training tiles its data folders, and fits to that every pipeline that it will use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config, ConfigDict

from ..config_files import datasets_of, nodes, type_of
from ..datasets.labels import Label
from ..datasets.tiling_config import fill_tiling, resize_side
from . import pipelines
from .pipelines import Canvas

SCENE_CACHE = ".scenes"


class _Place(NamedTuple):
    """Where a config holds a pipeline."""

    node: dict
    key: str
    name: str

    @property
    def steps(self) -> list[dict]:
        return self.node[self.key]


def plan_tiles(
    cfg: Config, datasets: list[ConfigDict], labels: list[Label], work_dir: Path, retile: bool
) -> Canvas | None:
    """Tile the datasets, and make `cfg.tiling` what the model then sees.

    Return the canvas, if pipelines that were written for whole images had to be refitted to one.
    """
    side, first = resize_side(cfg), datasets[0]
    loading, later = _other_pipelines(cfg)
    if side is None and _was_saved_by_a_run(first) and first.get("tiling"):
        side = Canvas(first.tiling["size"], None).side

    canvases = []
    for dataset in datasets:
        dataset.setdefault("pipeline", [])
        given, refit = _tiling_of(cfg, dataset, retile)
        dataset.tiling = tiling = fill_tiling(given, side, labels)
        canvas = None if tiling is None else Canvas(tiling["size"], side)
        own = _Place(dataset, "pipeline", "The pipeline of train_dataloader")
        for place in [own, *(loading if dataset is first else [])]:
            pipelines.check_reads_corners(place.steps, place.name)
            loader = _loader(place.steps, work_dir)
            steps = pipelines.load_with(place.steps, loader, place.name, tiled=canvas is not None)
            if canvas is not None:
                steps = canvas.refit(steps, pipelines.fits_to_size(later)) if refit else steps
                canvas.fit_crop(cfg.model, steps)
            place.node[place.key] = steps
        canvases.append(canvas if refit else None)
    if canvases[0] is not None:
        for steps in later:
            canvases[0].fit_sizes(steps)
    if first.tiling is not None or "tiling" in cfg:
        cfg.tiling = _as_seen(first)
    return canvases[0]


def copy_is_outdated(cfg: Config, dataset: ConfigDict) -> bool:
    """Whether a run saved this config, with a copy of `tiling` in the dataset, and `tiling` has changed."""
    return _was_saved_by_a_run(dataset) and "tiling" in cfg and cfg.tiling != _as_seen(dataset)


def _other_pipelines(cfg: Config) -> tuple[list[_Place], list[list[dict]]]:
    """Those that a hook gives the dataset in place of its own, and those that take a dataset's output."""
    switched = [
        _Place(node, key, f"The {key} of {type_of(node)}")
        for node in nodes([cfg.get(key) for key in ("custom_hooks", "default_hooks", "train_cfg")])
        for key in node
        if str(key).endswith("pipeline") and isinstance(node[key], list | tuple)
    ]
    loading = [place for place in switched if "LoadAnnotations" in map(type_of, place.steps)]
    wrappers = [node for node in nodes(cfg.train_dataloader) if datasets_of(node) != [node]]
    later = [node["pipeline"] for node in wrappers if "pipeline" in node]
    return loading, later + [place.steps for place in switched if place not in loading]


def _tiling_of(cfg: Config, dataset: ConfigDict, retile: bool) -> tuple[Any, bool]:
    """The `tiling` that holds for a dataset, and whether its pipeline is to be refitted to that."""
    resizes = pipelines.first_resize(dataset.pipeline) is not None
    if retile:
        return cfg.get("tiling", dataset.get("tiling", {})), True
    if "tiling" in dataset:
        return dataset.tiling, _was_saved_by_a_run(dataset) and not resizes
    if "tiling" in cfg:
        return cfg.tiling, not (resizes and "LoadTile" in map(type_of, dataset.pipeline))
    return (None, False) if resizes or pipelines.fits_to_size(dataset.pipeline) else ({}, True)


def _is_a_runs_cache(step: dict) -> bool:
    return Path(step.get("cache_dir") or "").name == SCENE_CACHE


def _was_saved_by_a_run(dataset: ConfigDict) -> bool:
    return any(map(_is_a_runs_cache, dataset.get("pipeline", [])))


def _loader(steps: Sequence[dict], work_dir: Path) -> dict[str, Any]:
    own = next((dict(step) for step in steps if type_of(step) == "LoadTile"), {})
    if not own.get("cache_dir") or _is_a_runs_cache(own):
        own["cache_dir"] = str(work_dir / SCENE_CACHE)
    return {**own, "type": "mmrot_ops.LoadTile"}


def _as_seen(dataset: ConfigDict) -> dict[str, Any] | None:
    """The tiling that gives the pixels which this dataset's tiles have after its own `Resize`."""
    tiling, resize = dataset.get("tiling"), pipelines.first_resize(dataset.pipeline)
    if tiling is None or resize is None:
        return tiling
    sides = resize.get("scale") or resize["scale_factor"]
    factor = min(sides) if isinstance(sides, list | tuple) else sides
    factor /= tiling["size"] if resize.get("scale") else 1
    size, overlap = round(tiling["size"] * factor), int(tiling["overlap"] * factor)
    return fill_tiling(dict(tiling, size=size, overlap=overlap, scale=tiling["scale"] * factor), None, None)
