"""Validation and test loops that score whole scenes, tile by tile."""

import copy
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.dist import barrier, collect_results, get_dist_info, is_main_process
from mmengine.runner import Runner, TestLoop, ValLoop, autocast
from mmengine.runner.base_loop import BaseLoop
from mmengine.structures import InstanceData

from ..config_files import datasets_of
from ..datasets.images import Raster, open_image, parse_bands
from ..evaluation.average_precision import Boxes
from ..evaluation.outcomes import Outcomes
from ..inference.detections import Detections
from ..inference.drawing import draw_outcomes
from ..inference.results import LONGEST_DRAWING, ResultFolder
from ..inference.tiled import TiledModel
from ..registry import LOOPS

_LABELS_ONLY = [
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="mmrotate.ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_id", "img_path")),
]


def named_images(dataset: Any) -> dict[str, Path]:
    """A name for the results of each image. Images of several folders that share one get a number."""
    images: dict[str, Path] = {}
    for path in dict.fromkeys(Path(dataset.get_data_info(i)["img_path"]) for i in range(len(dataset))):
        stem = unicodedata.normalize("NFC", path.stem)
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        images[next(name for name in names if name not in images)] = path
    return images


def is_repeat(position: int, dataset: Any) -> bool:
    """Whether this rank's sample is one that the sampler repeats, to give each rank as many."""
    rank, ranks = get_dist_info()
    return position * ranks + rank >= len(dataset)


def _outcomes(sample: Any, found: Detections) -> tuple[Detections, Detections, Detections]:
    """An image's hits, misses and false alarms."""
    parts = sample.gt_instances, sample.ignored_instances
    boxes = torch.cat([part.bboxes.tensor for part in parts]).numpy()
    labels = torch.cat([part.labels for part in parts]).numpy()
    ignored = np.arange(len(labels)) >= len(sample.gt_instances)
    outcomes = Outcomes.of(
        Boxes(found.boxes.astype(np.float32), found.labels, found.scores, np.zeros_like(found.labels)),
        Boxes(boxes, labels, ignored, np.zeros_like(labels)),
        len(found.classes),
    )
    objects = Detections(boxes, np.ones(len(labels)), labels, found.classes)
    return found[outcomes.hits], objects[outcomes.misses], found[outcomes.false_alarms]


class _SceneLoop(BaseLoop):
    """The data loader supplies only labels: a scene can be too large to pass between processes."""

    stage: str

    def __init__(
        self,
        runner: Runner,
        dataloader: dict,
        evaluator: Any,
        tiling: Mapping[str, Any] | None = None,
        merge_classes: bool = False,
        fp16: bool = False,
        resize_range: Sequence[float] | None = None,
    ) -> None:
        members = copy.deepcopy(datasets_of(ConfigDict(dataloader)))
        self._feeding = (members[0].pipeline, tiling, resize_range)
        for member in members:
            member.update(pipeline=_LABELS_ONLY, serialize_data=False)
        dataset = members[0] if len(members) == 1 else dict(type="mmengine.ConcatDataset", datasets=members)
        labels = dict(dataset=dataset, sampler=dict(type="DefaultSampler", shuffle=False), num_workers=0)
        super().__init__(runner, labels, evaluator, fp16)
        self.classes = self.dataloader.dataset.metainfo["classes"]
        self.merge_classes = merge_classes
        self.bands = parse_bands(members[0].get("bands", runner.cfg.get("bands")))

    @cached_property
    def tiled(self) -> TiledModel:
        """Made at its first use, so that a hook may wrap the runner's model until then."""
        return TiledModel(self.runner.model, self.classes, *self._feeding)

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook(f"before_{self.stage}_iter", batch_idx=idx, data_batch=data_batch)
        (sample,) = outputs = data_batch["data_samples"]
        image = open_image(Path(sample.img_path), self.bands)
        found = self.detect(sample, image)
        sample.set_metainfo(dict(ori_shape=(image.height, image.width)))
        sample.pred_instances = InstanceData(
            bboxes=torch.from_numpy(found.boxes).float(),
            scores=torch.from_numpy(found.scores).float(),
            labels=torch.from_numpy(found.labels),
        )
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )

    def detect(self, sample: Any, image: Raster) -> Detections:
        with autocast(enabled=self.fp16):
            return self.tiled(image, self.merge_classes, progress=is_main_process())


@LOOPS.register_module()
class SceneValLoop(_SceneLoop, ValLoop):
    """`ValLoop` on a `DOTAFolderDataset`. `tiling` is `Tiling`'s arguments, or None for whole images."""

    stage = "val"


@LOOPS.register_module()
class SceneTestLoop(_SceneLoop, TestLoop):
    """As `SceneValLoop`. With `out_dir` it saves the detections, and draws how those past `draw_thr` fare."""

    stage = "test"

    def __init__(
        self, *args: Any, out_dir: str | None = None, draw_thr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.results = None if out_dir is None else ResultFolder(Path(out_dir), self.classes)
        self._images = {} if out_dir is None else named_images(self.dataloader.dataset)
        self._names = {path: name for name, path in self._images.items()}
        self.draw_thr = draw_thr
        self._records: list[dict] = []

    def detect(self, sample: Any, image: Raster) -> Detections:
        path, found = Path(sample.img_path), super().detect(sample, image)
        if self.results is not None and is_repeat(len(self._records), self.dataloader.dataset):
            self._records.append({})  # The ranks' lists must be of one length. Collecting cuts this off.
        elif self.results is not None:
            name = self._names[path]
            self._records.append(self.results.save_rows(name, path, image, found))
            if self.draw_thr is not None:
                outcomes = _outcomes(sample, found[found.scores >= self.draw_thr])
                self.results.save_picture(name, draw_outcomes(image, *outcomes, LONGEST_DRAWING))
        return found

    def run(self) -> dict:
        self._records = []
        if self.results is not None:
            barrier()
            self.results.claim(self._images)
            barrier()
        metrics = super().run()
        if self.results is not None:
            records = collect_results(self._records, len(self.dataloader.dataset), "gpu")
            if records is not None:
                self.results.save_summary(records)
        return metrics
