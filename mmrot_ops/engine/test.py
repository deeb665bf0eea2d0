"""`mmrot-ops test`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from ..checkpoints import Trained, dataset_classes, open_trained
from ..config_files import datasets_of, image_steps, type_of
from ..datasets.folder import labels_read_once
from ..errors import InputError, notify
from ..evaluation.outcomes import DRAWN_SCORE
from ..evaluation.scores import check_free
from ..inference.mirroring import MIRRORS_NOTE
from .plan import generated_data, plan_test
from .runner import build_runner, join_ranks, leave_ranks
from .testing_hooks import AugmentHook, DrawHook

_PICKLES = (".pkl", ".pickle")


@labels_read_once()
def test(
    config: str | None,
    checkpoint: str,
    data: Path | None = None,
    split: str | None = None,
    work_dir: Path | None = None,
    protocol: str | None = None,
    ignore_difficult: bool = False,
    merge_classes: bool = False,
    draw: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
    out: Path | None = None,
    show_dir: Path | None = None,
    tta: bool = False,
) -> dict[str, float]:
    """Score a checkpoint, and return the scores."""
    if out is not None and out.suffix not in _PICKLES:
        if work_dir is not None:
            raise InputError(
                f"`--out {out}` names a folder, and so does `--work-dir`. Give one, or a .pkl file"
            )
        work_dir, out = out, None
    if out is not None and out.is_dir():
        raise InputError(f"{out}: is a folder, and `--out` would write a file of this name")
    if config is None and data is None:
        raise InputError("Add `--data DIR`, or give a config that names the data before the checkpoint")

    trained = open_trained(config, checkpoint, cfg_options, on_folder=data is not None)
    cfg, classes = trained.cfg, trained.classes
    if data is not None:  # What training left out by class is not missed here.
        kept = {**trained.checkpoint.get("meta", {}).get("label_options", {}), "skip_bad": False}
        cfg.label_options = {**kept, **cfg.get("label_options", {})}
    trained.checkpoint.clear()  # The runner reads it again, and its hooks see all of it.
    join_ranks(cfg, launcher)
    home = Path(checkpoint).parent if Path(checkpoint).is_file() else Path("work_dirs")
    folder = (work_dir or home / f"{Path(checkpoint).stem}_{split or 'val'}").absolute()

    our_metric = bool(protocol or merge_classes or draw)
    plan = plan_test(cfg, classes, data or generated_data(cfg, home), split, our_metric)
    if plan is None:
        if split or our_metric or ignore_difficult:
            raise InputError(
                "These options need `--data DIR`. Without it, the config's own data and metric are used"
            )
        _use_own_data(cfg, classes)
        if cfg.tiling is not None and trained.resize_range is None:
            notify(
                f"The model predicts on tiles at scale {cfg.tiling['scale']:g}, but the config's own "
                "test set is fed as its pipeline says. `--data DIR` scores a folder in tiles"
            )
    else:
        cfg = plan.cfg
        if ignore_difficult:
            for dataset in datasets_of(cfg.test_dataloader):
                dataset.diff_thr = 0
        if isinstance(cfg.test_evaluator, dict) and type_of(cfg.test_evaluator) == "RotatedAPMetric":
            check_free(folder)
            cfg.test_evaluator.update(out_dir=str(folder), **({"eval_mode": protocol} if protocol else {}))

    tta_model = None
    if type_of(cfg.test_cfg) == "SceneTestLoop":
        _feed_as_trained(cfg, trained)
        cfg.test_cfg.update(out_dir=str(folder / "detections"), draw_thr=DRAWN_SCORE if draw else None)
        if merge_classes:
            cfg.test_cfg.merge_classes = True
        if (cfg.test_cfg.get("tiling") or {}).get("mirrors"):
            notify(MIRRORS_NOTE + ". `--tta` adds nothing to the four" * tta)
    elif tta and cfg.get("tta_model") and cfg.get("tta_pipeline"):
        tta_model = cfg.tta_model
        for dataset in datasets_of(cfg.test_dataloader):
            dataset.pipeline = cfg.tta_pipeline

    cfg.update(work_dir=str(folder), load_from=str(checkpoint), resume=False)
    cfg.update(train_cfg=None, train_dataloader=None, optim_wrapper=None, param_scheduler=None)
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    cfg.setdefault("experiment_name", Path(cfg.filename or checkpoint).stem)
    runner = build_runner(cfg)
    if tta:
        runner.register_hook(AugmentHook(tta_model))
    if show_dir is not None:
        runner.register_hook(DrawHook(show_dir, classes, cfg.bands))
    try:
        metrics = runner.test_evaluator.metrics
    except KeyError as error:  # This is how DOTADataset objects to a name in its labels.
        if plan is not None or "registry" in str(error):
            raise
        raise InputError(
            f"The test data names {error}, but the checkpoint's classes are {classes}"
        ) from error
    if out is not None:
        metrics.append(DumpDetResults(out_file_path=str(out)))
    scores = runner.test()
    runner.logger.info(f"Results: {folder}")
    leave_ranks()
    return scores


def _feed_as_trained(cfg: Config, trained: Trained) -> None:
    for dataset in datasets_of(cfg.test_dataloader):
        dataset.pipeline = image_steps(trained.steps, tiled=False)
    cfg.test_cfg.resize_range = trained.resize_range


def _use_own_data(cfg: Config, classes: Sequence[str]) -> None:
    """Make the config's own datasets number their classes as the checkpoint does."""
    if cfg.get("test_dataloader") is None:
        cfg.update(test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator, test_cfg={})
    for dataset in datasets_of(cfg.test_dataloader):
        listed = dataset_classes(dataset)
        spellings = {_letters(name): name for name in listed}
        metainfo, known = dataset.get("metainfo") or {}, set(map(_letters, classes))
        if metainfo.get("classes") and (unknown := [name for name in listed if _letters(name) not in known]):
            raise InputError(
                f"The test data has the classes {', '.join(unknown)}, which are not among the checkpoint's: "
                f"{', '.join(classes)}"
            )
        names = tuple(name if name in listed else spellings.get(_letters(name), name) for name in classes)
        if names != listed:
            dataset.metainfo = {**metainfo, "classes": names}
            notify(f"The test data's classes are numbered as the checkpoint's: {', '.join(names)}")


def _letters(name: str) -> str:
    """Data sets differ over "traffic light" and "traffic_light"."""
    return re.sub(r"[-_\s]", "", name).casefold()
