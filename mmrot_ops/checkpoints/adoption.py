"""Puts together the detector that a checkpoint holds, from the checkpoint, a config if any, and options."""

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS, init_default_scope
from torch import nn

from .. import config_files
from ..config_files import class_names, dataset_of
from ..config_options import merge_options
from ..datasets.images import parse_bands
from ..datasets.tiling_config import fill_tiling
from ..errors import InputError, notify
from .heads import class_heads, set_class_count
from .known_types import unknown_types
from .mmrotate0 import convert_mmrotate0
from .network import adopt_network, differences, listed, misfit
from .pretrained import plain_copy
from .reading import read_checkpoint
from .record import classes_of, describe, record_of, stored_detector
from .resizing import resize_of, side_of
from .unrecorded import measure_resizing

_CLASSES_OPTION = "test_dataloader.dataset.metainfo.classes"
_STEADY = 1.1  # Scales within this ratio count as one.
_ABOUT = 1.5  # An image is of about a size if it is within this ratio of it.


@dataclass
class Trained:
    """A checkpoint, and how to build and feed its network.

    Attributes:
        cfg: The config, with the final `model`, `fuse`, `tiling` and `bands`.
        steps: The steps of the test pipeline that change the pixels.
        resize_range: An image that the steps' `Resize` would scale by a factor in this range goes through
            it whole. The others are tiled.
    """

    cfg: Config
    checkpoint: dict[str, Any]
    classes: tuple[str, ...]
    steps: list[dict]
    resize_range: tuple[float, float] | None


def open_trained(
    config: str | os.PathLike | None,
    source: str | os.PathLike,
    options: Mapping[str, Any] | None = None,
    on_folder: bool = False,
) -> Trained:
    """Read a checkpoint and settle its detector. `on_folder` says that it will score a data folder."""
    options = options or {}
    cfg = None if config is None else config_files.load(config, options)
    checkpoint = read_checkpoint(source)
    stored = stored_detector(checkpoint)
    if cfg is None:
        cfg = _config_of(stored, source, options)
        if "mmrot_ops" not in checkpoint["meta"] and (
            fault := misfit(cfg.model, cfg.default_scope, checkpoint, source)
        ):
            raise InputError(
                f"{fault}\nThe network was built from the checkpoint's own config. Give another before it"
            )
    given = describe(cfg)
    adopted = adopt_network(cfg, checkpoint, options)
    if note := convert_mmrotate0(checkpoint, cfg.model, source):
        notify(note)
    # A pure-Python config sets None, so that each package finds the types in its own default arguments.
    if scope := cfg.get("default_scope", "mmengine"):
        init_default_scope(scope)
    classes = classes_of(checkpoint) or _configured_classes(cfg)
    detector, record = given, record_of(checkpoint)
    if stored is not None and "detector" not in record and not {"tiling", "tiling.scale"} & options.keys():
        record = record | _recovered(checkpoint, record, cfg, stored["steps"])
    if stored is None or not adopted:
        set_class_count(cfg.model, len(classes))
    elif not any(key.startswith("test_dataloader.") and ".pipeline" in key for key in options):
        detector = stored
    elif "resizing" in record and (asked := side_of(given["steps"])) and (used := side_of(stored["steps"])):
        record = record | {"resizing": _resized(record["resizing"], asked / used)}

    cfg.bands = parse_bands(options.get("bands", record.get("bands") if record else cfg.get("bands")))
    cfg.fuse = bool(cfg.get("fuse", record.get("fuse")))
    steps = detector["steps"]
    cfg.tiling, resize_range = _framing(cfg, record, steps, detector["aerial"], on_folder, options)
    # The steps for tiles were fitted to them, and are expected to differ.
    if record.get("tiling") is None and (changed := list(differences(steps, given["steps"], "pipeline"))):
        notify(
            f"The config's test pipeline differs from what training used, in {listed(changed)}. "
            "It serves only for the config's own test set"
        )
    return Trained(cfg, checkpoint, classes, steps, resize_range)


def build_network(model_cfg: Mapping[str, Any]) -> nn.Module:
    """`MODELS.build`, but a distilled detector's teacher is read safely too."""
    with ExitStack() as stack:
        if teacher := model_cfg.get("teacher_ckpt"):
            model_cfg = {**model_cfg, "teacher_ckpt": stack.enter_context(plain_copy(teacher))}
        return MODELS.build(model_cfg)


