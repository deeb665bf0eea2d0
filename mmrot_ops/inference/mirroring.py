"""Test-time augmentation for boxes of any kind. mmdet's own takes horizontal ones alone."""

from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ..errors import InputError
from .angles import angle_version_of
from .averaging import View, average_views
from .instances import box_tensor

MIRRORS_NOTE = "Each tile is seen in four mirror images. `--cfg-options tiling.mirrors=False` sees it once"
_X, _Y = 0, 1


class Mirrored(nn.Module):
    """Detects in each image and in its left-right mirror image, and averages the two.

    With `upside_down` it adds the two other mirror images, which suits what is seen from above.
    """

    def __init__(self, module: Any, upside_down: bool = False) -> None:
        super().__init__()
        self.module: Any = module.module if isinstance(module, Mirrored) else module
        self._flips: list[tuple[int, ...]] = [(), (_X,), *[(_Y,), (_X, _Y)] * upside_down]
        self._angle_version = angle_version_of(module)

    def test_step(self, data: dict[str, Any]) -> list:
        seen = [self.module.test_step(_flipped(data, axes)) for axes in self._flips]
        for pixels, *samples in zip(data["inputs"], *seen, strict=True):
            views = [_view(sample, pixels, axes) for sample, axes in zip(samples, self._flips, strict=True)]
            boxes, scores, labels = map(torch.from_numpy, average_views(views, self._angle_version))
            device = samples[0].pred_instances.scores.device
            found = InstanceData(bboxes=boxes.float(), scores=scores.float(), labels=labels)
            samples[0].pred_instances = found.to(device)
        return seen[0]


def _flipped(data: dict[str, Any], axes: tuple[int, ...]) -> dict[str, Any]:
    return dict(
        inputs=[pixels.flip([-1 - axis for axis in axes]) for pixels in data["inputs"]],
        data_samples=[sample.new() for sample in data["data_samples"]],
    )


def _view(sample: Any, pixels: Tensor, axes: tuple[int, ...]) -> View:
    """What was found in the flipped pixels, flipped back."""
    found = sample.pred_instances
    if "masks" in found:
        raise InputError("Masks cannot be averaged over mirror images. Leave out `--tta` or `tiling.mirrors`")
    boxes = box_tensor(found).cpu().double().numpy().copy()
    for axis in axes:  # The boxes are back in the image's own pixels.
        boxes = _mirror(boxes, axis, pixels.shape[-1 - axis] / sample.scale_factor[axis])
    scores, labels = found.scores.cpu().double().numpy(), found.labels.cpu().long().numpy()
    finite = np.isfinite(boxes).all(axis=1)
    return View(boxes[finite], scores[finite], labels[finite])


def _mirror(boxes: np.ndarray, axis: int, length: float) -> np.ndarray:
    if boxes.shape[1] == 5:
        boxes[:, axis], boxes[:, 4] = length - boxes[:, axis], -boxes[:, 4]
    elif boxes.shape[1] == 4:
        boxes[:, axis::2] = length - boxes[:, axis::2][:, ::-1]
    else:
        boxes[:, axis::2] = length - boxes[:, axis::2]
        boxes = boxes[:, [0, 1, 6, 7, 4, 5, 2, 3]]
    return boxes
