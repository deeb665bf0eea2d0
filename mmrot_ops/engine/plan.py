"""The data plan: what a run makes of a config, a data folder and its labels.

With `--data`, every dataset, pipeline, class number and metric of the config is fitted to the folder.
Without, only what the config leaves open is filled in.
"""

import copy
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..checkpoints import set_class_count
from ..config_files import STAGES, class_names, datasets_of, nodes, type_of
from ..datasets.folder import Scene, Split, all_classes
from ..datasets.generated import generate_folder
from ..datasets.images import parse_bands
from ..datasets.layout import DOTA, LAYOUT, usual_splits
from ..datasets.selection import LabelOptions, locate, select
from ..errors import InputError
from . import pipelines, scoring
from .changes import list_changes
from .class_numbers import renumber
from .recipe import choose_recipe, has_plain_tiles
from .tiles import copy_is_outdated, plan_tiles

FOLDER_DATASET = "DOTAFolderDataset"
_CLASS_SPLITS = ("train", "val", "test", "trainval", "valid", "validation")
# The arguments that mean to our dataset what they mean to a stock one.
_CARRIED = ("pipeline", "diff_thr", "filter_cfg", "indices", "serialize_data", "max_refetch")
# A config's other keys, such as `train_pipeline`, are variables that nothing reads.
_IN_USE = ("model", "train_dataloader", "train_cfg", "default_hooks", "custom_hooks", "param_scheduler")


@dataclass(frozen=True)
class Plan:
    """A config that is ready to run, the splits that were read and checked for it, and what was changed."""

    cfg: Config
    splits: tuple[Split, ...]
    changes: tuple[str, ...]
    training: tuple[Scene, ...]
    recipe: str | None = None

    @classmethod
    def of(cls, given: Config, cfg: Config, scored: Sequence[Split], train: Sequence[Split] = ()) -> "Plan":
        changes = tuple(list_changes(given.to_dict(), cfg.to_dict()))
        return cls(cfg, (*train, *scored), changes, tuple(scene for split in train for scene in split.scenes))

    def report(self) -> str:
        return "\n  ".join(["Changes to the config, for this data:", *(self.changes or ["none"])])


def plan_training(
    given: Config,
    data: Path | None,
    work_dir: Path,
    resumed_classes: Sequence[str] | None = None,
    retile: bool = False,
    open_keys: Collection[str] = (),
) -> Plan:
    """Plan a training run. The config is left as it is.

    Args:
        resumed_classes: Those of the run that this one goes on with.
        retile: Whether the top-level `tiling` outranks a dataset's own tiling and `Resize`, as with `data`.
        open_keys: The settings that are to be chosen from the labels.
    """
    cfg = copy.deepcopy(given)
    if "recipe" in cfg:
        cfg.recipe = False  # The config that the run saves holds the choices.
    options = LabelOptions.of(cfg.get("label_options"))
    if data is not None:
        holdout = options.holdout and cfg.get("val_dataloader") is not None
        for stage in STAGES:
            _point_at(cfg, stage, *locate(data, "train" if stage == "train" else "val", holdout))
        if any(dataset.get("part") == "all" for dataset in _folders(cfg, "train")):
            cfg.merge_from_dict({"label_options.holdout": False})  # so that no test calls an image held out
    named = _named_metainfo(given, data)
    _share_label_options(cfg, options, STAGES)
    if not _folders(cfg, "train"):
        if cfg.get("bands") is not None:
            raise InputError("`bands` needs `--data DIR`: this config's own loader reads its images")
        _check_stock_roots(cfg, "train")
        _name_classes(cfg, named or {}, overrule=False)
        return Plan.of(given, cfg, [])

    train, val = _read(cfg, "train"), _read(cfg, "val")
    if options.classes:
        listed = [name for name in (named or {}).get("classes", ()) if name in options.classes]
        named = dict(classes=listed if len(listed) == len(options.classes) else sorted(options.classes))
        _check_labelled(options.classes, train)
    classes = _choose_classes(train, val, (named or {}).get("classes"), resumed_classes, data)
    _name_classes(cfg, {**(named or {}), "classes": classes}, overrule=bool(data or options.classes))
    _share_bands(cfg, STAGES)
    set_class_count(cfg.model, len(classes))
    if data is not None or not named or cfg.model.to_dict() != given.model.to_dict():
        stock = _stock_metainfo(given, datasets_of(given.train_dataloader)[0]).get("classes", ())
        renumber(_nodes_in_use(cfg), classes, stock, listed=bool(_named_metainfo(given, data)))

    for dataset in (node for stage in STAGES for node in _folders(cfg, stage) if node.get("data_root")):
        dataset.data_root = str(Path(dataset.data_root).absolute())  # For whoever uses the saved config.
    labels = [label for split in train for label in split.labels()]
    retile = retile or data is not None or copy_is_outdated(cfg, _folders(cfg, "train")[0])
    scenes = [scene for split in train for scene in split.scenes]
    recipe = choose_recipe(cfg, open_keys, scenes) if open_keys and has_plain_tiles(cfg) else None
    canvas = plan_tiles(cfg, _folders(cfg, "train"), labels, work_dir, retile)
    for stage in ("val", "test"):
        if _folders(cfg, stage):
            _plan_stage(cfg, stage, canvas, overrule=data is not None, retiled=retile)
            if data is not None:
                scoring.use_our_metric(cfg, stage, _nodes_in_use(cfg) if stage == "val" else ())
    return replace(Plan.of(given, cfg, val, train), recipe=recipe)


