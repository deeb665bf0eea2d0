"""The operators and waits of stock detectors after the neck, as they are and fused."""

import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from . import steps
from .host_cost import HostCost, host_cost

SCENE = steps.Scene(size=256, objects=20)
TITLE = f"Operators / waits after the neck, for two {SCENE.size}² images with {SCENE.objects} objects each."
HEADING = ["detector", "training, stock", "training, fused", "prediction, stock", "prediction, fused"]
DETECTORS = steps.DETECTORS | {
    "rtmdet": steps.Detector("RTMDet-R tiny", "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py")
}


def row(name: str) -> list[str]:
    stock, fused = (list(_costs(DETECTORS[name].stock, fused)) for fused in (False, True))
    costs = [cost for pair in zip(stock, fused, strict=True) for cost in pair]
    return [DETECTORS[name].title, *(f"{c.operators.total():,} / {c.waits.total()}" for c in costs)]


def _costs(config: str, fused: bool) -> Iterator[HostCost]:
    """Of a training step and of a prediction. Each is the second of its kind, so what is cached is free."""
    model = _model(config, fused)
    with torch.no_grad():
        maps = model.extract_feat(_batch(model)["inputs"])
    model.extract_feat = lambda images: tuple(level.detach().requires_grad_() for level in maps)
    for training in (True, False):
        for _ in range(2):
            model.train(training).zero_grad()
            batch = _batch(model)
            with torch.set_grad_enabled(training), host_cost() as cost:
                result = model(**batch, mode="loss" if training else "predict")
                if training:
                    model.parse_losses(result)[0].backward()
        yield cost


def _model(config: str, fused: bool) -> Any:
    from mmengine.logging import MMLogger
    from mmengine.model import revert_sync_batchnorm
    from mmengine.registry import MODELS, init_default_scope

    from .. import config_files
    from ..models import fuse

    warnings.simplefilter("ignore")  # mmdet's deprecations would bury the table
    MMLogger.get_instance("counts", log_level=logging.ERROR)
    cfg = config_files.load(f"mmrotate::{config}")
    init_default_scope(cfg.default_scope)
    cfg.model.backbone.init_cfg = None
    for node in config_files.nodes(cfg.model.test_cfg):
        if "score_thr" in node:  # Random weights would leave NMS nothing to do.
            node["score_thr"] = 0.0
    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(fuse(cfg.model) if fused else cfg.model))
    model.init_weights()
    return model


def _batch(model: Any) -> dict[str, Any]:
    return model.data_preprocessor(steps.make_batch(SCENE, images=2), True)
