"""Which settings of a config with `recipe = True` the user has left for the labels to decide."""

import ast
import copy
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.fileio import load as load_data

from . import config_files

_RPN, _EXTRACTOR = "model.rpn_head.anchor_generator", "model.roi_head.bbox_roi_extractor"
LEVELS = (
    "model.backbone.out_indices",
    "model.neck.in_channels",
    "model.neck.num_outs",
    f"{_RPN}.strides",
    f"{_EXTRACTOR}.featmap_strides",
)
"""These must agree, so they are open together or not at all."""
NETWORK = (*LEVELS, f"{_EXTRACTOR}.finest_scale", f"{_RPN}.scales", f"{_RPN}.ratios")
CAPACITY = (
    *(
        f"model.{stage}.{key}"
        for stage in ("train_cfg.rpn_proposal", "test_cfg.rpn")
        for key in ("nms_pre", "max_per_img")
    ),
    "model.train_cfg.rpn.sampler.num",
    "model.train_cfg.rcnn.sampler.num",
    "model.test_cfg.rcnn.max_per_img",
)
TILES = ("tiling.size", "tiling.overlap", "tiling.halvings", "tiling.mirrors")
STEPS = (
    "train_dataloader.batch_size",
    "train_dataloader.dataset.crops.size",
    "train_dataloader.dataset.crops.count",
)
PRECISION, MIXED_ON_CPUS = "optim_wrapper.type", "mmrot_ops.CPUAmpOptimWrapper"
_ALL = (*TILES, *NETWORK, *CAPACITY, *STEPS, PRECISION)
# What the levels take for granted.
_SHAPES = ("backbone.type", "backbone.num_stages", "backbone.strides", "neck.type", "neck.start_level")


def value_at(cfg: Any, key: str) -> Any:
    """The value of a dotted key, or None."""
    for name in key.split("."):
        cfg = cfg.get(name) if isinstance(cfg, Mapping | Config) else None
    return list(cfg) if isinstance(cfg, tuple) else cfg


def open_settings(cfg: Config, options: Collection[str]) -> list[str]:
    """Those that are as `quickstart` has them, and that neither `options` nor a file of the user's names."""
    if not cfg.get("recipe") or "OrientedRPNHead" not in str(value_at(cfg, "model.rpn_head.type")):
        return []
    written = {*options, *(_written_in(cfg.filename) if cfg.filename else ())}

    def is_open(key: str) -> bool:
        named = any(f"{key}.".startswith(f"{name}.") for name in written)
        return not named and value_at(cfg, key) == value_at(_quickstart(), key)

    keys = list(filter(is_open, _ALL))
    if PRECISION in keys and not _kinds(cfg.model) <= _kinds(_quickstart().model):
        keys.remove(PRECISION)  # Another part may not bear bfloat16.
    shapes = (f"model.{key}" for key in _SHAPES)
    if set(LEVELS) <= set(keys) and all(value_at(cfg, k) == value_at(_quickstart(), k) for k in shapes):
        return keys
    return [key for key in keys if key not in LEVELS]


def inherit(cfg: Config, keys: Collection[str], stored: Mapping[str, Any]) -> None:
    """Give these settings the values that an earlier run had, where it had any."""
    values = {key: copy.deepcopy(value_at(stored, key)) for key in keys}
    # mmengine would import any name, and the run may be a stranger's.
    if values.get(PRECISION) != MIXED_ON_CPUS:
        values.pop(PRECISION, None)
    cfg.merge_from_dict({key: value for key, value in values.items() if value is not None})


def _kinds(model: Any) -> set[str]:
    return set(map(config_files.type_of, config_files.nodes(model))) - {""}


@cache
def _quickstart() -> Config:
    return config_files.load(config_files.SHIPPED / "quickstart.py")


def _written_in(file: str) -> Iterator[str]:
    """The dotted keys that a file and its bases assign, down to the file that turns the recipe on.

    That one is `quickstart` or a copy of it, and its values are only a starting point.
    """
    path = Path(file)
    if not path.is_file() or ".mim" in path.parts:
        return
    source = path.read_bytes() if path.suffix == ".py" else "\n".join(_as_python(load_data(file)))
    keys = [
        key
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Assign)
        for target in node.targets
        for key in _keys(ast.unparse(target).removeprefix("_base_."), node.value)
    ]
    if "recipe" not in keys or not all(key in keys for key in LEVELS):
        yield from keys
        for base in Config._get_base_files(file):
            yield from _written_in(Config._get_cfg_path(base, file)[0])


def _as_python(data: Mapping[str, Any]) -> Iterator[str]:
    return (f"{key} = {value!r}" for key, value in data.items() if key.isidentifier())


def _keys(prefix: str, value: ast.expr) -> Iterator[str]:
    if isinstance(value, ast.Dict):
        items = [
            (getattr(key, "value", None), item) for key, item in zip(value.keys, value.values, strict=True)
        ]
    elif isinstance(value, ast.Call) and ast.unparse(value.func) == "dict":
        items = [(keyword.arg, keyword.value) for keyword in value.keywords]
    else:
        # What a variable holds is unknown, so only a change of value shows that it sets a key below it.
        yield from [prefix] if prefix in (*_ALL, "recipe") else []
        return
    for name, item in items:
        yield from _keys(f"{prefix}.{name}", item)
