"""Reads a config's `tiling`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from mmengine.config import Config

from ..config_files import dataset_of, type_of
from ..errors import InputError
from .tiling import Tiling, choose_scale

_TILING_KEYS = {"size", "overlap", "scale"}


def complete_tiling(cfg: Config, corners: np.ndarray | None) -> dict[str, Any] | None:
    """Fill in what the config leaves out. A stock config's tile is what its `Resize` would make."""
    given = cfg.get("tiling", {})
    if given is None:
        return None
    if not isinstance(given, Mapping) or not given.keys() <= _TILING_KEYS:
        raise InputError(f"tiling must be None, or hold size, overlap and scale, but is {given}")
    steps = dataset_of(cfg.test_dataloader).pipeline
    resize = next(
        (step["scale"] for step in steps if type_of(step) == "Resize" and step.get("scale")), Tiling.size
    )
    tiling = {"size": int(np.max(resize)), "scale": 1.0, **given}
    if isinstance(tiling["size"], int):
        tiling.setdefault("overlap", tiling["size"] * Tiling.overlap // Tiling.size)
    if tiling["scale"] == "auto":
        if corners is None:
            raise InputError(
                "The checkpoint does not say its scale. Give it with `--cfg-options tiling.scale=1`"
            )
        tiling["scale"] = choose_scale(corners)
    return asdict(Tiling(**tiling))
