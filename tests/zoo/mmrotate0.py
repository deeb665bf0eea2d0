"""Builds tiny networks with mmrotate 0.3.4's own code, and records their weights' shapes and detections.

Usage, on the 0.3.4 stack of docs/install.md:
    python -m tests.zoo.mmrotate0 [FOLDER]

This rewrites the records here. A FOLDER gets them instead, with a checkpoint of each network.

The tests of the conversion make the same networks from 1.x's configs, and share the other functions here.
"""

import gzip
import json
import re
import sys
import zlib
from pathlib import Path

import torch

from .families import shipped

RECORDS = Path(__file__).with_suffix(".json.gz")
SIDE, WIDTH, CLASSES, KEPT = 160, 32, 3, 20
_DERIVED = re.compile(r"num_batches_tracked|indices|basisexpansion")
# Larger deltas give boxes with no area, which only 1.x drops, and larger logits tie at a score of 1.
_GAINS = {"rpn_reg": 0.05, "retina_reg": 0.2, "retina_cls": 0.3}

# 0.x's config, and 1.x's
PAIRS = {
    "retinanet_le90": (
        "rotated_retinanet_obb_r50_fpn_1x_dota_le90",
        "rotated-retinanet-rbox-le90_r50_fpn_1x_dota",
    ),
    "retinanet_le135": (
        "rotated_retinanet_obb_r50_fpn_1x_dota_le135",
        "rotated-retinanet-rbox-le135_r50_fpn_1x_dota",
    ),
    "retinanet_oc": ("rotated_retinanet_hbb_r50_fpn_1x_dota_oc", "rotated-retinanet-hbox-oc_r50_fpn_1x_dota"),
    "csl": (
        "rotated_retinanet_obb_csl_gaussian_r50_fpn_fp16_1x_dota_le90",
        "rotated-retinanet-rbox-le90_r50_fpn_csl-gaussian_amp-1x_dota",
    ),
    "kfiou": (
        "rotated_retinanet_hbb_kfiou_r50_fpn_1x_dota_le90",
        "rotated-retinanet-hbox-le90_r50_fpn_kfiou_1x_dota",
    ),
    "r3det": ("r3det_r50_fpn_1x_dota_oc", "r3det-oc_r50_fpn_1x_dota"),
    "r3det_two_stages": ("r3det_refine_r50_fpn_1x_dota_oc", "r3det-refine-oc_r50_fpn_1x_dota"),
    "s2anet": ("s2anet_r50_fpn_1x_dota_le135", "s2anet-le135_r50_fpn_1x_dota"),
    "oriented_rcnn": ("oriented_rcnn_r50_fpn_1x_dota_le90", "oriented-rcnn-le90_r50_fpn_1x_dota"),
    "faster_rcnn": ("rotated_faster_rcnn_r50_fpn_1x_dota_le90", "rotated-faster-rcnn-le90_r50_fpn_1x_dota"),
    "roi_trans": ("roi_trans_r50_fpn_1x_dota_le90", "roi-trans-le90_r50_fpn_1x_dota"),
    "roi_trans_oc": ("roi_trans_r50_fpn_1x_dota_oc", "roi-trans-oc_r50_fpn_1x_dota"),
    "roi_trans_kfiou": ("roi_trans_kfiou_ln_r50_fpn_1x_dota_le90", "roi-trans-le90_r50_fpn_kfiou-ln_1x_dota"),
    "redet": ("redet_re50_refpn_fp16_1x_dota_le90", "redet-le90_re50_refpn_amp-1x_dota"),
    "fcos": ("rotated_fcos_r50_fpn_1x_dota_le90", "rotated-fcos-le90_r50_fpn_1x_dota"),
    "fcos_csl": (
        "rotated_fcos_csl_gaussian_r50_fpn_1x_dota_le90",
        "rotated-fcos-hbox-le90_r50_fpn_csl-gaussian_1x_dota",
    ),
    "cfa": ("cfa_r50_fpn_1x_dota_le135", "cfa-qbox_r50_fpn_1x_dota"),
    "reppoints": ("rotated_reppoints_r50_fpn_1x_dota_oc", "rotated-reppoints-qbox_r50_fpn_1x_dota"),
    "oriented_reppoints": (
        "oriented_reppoints_r50_fpn_1x_dota_le135",
        "oriented-reppoints-qbox_r50_fpn_1x_dota",
    ),
    "sasm": ("sasm_reppoints_r50_fpn_1x_dota_oc", "sasm-reppoints-qbox_r50_fpn_1x_dota"),
    "atss": ("rotated_atss_obb_r50_fpn_1x_dota_le90", "rotated-atss-le90_r50_fpn_1x_dota"),
    "gliding_vertex": ("gliding_vertex_r50_fpn_1x_dota_le90", "gliding-vertex-rbox_r50_fpn_1x_dota"),
}


