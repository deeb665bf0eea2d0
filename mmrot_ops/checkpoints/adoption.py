"""Makes a config describe the model that a checkpoint holds."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..config_files import dataset_of, type_of
from ..datasets.tiling_config import complete_tiling
from ..errors import InputError
from .heads import class_heads, set_class_count
from .record import classes_of, trained_tiling


def adopt_checkpoint(
    cfg: Config, checkpoint: Mapping[str, Any], options: Mapping[str, Any] | None, on_folder: bool = False
) -> tuple[str, ...]:
    """Give the config the checkpoint's classes and tiling, but for what `options` set. Return the classes."""
    classes = classes_of(checkpoint) or _configured_classes(cfg)
    set_class_count(cfg.model, len(classes))

    made_for_tiles = on_folder or type_of(dataset_of(cfg.test_dataloader)).startswith("DOTA")
    tiling = trained_tiling(checkpoint, cfg.get("tiling", {} if made_for_tiles else None))
    asked = Config({"tiling": tiling or {}})
    if changes := {key: value for key, value in (options or {}).items() if key.split(".")[0] == "tiling"}:
        asked.merge_from_dict(changes)
        tiling = asked.tiling
    cfg.tiling = tiling
    cfg.tiling = complete_tiling(cfg, None)
    return classes


def _configured_classes(cfg: Config) -> tuple[str, ...]:
    dataset = dataset_of(cfg.test_dataloader)
    with DATASETS.switch_scope_and_registry(dataset.get("_scope_")) as registry:
        known = dataset.get("metainfo") or registry.get(dataset.type).METAINFO
    count = next((head["num_classes"] for head in class_heads(cfg.model)), None)
    # A stock dataset lists its own classes, which mean nothing for a model that has another number of them.
    if not known.get("classes") or (
        not dataset.get("metainfo") and count not in (None, len(known["classes"]))
    ):
        raise InputError(
            "The checkpoint does not name its classes. Give them in order, with "
            "`--cfg-options test_dataloader.dataset.metainfo.classes=[NAME,...]`"
        )
    return tuple(known["classes"])
