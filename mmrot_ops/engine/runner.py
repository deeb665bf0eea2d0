"""mmengine's runner, with a readable console and DDP on CPUs."""

import itertools
import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from ..errors import InputError
from ..inference.detector import use_channels_last
from .checkpointing import CheckpointingRunner

# What mmengine says about its own internals on every run, and no user can act on.
_NOISE = (
    '"FileClient" will be',
    '"HardDiskBackend" is the alias',
    "Failed to search registry with scope",
    "Exp name:",
)


def join_ranks(cfg: Config, launcher: str) -> None:
    """Start the process group ahead of the runner, because the ranks must first agree on a folder."""
    cfg.launcher = launcher
    if launcher == "none":
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("Several processes were started, so add `--launcher pytorch`")
        return
    if launcher == "pytorch" and "RANK" not in os.environ:
        raise InputError("`--launcher pytorch` needs the command to be started by torchrun")
    options = dict(cfg.get("env_cfg", {}).get("dist_cfg", {}))
    if launcher == "pytorch" and get_device() == "cpu":
        # mmengine would select a GPU, and stock configs ask for NCCL.
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=options.get("timeout", 1800)))
    else:
        dist.init_dist(launcher, **options)


def leave_ranks() -> None:
    if dist.is_distributed():
        dist.barrier()
        torch.distributed.destroy_process_group()


class Runner(CheckpointingRunner):
    """Also keeps the console readable: the config, environment and hooks are listed in the log file alone."""

    _numbers = itertools.count(1)

    def __init__(self, *args: Any, cfg: Config, experiment_name: str | None = None, **kwargs: Any) -> None:
        # mmengine finds a run's logger and statistics by its name and the second in which it started,
        # so two quick runs in one process would share them.
        name, number = experiment_name or Path(cfg.filename).stem, next(self._numbers)
        super().__init__(*args, cfg=cfg, experiment_name=f"{name}_{number}" if number > 1 else name, **kwargs)
        self._console.setLevel(self._console_level)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        self._console = logger.handlers[0]
        self._console_level = self._console.level
        self._console.setLevel(max(logging.WARNING, self._console_level))
        self._console.addFilter(lambda record: not record.getMessage().startswith(_NOISE))
        return logger

    def dump_config(self) -> None:
        # In the config's own folder the dump would replace it, and a test's dump would replace training's.
        if (
            self._train_loop is not None
            and Path(self.cfg.filename).resolve().parent != Path(self.work_dir).resolve()
        ):
            super().dump_config()

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.cfg.get("channels_last"):
            use_channels_last(model)
        if self.distributed and get_device() == "cpu":
            unused = self.cfg.get("find_unused_parameters", False)
            model = revert_sync_batchnorm(model)  # It runs only on accelerators.
            return MMDistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=unused)
        return super().wrap_model(model_wrapper_cfg, model)
