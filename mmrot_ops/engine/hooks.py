"""Hooks that let a killed run go on as if nothing had happened."""

import random
from pathlib import Path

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

    The stock hook deletes the oldest checkpoint before it saves the next, and rewrites the name in place.
    """

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if not all(parameter.isfinite().all() for parameter in runner.model.parameters()):
            raise InputError(
                "Training has diverged: some weights are not finite, so they are not saved. Start again with "
                "a lower `--cfg-options optim_wrapper.optimizer.lr=...`"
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


@HOOKS.register_module()
class EpochSeedHook(Hook):
    """Seeds each epoch from the run's seed, so that a resumed run draws what an unbroken one would."""

    def before_train_epoch(self, runner: Runner) -> None:
        seed = int(np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
