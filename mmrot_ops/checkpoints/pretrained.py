"""Lets a model initialise itself from pretrained weights, safely and only if they fit."""

import contextlib
import copy
import tempfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import print_log
from torch import nn

from ..errors import InputError
from .reading import check_finite
from .sources import read_source


@contextlib.contextmanager
def plain_copy(source: str) -> Iterator[str]:
    """Yield a file of the source's tensors alone, because models open their weights with no guard."""
    tensors = _tensors_in(read_source(source, pretrained=True), source)
    if not tensors:
        raise InputError(f"{source}: holds no model weights")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, Path(source).stem + ".pth")
        torch.save(tensors, path)
        del tensors
        print_log(f"Pretrained weights: {source}", "current")
        yield str(path)


def _tensors_in(node: Any, source: str) -> dict[str, Any]:
    if not isinstance(node, dict):
        return {}
    if "state_dict" in node:
        node = {"state_dict": node["state_dict"]}
    check_finite(node, source)
    parts = {key: part if torch.is_tensor(part) else _tensors_in(part, source) for key, part in node.items()}
    return {key: part for key, part in parts.items() if torch.is_tensor(part) or part}


@contextlib.contextmanager
def checked_pretrained_weights(model: nn.Module, replaced: Collection[str] = ()) -> Iterator[None]:
    """While the model initialises itself, feed it plain copies, and refuse weights of some other network.

    `replaced` are the keys that a checkpoint is about to fill. Their modules need no pretrained weights.
    """
    with contextlib.ExitStack() as stack:
        for name, module in model.named_modules():
            given = getattr(module, "init_cfg", None)
            entries: list[Any] = copy.deepcopy(list(given) if isinstance(given, list | tuple) else [given])
            if not (pretrained := list(filter(_is_pretrained, entries))):
                continue
            path = None
            if any(key.startswith(f"{name}." if name else "") for key in replaced):
                entries = [entry for entry in entries if not _is_pretrained(entry)]
            else:
                for entry in pretrained:
                    check = partial(_check_fit, name, entry["checkpoint"])
                    stack.enter_context(module.register_load_state_dict_pre_hook(check))
                    path = entry["checkpoint"] = stack.enter_context(plain_copy(entry["checkpoint"]))
            _swap(stack, module, "init_cfg", entries if len(entries) > 1 else next(iter(entries), None))
            if isinstance(getattr(module, "pretrained", None), str):  # DetectoRS's backbone loads this.
                _swap(stack, module, "pretrained", path)
        yield


def _is_pretrained(entry: Any) -> bool:
    # Swin and PVT load any `checkpoint`, whatever the type.
    return isinstance(entry, Mapping) and isinstance(entry.get("checkpoint"), str)


def _swap(stack: contextlib.ExitStack, module: nn.Module, name: str, value: Any) -> None:
    stack.callback(setattr, module, name, getattr(module, name))
    setattr(module, name, value)


def _check_fit(name: str, source: str, module: nn.Module, weights: dict, prefix: str, *_: Any) -> None:
    parameters = dict(module.named_parameters())
    found = {key: weights[prefix + key] for key in parameters if prefix + key in weights}
    misshapen = [key for key, tensor in found.items() if tensor.shape != parameters[key].shape]
    # A backbone may add a few layers to the network that it starts from, such as deformable offsets.
    if misshapen or len(found) < len(parameters) / 2:
        raise InputError(
            f"{source}: these pretrained weights do not fit model.{name}: {len(found)} of its "
            f"{len(parameters)} tensors are there, and {len(misshapen)} of those have another shape"
        )
    # The classifier, and the stages that a short backbone leaves off, are no cause for a warning.
    parts = {key.split(".")[0] for key in module.state_dict()}
    for key in [key for key in weights if key.startswith(prefix)]:
        if key.removeprefix(prefix).split(".")[0] not in parts:
            del weights[key]