def _config_of(stored: Mapping[str, Any] | None, source: Any, options: Mapping[str, Any]) -> Config:
    if stored is None:
        raise InputError(
            f"{source}: does not describe its network. Give its config before it; for weights of "
            "mmrotate 0.x, that is 1.x's config for the same network"
        )
    if unknown := unknown_types(stored):
        raise InputError(
            f"{source}: its network names {', '.join(unknown)}, which a checkpoint may not, as that could "
            "run code. Give its config before it"
        )
    kind = "mmrot_ops.DOTAFolderDataset" if stored["aerial"] else "BaseDataset"
    cfg = Config(
        {key: stored[key] for key in ("model", "default_scope", "channels_last")}
        | {"test_dataloader": dict(dataset=dict(type=kind, pipeline=stored["steps"]))},
        format_python_code=False,
    )
    merge_options(cfg, options)
    return cfg


def dataset_classes(dataset: Mapping[str, Any]) -> tuple[str, ...]:
    """The classes that a dataset's config lists, or else those that its type does."""
    if classes := (dataset.get("metainfo") or {}).get("classes"):
        return class_names(classes)
    kind = dataset.get("type")
    if isinstance(kind, str):
        with DATASETS.switch_scope_and_registry(dataset.get("_scope_")) as registry:
            kind = registry.get(kind)
    return tuple(getattr(kind, "METAINFO", {}).get("classes") or ())


def _configured_classes(cfg: Config) -> tuple[str, ...]:
    loaders = (cfg.get(f"{stage}_dataloader") for stage in ("test", "val", "train"))
    dataset = dataset_of(next(filter(None, loaders), {}))
    classes = dataset_classes(dataset)
    count = next((head["num_classes"] for head in class_heads(cfg.model)), None)
    # A stock dataset lists its own classes, which mean nothing for a model that has another number of them.
    if not classes or (not dataset.get("metainfo") and count not in (None, len(classes))):
        raise InputError(
            "The checkpoint does not name its classes. Give them in order, with "
            f"`--cfg-options {_CLASSES_OPTION}=[NAME,...]`"
        )
    return classes


def _recovered(
    checkpoint: Mapping[str, Any], record: Mapping[str, Any], cfg: Config, steps: list
) -> dict[str, Any]:
    """What the record lacks, if the training images show that the scale we would assume is far off.

    Format 1 holds the config's `tiling` even where training went through a `Resize` instead.
    """
    tiling = record.get("tiling", {})
    if (
        tiling is None
        or ("tiling" in cfg and not tiling)
        or not (measured := measure_resizing(checkpoint, steps))
    ):
        return {}
    (resizing, folder), assumed = measured, tiling.get("scale", 1)
    if assumed != "auto" and 1 / _ABOUT <= resizing["scale"] / assumed <= _ABOUT:
        return {}
    scale = f"{resizing['scale']:.3g}"
    notify(
        f"The checkpoint does not record its scale. Training resized the images in {folder} by {scale}, so "
        f"that is used. Where they are not at hand, add `--cfg-options tiling.scale={scale}`"
    )
    return {"resizing": resizing}


def _framing(
    cfg: Config,
    record: Mapping[str, Any],
    steps: Sequence[dict],
    aerial: bool,
    on_folder: bool,
    options: Mapping[str, Any],
) -> tuple[dict[str, Any] | None, tuple[float, float] | None]:
    """Return the tiling, and the range of `Trained.resize_range`."""
    tiling: Any
    resize_range = None
    if resizing := record.get("resizing"):
        tiling = {"size": max(32, resizing["size"]), "scale": float(np.clip(resizing["scale"], 1 / 64, 8))}
        if "range" in resizing:
            low, high = resizing["range"]
            if high < low * _STEADY:
                resize_range = (low / _STEADY, high * _STEADY)
            elif aerial:  # Training filled the frame with each image, so a small one is enlarged as it was.
                resize_range = (low / _ABOUT, float("inf"))
            else:  # Photographs, whose objects grow with their size.
                tiling = None
    elif "tiling" in record or "tiling" in cfg:
        tiling = record.get("tiling", cfg.get("tiling"))
    elif aerial or on_folder:
        tiling, resize_range = {}, (1 / _ABOUT, _ABOUT)
        if (resize := resize_of(steps)) and not side_of(steps):  # It scales every image alike.
            tiling, resize_range = {"scale": float(np.mean(resize["scale_factor"]))}, None
    else:
        tiling = None

    if changes := {key: value for key, value in options.items() if key.split(".")[0] == "tiling"}:
        asked = Config({"tiling": dict(tiling or {})})
        asked.merge_from_dict(copy.deepcopy(changes))
        tiling, resize_range = asked.tiling, None
    if tiling is None:
        return None, None
    return fill_tiling(tiling, side_of(steps), None), resize_range if resize_of(steps) else None


def _resized(resizing: Mapping[str, Any], ratio: float) -> dict[str, Any]:
    """The record's "resizing", had its `Resize` been so many times as large."""
    scaled = {key: np.multiply(value, ratio).tolist() for key, value in resizing.items()}
    return scaled | {"size": round(scaled["size"])}
