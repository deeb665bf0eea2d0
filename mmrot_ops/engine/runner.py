"""mmengine's runner, with safe and atomic checkpoints, and DDP on CPUs."""

import copy
import itertools
import logging
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.runner import Runner as StockRunner
from torch import nn

from .. import __version__
from ..errors import InputError
from .checkpoint import FORMAT, classes_of, load_weights, read_checkpoint, safe_loading
from .config import set_class_count
from .detector import use_channels_last
from .pretrained import checked_pretrained_weights
from .work_dir import written_whole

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


class Runner(StockRunner):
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
        at_home = Path(self.cfg.filename).resolve().parent == Path(self.work_dir).resolve()
        if self._train_loop is not None and not at_home:
            super().dump_config()

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.cfg.get("channels_last"):
            use_channels_last(model)
        if self.distributed and get_device() == "cpu":
            unused = self.cfg.get("find_unused_parameters", False)
            model = revert_sync_batchnorm(model)  # It runs only on accelerators.
            return MMDistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=unused)
        return super().wrap_model(model_wrapper_cfg, model)

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def _init_model_weights(self) -> None:
        if self._load_from is not None:
            # A checkpoint is about to replace them, so pretrained weights need not be within reach.
            for module in self.bare_model.modules():
                if (
                    isinstance(getattr(module, "init_cfg", None), dict)
                    and module.init_cfg.get("type") == "Pretrained"
                ):
                    module.init_cfg = None
        with safe_loading(), checked_pretrained_weights(self.bare_model):
            super()._init_model_weights()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        if self._resume:
            if not {"optimizer", "message_hub"} <= checkpoint.keys():
                raise InputError(
                    f"{filename}: holds no optimizer state to resume. To start a new run from its weights, "
                    f"use `--cfg-options load_from={filename}`"
                )
            _make_plain(checkpoint)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        fine_tuning = not self._resume and self._train_loop is not None
        load_weights(
            self.bare_model, checkpoint, filename, self._stale_layers(checkpoint) if fine_tuning else ()
        )
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    def _stale_layers(self, checkpoint: dict) -> list[str]:
        """The tensors with a row per class, if the checkpoint was trained on other classes."""
        old, new = classes_of(checkpoint), tuple(self.train_dataloader.dataset.metainfo["classes"])
        if old == new:
            return []
        model_cfg = copy.deepcopy(self.cfg.model)
        set_class_count(model_cfg, len(new) + 1)
        with torch.random.fork_rng(devices=[]):
            wider = MODELS.build(model_cfg).state_dict()
        own, saved = self.bare_model.state_dict(), checkpoint["state_dict"]
        layers = [key for key in own if torch.is_tensor(own[key]) and own[key].shape != wider[key].shape]
        if old is None and all(key in saved and saved[key].shape == own[key].shape for key in layers):
            return []
        self.logger.warning(
            f"The checkpoint was trained on other classes ({', '.join(old or ['unnamed'])}), "
            f"so the class layers start afresh: {', '.join(layers)}"
        )
        return layers

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not dist.is_main_process():
            return
        ours = {"format": FORMAT, "version": __version__}
        if "tiling" in self.cfg:
            ours["tiling"] = None if self.cfg.tiling is None else dict(self.cfg.tiling)
        kwargs["meta"] = {**(kwargs.get("meta") or {}), "mmrot_ops": ours}
        Path(out_dir).mkdir(parents=True, exist_ok=True)
        with written_whole(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_save_checkpoint":
            _make_plain(kwargs["checkpoint"])


def _make_plain(checkpoint: dict) -> None:
    """Drop the logged curves and unwrap numpy's numbers, so that a plain `torch.load` opens the file."""
    hub = checkpoint["message_hub"]
    hub["log_scalars"] = {}
    for values in (hub["runtime_info"], checkpoint["meta"]):
        values.update({key: value.item() for key, value in values.items() if isinstance(value, np.generic)})
    hub["resumed_keys"] = {
        key: kept for key, kept in hub["resumed_keys"].items() if key in hub["runtime_info"]
    }
