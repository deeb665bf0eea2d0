"""Faults of mmdet."""

import functools
from typing import Any

from ._calls import with_method
from ._hook import cure, defines, mentions


def _widen_bfloat16(outputs: Any) -> Any:
    import torch

    if type(outputs) in (list, tuple):
        return type(outputs)(_widen_bfloat16(part) for part in outputs)
    narrow = isinstance(outputs, torch.Tensor) and outputs.dtype == torch.bfloat16
    return outputs.float() if narrow and torch.is_autocast_enabled(outputs.device.type) else outputs


@cure(
    "mmdet.models.dense_heads.base_dense_head",
    "under bfloat16 autocast, dense heads round their anchors and boxes to 4 pixels at x = 1000",
    defines("BaseDenseHead"),
)
def predict_in_float32(module: Any) -> None:
    head = module.BaseDenseHead

    # On the class: a forward hook would sit in each instance, and `torch.save` would name it in the file.
    def call_and_widen(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Each head makes its anchors in the dtype of its own outputs.
        return _widen_bfloat16(super(head, self).__call__(*args, **kwargs))

    head.__call__ = call_and_widen


def keep_rois_wide(extractor: Any) -> None:
    import torch

    forward = extractor.forward
    unrounded = with_method(forward, "type_as", lambda rois, features: rois.float())

    @functools.wraps(forward)
    def forward_unrounded(self: Any, feats: Any, *args: Any, **kwargs: Any) -> Any:
        half = feats[0].dtype in (torch.float16, torch.bfloat16)
        return (unrounded if half else forward)(self, feats, *args, **kwargs)

    extractor.forward = forward_unrounded


@cure(
    "mmdet.models.roi_heads.roi_extractors.single_level_roi_extractor",
    "SingleRoIExtractor rounds RoIs to half precision along with the features",
    mentions("rois.type_as("),
    needs_our_ext=True,
)
def keep_horizontal_rois_wide(module: Any) -> None:
    keep_rois_wide(module.SingleRoIExtractor)


@cure(
    "mmdet.apis.det_inferencer",
    "DetInferencer fails on the configs of mmrotate and other projects, which name a scope",
    defines("DetInferencer._get_transform_idx", "DetInferencer._init_model"),
)
def follow_the_configs_scope(module: Any) -> None:
    from mmengine.registry import init_default_scope

    inferencer = module.DetInferencer
    find, init_model = inferencer._get_transform_idx, inferencer._init_model

    @functools.wraps(find)
    def find_in_any_scope(self: Any, pipeline_cfg: Any, name: Any) -> int:
        kinds = [step["type"] for step in pipeline_cfg]
        bare = [{"type": kind.rpartition(".")[2] if isinstance(kind, str) else kind} for kind in kinds]
        return find(self, bare, name)

    @functools.wraps(init_model)
    def init_model_in_its_scope(self: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        if self.scope == "mmdet" and (scope := cfg.get("default_scope")):  # any other was asked for
            init_default_scope(scope)
        return init_model(self, cfg, *args, **kwargs)

    inferencer._get_transform_idx, inferencer._init_model = find_in_any_scope, init_model_in_its_scope
