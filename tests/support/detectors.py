"""Stock detectors cut down to their heads, on random feature maps, each beside its fused twin."""

import copy

import torch
from mmdet.structures import DetDataSample
from mmengine import Config, DefaultScope
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from mmrot_ops.config_files import nodes
from mmrot_ops.models import fuse
from tests.zoo.families import FAMILIES

CHANNELS = 32
_SIZES = dict(in_channels=CHANNELS, feat_channels=CHANNELS, out_channels=CHANNELS, fc_out_channels=16)
_COUNTS = dict(stacked_convs=1, num_classes=3, nms_pre=60, max_per_img=40)


def heads_only(family, options=None):
    """The config of a narrow model that takes feature maps for its images. `family` may be a path."""
    cfg = Config.fromfile(FAMILIES.get(family, family))
    for node in nodes(cfg.model):
        node.update({key: value for key, value in (_SIZES | _COUNTS).items() if key in node})
    cfg.model.backbone = cfg.model.neck = dict(type=torch.nn.Identity)
    cfg.merge_from_dict(options or {})
    return cfg


def stock_and_fused(cfg):
    """Both have the same random weights, large enough for scores and boxes to vary."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        models = [MODELS.build(copy.deepcopy(cfg.model)), MODELS.build(fuse(cfg.model, quiet=True))]
    for name, weight in models[0].named_parameters():
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=(0.3 if "reg." in name else 1.5) / weight[0].numel() ** 0.5)
    models[1].load_state_dict(models[0].state_dict())
    for model in models:
        model.extract_feat = lambda maps: maps
    return [revert_sync_batchnorm(model).eval() for model in models]


def feature_maps(model, height=128, width=160, images=2):
    head = next(part for part in model.modules() if hasattr(part, "prior_generator"))
    sizes = [(-(-height // stride), -(-width // stride)) for stride, _ in head.prior_generator.strides]
    return tuple(torch.randn(images, CHANNELS, *size) for size in sizes)


def samples(objects=0):
    """Two images of different sizes and scales in one padded batch."""
    batch = []
    for shape, scale in (((128, 160), (1.0, 1.0)), ((100, 120), (0.5, 0.52))):
        padded = dict(pad_shape=(128, 160), batch_input_shape=(128, 160))
        sample = DetDataSample(metainfo=dict(img_shape=shape, scale_factor=scale, **padded))
        boxes = torch.rand(objects, 5) * torch.tensor([60, 60, 40, 20, 3]) + torch.tensor(
            [20, 20, 20, 10, -1.5]
        )
        sample.gt_instances = InstanceData(bboxes=RotatedBoxes(boxes), labels=torch.randint(3, (objects,)))
        sample.ignored_instances = sample.gt_instances[:0]
        batch.append(sample)
    return batch
