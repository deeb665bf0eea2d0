"""Reads a config's `tiling`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from mmengine.config import Config

from ..config_files import datasets_of, test_pipeline, type_of
from ..errors import InputError
from .labels import Label
from .tiling import Tiling, choose_scale

_TILING_KEYS = [field.name for field in fields(Tiling)]


def resize_side(cfg: Config) -> int | None:
    """The side of the images that the config was written for: what its `Resize` makes, if it has one."""
    training = [dataset.get("pipeline", []) for dataset in datasets_of(cfg.get("train_dataloader"))]
    steps = (step for pipeline in (test_pipeline(cfg), *training) for step in pipeline)
    return next((int(np.max(s["scale"])) for s in steps if type_of(s) == "Resize" and s.get("scale")), None)


def fill_tiling(given: Any, side: int | None, labels: Sequence[Label] | None) -> dict[str, Any] | None:
    """Fill in what a `tiling` leaves out. The labels of training decide an "auto" scale."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not given.keys() <= set(_TILING_KEYS):
        raise InputError(f"tiling must be None, or hold only {', '.join(_TILING_KEYS)}, but is {given}")
    tiling = {"size": side or Tiling.size, "scale": 1.0, **given}
    if isinstance(tiling["size"], int):
        tiling.setdefault("overlap", tiling["size"] * Tiling.overlap // Tiling.size)
    if tiling["scale"] == "auto":
        if labels is None:
            raise InputError(
                "The checkpoint does not say its scale. Give it with `--cfg-options tiling.scale=1`"
            )
        tiling["scale"] = choose_scale([label.corners for label in labels], [label.name for label in labels])
    return Tiling(**tiling).as_config()
