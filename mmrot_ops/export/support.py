"""Which detectors `DetectorGraph` predicts as they do themselves."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import InputError
from ..models import fused
from .graph import NMS

_DENSE: dict[str, tuple[str, ...]] = {
    "predict": ("BaseDenseHead",),
    "predict_by_feat": ("BaseDenseHead",),
    "_predict_by_feat_single": ("BaseDenseHead",),
    "_bbox_post_process": ("BaseDenseHead",),
}
_WITH_ANGLES = ("BaseDenseHead", "RotatedRTMDetHead", "RotatedFCOSHead")
# For each part, the methods that the graph stands in for, and the classes whose version of each it follows.
_PARTS: dict[str, dict[str, tuple[str, ...]]] = {
    "": {"predict": ("SingleStageDetector", "TwoStageDetector", "RefineSingleStageDetector")},
    "data_preprocessor": {"forward": ("DetDataPreprocessor",)},
    "bbox_head": _DENSE | dict.fromkeys(("predict_by_feat", "_predict_by_feat_single"), _WITH_ANGLES),
    "bbox_head_refine": _DENSE | {"predict_by_feat": ("R3RefineHead", "S2ARefineHead")},
    "rpn_head": _DENSE
    | {"_predict_by_feat_single": ("RPNHead",), "_bbox_post_process": ("RPNHead", "OrientedRPNHead")},
    "roi_head": {"predict": ("BaseRoIHead",), "predict_bbox": ("StandardRoIHead",)},
    "roi_head.bbox_head": {"predict_by_feat": ("BBoxHead",), "_predict_by_feat_single": ("BBoxHead",)},
}


def refusal(model: Any, reason: str) -> InputError:
    return InputError(f"This {type(model).__name__} cannot be exported: {reason}")


def check_supported(model: Any, steps: Sequence[str]) -> None:
    """`steps` are those of the test pipeline that change the pixels."""
    if reason := next(_obstacles(model, steps), None):
        raise refusal(model, f"{reason}. docs/export.md lists the detectors that can")


def _obstacles(model: Any, steps: Sequence[str]) -> Iterator[str]:
    yield from (f"its test pipeline has {step}" for step in steps if step not in ("Resize", "Pad"))
    modules = dict(model.named_modules())
    if "bbox_head_refine" in modules:
        modules["bbox_head_refine"] = model.bbox_head_refine[-1]
    for path, methods in _PARTS.items():
        if (part := modules.get(path)) is None:
            continue
        # A fused twin computes what the stock head among its bases does.
        kinds = [kind for kind in type(part).__mro__ if not kind.__module__.startswith(fused.__name__)]
        name = kinds[0].__name__ if path else "it"
        for method, owners in methods.items():
            owner = next((kind.__name__ for kind in kinds if method in vars(kind)), None)
            if owner not in owners:
                yield f"{name} predicts in a way of its own"
        if getattr(part, "with_mask", False):
            yield f"{name} predicts masks"
        if (nms := (getattr(part, "test_cfg", None) or {}).get("nms")) and nms.get("type", "nms") not in NMS:
            yield f"{name} uses {nms['type']}"
