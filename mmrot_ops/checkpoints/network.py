"""Settles which network is built, where a checkpoint and a config each describe one."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from ..config_files import is_own, type_of
from ..errors import InputError, notify
from ..open_settings import inherit, open_settings
from .fitting import load_weights
from .heads import class_heads, set_class_count
from .known_types import unknown_types
from .record import stored_detector

_SHOWN = 12
_SETTINGS = ("test_cfg", "train_cfg")
_NO_EFFECT = ("_scope_", "init_cfg", "pretrained", "train_cfg")
_EXTRACTORS = ("PyramidRoIExtractor", "RotatedSingleRoIExtractor", "SingleRoIExtractor")


def adopt_network(cfg: Config, checkpoint: Mapping[str, Any], options: Mapping[str, Any] | None) -> bool:
    """Make `cfg.model` the checkpoint's, and say which keys that changes. Return whether it has one to use.

    These stay as they are: what `options` set, an equal fused type, and the `test_cfg` and `train_cfg` of the
    user's own config file.
    """
    if (stored := stored_detector(checkpoint)) is None:
        return False
    inherit(cfg, open_settings(cfg, options or {}), stored)
    given = copy.deepcopy(cfg.model)
    if head := next(class_heads(stored["model"]), None):
        set_class_count(given, head["num_classes"])
    unknown = unknown_types(stored)
    model = _keep_fused(stored["model"], given)
    if is_own(cfg) and not any(key.endswith(".type") for key in differences(model, given, "model")):
        model.update({key: given[key] for key in _SETTINGS if given.get(key) is not None})
    model = _with_options(model, options)

    changed = listed(list(differences(model, given, "model")))
    if unknown:
        if changed:
            notify(
                f"The config's network is used, because the checkpoint's names {', '.join(unknown)}, which "
                f"only a config may. They differ in {changed}"
            )
        return False
    # Other programs' files may hold a config from a version of mmdet that took other arguments.
    if (
        changed
        and "mmrot_ops" not in checkpoint["meta"]
        and misfit(model, stored["default_scope"], checkpoint)
    ):
        notify("The config's network is used, because the checkpoint's own config cannot be built")
        return False
    if changed:
        notify(f"The checkpoint's network is used. The config's differs in {changed}")
    cfg.model, cfg.default_scope = model, stored["default_scope"]
    return True


def listed(keys: list[str]) -> str:
    return ", ".join(keys[:_SHOWN]) + (f" and {len(keys) - _SHOWN} more" if len(keys) > _SHOWN else "")


def differences(first: Any, second: Any, path: str) -> Iterator[str]:
    """The dotted keys at which two nodes would build different things."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        if type_of(first) != type_of(second):
            yield f"{path}.type"
            return
        for key in dict.fromkeys([*first, *second]):
            if key not in ("type", *_NO_EFFECT):
                yield from differences(first.get(key), second.get(key), f"{path}.{key}")
    elif isinstance(first, list | tuple) and isinstance(second, list | tuple) and len(first) == len(second):
        inner = [key for i in range(len(first)) for key in differences(first[i], second[i], f"{path}.{i}")]
        yield from inner if not inner or isinstance(first[0], Mapping) else [path]
    elif first != second:
        yield path


def _keep_fused(stored: Any, given: Any) -> Any:
    """A copy of `stored` with `given`'s type wherever the two are twins that compute the same."""
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        merged = {key: _keep_fused(child, given.get(key)) for key, child in stored.items()}
        short, long = sorted((type_of(stored), type_of(given)), key=len)
        if long == f"Fused{short}" or (_EXTRACTORS[0] in (short, long) and {short, long} <= {*_EXTRACTORS}):
            merged["type"] = given["type"]
        return merged
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        return list(map(_keep_fused, stored, given))
    return copy.deepcopy(stored)


def _with_options(model: dict[str, Any], options: Mapping[str, Any] | None) -> Any:
    holder = Config({"model": model})
    changes = {
        key: copy.deepcopy(value)
        for key, value in (options or {}).items()
        if key.split(".")[0] == "model" and "init_cfg" not in key.split(".")
    }
    try:
        holder.merge_from_dict(changes)
    except (KeyError, TypeError) as error:
        raise InputError(f"--cfg-options does not fit the checkpoint's network: {error}") from error
    return holder.model


def misfit(model: Any, scope: str | None, checkpoint: Mapping[str, Any], source: Any = "") -> str | None:
    """Why a network cannot be built and given the checkpoint's weights, if it cannot."""
    try:
        with DefaultScope.overwrite_default_scope(scope):
            load_weights(MODELS.build(copy.deepcopy(model)), checkpoint, source)
    except InputError as error:
        return str(error)
    except Exception as error:  # A constructor objects to its arguments in any number of ways.
        return f"{source}: {type(error).__name__}: {error}"
    return None
