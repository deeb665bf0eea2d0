"""Makes weights trained with mmrotate 0.x, as most published ones were, detect in 1.x what they did there."""

import os
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..config_files import nodes, type_of
from ..errors import InputError
from .config_text import stored_config
from .reading import OLD_CONFIG

# Each gives 0.3.4's own detections after conversion.
_EQUAL_HEADS = re.compile(
    "(Fused)?(AlignRefine|(AngleBranch|Rotated)?Retina|(R3|S2A)(Refine)?|RotatedFCOS|CFA"
    "|(Oriented|Rotated|SAM)RepPoints|(Oriented)?RPN|(Cascade|Standard)RoI|(Rotated)?Shared2FCBBox)Head"
)
_AS_THEY_ARE = "To use the weights as they are, save the file's state_dict alone and load that"
_REASONS = {
    "RotatedATSSHead": "Its ATSS has RetinaNet's layers, which 1.x's has not. "
    "Use a Rotated RetinaNet config whose anchor_generator has ratios=[1.0] and scales_per_octave=1",
    "GVRatioRoIHead": "It made Gliding Vertex's boxes from two sides of each quadrilateral, and 1.x uses all "
    f"four, so the detections would differ. {_AS_THEY_ARE}",
}
_REFINE_KEYS = {
    r"^(bbox|fam)_head\.": "bbox_head_init.",
    r"^refine_head\.": "bbox_head_refine.",
    r"^feat_refine_module\.(\d+)\.": r"bbox_head_refine.\1.feat_refine_module.",
    r"^odm_head\.odm_": "bbox_head_refine.0.retina_",
    r"^odm_head\.": "bbox_head_refine.0.",
    r"^align_conv\.ac\.(\d+)\.deform_conv\.": r"bbox_head_refine.0.feat_refine_module.deform_conv.\1.",
}
_DELTAS = dict(angle_range="oc", target_means=[0] * 5, target_stds=[1] * 5, norm_factor=None, edge_swap=False)
# 0.x's coder: its successor, and the arguments that decide a decoded box, with their defaults.
_CODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "DeltaXYWHAHBBoxCoder": ("DeltaXYWHTHBBoxCoder", _DELTAS),
    "DeltaXYWHAOBBoxCoder": ("DeltaXYWHTRBBoxCoder", _DELTAS | dict(proj_xy=False)),
    "MidpointOffsetCoder": (
        "MidpointOffsetCoder",
        dict(angle_range="oc", target_means=[0] * 6, target_stds=[1] * 6),
    ),
}
_ROI_TRANSFORMER_STDS = ([0.1, 0.1, 0.2, 0.2, 1], [0.05, 0.05, 0.1, 0.1, 0.5])


def convert_mmrotate0(
    checkpoint: dict[str, Any], model: dict[str, Any], source: str | os.PathLike
) -> str | None:
    """If the checkpoint is from 0.x, change it and the 1.x config `model` to fit, and return a note."""
    if not (_is_from_0x(checkpoint) and _is_rotated(model)):
        return None
    for head in (type_of(node) for node in nodes(model) if type_of(node).endswith("Head")):
        if not _EQUAL_HEADS.fullmatch(head):
            reason = f"{head} is not known to read them as 0.x did. {_AS_THEY_ARE}"
            raise InputError(f"{source}: these weights are from mmrotate 0.x. {_REASONS.get(head, reason)}")

    changes = [*_adopt_coders(checkpoint, model, source), *_unturn_anchors(model)]
    if "bbox_head_refine" in model:
        changes += _align_as_0x(model)
        changes.append("its layers under their new names")
        weights = checkpoint["state_dict"]
        checkpoint["state_dict"] = OrderedDict((_renamed(key), value) for key, value in weights.items())
    dense = model.get("bbox_head") or {}
    if type_of(dense) == "OrientedRepPointsHead" and dense.get("transform_method", "moment") == "moment":
        # 1.x inherits this parameter from mmdet's head, and never uses it.
        checkpoint["state_dict"].setdefault("bbox_head.moment_transfer", torch.zeros(2))
    how = f", with {', '.join(changes)}" if changes else ""
    return f"{source} was trained with mmrotate 0.x, and has been converted{how}"


