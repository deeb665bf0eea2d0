"""`mmrot-ops train`."""

import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.config import Config
from mmengine.dataset import Compose

from .. import config_files
from ..checkpoints import classes_of, read_checkpoint, stored_config, trained_tiling
from ..config_files import nodes, type_of
from ..datasets.folder import labels_read_once
from ..datasets.images import open_image, parse_bands, write_image
from ..datasets.selection import LabelOptions
from ..errors import InputError, notify
from ..evaluation.outcomes import DRAWN_SCORE
from ..inference.drawing import contact_sheet, draw
from ..open_settings import inherit, open_settings
from .loops import SceneValLoop
from .misfits import measured_sizes, misfits
from .plan import Plan, generated_data, plan_training
from .recipe import settings_to_choose
from .resuming import TrainingData, adopt_length, adopt_run, newest_run_on, resumed_tiling
from .runner import Runner, build_runner, join_ranks, leave_ranks
from .tiles import SCENE_CACHE
from .work_dir import claim, last_whole_checkpoint

_SAMPLES = 8


def train(
    config: str,
    data: Path | None = None,
    work_dir: Path | None = None,
    resume: str | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Runner:
    """Train, and return the finished runner. `resume` is a checkpoint, or "auto" for the folder's last."""
    cfg = config_files.load(config, cfg_options)
    if cfg.get("train_dataloader") is None:
        raise InputError(f"{config}: has no train_dataloader, so it cannot be trained")
    if resume is None and cfg.get("resume"):
        resume = cfg.get("load_from") or "auto"
    if amp:
        cfg.optim_wrapper.update(
            type="AmpOptimWrapper", loss_scale=cfg.optim_wrapper.get("loss_scale", "dynamic")
        )
    if auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise InputError("`--auto-scale-lr` needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    join_ranks(cfg, launcher)

    with contextlib.ExitStack() as stack:
        with labels_read_once():
            training_data = TrainingData.of(cfg, data)
            choice: list[Any] = [None, None]
            if dist.is_main_process():
                choice = _choose_folder(stack, cfg, training_data, work_dir, resume)
                stack.callback(shutil.rmtree, choice[0] / SCENE_CACHE, ignore_errors=True)
            dist.broadcast_object_list(choice)
            folder, resumed = choice
            runner, first_iter = _prepare(cfg, cfg_options or {}, data, training_data, folder, resumed)
        if resume and not resumed:
            runner.logger.warning("There is no checkpoint to resume, so training starts from the beginning")
        runner.train()
        if runner.val_loop is not None and runner.iter == first_iter:  # It had only its score left to get.
            runner.val()
        if dist.is_main_process():
            _report(runner, folder)
    leave_ranks()
    return runner


def _choose_folder(
    stack: contextlib.ExitStack, cfg: Config, data: TrainingData, given: Path | None, resume: str | None
) -> list[Any]:
    """Return the run's folder, and the checkpoint to resume, if any."""
    if given is None and cfg.get("work_dir"):
        given = Path(cfg.work_dir)
    default = Path("work_dirs", Path(cfg.filename).stem)
    if resume in (None, "auto"):
        if resume and given is None:
            given = newest_run_on(data, default)
        folder = stack.enter_context(claim(given, default, resume is not None))
        return [folder, last_whole_checkpoint(folder) if resume and given else None]
    home = Path(str(resume)).resolve().parent
    if given is None and (home / "last_checkpoint").exists():
        given = home
    return [stack.enter_context(claim(given, default, given is not None and given.resolve() == home)), resume]


def _prepare(
    cfg: Config,
    options: Mapping[str, Any],
    data: Path | None,
    training_data: TrainingData,
    folder: Path,
    resumed: Path | str | None,
) -> tuple[Runner, int]:
    """Return a runner that has read and checked its data, and the iteration that it starts from."""
    cfg.work_dir, cfg.resume = str(folder), resumed is not None
    data = data or generated_data(cfg, folder)
    retile = any(key.split(".")[0] == "tiling" for key in options)
    if resumed is None:
        open_keys = settings_to_choose(cfg, options)
        plan, first_iter = plan_training(cfg, data, folder, retile=retile, open_keys=open_keys), 0
    else:
        checkpoint = read_checkpoint(resumed)
        cfg.load_from = str(resumed)
        inherit(cfg, open_settings(cfg, options), stored_config(checkpoint) or {})
        cfg.label_options = {**checkpoint["meta"].get("label_options", {}), **cfg.get("label_options", {})}
        adopt_length(cfg, checkpoint, options)
        plan = _plan_resumed(cfg, options, data, folder, checkpoint)
        first_iter = checkpoint["meta"].get("iter", 0)
        adopt_run(plan.cfg, checkpoint, options)
        if not training_data.is_same_as(old := TrainingData.of_checkpoint(checkpoint)):
            notify(f"{resumed} was trained on other data ({', '.join(old.sources)}), and goes on with this")
    _add_hooks(plan.cfg)

    runner = build_runner(plan.cfg)
    runner.more_meta = training_data.as_meta()
    if plan.cfg.get("label_options"):
        runner.more_meta["label_options"] = asdict(LabelOptions.of(plan.cfg.label_options))
    runner.logger.info(f"Work dir: {folder}")
    if plan.changes:
        runner.logger.info(plan.report())
    if plan.recipe:
        runner.logger.info(plan.recipe)
    elif plan.cfg.get("tiling") is not None:
        runner.logger.info(f"Tiling: {dict(plan.cfg.tiling)}")
    for hook in nodes(plan.cfg.custom_hooks):  # A mistake in one would otherwise show only at its epoch.
        Compose(hook.get("switch_pipeline"))
    _ = runner.train_loop, runner.val_loop  # They are built on first use, and the labels are at hand now.
    if plan.training:
        for warning in misfits(plan.cfg, plan.training, measured_sizes(runner.train_dataloader.dataset)):
            runner.logger.warning(warning)
    return runner, first_iter


def _plan_resumed(
    cfg: Config, options: Mapping[str, Any], data: Path | None, folder: Path, checkpoint: Mapping[str, Any]
) -> Plan:
    """A plan with the classes, the bands and the tiling that the run has had."""
    bands = parse_bands(checkpoint["meta"].get("mmrot_ops", {}).get("bands"))
    if parse_bands(cfg.get("bands")) not in (None, bands):
        raise InputError(
            f"The run to resume reads {f'the bands {bands}' if bands else 'the colours of each file'}. "
            "To train on other bands, start a new run with `--cfg-options load_from=CHECKPOINT`"
        )
    if bands is not None:
        cfg.bands = bands
    plan = plan_training(cfg, data, folder, classes_of(checkpoint))
    tiling = plan.cfg.get("tiling")
    trained = (stored_config(checkpoint) or {}).get("tiling", trained_tiling(checkpoint, tiling))
    trained = resumed_tiling(trained, options)
    if not plan.splits or trained == tiling:
        return plan
    cfg.tiling = trained
    return plan_training(cfg, data, folder, classes_of(checkpoint), retile=True)


def _add_hooks(cfg: Config) -> None:
    stock = dict(type="CheckpointHook", interval=1)
    cfg.setdefault("default_hooks", {}).setdefault("checkpoint", stock)
    hooks = list(cfg.get("custom_hooks") or [])
    for hook in (cfg.default_hooks.checkpoint, *hooks):
        if hook is not None and type_of(hook) in ("CheckpointHook", ""):
            hook["type"] = "mmrot_ops.AtomicCheckpointHook"
    # Each rank keeps batch statistics of its own, unless SyncBuffersHook averages them.
    needed = [
        dict(type=name) for name in ("mmrot_ops.EpochSeedHook", "mmrot_ops.FiniteLossHook", "SyncBuffersHook")
    ]
    cfg.custom_hooks = hooks + [hook for hook in needed if type_of(hook) not in map(type_of, hooks)]


def _report(runner: Runner, folder: Path) -> None:
    if isinstance(loop := runner.val_loop, SceneValLoop):
        runner.model.eval()
        dataset, pictures = loop.dataloader.dataset, []
        for index in np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(int)).tolist():
            item = dataset.get_data_info(index)
            image = open_image(open_image(Path(item["img_path"]), loop.bands).read((0, 0, 2048, 2048)))
            found = loop.tiled(image)
            pictures.append(
                (item["file_name"], draw(image, found[found.scores >= DRAWN_SCORE], 512, legend=False))
            )
        write_image(folder / "val_predictions.png", contact_sheet(pictures, loop.classes))
        runner.logger.info(f"Detections on validation images: {folder / 'val_predictions.png'}")
    if (checkpoint := last_whole_checkpoint(folder)) is not None:
        runner.logger.info(f"Checkpoint: {checkpoint}")
