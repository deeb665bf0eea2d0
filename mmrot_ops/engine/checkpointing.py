"""How the runner loads and saves checkpoints."""

import copy
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner as StockRunner
from torch import nn

from ..checkpoints import (
    build_network,
    checked_pretrained_weights,
    classes_of,
    convert_mmrotate0,
    drop_scheduler_functions,
    load_weights,
    make_record,
    read_checkpoint,
    set_class_count,
)
from ..errors import InputError, notify
from ..files import written_whole
from ..models import fuse


class CheckpointingRunner(StockRunner):
    """Reads checkpoints without running code from them, and writes them whole."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._sizes: Counter[tuple[int, int]] = Counter()
        super().__init__(*args, **kwargs)

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def build_model(self, model: Any) -> nn.Module:
        if not isinstance(model, dict):
            return super().build_model(model)
        fine_tuning = self._load_from and not self._resume and self._train_loop is not None
        if fine_tuning and (
            note := convert_mmrotate0(read_checkpoint(self._load_from), model, self._load_from)
        ):
            notify(note)
            self.cfg.model = copy.deepcopy(model)  # which the new checkpoints record
        return build_network(fuse(model) if self.cfg.get("fuse") else model)

    def _init_model_weights(self) -> None:
        # What a checkpoint is about to replace needs no pretrained weights, so they need not be within reach.
        replaced = () if self._load_from is None else tuple(read_checkpoint(self._load_from)["state_dict"])
        with checked_pretrained_weights(self.bare_model, replaced):
            super()._init_model_weights()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        convert_mmrotate0(checkpoint, self.cfg.get("model") or {}, filename)
        if self._resume:
            if not {"optimizer", "message_hub"} <= checkpoint.keys():
                raise InputError(
                    f"{filename}: holds no optimizer state to resume. To start a new run from its weights, "
                    f"use `--cfg-options load_from={filename}`"
                )
            _make_plain(checkpoint)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        fine_tuning = not self._resume and self._train_loop is not None
        stale = self._stale_layers(checkpoint) if fine_tuning else ()
        if new := load_weights(self.bare_model, checkpoint, filename, stale, may_grow=fine_tuning):
            layers = dict.fromkeys(key.rpartition(".")[0] or key for key in new)
            self.logger.warning(
                f"These layers are not in the checkpoint, and start afresh: {', '.join(layers)}"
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
            wider = build_network(model_cfg).state_dict()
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
        kwargs["meta"] = {**(kwargs.get("meta") or {}), "mmrot_ops": make_record(self.cfg, self._sizes)}
        Path(out_dir).mkdir(parents=True, exist_ok=True)
        with written_whole(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train_iter":
            batch = kwargs["data_batch"]
            samples = batch.get("data_samples", ()) if isinstance(batch, dict) else ()
            shapes = (sample.ori_shape for sample in samples if "ori_shape" in sample)
            self._sizes.update((int(shape[0]), int(shape[1])) for shape in shapes)
        elif fn_name == "before_save_checkpoint":
            _make_plain(kwargs["checkpoint"])


def _make_plain(checkpoint: dict) -> None:
    """Drop the logged curves and unwrap numpy's numbers, so that a plain `torch.load` opens the file."""
    drop_scheduler_functions(checkpoint)
    hub = checkpoint["message_hub"]
    hub["log_scalars"] = {}
    for values in (hub["runtime_info"], checkpoint["meta"]):
        values.update({key: value.item() for key, value in values.items() if isinstance(value, np.generic)})
    hub["resumed_keys"] = {
        key: kept for key, kept in hub["resumed_keys"].items() if key in hub["runtime_info"]
    }
