"""Finds a config, and fits it to a data folder or a checkpoint."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..datasets.folder import LAYOUT, Split, all_classes
from ..datasets.tiling import Tiling, choose_scale
from ..errors import InputError
from .checkpoint import classes_of

SHIPPED = Path(__file__).parents[1] / "configs"
FOLDER_DATASET = "DOTAFolderDataset"
_LOADERS = ("LoadImageFromFile", "LoadTile")
_TILING_KEYS = {"size", "overlap", "scale"}


def find(name: str | os.PathLike) -> Path:
    """A config file, or the shipped config of that name."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.stem: path for path in sorted(SHIPPED.rglob("*.py")) if not path.name.startswith("_")}
    shipped = {stem: path for stem, path in shipped.items() if path.parent.name != "_base_"}
    stem = os.fspath(name).removesuffix(".py")
    if stem not in shipped:
        raise InputError("\n  ".join([f"{name}: no such config file. The shipped configs are:", *shipped]))
    return shipped[stem]


def load(name: str | os.PathLike, options: Mapping[str, Any] | None = None) -> Config:
    cfg = Config.fromfile(str(find(name)))
    # The runner prints the config five times and once per checkpoint, and yapf takes half a second each time.
    object.__setattr__(cfg, "_format_python_code", False)
    cfg.merge_from_dict(dict(options or {}))
    return cfg


def type_of(node: Mapping[str, Any]) -> str:
    """A config node's type, without its scope."""
    kind = node.get("type", "")
    return kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__


def dataset_of(dataloader: ConfigDict) -> ConfigDict:
    """The dataset inside any wrappers, such as `RepeatDataset`; of several, the first."""
    node = dataloader
    while "dataset" in node or "datasets" in node:
        node = node.dataset if "dataset" in node else node.datasets[0]
    return node


def image_steps(pipeline: Sequence[dict], tiled: bool) -> list[dict]:
    """The steps of a test pipeline that change the pixels. Tiles come at their scale, and skip `Resize`."""
    others = (*_LOADERS, "LoadAnnotations", "ConvertBoxType", "ConvertMask2BoxType", "PackDetInputs")
    return [
        step for step in pipeline if type_of(step) not in others and not (tiled and type_of(step) == "Resize")
    ]


def uses_folder(cfg: Config, data: Path | None, dataloader: str) -> bool:
    """Whether the data is a folder for `DOTAFolderDataset`, rather than another dataset of the config's."""
    dataset = dataset_of(cfg[dataloader])
    if data is not None or type_of(dataset) == FOLDER_DATASET:
        return True
    if (root := dataset.get("data_root")) and "://" not in root and not os.path.isdir(root):
        raise InputError(f"{root}: no such folder, which the config expects. For your own, add `--data DIR`")
    return False


def split_root(cfg: Config, dataloader: str, data: Path | None, split: str) -> Path:
    if data is not None:
        return data.absolute() / split
    if root := dataset_of(cfg[dataloader]).get("data_root"):
        return Path(root).absolute()
    raise InputError(f"This config names no data. Add `--data DIR`, where DIR holds {LAYOUT}")


def train_on_folder(
    cfg: Config, data: Path | None, cache_dir: Path, resumed: Mapping[str, Any] | None
) -> None:
    """Point training and validation at a folder, whose labels give the classes and an "auto" scale."""
    validates = cfg.get("val_dataloader") is not None
    train = Split.read(split_root(cfg, "train_dataloader", data, "train"))
    val = Split.read(split_root(cfg, "val_dataloader", data, "val")) if validates else Split(train.root)
    train.check(*(problem for problem in val.problems if problem not in train.problems))
    if not train.classes:
        raise InputError(
            f"{train.root / 'labelTxt'}: the labels hold no object, so there is nothing to learn"
        )
    listed = (dataset_of(cfg.train_dataloader).get("metainfo") or {}).get("classes")
    train.check(*val.unknown_classes(listed or train.classes, "is not among the classes of training"))
    classes = tuple(listed or all_classes(train))

    if resumed is not None:
        if classes_of(resumed) not in (None, classes):
            raise InputError(
                f"The run to resume has the classes {classes_of(resumed)}, but {train.root} has {classes}. "
                "To fine-tune it, start a new run with `--cfg-options load_from=CHECKPOINT`"
            )
        cfg.tiling = _trained_tiling(resumed, cfg.get("tiling", {}))
    cfg.tiling = _complete_tiling(cfg, np.concatenate([scene.corners for scene in train.scenes]))
    set_class_count(cfg.model, len(classes))

    dataset = _point_at(cfg.train_dataloader, train.root, classes)
    dataset.tiling = cfg.tiling
    if cfg.tiling is not None:
        dataset.pipeline = [step for step in dataset.pipeline if type_of(step) != "Resize"]
    loader = dict(type="mmrot_ops.LoadTile", cache_dir=str(cache_dir))
    dataset.pipeline = [loader if type_of(step) in _LOADERS else step for step in dataset.pipeline]
    if validates:
        score_on_folder(cfg, "val", val.root, classes)
        if data is not None:  # For whoever uses the config that is saved in the work dir.
            score_on_folder(cfg, "test", val.root, classes)


