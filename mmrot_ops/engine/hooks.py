"""Hooks that let a killed run go on as if nothing had happened, and stop one that has gone wrong."""

import math
import random
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ..errors import InputError
from ..files import written_whole
from ..registry import HOOKS
from .work_dir import LAST_CHECKPOINT


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """`CheckpointHook`, but `last_checkpoint` names a whole file at every moment.

    The stock hook deletes the oldest or the best checkpoint before it saves the next,
    and rewrites the name in place.
    """

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if not all(parameter.isfinite().all() for parameter in runner.model.parameters()):
            raise InputError(
                "The last step left some weights not finite, so they are not saved. If training has "
                "diverged, start again with a lower `--cfg-options optim_wrapper.optimizer.lr=...`"
            )
        expired = []
        if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
            if len(self.keep_ckpt_ids) == self.max_keep_ckpts:
                expired.append(self.keep_ckpt_ids[0])
            self.keep_ckpt_ids.append(step)
            runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
        name = self.filename_tmpl.format(step)
        self.last_ckpt = str(Path(self.out_dir, name))
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
            by_epoch=self.by_epoch,
            **self.args,
        )
        if is_main_process():
            with written_whole(Path(runner.work_dir, LAST_CHECKPOINT)) as partial:
                partial.write_text(self.last_ckpt)
            for old in expired:
                Path(self.out_dir, self.filename_tmpl.format(old)).unlink(missing_ok=True)

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        if not self.save_best:
            return
        if unknown := [key for key in self.key_indicators if key not in (*metrics, "auto")]:
            raise InputError(f"save_best names {', '.join(unknown)}, but the scores are {', '.join(metrics)}")
        # The stock method removes what these name. After resuming, they may name files in another folder.
        self.best_ckpt_path, self.best_ckpt_path_dict = None, dict.fromkeys(self.key_indicators)
        before = self._best_names(runner)
        super()._save_best_checkpoint(runner, metrics)
        after = self._best_names(runner)
        if is_main_process():
            for name in set(before.values()) - set(after.values()):
                if name.startswith("best_"):
                    Path(self.out_dir, name).unlink(missing_ok=True)
        # `published_keys` reads them after training.
        paths = {key: str(Path(self.out_dir, name)) for key, name in after.items()}
        self.best_ckpt_path = paths.pop("best_ckpt", None)
        self.best_ckpt_path_dict = {key.removeprefix("best_ckpt_"): path for key, path in paths.items()}

    @staticmethod
    def _best_names(runner: Runner) -> dict[str, str]:
        known = runner.message_hub.runtime_info
        return {key: Path(path).name for key, path in known.items() if key.startswith("best_ckpt")}


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stops training when the loss is not finite, and names the images.

    It reads the number that the logger has fetched from the device already.

    Args:
        patience: For how many steps in a row the loss may overflow under a loss scaler, which skips them.
    """

    def __init__(self, patience: int = 10) -> None:
        self.patience = patience
        self._previous: list[str] = []
        self._causes: deque[str] = deque(maxlen=patience)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        logged = runner.message_hub.log_scalars
        losses = [key for key in outputs or () if "loss" in key and f"train/{key}" in logged]
        bad = [key for key in losses if not math.isfinite(logged[f"train/{key}"].current())]
        samples = data_batch.get("data_samples", []) if isinstance(data_batch, dict) else []
        images = [str(getattr(sample, "img_path", "an image without img_path")) for sample in samples]
        previous, self._previous = self._previous, images
        if not bad:
            self._causes.clear()
            return
        flat = [image for image, sample in zip(images, samples, strict=True) if _has_a_bad_box(sample)]
        if flat:
            cause = f"A box in {', '.join(flat)} has no area or is not finite: correct its label"
        elif previous:
            cause = (
                f"The step before had {', '.join(previous)}. If their pixels and labels are sound, "
                "training has diverged: try a lower `--cfg-options optim_wrapper.optimizer.lr=...`"
            )
        else:
            cause = "No step has been taken yet, so check their pixels and labels, and the starting weights"
        self._causes.append(
            f"Not finite at step {runner.iter + 1}: {', '.join(bad)}, on {', '.join(images)}. {cause}"
        )
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        if scaler is None or not scaler.is_enabled() or len(self._causes) == self.patience:
            raise InputError(self._causes[0])


def _has_a_bad_box(sample: Any) -> bool:
    boxes: Any = getattr(getattr(sample, "gt_instances", None), "bboxes", None)
    if not hasattr(boxes, "areas"):
        return False
    return not bool(boxes.tensor.isfinite().all() and (boxes.areas > 0).all())


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Seeds each epoch from the run's seed, so that a resumed run draws what an unbroken one would."""

    def before_train_epoch(self, runner: Runner) -> None:
        seed = int(np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
