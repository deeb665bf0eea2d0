"""How the runner loads and saves checkpoints."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.model import is_model_wrapper
from mmengine.registry import MODELS
from mmengine.runner import Runner as StockRunner

from .. import __version__
from ..checkpoints import (
    FORMAT,
    checked_pretrained_weights,
    classes_of,
    load_weights,
    read_checkpoint,
    safe_loading,
    set_class_count,
)
from ..errors import InputError
from ..files import written_whole


class CheckpointingRunner(StockRunner):
    """Reads checkpoints without running code from them, and writes them whole."""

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