def plan_test(
    given: Config,
    classes: Sequence[str],
    data: Path | None = None,
    split: str | None = None,
    our_metric: bool = False,
) -> Plan | None:
    """Plan the scoring of a model whose classes and `tiling` are settled. None if it reads no data folder.

    Args:
        split: The subfolder of `data` to score, or the folder beside the config's own.
        our_metric: Whether `SceneTestLoop` and `RotatedAPMetric` replace the config's own, as with `data`.
    """
    cfg = copy.deepcopy(given)
    if cfg.get("test_dataloader") is None:
        if data is None and cfg.get("val_dataloader") is None:
            raise InputError(
                f"This config names no data to test on. Add `--data DIR`, where DIR holds {LAYOUT}"
            )
        cfg.test_dataloader = copy.deepcopy(cfg.get("val_dataloader")) or dict(dataset={})
        cfg.test_cfg, cfg.test_evaluator = {}, cfg.get("val_evaluator")
    options = LabelOptions.of(cfg.get("label_options"))
    if data is not None:
        _point_at(cfg, "test", *locate(data, split or "val", options.holdout))
    _share_label_options(cfg, options, ["test"])
    if not _folders(cfg, "test"):
        _check_stock_roots(cfg, "test")
        return None
    if split and data is None:
        for dataset in _folders(cfg, "test"):
            if dataset.get("part") and split in ("train", "val"):
                dataset.part = split
            else:
                dataset.update(data_root=str(_root(dataset, "test").with_name(split)), part=None)

    splits = _read(cfg, "test")
    for scenes in splits:
        scenes.check(unknown=scenes.unknown_classes(classes, "is not among the classes of training"))
    for dataset in _folders(cfg, "test"):
        dataset.metainfo = dict(classes=tuple(classes))
    _share_bands(cfg, ["test"])
    overrule = data is not None or our_metric
    if overrule or not scoring.scores_its_own_way(cfg, "test"):
        scoring.score_scenes(cfg, "test", cfg.get("tiling"))
    if overrule or cfg.get("test_evaluator") is None:
        scoring.use_our_metric(cfg, "test")
    return Plan.of(given, cfg, splits)


def generates_data(cfg: Config | Mapping[str, Any]) -> bool:
    roots = [dataset.get("data_root") for dataset in datasets_of(cfg.get("train_dataloader"))]
    return bool(cfg.get("generated_data")) and not any(roots)


def generated_data(cfg: Config, folder: Path) -> Path | None:
    """Generate the scenes that the config asks for, if it does and they are not yet in `folder`."""
    if not generates_data(cfg):
        return None
    if dist.is_main_process() and not (folder / "generated").exists():
        generate_folder(folder / "generated", **cfg.generated_data)
    dist.barrier()
    return folder / "generated"