def _is_from_0x(checkpoint: Mapping[str, Any]) -> bool:
    meta = checkpoint["meta"]
    if any(key.startswith(("fam_head.", "feat_refine_module.")) for key in checkpoint["state_dict"]):
        return True
    # mmcv's runner wrote mmdet 2's files too, which a rotated model may be fine-tuned from.
    is_rotated = re.search(r"Rotated|RResize|angle_(range|version)", str(meta.get(OLD_CONFIG, "Rotated")))
    return "mmcv_version" in meta and not {"mmengine_version", "mmrot_ops"} & meta.keys() and bool(is_rotated)


def _is_rotated(model: Mapping[str, Any]) -> bool:
    return any(re.search(r"Rotated|XYWHT|nms_(rotated|quadri)", type_of(node)) for node in nodes(model))


def _renamed(key: str) -> str:
    for old, new in _REFINE_KEYS.items():
        key = re.sub(old, new, key)
    return key


def _coders(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each box coder, under the prefix that its head's weights have."""
    if isinstance(node, Mapping) and isinstance(node.get("bbox_coder"), Mapping):
        yield path.replace("refine_heads.", "refine_head."), node["bbox_coder"]
    elif isinstance(node, Mapping | list | tuple):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _coders(child, f"{path}{key}.")


def _adopt_coders(checkpoint: Mapping[str, Any], model: Mapping[str, Any], source: Any) -> Iterator[str]:
    """1.x's configs do not all decode deltas as their namesakes did: some angles are ten times smaller."""
    stored = stored_config({"meta": {"cfg": checkpoint["meta"].get(OLD_CONFIG)}}) or {}
    if "model" not in stored:
        yield from _assume_stock_coders(model, source)
        return
    coders = dict(_coders(model))
    for path, old in _coders(stored["model"]):
        path = _renamed(path) if "bbox_head_refine" in model else path
        successor, defaults = _CODERS.get(str(old.get("type")), (None, {}))
        if type_of(coders.get(path, {})) == successor:
            for name, default in defaults.items():
                new_name = name.replace("angle_range", "angle_version")
                yield from _set(coders[path], f"{path}bbox_coder", new_name, old.get(name, default), default)


def _assume_stock_coders(model: Mapping[str, Any], source: Any) -> Iterator[str]:
    if type_of(model.get("roi_head") or {}) != "CascadeRoIHead":
        return
    stages = list(_coders(model["roi_head"], "roi_head."))
    forms = [coder.get("angle_version") for _, coder in stages]
    if forms != ["le90", "le90"] or type_of(model["backbone"]) == "ReResNet":
        raise InputError(
            f"{source}: trained with mmrotate 0.x, whose configs decode this model's angles in several ways, "
            'and the file does not hold its config as meta["config"]. Use the file that training wrote'
        )
    for (path, coder), stds in zip(stages, _ROI_TRANSFORMER_STDS, strict=True):
        yield from _set(coder, f"{path}bbox_coder", "target_stds", stds)


def _unturn_anchors(model: Mapping[str, Any]) -> Iterator[str]:
    """1.x turns an anchor into the config's angle form. 0.x left every anchor at angle 0."""
    for name in ("bbox_head", "bbox_head_init"):
        anchors = (model.get(name) or {}).get("anchor_generator") or {}
        yield from _set(anchors, f"{name}.anchor_generator", "angle_version", None)


def _align_as_0x(model: Mapping[str, Any]) -> Iterator[str]:
    for stage, head in enumerate(model["bbox_head_refine"]):
        module, path = head.get("frm_cfg") or {}, f"bbox_head_refine.{stage}.frm_cfg"
        if type_of(module) in ("AlignConv", "OrientedAlignConv"):
            yield from _set(module, path, "type", "mmrot_ops.OrientedAlignConv")
            yield from _set(module, path, "per_level", True)
        elif type_of(module) == "FeatureRefineModule":
            yield from _set(module, path, "box_order", "yx")


def _set(node: dict[str, Any], path: str, key: str, value: Any, default: Any = None) -> Iterator[str]:
    """Set a key, and describe the change if it is one."""
    before, after = (list(v) if isinstance(v, tuple) else v for v in (node.get(key, default), value))
    if before != after:
        node[key] = value
        yield f"{path}.{key}={value!r}"
