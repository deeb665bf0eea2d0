"""Swaps the types in a model's config for their fused twins."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine import print_log
from mmengine import registry as root
from mmengine.config import ConfigDict

from ... import layers
from ...registry import MODELS, TASK_UTILS
from ..assigners.fused_max_iou_assigner import CALCULATORS

# The twins that are not named `Fused` plus the stock name, with the arguments that make them equal to it.
_RENAMED: dict[str, dict[str, str]] = {
    "SingleRoIExtractor": dict(type="PyramidRoIExtractor"),
    "RotatedSingleRoIExtractor": dict(type="PyramidRoIExtractor"),
    "AlignConv": dict(type="OrientedAlignConv"),
    "FRM": dict(type="FeatureRefineModule", box_order="yx"),
}
_STOCK_PACKAGES = ("mmdet", "mmrotate", "mmrot_ops")
_WORTH_A_MENTION = ("Head", "Assigner", "RoIExtractor")


def fuse(model_cfg: Mapping[str, Any], quiet: bool = False) -> ConfigDict:
    """A copy of a model's config, with each stock type that has an equal fused twin swapped for it.

    The two models have the same state-dict keys. Unless `quiet`, the log lists what was swapped, and the
    heads, assigners and RoI extractors that were left.
    """
    if "type" not in model_cfg and "model" in model_cfg:
        raise ValueError("fuse takes a model's config, but got a whole one: call fuse(cfg.model)")
    model = ConfigDict(copy.deepcopy(model_cfg))
    swapped, left = [], []
    for path, node, scope in _typed_nodes(model, "model", None):
        name = _name(node)
        twin = _RENAMED.get(name, dict(type=f"Fused{name}"))
        if _is_ours(twin["type"]):
            if reason := _obstacle(node, name, scope, model):
                left.append(f"{path}: {name}, {reason}")
            else:
                node.update(twin, type=f"mmrot_ops.{twin['type']}")
                swapped.append(f"{path}: {name} -> {twin['type']}")
        # A RoI head does the work around its box head's layers.
        elif name.endswith(_WORTH_A_MENTION) and not name.endswith("BBoxHead") and not _is_ours(name):
            left.append(f"{path}: {name}, which has no twin")
    report = ["Fused:", *(f"  {line}" for line in swapped or ["nothing"])]
    report += ["Left:", *(f"  {line}" for line in left)] if left else []
    print_log("\n".join(report), "silent" if quiet else "current")
    return model


def _typed_nodes(node: Any, path: str, scope: str | None) -> Iterator[tuple[str, Any, str | None]]:
    """Each dict with a `type`, with its dotted key and the `_scope_` that it stands in."""
    if isinstance(node, dict):
        scope = node.get("_scope_", scope)
        if "type" in node:
            yield path, node, scope
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _typed_nodes(child, f"{path}.{key}", scope)


def _name(node: Mapping[str, Any]) -> str:
    kind = node["type"]
    return kind.rpartition(".")[2] if isinstance(kind, str) else getattr(kind, "__name__", "")


def _is_ours(name: str) -> bool:
    return name in MODELS.module_dict or name in TASK_UTILS.module_dict


def _obstacle(node: Mapping[str, Any], name: str, scope: str | None, model: Mapping[str, Any]) -> str | None:
    """Why the twin would not compute what this node does."""
    if not _is_stock(node, root.TASK_UTILS if name.endswith("Assigner") else root.MODELS, scope):
        return "which is not the stock class of that name"
    if name.endswith("RoIExtractor") and (layer := _name(node["roi_layer"])) not in layers.__all__:
        return f"because of its layer, {layer}"
    if name == "StandardRoIHead" and "track_head" in model:
        return "because the track head reads what its loss leaves in the proposals"
    if name == "MaxIoUAssigner" and (calculator := node.get("iou_calculator")):
        is_known = _name(calculator) in CALCULATORS and _is_stock(calculator, root.TASK_UTILS, scope)
        if not is_known or calculator.get("dtype"):
            return "because of its iou_calculator"
    return None


def _is_stock(node: Mapping[str, Any], registry: root.Registry, scope: str | None) -> bool:
    """A project may have registered a class of its own under a stock name."""
    kind = node["type"]
    if isinstance(kind, str):
        with registry.switch_scope_and_registry(scope) as scoped:
            kind = scoped.get(kind)
        if kind is None:  # A bare name means nothing until there is a default scope.
            return "." not in node["type"]
    return kind.__module__.partition(".")[0] in _STOCK_PACKAGES