def stock_config(name):
    (path,) = (shipped("mmrotate") / "configs").glob(f"*/{name}.py")
    return path


def shrink(node, classes=CLASSES):
    """Make a model's config, of either version, a tiny one. `classes=None` keeps its own."""
    if isinstance(node, dict):
        if str(node.get("type")).endswith("ResNet"):
            node.update(depth=18, base_channels=8, stem_channels=8)
        if isinstance(node.get("in_channels"), list):
            node["in_channels"] = [8, 16, 32, 64]
        for key, value in node.items():
            if key.endswith("channels") and value in (256, 1024):
                node[key] = WIDTH
        changes = {
            "num_classes": classes or node.get("num_classes"),
            "score_thr": 0.0,
            "nms_pre": 1200,
            "init_cfg": None,
            "pretrained": None,
        }
        node.update({key: value for key, value in changes.items() if key in node})
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        shrink(child, classes)
    return node


def image():
    """BGR, 3 × SIDE × SIDE."""
    return torch.randint(256, (3, SIDE, SIDE), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def weights(shapes):
    """Weights that follow from their names, and that give scores with no ties and boxes with any angle."""
    made = {}
    for name, shape in shapes.items():
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        if len(shape) > 1:
            made[name] = noise * noise[0].numel() ** -0.5 * _GAINS.get(name.split(".")[-2], 1)
        else:
            made[name] = noise / 10 + name.endswith(("weight", "running_var", "scale"))
    return made


def record(path, checkpoint=None):
    from mmcv import Config
    from mmcv.runner import save_checkpoint
    from mmrotate.models import build_detector

    cfg = Config.fromfile(path)
    text = Config({"model": shrink(cfg.model)}).pretty_text
    model = build_detector(cfg.model)
    shapes = {key: list(value.shape) for key, value in model.state_dict().items() if not _DERIVED.search(key)}
    model.load_state_dict(weights(shapes), strict=False)
    model.eval()  # which is when ReDet's layers expand their weights
    if checkpoint:
        model.CLASSES = ("boat", "car", "plane")
        save_checkpoint(model, str(checkpoint), meta={"config": cfg.pretty_text, "epoch": 12, "iter": 100})
    colours = cfg.img_norm_cfg
    pixels = image().flip(0) if colours.to_rgb else image()
    pixels = (pixels - torch.tensor(colours.mean).view(3, 1, 1)) / torch.tensor(colours.std).view(3, 1, 1)
    about = dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), (SIDE, SIDE, 3))
    with torch.no_grad():
        (by_class,) = model.simple_test(pixels[None], [{**about, "scale_factor": [1.0] * 4}], rescale=True)
    rows = [
        [*row, label] for label, found in enumerate(by_class) for row in found.tolist() if min(row[2:4]) > 0
    ]
    indices = {key: value.tolist() for key, value in model.state_dict().items() if key.endswith(".indices")}
    return {
        "config": text,
        "shapes": shapes,
        "indices": indices,
        "detections": sorted(rows, key=lambda row: -row[5])[:KEPT],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    records = {
        name: record(stock_config(old), folder and folder / f"{name}.pth") for name, (old, _) in PAIRS.items()
    }
    (folder / RECORDS.name if folder else RECORDS).write_bytes(
        gzip.compress(json.dumps(records).encode(), mtime=0)
    )
