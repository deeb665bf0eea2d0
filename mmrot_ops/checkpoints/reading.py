"""Reads a checkpoint, and refuses one that is damaged."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..errors import InputError
from .record import FORMAT
from .sources import read_source
from .unpickling import Inert

OLD_CONFIG = "mmcv_config"
"""The key in "meta" that gets the config text of a file that mmcv 1.x's runner wrote."""


def read_checkpoint(source: str | os.PathLike) -> dict[str, Any]:
    """Return a checkpoint from a file or an address, with a "state_dict" and a dict as "meta" in it."""
    source = os.fspath(source)
    contents = read_source(source)
    if not isinstance(contents, dict) or "state_dict" not in contents:
        contents = {"state_dict": contents}
    if not isinstance(contents.get("meta"), dict):
        contents["meta"] = {}
    weights, meta = contents["state_dict"], contents["meta"]
    if not isinstance(weights, dict) or not any(map(torch.is_tensor, weights.values())):
        raise InputError(f"{source}: holds no model weights")
    if "config" in meta:  # On resuming, mmengine would run the text under this key as Python.
        meta[OLD_CONFIG] = meta.pop("config")
    record = meta.get("mmrot_ops", {})
    if not isinstance(record, dict) or not isinstance(record.get("format", FORMAT), int):
        raise InputError(f"{source}: its meta.mmrot_ops is damaged")
    if record.get("format", FORMAT) > FORMAT:
        raise InputError(f"{source}: written by mmrot_ops {record.get('version')}; upgrade to read it")
    check_finite(weights, source)
    nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
    drop_scheduler_functions(contents)
    return contents


def check_finite(weights: Mapping[str, Any], source: str) -> None:
    spoilt = [key for key, value in weights.items() if torch.is_tensor(value) and not value.isfinite().all()]
    if spoilt:
        raise InputError(
            f"{source}: {len(spoilt)} of its tensors hold values that are not finite, such as {spoilt[0]}. "
            "The file is damaged, or its training diverged"
        )


def drop_scheduler_functions(checkpoint: Mapping[str, Any]) -> None:
    """OneCycleLR's state holds its annealing function. A scheduler that is built anew has its own."""
    groups = checkpoint.get("param_schedulers") or []
    for states in groups.values() if isinstance(groups, dict) else [groups]:
        for state in states:
            for key in [key for key, value in state.items() if callable(value) or isinstance(value, Inert)]:
                del state[key]
