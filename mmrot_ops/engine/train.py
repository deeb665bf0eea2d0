"""`mmrot-ops train`."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.config import Config

from .. import config_files
from ..checkpoints import read_checkpoint
from ..datasets.images import read_image, write_image
from ..errors import InputError
from ..inference.drawing import contact_sheet, draw
from . import plan
from .loops import SceneValLoop
from .runner import Runner, join_ranks, leave_ranks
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
        choice: list[Any] = [None, None]
        if dist.is_main_process():
            choice = _choose_folder(stack, cfg, work_dir, resume)
        dist.broadcast_object_list(choice)
        folder, resumed = choice
        resumed_iter = _configure(cfg, data or plan.generated_data(cfg, folder), folder, resumed)
        if dist.is_main_process():
            stack.callback(shutil.rmtree, folder / ".scenes", ignore_errors=True)

        runner = Runner.from_cfg(cfg)
        runner.logger.info(f"Work dir: {folder}")
        if resume and not resumed:
            runner.logger.warning(
                "There is no checkpoint to resume yet, so training starts from the beginning"
            )
        if cfg.get("tiling") is not None:
            runner.logger.info(f"Tiling: {dict(cfg.tiling)}")
        runner.train()
        if runner.val_loop is not None and runner.iter == resumed_iter:  # It had only its score left to get.
            runner.val()
        if dist.is_main_process():
            _report(runner, folder)
    leave_ranks()
    return runner


def _choose_folder(
    stack: contextlib.ExitStack, cfg: Config, given: Path | None, resume: str | None
) -> list[Any]:
    """Return the run's folder, and the checkpoint to resume, if any."""
    if given is None and cfg.get("work_dir"):
        given = Path(cfg.work_dir)
    default = Path("work_dirs", Path(cfg.filename).stem)
    if resume in (None, "auto"):
        folder = stack.enter_context(claim(given, default, resume is not None))
        return [folder, last_whole_checkpoint(folder) if resume else None]
    home = Path(str(resume)).resolve().parent
    if given is None and (home / "last_checkpoint").exists():
        given = home
    return [stack.enter_context(claim(given, default, given is not None and given.resolve() == home)), resume]


def _configure(cfg: Config, data: Path | None, folder: Path, resumed: Path | str | None) -> int:
    """Fit the config to the run. Return the iteration that it starts from."""
    cfg.work_dir, cfg.resume = str(folder), resumed is not None
    checkpoint = None if resumed is None else read_checkpoint(resumed)
    if checkpoint is not None:
        cfg.load_from = str(resumed)
        # mmengine restores the seed only after the sampler has taken another.
        cfg.randomness = {**cfg.get("randomness", {}), "seed": checkpoint["meta"].get("seed")}
    if plan.uses_folder(cfg, data, "train_dataloader"):
        plan.train_on_folder(cfg, data, folder / ".scenes", checkpoint)

    saving = cfg.setdefault("default_hooks", {}).setdefault(
        "checkpoint", dict(type="CheckpointHook", interval=1)
    )
    if saving is not None and config_files.type_of(saving) == "CheckpointHook":
        cfg.default_hooks.checkpoint.type = "mmrot_ops.AtomicCheckpointHook"
    hooks = list(cfg.get("custom_hooks") or [])
    # Each rank keeps batch statistics of its own, unless SyncBuffersHook averages them.
    needed = [dict(type="mmrot_ops.EpochSeedHook"), dict(type="SyncBuffersHook")]
    cfg.custom_hooks = hooks + [
        hook for hook in needed if config_files.type_of(hook) not in map(config_files.type_of, hooks)
    ]
    return 0 if checkpoint is None else checkpoint["meta"]["iter"]


def _report(runner: Runner, folder: Path) -> None:
    if isinstance(loop := runner.val_loop, SceneValLoop):
        runner.model.eval()
        dataset, pictures = loop.dataloader.dataset, []
        for index in np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(int)).tolist():
            item = dataset.get_data_info(index)
            image = read_image(Path(item["img_path"]))[:2048, :2048]
            found = loop.tiled(image)
            pictures.append((item["file_name"], draw(image, found[found.scores >= 0.3], 512)))
        write_image(folder / "val_predictions.png", contact_sheet(pictures))
        runner.logger.info(f"Detections on validation images: {folder / 'val_predictions.png'}")
    if (checkpoint := last_whole_checkpoint(folder)) is not None:
        runner.logger.info(f"Checkpoint: {checkpoint}")