def _nodes_in_use(cfg: Config) -> Iterator[dict]:
    return nodes([cfg.get(key) for key in _IN_USE])


def _folders(cfg: Config, stage: str) -> list[ConfigDict]:
    return [node for node in datasets_of(cfg.get(f"{stage}_dataloader")) if type_of(node) == FOLDER_DATASET]


def _point_at(cfg: Config, stage: str, root: Path, part: str | None) -> None:
    """Make each of the stage's datasets read this folder. Members that then are the same become one."""
    if (loader := cfg.get(f"{stage}_dataloader")) is None:
        return
    if stage != "train":
        loader.dataset = datasets_of(loader)[0]
    for dataset in datasets_of(loader):
        if type_of(dataset) != FOLDER_DATASET:
            for key in [key for key in dataset if key not in _CARRIED]:
                del dataset[key]
        dataset.pop("metainfo", None)
        dataset.pop("part", None)
        dataset.update({"part": part} if part else {})
        dataset.update(type=f"mmrot_ops.{FOLDER_DATASET}", data_root=str(root.absolute()))
    for wrapper in nodes(loader):
        if members := wrapper.get("datasets"):
            wrapper["datasets"] = [member for i, member in enumerate(members) if member not in members[:i]]


def _root(dataset: ConfigDict, stage: str) -> Path:
    if not dataset.get("data_root"):
        raise InputError(
            f"This config names no data in {stage}_dataloader. Add `--data DIR`, where DIR holds {LAYOUT}"
        )
    return Path(dataset.data_root).absolute()


def _read(cfg: Config, stage: str) -> list[Split]:
    splits = {}
    for node in _folders(cfg, stage):
        root, part, classes = _root(node, stage), node.get("part"), node.get("only_classes")
        classes = None if classes is None else tuple(class_names(classes))
        splits[root, part, classes] = select(Split.read(root), part, classes, node.get("skip_bad_labels"))
    return list(splits.values())


def _share_label_options(cfg: Config, options: LabelOptions, stages: Sequence[str]) -> None:
    wanted = dict(only_classes=options.classes, skip_bad_labels=options.skip_bad)
    if not _folders(cfg, stages[0]) and any(wanted.values()):
        raise InputError(
            "`--classes` and `--skip-bad-labels` need `--data DIR`: this config's dataset reads its labels"
        )
    for dataset in (node for stage in stages for node in _folders(cfg, stage)):
        dataset.update({key: value for key, value in wanted.items() if value})


def _check_labelled(classes: Sequence[str], train: list[Split]) -> None:
    train[0].check()
    found = sorted({name for split in train for name in Split.read(split.root).classes})
    if absent := [name for name in classes if name not in found]:
        raise InputError(
            f"`--classes` names {', '.join(map(repr, absent))}, but the labels have {', '.join(found)}"
        )


def _classes_of_folder(data: Path, used: list[Split]) -> set[str]:
    """Those of the other splits count too, so that a model can be scored on any of them."""
    splits = [Split.read(data / name) for name in usual_splits(data) if name in _CLASS_SPLITS]
    kind = used[0].source.format if used[0].source else DOTA
    alike = [split for split in splits if split.source and split.source.format == kind]
    return {name for split in [*used, *alike] for name in split.classes}


def _check_stock_roots(cfg: Config, stage: str) -> None:
    for dataset in datasets_of(cfg[f"{stage}_dataloader"]):
        if (root := dataset.get("data_root")) and "://" not in str(root) and not os.path.isdir(root):
            raise InputError(
                f"{root}: no such folder, which the config expects. For your own, add `--data DIR`"
            )


def _stock_metainfo(cfg: Config, dataset: ConfigDict) -> Mapping[str, Any]:
    with DATASETS.switch_scope_and_registry(dataset.get("_scope_", cfg.get("default_scope"))) as registry:
        kind = dataset.get("type")
        return getattr(registry.get(kind) if isinstance(kind, str) else kind, "METAINFO", None) or {}


