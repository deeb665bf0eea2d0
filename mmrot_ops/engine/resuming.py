"""Finds the run that `--resume` means, and gives the config what that run has settled."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mmengine import registry
from mmengine.config import Config

from ..checkpoints import adopt_network, read_checkpoint, stored_config
from ..config_files import datasets_of, is_own, nodes, type_of
from ..datasets.folder import Split
from ..datasets.selection import locate
from ..errors import InputError, notify
from ..open_settings import value_at
from .changes import list_changes
from .plan import FOLDER_DATASET, generates_data
from .work_dir import default_folders, last_whole_checkpoint

_KEY = "training_data"
_OPTIMIZER_KEYS = ("optimizer", "paramwise_cfg", "constructor")


@dataclass(frozen=True)
class TrainingData:
    """What a run trains on.

    Args:
        sources: Where it lies, or how it is generated.
        images: A digest of the names and lengths of the image files, if it is a data folder.
        labels: One of their labels.
    """

    sources: list[str]
    images: str | None = None
    labels: str | None = None

    @classmethod
    def of(cls, cfg: Config, data: Path | None) -> "TrainingData":
        if data is None and generates_data(cfg):
            return cls([_generated(cfg.generated_data)])
        datasets = datasets_of(cfg.get("train_dataloader"))
        if data is not None:
            datasets = [dict(type=FOLDER_DATASET, data_root=locate(data, "train")[0])]
        roots = [node.get("data_root") for node in datasets if type_of(node) == FOLDER_DATASET]
        scenes = [scene for root in roots if root for scene in Split.read(Path(root).absolute()).scenes]
        if not scenes:
            return cls(_sources(datasets))
        files = ((scene.name, scene.image.stat().st_size) for scene in scenes)
        objects = ([(label.corners, label.name) for label in scene.labels] for scene in scenes)
        return cls(_sources(datasets), _digest(files), _digest(objects))

    @classmethod
    def of_checkpoint(cls, checkpoint: Mapping[str, Any]) -> "TrainingData":
        """A file of format 1 says only where its data lay."""
        if isinstance(record := checkpoint["meta"].get(_KEY), dict):
            return cls(*(record.get(key) for key in ("sources", "images", "labels")))  # type: ignore[arg-type]
        stored = stored_config(checkpoint) or {}
        datasets = datasets_of(stored.get("train_dataloader"))
        own = str(Path(stored.get("work_dir", ""), "generated", "train"))
        if stored.get("generated_data") and [node.get("data_root") for node in datasets] == [own]:
            return cls([_generated(stored["generated_data"])])
        return cls(_sources(datasets))

    def as_meta(self) -> dict[str, Any]:
        return {_KEY: asdict(self)}

    def is_same_as(self, old: "TrainingData") -> bool:
        """The folder may have been moved, or its labels corrected in place."""
        if old.images is None or self.images is None:
            return self.sources == old.sources
        return self.images == old.images and (self.sources == old.sources or self.labels == old.labels)


def _generated(settings: Mapping[str, Any]) -> str:
    return f"generated_data={dict(sorted(settings.items()))}"


def _sources(datasets: list[Any]) -> list[str]:
    places = (Path(node.get("data_root") or "", str(node.get("ann_file") or "")) for node in datasets)
    return sorted({str(place.resolve()) for place in places})


def _digest(items: Any) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(ascii(item).encode())
    return digest.hexdigest()


def newest_run_on(data: TrainingData, default: Path) -> Path | None:
    """Of `default`, `default_2` and so on, the folder that was last trained in on this data."""
    for folder in default_folders(default):
        try:
            if (checkpoint := last_whole_checkpoint(folder)) is None:
                continue
            old = TrainingData.of_checkpoint(read_checkpoint(checkpoint))
        except InputError as error:
            notify(f"Not resuming {folder}: {error}")
            continue
        if data.is_same_as(old):
            return folder
        if data.sources == old.sources:
            raise InputError(
                f"{folder} was trained on {', '.join(old.sources)}, whose images have changed since. "
                f"To go on with it all the same, add `--work-dir {folder}`; to start anew, omit `--resume`"
            )
        notify(f"Not resuming {folder}, which was trained on other data: {', '.join(old.sources)}")
    return None


def adopt_length(cfg: Config, checkpoint: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """A run ends where it was to end, unless `options` or the user's own config says otherwise."""
    stored = stored_config(checkpoint) or {}
    for key in ("train_cfg.max_epochs", "train_cfg.max_iters"):
        left_open = not is_own(cfg) and not {key, "train_cfg"} & options.keys()
        if left_open and value_at(cfg, key) and isinstance(length := value_at(stored, key), int):
            cfg.merge_from_dict({key: length})


