"""The ground truth of a batch, as the ops take it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor


class Truth(NamedTuple):
    """The objects of one image after another."""

    boxes: Tensor  # (G, K)
    labels: Tensor  # (G,)
    counts: list[int]  # of each image

    @classmethod
    def of(cls, batch: Sequence[InstanceData]) -> "Truth":
        boxes, counts = joined_boxes(batch)
        return cls(boxes, torch.cat([image.labels for image in batch]), counts)


def joined_boxes(batch: Sequence[InstanceData | None]) -> tuple[Tensor, list[int]]:
    """The boxes of all images, and how many each has. At least one image is not None."""
    lists = [get_box_tensor(image.bboxes) for image in batch if image is not None]
    # An empty list may have any number of columns.
    boxes = torch.cat([boxes for boxes in lists if len(boxes)] or lists[:1])
    return boxes, [0 if image is None else len(image.bboxes) for image in batch]
