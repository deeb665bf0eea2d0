"""The metric that mmengine's loops feed."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..errors import InputError
from ..registry import METRICS
from .average_precision import PROTOCOLS, Boxes, Protocol, precision_recall
from .outcomes import confusion_matrix
from .scores import THRESHOLDS, Scores

_Part = tuple[torch.Tensor, torch.Tensor]  # boxes and labels


@dataclass
class _Image:
    scores: torch.Tensor
    found: _Part
    objects: _Part
    ignored: _Part


@METRICS.register_module()
class RotatedAPMetric(BaseMetric):
    """AP50, AP75 and AP50:95 (as "mAP") of rotated boxes or quadrilaterals, in place of `DOTAMetric`.

    Args:
        eval_mode: "area", or "11points" for DOTA's protocol.
        out_dir: Where to write `scores.json` and the plots, if anywhere.
        prefix: Put before the names of the scores.
    """

    def __init__(self, eval_mode: Protocol = "area", out_dir: str | None = None, prefix: str = "") -> None:
        if eval_mode not in PROTOCOLS:
            raise InputError(f"eval_mode must be 'area' or '11points', but is {eval_mode!r}")
        self.default_prefix = prefix
        # "gpu" gathers through the process group, gloo included. "cpu" needs a shared folder.
        super().__init__(collect_device="gpu")
        self.eval_mode = eval_mode
        self.out_dir = out_dir

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            kinds = found, sample["gt_instances"], sample.get("ignored_instances")
            self.results.append(_Image(found["scores"].cpu(), *map(_boxes_and_labels, kinds)))

    def compute_metrics(self, results: list[_Image]) -> dict[str, float]:
        classes, numbers = self.dataset_meta["classes"], np.arange(len(results))
        boxes, labels, sizes = _join([image.found for image in results])
        confidence = torch.cat([image.scores for image in results]).float().numpy(force=True)
        detections = Boxes(boxes, labels, confidence, numbers.repeat(sizes))
        boxes, labels, sizes = _join(
            [image.objects for image in results] + [image.ignored for image in results]
        )
        ignored = np.repeat([False, True], len(results)).repeat(sizes)
        objects = Boxes(boxes, labels, ignored, np.tile(numbers, 2).repeat(sizes))

        curves = precision_recall(detections, objects, len(classes), THRESHOLDS)
        scores = Scores(dict(zip(classes, curves, strict=True)), self.eval_mode, len(results))
        print_log(scores.table(), "current")
        if self.out_dir is not None:
            scores.save(Path(self.out_dir), confusion_matrix(detections, objects, len(classes)))
        return scores.means()


def _boxes_and_labels(instances: dict | None) -> _Part:
    if not instances:
        return torch.zeros(0, 5), torch.zeros(0, dtype=torch.int64)
    boxes = getattr(instances["bboxes"], "tensor", instances["bboxes"])  # mmdet's box types wrap a tensor
    return boxes.cpu(), instances["labels"].cpu()


def _join(parts: list[_Part]) -> tuple[np.ndarray, np.ndarray, list[int]]:
    sizes = [boxes.shape[0] for boxes, _ in parts]
    # An empty part need not have the others' number of columns.
    boxes, labels = zip(*(list(itertools.compress(parts, sizes)) or [_boxes_and_labels(None)]), strict=True)
    return torch.cat(boxes).float().numpy(force=True), torch.cat(labels).numpy(), sizes
