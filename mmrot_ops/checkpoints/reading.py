"""Reads checkpoints without running code from them."""

import contextlib
import os
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.runner.checkpoint import CheckpointLoader
from torch import nn

from ..errors import InputError

FORMAT = 1
"""The version of `meta["mmrot_ops"]`. Raise it when older code could misread a checkpoint."""

_FORCE_SAFE = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


class _Inert:
    """Stands in for the training curves that mmengine pickles into a checkpoint, and for their parts."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        pass


def _numpy_scalar(dtype: _Inert, data: bytes) -> Any:
    return np.frombuffer(data, dtype.args[0])[0].item() if re.fullmatch(r"[biuf]\d", dtype.args[0]) else None


_STAND_INS: list[Any] = [
    (_Inert, "builtins.getattr"),
    (_Inert, "mmengine.logging.history_buffer.HistoryBuffer"),
    (OrderedDict, "mmengine.config.config.ConfigDict"),
    (OrderedDict, "mmcv.utils.config.ConfigDict"),
    *((_Inert, f"numpy.{name}") for name in ("ndarray", "dtype")),
    *((_Inert, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_numpy_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


@contextlib.contextmanager
def safe_loading() -> Iterator[None]:
    """Hold every `torch.load` to tensors and plain data, mmengine's `weights_only=False` calls included."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.serialization.safe_globals(_STAND_INS))
        stack.callback(_set_variable, _FORCE_SAFE, os.environ.get(_FORCE_SAFE))
        _set_variable(_FORCE_SAFE, "1")
        try:
            yield
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL (\S+)", str(error))
            if named is None:
                raise InputError("the file of weights is damaged, or is not a PyTorch checkpoint") from error
            raise InputError(
                f"the file of weights refers to `{named[1]}`, and loading that could run code. "
                "If you trust the file, save its state_dict alone and load that"
            ) from error


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def read_checkpoint(source: str | os.PathLike) -> dict[str, Any]:
    """Return a checkpoint from a file or any of mmengine's addresses, with "state_dict" and "meta" in it."""
    source = os.path.expanduser(source)
    if "://" not in source and not os.path.isfile(source):
        raise InputError(f"{source}: no such checkpoint file")
    try:
        with safe_loading():
            contents = CheckpointLoader.load_checkpoint(source, map_location="cpu", logger="silent")
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except Exception as error:  # A damaged pickle fails in any number of ways.
        raise InputError(f"{source}: cannot be read as a checkpoint ({error!r})") from error

    if not isinstance(contents, dict) or "state_dict" not in contents:
        contents = {"state_dict": contents}
    weights, meta = contents["state_dict"], contents.setdefault("meta", {})
    if not isinstance(weights, dict) or not any(
        isinstance(value, torch.Tensor) for value in weights.values()
    ):
        raise InputError(f"{source}: holds no model weights")
    meta.pop("config", None)  # On resuming, mmengine would run this text as Python.
    if meta.get("mmrot_ops", {}).get("format", FORMAT) > FORMAT:
        raise InputError(f"{source}: written by mmrot_ops {meta['mmrot_ops']['version']}; upgrade to read it")
    nn.modules.utils.consume_prefix_in_state_dict_if_present(weights, "module.")
    return contents
