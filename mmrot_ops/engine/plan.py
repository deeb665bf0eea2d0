"""Fits a config to a data folder."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.config import Config, ConfigDict

from ..checkpoints import classes_of, set_class_count, trained_tiling
from ..config_files import IMAGE_LOADERS, dataset_of, type_of
from ..datasets.folder import LAYOUT, Split, all_classes
from ..datasets.generated import generate_folder
from ..datasets.tiling_config import complete_tiling
from ..errors import InputError

FOLDER_DATASET = "DOTAFolderDataset"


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
        cfg.tiling = trained_tiling(resumed, cfg.get("tiling", {}))
    cfg.tiling = complete_tiling(cfg, list(train.labels()))
    set_class_count(cfg.model, len(classes))

    dataset = _point_at(cfg.train_dataloader, train.root, classes)
    dataset.tiling = cfg.tiling
    if cfg.tiling is not None:
        dataset.pipeline = [step for step in dataset.pipeline if type_of(step) != "Resize"]
    loader = dict(type="mmrot_ops.LoadTile", cache_dir=str(cache_dir))
    dataset.pipeline = [loader if type_of(step) in IMAGE_LOADERS else step for step in dataset.pipeline]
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


def generated_data(cfg: Config, folder: Path) -> Path | None:
    """Generate the scenes that the config asks for, if it does and they are not yet in `folder`."""
    if not cfg.get("generated_data") or dataset_of(cfg.train_dataloader).get("data_root"):
        return None
    if dist.is_main_process() and not (folder / "generated").exists():
        generate_folder(folder / "generated", **cfg.generated_data)
    dist.barrier()
    return folder / "generated"
