"""Predicts and takes one training step with a config, on two small generated images.

Usage: python detector.py RESULTS.json CONFIG...

This imports nothing of mmrot_ops. Run as a script, it sees what a user of stock configs sees.
"""

import argparse
import json
import tempfile
import traceback
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine import Config, DefaultScope
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS

SIDE = 128
# (centre, size, degrees), large enough for the smallest anchors to match.
OBJECTS = [
    [((40, 42), (52, 27), 24), ((88, 90), (33, 46), -37)],
    [((66, 61), (83, 50), 9), ((27, 103), (34, 22), 71)],
]


def walk(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, (list, tuple)) else ():
        yield from walk(child)


def load_config(path):
    """The config with no download, and with the sizes of images and box lists cut down."""
    cfg = Config.fromfile(path)
    for node in list(walk([cfg.model, cfg.train_dataloader])):
        if isinstance(node.get("init_cfg"), dict) and node["init_cfg"].get("type") == "Pretrained":
            node["init_cfg"] = None
        # Random weights overflow without the zeroed residuals, and score nothing above a threshold.
        changes = {"zero_init_residual": True, "score_thr": 0.0, "nms_pre": 200, "max_per_img": 50, "num": 32}
        changes |= {
            key: (SIDE, SIDE) for key in ("scale", "size", "crop_size") if type(node.get(key)) is tuple
        }
        node.update({key: value for key, value in changes.items() if key in node})
    return cfg


def build(cfg):
    return revert_sync_batchnorm(MODELS.build(cfg.model))


def make_batch(cfg, folder):
    dataset = cfg.train_dataloader.dataset
    while "pipeline" not in dataset:
        dataset = dataset.dataset
    pipeline = Compose(dataset.pipeline)
    samples = []
    for index, objects in enumerate(OBJECTS):
        image = np.random.RandomState(index).randint(0, 128, (SIDE, SIDE, 3), np.uint8)
        instances = []
        for label, rectangle in enumerate(objects):
            corners = cv2.boxPoints(rectangle)
            cv2.fillConvexPoly(image, corners.astype(np.int32), (250, 200 * label, 180))
            outline = corners.ravel().tolist()
            upright = [*corners.min(0).tolist(), *corners.max(0).tolist()]
            box = upright if cfg.default_scope == "mmdet" else outline
            instances.append({"bbox": box, "mask": [outline], "bbox_label": label, "ignore_flag": 0})
        path = str(Path(folder, f"{index}.png"))
        cv2.imwrite(path, image)
        samples.append(pipeline({"img_path": path, "img_id": index, "instances": instances}))
    return pseudo_collate(samples)


def _seed():
    torch.manual_seed(0)
    np.random.seed(0)


def exercise(cfg, device="cpu"):
    """The detections of a freshly initialised model, then the losses and gradients of its first step."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope), tempfile.TemporaryDirectory() as folder:
        _seed()
        model = build(cfg)
        model.init_weights()
        model.to(device)
        weights = sum(parameter.double().abs().sum().item() for parameter in model.parameters())
        with torch.no_grad():
            found = [sample.pred_instances for sample in model.eval().test_step(make_batch(cfg, folder))]
        gradients = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(
                    lambda done, name=name: gradients.update({name: done.grad.norm().item()})
                )
        _seed()
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
        losses = model.train().train_step(make_batch(cfg, folder), optimizer)
    return {
        "weights": weights,
        "losses": {name: value.item() for name, value in losses.items() if "loss" in name},
        "gradient_norms": gradients,
        "detections": [
            {
                "boxes": getattr(image.bboxes, "tensor", image.bboxes).tolist(),
                "scores": image.scores.tolist(),
                "labels": image.labels.tolist(),
            }
            for image in found
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--no-amp", action="store_true", help="train AMP configs in float32")
    args = parser.parse_args()
    results = {}
    for path in args.configs:
        try:
            cfg = load_config(path)
            if args.no_amp and cfg.optim_wrapper.get("type") == "AmpOptimWrapper":
                cfg.optim_wrapper.type = "OptimWrapper"
            results[path] = exercise(cfg)
        except Exception:  # Reported for this config alone; the others still run.
            results[path] = {"error": traceback.format_exc()}
    args.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