def _named_metainfo(cfg: Config, data: Path | None) -> dict[str, Any] | None:
    """The metainfo of the first dataset that names its classes. `data` leaves only the config's own lists."""
    stages = ("train", "val") if data is None else ("train",)
    for dataset in (node for stage in stages for node in datasets_of(cfg.get(f"{stage}_dataloader"))):
        metainfo = {
            **(_stock_metainfo(cfg, dataset) if data is None else {}),
            **(dataset.get("metainfo") or {}),
        }
        if metainfo.get("classes"):
            return metainfo if data is None else dict(classes=metainfo["classes"])
    return None


def _choose_classes(
    train: list[Split],
    val: list[Split],
    listed: Sequence[str] | None,
    resumed: Sequence[str] | None,
    data: Path | None,
) -> tuple[str, ...]:
    first, *others = *train, *val
    first.check(
        *(problem for split in others for problem in split.problems),
        bad_labels=[problem for split in others for problem in split.bad_labels],
    )
    learnt = sorted({name for split in train for name in split.classes})
    if not learnt:
        raise InputError(
            f"{first.source.path if first.source else first.root}: the labels hold no object, so there is "
            "nothing to learn"
        )
    cause = "is not among the classes of training"
    first.check(unknown=[row for split in val for row in split.unknown_classes(listed or learnt, cause)])

    if listed:
        classes = tuple(listed)
    elif resumed and set(learnt) <= set(resumed):
        classes = tuple(resumed)
    elif data is not None:
        classes = tuple(sorted(_classes_of_folder(data, [*train, *val])))
    else:
        classes = tuple(sorted({name for split in [*train, *val] for name in all_classes(split)}))
    if resumed and classes != tuple(resumed):
        raise InputError(
            f"The run to resume has the classes {tuple(resumed)}, but {first.root} has {classes}. "
            "To fine-tune it, start a new run with `--cfg-options load_from=CHECKPOINT`"
        )
    return classes


def _name_classes(cfg: Config, metainfo: Mapping[str, Any], overrule: bool) -> None:
    """Have all our datasets number their classes alike."""
    if not metainfo:
        return
    for stage in STAGES:
        for dataset in _folders(cfg, stage):
            dataset.metainfo = {**metainfo, **({} if overrule else dataset.get("metainfo") or {})}
            if tuple(dataset.metainfo.classes) != tuple(metainfo["classes"]):
                raise InputError(
                    f"A dataset of {stage}_dataloader lists the classes {dataset.metainfo.classes}, but "
                    f"training numbers them as {metainfo['classes']}. Give them all one list"
                )


def _share_bands(cfg: Config, stages: Sequence[str]) -> None:
    """Give our datasets the top-level `bands`. Without any, the first one's become those of the model."""
    datasets = [dataset for stage in stages for dataset in _folders(cfg, stage)]
    chosen = parse_bands(cfg.get("bands"))
    if (bands := chosen or parse_bands(datasets[0].get("bands"))) is not None:
        cfg.bands = bands
        for dataset in datasets:
            dataset.bands = chosen or dataset.get("bands", bands)


def _plan_stage(
    cfg: Config, stage: str, canvas: pipelines.Canvas | None, overrule: bool, retiled: bool
) -> None:
    """Have validation or testing see the scenes as training sees them."""
    datasets, tiling = _folders(cfg, stage), cfg.get("tiling")
    mixed = datasets != datasets_of(cfg[f"{stage}_dataloader"])
    if not overrule and (mixed or scoring.scores_its_own_way(cfg, stage)):
        return
    if not retiled:
        tiling = (cfg.get(f"{stage}_cfg") or {}).get("tiling", datasets[0].get("tiling", tiling))
    scoring.score_scenes(cfg, stage, tiling)
    for dataset in datasets:
        steps = dataset.get("pipeline") or []
        if canvas is not None:
            steps = [step for step in steps if type_of(step) != "Resize"]
            canvas.fit_sizes(steps)
        elif steps:
            continue
        elif resize := pipelines.first_resize(_folders(cfg, "train")[0].pipeline):
            steps = [resize]
        dataset.pipeline = pipelines.whole_image_pipeline(steps, tiling and tiling.get("scale", 1))
        if dataset.get("bands"):
            dataset.pipeline[0].bands = dataset.bands
