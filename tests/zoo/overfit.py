"""Trains a shrunken stock config on two generated scenes, until it finds their objects at their angles."""

import copy
import math

import cv2
import numpy as np
import torch
from mmengine import DefaultScope
from mmengine.dataset import Compose, pseudo_collate
from torch import nn

from .detector import SIDE, build, load_config, walk

# An object turned by 10 degrees overlaps itself by this much. CSL's flat-topped labels allow no higher bar.
LEAST_IOU = 0.7
LENGTH, WIDTH = 52, 13
# (centre, degrees). Eight angles round the half circle, none of them upright.
SCENES = [
    [((33, 30), 11), ((94, 35), -79), ((30, 93), 56), ((97, 98), -34)],
    [((35, 34), -56), ((93, 31), 34), ((34, 97), -11), ((95, 92), 79)],
]
LABELS = [0, 0, 1, 1]
COLOURS = [(250, 90, 180), (250, 230, 90)]

STEPS = 1200
WARM_UP_STEPS = 20
STEPS_PER_CHECK = 25
LEARNING_RATE = 3e-3
CHANNELS = 32
STAGE_CHANNELS = [16, 32, 32, 32]


class TinyBackbone(nn.ModuleList):
    """Stands for a ResNet: maps at strides 4 to 32."""

    def __init__(self):
        def conv(inputs, outputs, stride):
            return nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.ReLU()

        first, second, third, fourth = STAGE_CHANNELS
        super().__init__(
            [
                nn.Sequential(*conv(3, 8, 2), *conv(8, first, 2)),
                nn.Sequential(*conv(first, second, 2), *conv(second, second, 1)),
                nn.Sequential(*conv(second, third, 2)),
                nn.Sequential(*conv(third, fourth, 2)),
            ]
        )

    def forward(self, images):
        return [images := stage(images) for stage in self]


def shrink(model):
    """Narrow a model's config. Its heads, coders, assigners and losses stay what they are."""
    narrow = dict.fromkeys(["in_channels", "out_channels", "feat_channels", "point_feat_channels"], CHANNELS)
    narrow |= {"fc_out_channels": 128, "stacked_convs": 1, "num_groups": 4, "num_classes": len(COLOURS)}
    for node in walk(model):
        node.update({key: value for key, value in narrow.items() if key in node})
    stages = STAGE_CHANNELS
    match model.backbone.type:
        case "ReResNet":
            model.backbone.update(depth=18, stem_channels=16, base_channels=8, frozen_stages=-1)
            stages = [8, 16, 32, 64]
        case "mmcls.ConvNeXt":
            model.backbone.update(arch={"depths": [1] * 4, "channels": stages}, drop_path_rate=0)
        case "mmdet.CSPNeXt":
            model.backbone.update(widen_factor=0.125, deepen_factor=0.167)
            stages = [32, 64, 128]
        case _:
            model.backbone = {"type": TinyBackbone}
    model.neck.in_channels = stages


def corners_of(centre, degrees):
    return cv2.boxPoints((centre, (LENGTH, WIDTH), degrees))


def make_batch(cfg, scenes):
    """The scenes, with their labels in the form that the config trains on: upright ones for H2RBox."""
    dataset = cfg.train_dataloader.dataset
    while "pipeline" not in dataset:
        dataset = dataset.dataset
    steps = [step for step in dataset.pipeline if step.type in ("mmdet.LoadAnnotations", "ConvertBoxType")]
    pack = {"type": "mmdet.PackDetInputs", "meta_keys": ("img_shape", "ori_shape", "scale_factor")}
    pipeline = Compose([*steps, pack])
    about = {"img_shape": (SIDE, SIDE), "ori_shape": (SIDE, SIDE), "scale_factor": (1, 1)}
    samples = []
    for index, scene in enumerate(scenes):
        image = np.random.RandomState(index).randint(56, 72, (SIDE, SIDE, 3), np.uint8)
        instances = []
        for place, label in zip(scene, LABELS, strict=True):
            corners = corners_of(*place)
            cv2.fillConvexPoly(image, (corners - 0.5).round().astype(np.int32), COLOURS[label], cv2.LINE_AA)
            instances.append({"bbox": corners.ravel().tolist(), "bbox_label": label, "ignore_flag": 0})
        samples.append(pipeline({"img": image, "instances": instances, **about}))
    return pseudo_collate(samples)


def iou(place, found):
    """Of an object and a detection's 5 or 8 numbers. By OpenCV, so that our ops do not judge themselves."""
    if len(found) == 5:
        found = cv2.boxPoints((found[:2], found[2:4], math.degrees(found[4])))
    outline = cv2.convexHull(np.float32(found).reshape(4, 2))
    shared = cv2.intersectConvexConvex(corners_of(*place), outline)[0]
    return shared / (LENGTH * WIDTH + cv2.contourArea(outline) - shared)


@torch.no_grad()
def worst_iou(model, batch):
    """Of the worst-found object. A scene of four objects is judged by its four best-scored detections."""
    ious = []
    for scene, sample in zip(SCENES, model.eval()(**copy.deepcopy(batch), mode="predict"), strict=True):
        found = sample.pred_instances
        found = found[found.scores.argsort(descending=True)[: len(scene)]]
        boxes = getattr(found.bboxes, "tensor", found.bboxes)
        for place, label in zip(scene, LABELS, strict=True):
            ious.append(max((iou(place, box) for box in boxes[found.labels == label].tolist()), default=0))
    return min(ious)


def turned_at_random(step):
    """The scenes at new angles: near upright at first, and at any angle after two thirds of the steps."""
    reach = np.interp(step, [0, STEPS * 2 / 3], [15, 90])
    return [[(centre, np.random.uniform(-reach, reach)) for centre, _ in scene] for scene in SCENES]


def overfit(path, scenes_at=None, seed=0):
    """The highest `worst_iou` on `SCENES` that a config reaches, and its steps. It stops at `LEAST_IOU`.

    It trains on `SCENES`, or else on `scenes_at(step)`.
    """
    cfg = load_config(path)
    shrink(cfg.model)
    torch.manual_seed(seed)
    np.random.seed(seed)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        model = build(cfg)
        model.init_weights()

        def prepare(scenes):
            return model.data_preprocessor(make_batch(cfg, scenes), training=True)

        batch = prepare(SCENES)
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / STEPS)
        )
        best = 0
        for step in range(1, STEPS + 1):
            # Some heads change the labels in place.
            inputs = prepare(scenes_at(step)) if scenes_at else copy.deepcopy(batch)
            loss, parts = model.parse_losses(model.train()(**inputs, mode="loss"))
            assert loss.isfinite(), f"step {step}: {parts}"
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if step % STEPS_PER_CHECK == 0 and (best := max(best, worst_iou(model, batch))) >= LEAST_IOU:
                break
    return best, step
