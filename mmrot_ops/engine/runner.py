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
from mmengine.registry import RUNNERS
from mmengine.runner import Runner as StockRunner
from torch import nn

from ..config_files import text_of
from ..errors import InputError, notify
from ..files import written_whole
from ..inference.detector import use_channels_last
from .checkpointing import CheckpointingRunner
from .resuming import changes_of_schedule
from .schedule import Schedule

# What mmengine says about its own internals on every run, and no user can act on.
_NOISE = (
    '"FileClient" will be',
    '"HardDiskBackend" is the alias',
    "Failed to search registry with scope",
    "Exp name:",
    "load model from: ",
    "Loads checkpoint by local backend",
    "paramwise_options --",
    " is skipped since its requires_grad",
    " is duplicate. It is skipped since",
)
_SAVED = "# The config as `mmrot-ops train` ran it. Another run in this folder replaces this file.\n"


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


def build_runner(cfg: Config) -> "Runner":
    """Our runner. A config's `runner_type` is laid over it, so that the changes of both hold."""
    kind = name = cfg.get("runner_type") or StockRunner
    if isinstance(name, str):
        with RUNNERS.switch_scope_and_registry(cfg.get("default_scope")) as runners:
            kind = runners.get(name)
    if not (isinstance(kind, type) and issubclass(kind, StockRunner)):
        raise InputError(f"runner_type={name!r} names no subclass of mmengine's Runner that is registered")
    combined: Any = Runner if issubclass(Runner, kind) else type(kind.__name__, (kind, Runner), {})
    return combined.from_cfg(cfg)


class Runner(CheckpointingRunner):
    """Also keeps the console readable: the config, environment and hooks are listed in the log file alone."""

    _numbers = itertools.count(1)
    more_meta: dict[str, Any] | None = None
    """What else each checkpoint's `meta` is to hold."""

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
        self._console.addFilter(lambda record: not any(part in record.getMessage() for part in _NOISE))
        return logger

    def build_model(self, model: Any) -> nn.Module:
        """The console is to show what is fused."""
        muted = self._console.level
        self._console.setLevel(self._console_level)
        built = super().build_model(model)
        self._console.setLevel(muted)
        return built

    def dump_config(self) -> None:
        if self._train_loop is None or not dist.is_main_process():  # A test's would replace training's.
            return
        source = Path(self.cfg.filename)
        path = Path(self.work_dir, source.name)
        ours = not path.exists() or (
            path.read_bytes().startswith(_SAVED.encode()) and not path.samefile(source)
        )
        if not ours:
            path = Path(self.log_dir, source.name)
            notify(f"{source.name} in the work dir stays as it is. This run's config is {path}")
        with written_whole(path) as partial:
            header = "" if path.suffix == ".json" else _SAVED
            partial.write_text(header + text_of(self.cfg), encoding="utf-8")

    def save_checkpoint(self, *args: Any, meta: dict | None = None, **kwargs: Any) -> None:
        super().save_checkpoint(*args, meta={**(meta or {}), **(self.more_meta or {})}, **kwargs)

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> dict:
        checkpoint = super().load_checkpoint(*args, **kwargs)
        if self._resume:
            steps = checkpoint["message_hub"]["runtime_info"].get("max_iters")
            longer = [] if steps in (None, self.max_iters) else [f"{self.max_iters} steps (was {steps})"]
            self._new_schedule = longer + changes_of_schedule(self.cfg, checkpoint)
        return checkpoint

    def resume(self, *args: Any, **kwargs: Any) -> None:
        schedule = Schedule(self)
        super().resume(*args, **kwargs)
        if self._new_schedule:
            schedule.replay()
            heading = "The learning rate goes on as if the run had always had these settings:"
            self.logger.warning("\n  ".join([heading, *self._new_schedule]))
            if schedule.has_ended():
                self.logger.warning(
                    "Every scheduler has passed its `end`, so the learning rate stays at its last value. "
                    "To train at a higher one, lengthen `param_scheduler` too"
                )

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.cfg.get("channels_last"):
            use_channels_last(model)
        if self.distributed and get_device() == "cpu":
            unused = self.cfg.get("find_unused_parameters", False)
            model = revert_sync_batchnorm(model)  # It runs only on accelerators.
            return MMDistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=unused)
        return super().wrap_model(model_wrapper_cfg, model)