def score_on_folder(cfg: Config, stage: str, root: Path, classes: Sequence[str]) -> None:
    """Make the "val" or "test" stage score whole scenes of a split's folder."""
    _point_at(cfg[f"{stage}_dataloader"], root, classes).test_mode = True
    loop = cfg[f"{stage}_cfg"]
    loop.update(type=f"mmrot_ops.Scene{stage.title()}Loop", tiling=cfg.tiling)
    evaluator = cfg[f"{stage}_evaluator"]
    if not (isinstance(evaluator, Mapping) and type_of(evaluator) == "RotatedAPMetric"):
        cfg[f"{stage}_evaluator"] = dict(type="mmrot_ops.RotatedAPMetric")


def _point_at(dataloader: ConfigDict, root: Path, classes: Sequence[str]) -> ConfigDict:
    wrapper = dataloader
    while "dataset" in wrapper.dataset:
        wrapper = wrapper.dataset
    old = dataset_of(wrapper)
    reading = [step for step in old.pipeline if type_of(step) == "LoadAnnotations"]
    if any(step.get("box_type") != "qbox" for step in reading):
        raise InputError(
            "A data folder holds four corners per object, but this config's pipeline expects other labels. "
            "Use a config for DOTA, whose LoadAnnotations has box_type='qbox'"
        )
    carried = (
        old if type_of(old) == FOLDER_DATASET else {k: old[k] for k in ("pipeline", "diff_thr") if k in old}
    )
    changes = dict(
        type=f"mmrot_ops.{FOLDER_DATASET}", data_root=str(root), metainfo=dict(classes=tuple(classes))
    )
    wrapper.dataset = {**carried, **changes}
    return wrapper.dataset


def adopt_checkpoint(
    cfg: Config, checkpoint: Mapping[str, Any], options: Mapping[str, Any] | None, on_folder: bool = False
) -> tuple[str, ...]:
    """Give the config the checkpoint's classes and tiling, but for what `options` set. Return the classes."""
    classes = classes_of(checkpoint) or _configured_classes(cfg)
    set_class_count(cfg.model, len(classes))

    made_for_tiles = on_folder or type_of(dataset_of(cfg.test_dataloader)).startswith("DOTA")
    tiling = _trained_tiling(checkpoint, cfg.get("tiling", {} if made_for_tiles else None))
    asked = Config({"tiling": tiling or {}})
    if changes := {key: value for key, value in (options or {}).items() if key.split(".")[0] == "tiling"}:
        asked.merge_from_dict(changes)
        tiling = asked.tiling
    cfg.tiling = tiling
    cfg.tiling = _complete_tiling(cfg, None)
    return classes


def _configured_classes(cfg: Config) -> tuple[str, ...]:
    dataset = dataset_of(cfg.test_dataloader)
    with DATASETS.switch_scope_and_registry(dataset.get("_scope_")) as registry:
        known = dataset.get("metainfo") or registry.get(dataset.type).METAINFO
    count = next((head["num_classes"] for head in _class_heads(cfg.model)), None)
    # A stock dataset lists its own classes, which mean nothing for a model that has another number of them.
    if not known.get("classes") or (
        not dataset.get("metainfo") and count not in (None, len(known["classes"]))
    ):
        raise InputError(
            "The checkpoint does not name its classes. Give them in order, with "
            "`--cfg-options test_dataloader.dataset.metainfo.classes=[NAME,...]`"
        )
    return tuple(known["classes"])


def _trained_tiling(checkpoint: Mapping[str, Any], otherwise: Mapping | None) -> Mapping | None:
    return checkpoint["meta"].get("mmrot_ops", {}).get("tiling", otherwise)


def _complete_tiling(cfg: Config, corners: np.ndarray | None) -> dict[str, Any] | None:
    """Fill in what the config leaves out. A stock config's tile is what its `Resize` would make."""
    given = cfg.get("tiling", {})
    if given is None:
        return None
    if not isinstance(given, Mapping) or not given.keys() <= _TILING_KEYS:
        raise InputError(f"tiling must be None, or hold size, overlap and scale, but is {given}")
    steps = dataset_of(cfg.test_dataloader).pipeline
    resize = next(
        (step["scale"] for step in steps if type_of(step) == "Resize" and step.get("scale")), Tiling.size
    )
    tiling = {"size": int(np.max(resize)), "scale": 1.0, **given}
    if isinstance(tiling["size"], int):
        tiling.setdefault("overlap", tiling["size"] * Tiling.overlap // Tiling.size)
    if tiling["scale"] == "auto":
        if corners is None:
            raise InputError(
                "The checkpoint does not say its scale. Give it with `--cfg-options tiling.scale=1`"
            )
        tiling["scale"] = choose_scale(corners)
    return asdict(Tiling(**tiling))


def set_class_count(model: ConfigDict, count: int) -> None:
    for head in _class_heads(model):
        head["num_classes"] = count


def _class_heads(node: Any) -> Iterator[dict]:
    if isinstance(node, dict):
        if "num_classes" in node:
            yield node
        # A proposal network has one class, whatever the data.
        node = [child for key, child in node.items() if key not in ("rpn_head", "backbone")]
    if isinstance(node, list | tuple):
        for child in node:
            yield from _class_heads(child)
