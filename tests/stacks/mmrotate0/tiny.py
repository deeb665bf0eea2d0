"""Stock configs of 0.3.4, with a small network and small images, and the data that they name."""

import math
import re
from pathlib import Path

import cv2
import numpy as np
from mmcv import Config

from tests.zoo.families import shipped
from tests.zoo.mmrotate0 import shrink

CONFIGS = {path.stem: path for path in sorted((shipped("mmrotate") / "configs").glob("[!_]*/*.py"))}
SIDE = 128
# Each image's objects: centre, size, degrees. Every dataset has the class "ship".
IMAGES = {
    "a__128__0___0": [((40, 42), (52, 27), 24), ((88, 90), (33, 46), -37)],
    "a__128__64___0": [((66, 61), (83, 50), 0), ((27, 103), (34, 22), 71)],
}


def _hrsc_labels(objects):
    names = ["mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang", "header_x", "header_y"]
    rows = [zip(names, [*at, *size, math.radians(turn), *at], strict=True) for at, size, turn in objects]
    text = "".join(f"<HRSC_Object>{''.join(f'<{k}>{v}</{k}>' for k, v in row)}</HRSC_Object>" for row in rows)
    sizes = "".join(f"<Img_Size{side}>{SIDE}</Img_Size{side}>" for side in ("Width", "Height"))
    return f"<HRSC_Image>{sizes}<HRSC_Objects>{text}</HRSC_Objects></HRSC_Image>"


def write_data(folder, images=IMAGES):
    """In DOTA's layout and in HRSC's."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, objects in images.items():
        image = np.random.RandomState(0).randint(0, 128, (SIDE, SIDE, 3), np.uint8)
        outlines = [cv2.boxPoints(rectangle) for rectangle in objects]
        cv2.fillPoly(image, [outline.astype(np.int32) for outline in outlines], (250, 200, 180))
        for suffix in ("png", "bmp"):
            cv2.imwrite(f"{folder}/{name}.{suffix}", image)
        rows = [" ".join(map(str, outline.ravel())) + " ship 0\n" for outline in outlines]
        Path(folder, f"{name}.txt").write_text("".join(rows))
        Path(folder, f"{name}.xml").write_text(_hrsc_labels(objects))


def _resize(steps, side):
    for step in steps:
        step.update({key: (side, side) for key in ("img_scale", "size") if step.get(key)})
        _resize(step.get("transforms", ()), side)


def tiny_config(name, images=IMAGES):
    """This also writes the data, where the config expects it under the working folder."""
    cfg = Config.fromfile(CONFIGS[name])
    channels = cfg.model.neck.in_channels
    shrink(cfg.model, classes=None)
    if not cfg.model.backbone.type.endswith("ResNet"):
        cfg.model.neck.in_channels = channels
    # On the coarsest level, ATSS needs nine anchors, and a group norm of one channel two pixels.
    side = 3 * SIDE if re.search("ATSS|FCOS|'GN'", str(cfg.model)) else SIDE
    for dataset in (cfg.data.train, cfg.data.val, cfg.data.test):
        for folder in {dataset.img_prefix, dataset.get("ann_subdir", dataset.ann_file)}:
            write_data(folder, images)
        if dataset.type == "HRSCDataset":
            Path(dataset.ann_file).parent.mkdir(exist_ok=True)
            Path(dataset.ann_file).write_text("\n".join(images))
        _resize(dataset.pipeline, side)
    cfg.data.update(samples_per_gpu=2, workers_per_gpu=0)
    cfg.runner.max_epochs = cfg.evaluation.interval = cfg.checkpoint_config.interval = 1
    cfg.log_config.interval = 1
    return cfg
