"""Takes a training step on feature maps, and compares two such steps."""

import copy

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from mmrot_ops.config_files import nodes
from tests.support.detectors import feature_maps, heads_only, stock_and_fused

DETECTORS = ["oriented_rcnn", "rotated_retinanet", "s2anet", "r3det"]
CLASSES, HEIGHT, WIDTH = 3, 96, 128


def config(family, **changes):
    """Its samplers keep every candidate. `changes` are set in every node that has the key."""
    cfg = heads_only(family)
    for node in list(nodes(cfg.model)):
        node.update({key: value for key, value in (dict(num=10**6) | changes).items() if key in node})
    return cfg


def trainees(cfg):
    return [model.train() for model in stock_and_fused(cfg)]


def in_float64(model):
    """mmrotate encodes in float32, and then cannot store the result beside float64 priors."""
    for coder in (part.bbox_coder for part in model.modules() if hasattr(part, "bbox_coder")):
        coder.encode = lambda priors, boxes, encode=coder.encode: encode(priors, boxes).to(priors.dtype)
    return model.double()


def objects(count, height=HEIGHT, width=WIDTH):
    low, span = torch.tensor([10, 10, 25, 12, -1.5]), torch.tensor([width - 20, height - 20, 40, 25, 3])
    boxes = RotatedBoxes(low + span * torch.rand(count, 5))
    return InstanceData(bboxes=boxes, labels=torch.randint(CLASSES, (count,)))


def image(count, ignored=0, shape=(HEIGHT, WIDTH)):
    padded = tuple(-(-side // 32) * 32 for side in shape)
    sample = DetDataSample(metainfo=dict(img_shape=shape, pad_shape=padded, scale_factor=(1.0, 1.0)))
    sample.gt_instances, sample.ignored_instances = objects(count, *shape), objects(ignored, *shape)
    return sample


def pyramid(model, images):
    return feature_maps(model, HEIGHT, WIDTH, images)


def step(model, maps, samples):
    """The logged values, and the gradients of the maps and the weights."""
    model.zero_grad()
    maps = [level.clone().requires_grad_() for level in maps]
    total, logged = model.parse_losses(model.loss(maps, copy.deepcopy(samples)))
    total.backward()
    leaves = dict(model.named_parameters()) | {f"level {i}": level for i, level in enumerate(maps)}
    gradients = {name: torch.zeros_like(t) if t.grad is None else t.grad for name, t in leaves.items()}
    return {name: value.detach() for name, value in logged.items()} | gradients


def differences(actual, expected, tolerance=1e-4):
    """The error of each result that is off by more than this share of its norm."""
    assert actual.keys() == expected.keys() and expected["loss"] > 0
    errors = {name: (actual[name] - value).norm() for name, value in expected.items()}
    return {name: error for name, error in errors.items() if not error <= tolerance * expected[name].norm()}
