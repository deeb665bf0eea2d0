"""The metric that mmengine's loops feed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from ..errors import InputError
from ..registry import METRICS
from .average_precision import PROTOCOLS, Boxes, Protocol, precision_recall
from .scores import THRESHOLDS, Scores

_Part = tuple[np.ndarray, np.ndarray, np.ndarray]  # boxes, labels, and scores or ignore flags


@METRICS.register_module()
class RotatedAPMetric(BaseMetric):
    """AP50, AP75 and AP50:95 (as "mAP") of rotated boxes or quadrilaterals, in place of `DOTAMetric`.

    Args:
        eval_mode: "area", or "11points" for DOTA's protocol.
        out_dir: Where to write `scores.json` and `precision_recall.png`, if anywhere.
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
            objects = [sample["gt_instances"], sample.get("ignored_instances")]
            self.results.append(
                (
                    [_arrays(found, found["scores"].float().numpy(force=True))],
                    [
                        _arrays(part, np.full(len(part["labels"]), bool(i)))
                        for i, part in enumerate(objects)
                        if part
                    ],
                )
            )

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        detections, objects = (_join([image[i] for image in results]) for i in (0, 1))
        curves = precision_recall(detections, objects, len(classes), THRESHOLDS)
        scores = Scores(dict(zip(classes, curves, strict=True)), self.eval_mode, len(results))
        print_log(scores.table(), "current")
        if self.out_dir is not None:
            scores.save(Path(self.out_dir))
        return scores.means()


def _arrays(instances: dict, value: np.ndarray) -> _Part:
    boxes = getattr(instances["bboxes"], "tensor", instances["bboxes"])  # mmdet's box types wrap a tensor
    return boxes.float().numpy(force=True), instances["labels"].numpy(force=True), value


def _join(images: list[list[_Part]]) -> Boxes:
    parts = [
        (*part, np.full(len(part[0]), i)) for i, image in enumerate(images) for part in image if len(part[0])
    ]
    if not parts:
        return Boxes(np.zeros((0, 5), np.float32), np.zeros(0, int), np.zeros(0), np.zeros(0, int))
    return Boxes(*map(np.concatenate, zip(*parts, strict=True)))
