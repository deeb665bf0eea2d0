"""Gives a stage that scores a data folder its loop and its metric."""

from collections.abc import Iterable, Mapping
from typing import Any

from mmengine.config import Config

from ..config_files import datasets_of, nodes, type_of
from ..errors import InputError

_METRIC = "RotatedAPMetric"
_SCORES = ("AP50", "AP75", "mAP")
_COCOS = {"bbox_mAP_50": "AP50", "bbox_mAP_75": "AP75", "bbox_mAP": "mAP"}


def scores_its_own_way(cfg: Config, stage: str) -> bool:
    """Whether the config has a loop of its own for the stage, or scores the tiles of its datasets singly."""
    loop = type_of(cfg.get(f"{stage}_cfg") or {})
    if loop not in ("", f"{stage.title()}Loop"):
        return loop != f"Scene{stage.title()}Loop"
    return all(
        dataset.get("tiling") and "LoadAnnotations" in map(type_of, dataset.get("pipeline", []))
        for dataset in datasets_of(cfg[f"{stage}_dataloader"])
    )


def score_scenes(cfg: Config, stage: str, tiling: Mapping[str, Any] | None) -> None:
    """Make the stage cut each scene as training does, and score the merged detections."""
    scene_loop, old = f"Scene{stage.title()}Loop", cfg.get(f"{stage}_cfg") or {}
    kept = {key: old[key] for key in old if type_of(old) == scene_loop or key in ("fp16", "merge_classes")}
    cfg[f"{stage}_cfg"] = {**kept, "type": f"mmrot_ops.{scene_loop}", "tiling": tiling}
    for dataset in datasets_of(cfg[f"{stage}_dataloader"]):
        dataset.pop("tiling", None)
        dataset["test_mode"] = True
    for metric in nodes(cfg.get(f"{stage}_evaluator")):
        if metric.get("predict_box_type") == "qbox":  # Merged detections are rectangles.
            metric["predict_box_type"] = "rbox"


def use_our_metric(cfg: Config, stage: str, followers: Iterable[dict] = ()) -> None:
    """Score with `RotatedAPMetric`. Those of `followers` that watch a score get its name there."""
    old = list(nodes(cfg.get(f"{stage}_evaluator")))
    metric = next((node for node in old if type_of(node) == _METRIC), dict(type=f"mmrot_ops.{_METRIC}"))
    cfg[f"{stage}_evaluator"] = metric
    for node in followers:
        for key in ("save_best", "monitor"):
            if not (watched := node.get(key)):
                continue
            if watched != "auto":
                names = [watched] if isinstance(watched, str) else watched
                names = list(dict.fromkeys(_our_name(key, name, old, metric) for name in names))
                node[key] = names[0] if len(names) == 1 else names
            if type_of(node).endswith("Hook") and not isinstance(node.get("rule"), str):
                node["rule"] = "greater"  # mmengine cannot tell that from the name AP50.


def _our_name(key: str, name: str, old_metrics: list[dict], metric: Mapping[str, Any]) -> str:
    ours = {score: "/".join(filter(None, (metric.get("prefix"), score))) for score in _SCORES}
    if name == "auto" or name in ours.values():
        return name
    score = name.rpartition("/")[2]
    if score == "mAP":  # DOTAMetric's is the mean over its thresholds, and by default it has only 0.5.
        given = next((node.get("iou_thrs") for node in old_metrics if type_of(node) == "DOTAMetric"), None)
        thresholds = list(given) if isinstance(given, list | tuple) else [given or 0.5]
        score = "mAP" if len(thresholds) > 1 else "AP75" if thresholds[0] >= 0.75 else "AP50"
    if (score := _COCOS.get(score, score)) not in ours:
        raise InputError(f"{key}={name!r} names no score of a data folder: {', '.join(ours.values())}")
    return ours[score]
