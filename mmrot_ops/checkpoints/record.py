"""What a checkpoint says about its model, beside the weights. docs/checkpoints.md lists the keys."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config, ConfigDict

from .. import __version__
from ..config_files import dataset_of, image_steps, nodes, type_of
from ..datasets.images import parse_bands
from .config_text import stored_config
from .resizing import Sizes, as_trained

FORMAT = 2
"""The version of `meta["mmrot_ops"]`. Raise it when older code could misread a checkpoint."""

_ONLY_FOR_STARTING = ("init_cfg", "pretrained")


def make_record(cfg: Config, sizes: Sizes) -> dict[str, Any]:
    """`meta["mmrot_ops"]` of a run with this final config, which has been fed images of these sizes."""
    bands = dataset_of(cfg.train_dataloader).get("bands", cfg.get("bands"))
    record = {"format": FORMAT, "version": __version__, "bands": parse_bands(bands)}
    record["fuse"] = bool(cfg.get("fuse"))
    detector = describe(cfg)
    fed, detector["steps"] = as_trained(cfg, detector["steps"], sizes)
    try:
        record["detector"] = plain(detector)
    except TypeError:  # The config holds classes or other objects, so it alone can build the model.
        record["detector"] = None
    return record | fed


def describe(cfg: Mapping[str, Any] | Config) -> dict[str, Any]:
    """The parts of a config that decide a prediction, but for the classes and the tiling."""
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
    dataset = dataset_of(ConfigDict(loader)) if loader else {}
    trained_on = dataset_of(ConfigDict(cfg.get("train_dataloader") or loader or {}))
    return {
        "model": cfg.get("model"),
        "default_scope": cfg.get("default_scope", "mmengine"),
        "channels_last": bool(cfg.get("channels_last")),
        "steps": image_steps(dataset.get("pipeline") or [], tiled=False),
        "aerial": type_of(dataset or trained_on).startswith("DOTA"),
    }


def stored_detector(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """`describe` of the config that trained the checkpoint, if it holds one. Its types are not checked."""
    record = checkpoint["meta"].get("mmrot_ops", {})
    try:
        described = record["detector"] if "detector" in record else describe(stored_config(checkpoint) or {})
        detector = plain({key: described[key] for key in describe({})})
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):  # It can hold anything.
        return None
    usable = isinstance(detector["model"], dict) and "type" in detector["model"]
    return detector if usable else None


def record_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """`meta["mmrot_ops"]`, or what the config says if another program trained on our dataset."""
    if "mmrot_ops" in checkpoint["meta"]:
        return checkpoint["meta"]["mmrot_ops"]
    loader = (stored_config(checkpoint) or {}).get("train_dataloader")
    dataset: Any = next((node for node in nodes(loader) if type_of(node) == "DOTAFolderDataset"), {})
    return {key: dataset[key] for key in ("tiling", "bands") if dataset.get(key)}


def plain(node: Any) -> Any:
    """A copy of a config's node in builtin types, without what only serves to initialise a model."""
    if isinstance(node, Mapping):
        return {plain(key): plain(child) for key, child in node.items() if key not in _ONLY_FOR_STARTING}
    if isinstance(node, list | tuple):
        return (list if isinstance(node, list) else tuple)(map(plain, node))
    if node is None:
        return None
    for kind in (bool, int, float, str):
        if isinstance(node, kind):
            return kind(node)
    raise TypeError(f"{node!r} is not plain data")


def classes_of(checkpoint: Mapping[str, Any]) -> tuple[str, ...] | None:
    meta = checkpoint["meta"]
    for holder in (meta.get("dataset_meta"), meta):
        classes = isinstance(holder, Mapping) and (holder.get("classes") or holder.get("CLASSES"))
        if isinstance(classes, str):  # ("car") for ("car",)
            return (classes,)
        if isinstance(classes, list | tuple):
            return tuple(map(str, classes))
    return None


def trained_tiling(checkpoint: Mapping[str, Any], otherwise: Mapping | None) -> Mapping | None:
    return checkpoint["meta"].get("mmrot_ops", {}).get("tiling", otherwise)
