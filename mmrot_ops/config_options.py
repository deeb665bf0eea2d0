"""Merges `--cfg-options` into a config, and tells of the keys that may be mistakes."""

import copy
import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config

from .errors import InputError, notify

# The top-level keys that mmengine's runner and our commands read. Any other is a variable of the file.
_READ = """
    model work_dir load_from resume launcher experiment_name default_scope custom_imports runner_type
    train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg val_evaluator test_evaluator
    optim_wrapper param_scheduler auto_scale_lr default_hooks custom_hooks data_preprocessor visualizer
    env_cfg log_processor log_level randomness tta_model tta_pipeline
    compile sync_bn model_wrapper_cfg find_unused_parameters activation_checkpointing efficient_conv_bn_eval
    tiling recipe bands fuse label_options channels_last generated_data
""".split()  # noqa: SIM905
# These hold arguments, as a node with a `type` does. A wrong one fails, unless the callee takes any.
_CALLED = ("tiling", "label_options", "generated_data", "randomness", "_dataloader")
_OFTEN_ADDED = ("metainfo.classes", "filter_cfg.filter_empty_gt", "crops.size", "crops.count")


def merge_options(cfg: Config, options: Mapping[str, Any] | None) -> None:
    """No key is refused for being new: mmdet has many optional ones, and a user's hook may read any."""
    options = copy.deepcopy(dict(options or {}))
    places = list(_places(cfg.to_dict()))
    try:
        cfg.merge_from_dict(options)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"--cfg-options do not fit {cfg.filename or 'the checkpoint'}: {error}") from error
    for key in options:
        if doubt := _doubt(key, places):
            meant = _meant(key, places)
            notify(f"`--cfg-options {key}` {doubt}." + (f" Did you mean {meant}?" if meant else ""))


def _doubt(key: str, places: list[str]) -> str | None:
    top, parent = key.partition(".")[0], key.rpartition(".")[0]
    if top not in _READ:
        cause = "is a variable whose value the config has already used" if top in places else "is no setting"
        return f"has no effect, unless your own code reads it: {top} {cause}"
    if key in places or not parent or key.endswith(_OFTEN_ADDED):
        return None
    if (f"{parent}.type" in places or parent.endswith(_CALLED)) and not _respelled(key, places):
        return None
    return "adds a key that the config does not have. If it is mistyped, it has no effect"


def _meant(key: str, places: list[str]) -> str:
    """The settings of the same name that lie deeper, or else one that is spelled much like this."""
    parts = key.split(".")
    settings = [place for place in places if place.partition(".")[0] in _READ]
    deeper = [
        place for place in settings if place.endswith(f".{parts[-1]}") and {*parts} <= {*place.split(".")}
    ]
    return " or ".join(deeper[:3]) or _respelled(key, [*_READ, *settings])


def _respelled(key: str, places: list[str]) -> str:
    """The key, with its first unknown part swapped for a similar name that the config has there, if any."""
    parts = key.split(".")
    for depth, part in enumerate(parts):
        names = [other[-1] for place in places if (other := place.split("."))[:-1] == parts[:depth]]
        if part not in names:
            similar = difflib.get_close_matches(part, names, n=1, cutoff=0.8)
            return ".".join([*parts[:depth], *similar, *parts[depth + 1 :]]) if similar else ""
    return ""


def _places(value: Any, prefix: str = "") -> Iterator[str]:
    """Each dotted key in a part of a config."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for name, child in children:
        yield f"{prefix}{name}"
        yield from _places(child, f"{prefix}{name}.")
