"""Test-time augmentation for boxes of any kind. mmdet's own takes horizontal ones alone."""

from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from .. import ops
from ..errors import InputError
from .angles import angle_version_of, in_version
from .instances import as_rotated, box_tensor
from .merging import DUPLICATE_IOU

_HORIZONTAL_DUPLICATE_IOU = 0.5  # mmdet's; horizontal boxes of neighbours overlap more than rotated ones


class Mirrored(nn.Module):
    """Detects in each image and in its left-right mirror image, and keeps the better box of each object."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        self._angle_version = angle_version_of(module)

    def test_step(self, data: dict[str, Any]) -> list:
        mirrored = dict(
            inputs=[pixels.flip(-1) for pixels in data["inputs"]],
            data_samples=[sample.new() for sample in data["data_samples"]],
        )
        samples, others = self.module.test_step(data), self.module.test_step(mirrored)
        for sample, other, pixels in zip(samples, others, data["inputs"], strict=True):
            found, extra = sample.pred_instances, other.pred_instances
            if "masks" in found:
                raise InputError("`--tta` cannot merge masks")
            width = pixels.shape[-1] / sample.scale_factor[0]  # The boxes are back in the image's own pixels.
            both = InstanceData(
                bboxes=torch.cat([box_tensor(found), self._mirror(box_tensor(extra), width)]),
                scores=torch.cat([found.scores, extra.scores]),
                labels=torch.cat([found.labels, extra.labels]),
            )
            boxes = torch.from_numpy(as_rotated(both.bboxes))
            iou = _HORIZONTAL_DUPLICATE_IOU if both.bboxes.shape[1] == 4 else DUPLICATE_IOU
            _, best = ops.nms_rotated(boxes, both.scores.cpu().double(), iou, both.labels.cpu())
            sample.pred_instances = both[best.to(both.scores.device)]
        return samples

    def _mirror(self, boxes: Tensor, width: float) -> Tensor:
        if boxes.shape[1] == 5:
            mirrored = as_rotated(boxes) * (-1, 1, 1, 1, -1) + (width, 0, 0, 0, 0)
            return torch.from_numpy(in_version(mirrored, self._angle_version)).to(boxes)
        boxes = boxes.clone()
        boxes[:, 0::2] = width - boxes[:, 0::2]
        return boxes[:, [2, 1, 0, 3] if boxes.shape[1] == 4 else [0, 1, 6, 7, 4, 5, 2, 3]]
