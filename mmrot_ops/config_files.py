"""Finds and reads config files, and looks into their nodes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from .errors import InputError

SHIPPED = Path(__file__).parent / "configs"
IMAGE_LOADERS = ("LoadImageFromFile", "LoadTile")


def find(name: str | os.PathLike) -> Path:
    """A config file, or the shipped config of that name."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.stem: path for path in sorted(SHIPPED.rglob("*.py")) if not path.name.startswith("_")}
    shipped = {stem: path for stem, path in shipped.items() if path.parent.name != "_base_"}
    stem = os.fspath(name).removesuffix(".py")
    if stem not in shipped:
        raise InputError("\n  ".join([f"{name}: no such config file. The shipped configs are:", *shipped]))
    return shipped[stem]


def load(name: str | os.PathLike, options: Mapping[str, Any] | None = None) -> Config:
    cfg = Config.fromfile(str(find(name)))
    # The runner prints the config five times and once per checkpoint, and yapf takes half a second each time.
    object.__setattr__(cfg, "_format_python_code", False)
    cfg.merge_from_dict(dict(options or {}))
    return cfg


def type_of(node: Mapping[str, Any]) -> str:
    """A config node's type, without its scope."""
    kind = node.get("type", "")
    return kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__


def dataset_of(dataloader: ConfigDict) -> ConfigDict:
    """The dataset inside any wrappers, such as `RepeatDataset`; of several, the first."""
    node = dataloader
    while "dataset" in node or "datasets" in node:
        node = node.dataset if "dataset" in node else node.datasets[0]
    return node


def image_steps(pipeline: Sequence[dict], tiled: bool) -> list[dict]:
    """The steps of a test pipeline that change the pixels. Tiles come at their scale, and skip `Resize`."""
    others = (*IMAGE_LOADERS, "LoadAnnotations", "ConvertBoxType", "ConvertMask2BoxType", "PackDetInputs")
    return [
        step for step in pipeline if type_of(step) not in others and not (tiled and type_of(step) == "Resize")
    ]