def resumed_tiling(trained: Any, options: Mapping[str, Any]) -> Any:
    """The run's tiling. Only `mirrors`, which training does not see, may change."""
    asked = {
        key.removeprefix("tiling."): value for key, value in options.items() if key.startswith("tiling.")
    }
    if trained is not None and "mirrors" in asked:
        trained = {**trained, "mirrors": asked.pop("mirrors")}
    for key, value in asked.items():
        if value not in ("auto", (trained or {}).get(key, 0)):
            notify(f"tiling.{key}={value} has no effect, because a resumed run keeps its tiles")
    return trained


def adopt_run(cfg: Config, checkpoint: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """Give the config the run's network and seed, and an optimizer that the saved state fits.

    A config that came with a package may have changed with it, so it also gets the run's rates and
    schedule. `options` apply on top of all these.
    """
    adopt_network(cfg, checkpoint, options)
    # mmengine restores the seed only after the sampler has taken another.
    cfg.randomness = {**cfg.get("randomness", {}), "seed": checkpoint["meta"].get("seed")}
    stored = stored_config(checkpoint) or {}
    if not isinstance(wrapper := stored.get("optim_wrapper"), dict):
        return
    optimizer = {key: wrapper[key] for key in _OPTIMIZER_KEYS if key in wrapper}
    parts = ["optim_wrapper"] if is_own(cfg) else ["optim_wrapper", "param_scheduler"]
    fits = _layout(cfg.optim_wrapper) == _layout(wrapper)
    if not (fits and is_own(cfg)) and _names_only_registered([optimizer, *map(stored.get, parts[1:])]):
        kept = {key: value for key, value in cfg.optim_wrapper.items() if key not in _OPTIMIZER_KEYS}
        cfg.optim_wrapper = kept | optimizer
        if not is_own(cfg):
            cfg.param_scheduler = stored.get("param_scheduler")
        cfg.merge_from_dict({k: copy.deepcopy(v) for k, v in options.items() if k.split(".")[0] in parts})
        if not fits:
            notify("The run's own optimizer is used, because its state does not fit the config's")
    if _layout(cfg.optim_wrapper) != _layout(wrapper):
        raise InputError(
            "The run's saved state does not fit this optimizer or `paramwise_cfg`. To change them, start a "
            "new run with `--cfg-options load_from=CHECKPOINT`"
        )


def _layout(wrapper: Mapping[str, Any]) -> tuple[str, bool]:
    """The kind of optimizer, and whether it has a group for each parameter."""
    return type_of(wrapper.get("optimizer") or {}), bool(wrapper.get("paramwise_cfg"))


def _names_only_registered(part: Any) -> bool:
    """mmengine imports a name that it does not know, and the checkpoint may be a stranger's."""
    kinds = (registry.OPTIMIZERS, registry.PARAM_SCHEDULERS, registry.OPTIM_WRAPPER_CONSTRUCTORS)
    known = [name for kind in kinds for name in kind.module_dict]
    for node in nodes(part):
        node.pop("_scope_", None)
    return all(node[key] in known for node in nodes(part) for key in ("type", "constructor") if key in node)


def changes_of_schedule(cfg: Config, checkpoint: Mapping[str, Any]) -> list[str]:
    """How the config's optimizer settings and schedulers differ from those that the run had."""

    def schedule(config: Mapping[str, Any]) -> dict[str, Any]:
        wrapper = config.get("optim_wrapper") or {}
        settings = {key: wrapper[key] for key in _OPTIMIZER_KEYS if key in wrapper}
        return {"optim_wrapper": settings, "param_scheduler": config.get("param_scheduler")}

    stored = stored_config(checkpoint) or {}
    return list(list_changes(schedule(stored), schedule(cfg.to_dict()))) if "optim_wrapper" in stored else []
