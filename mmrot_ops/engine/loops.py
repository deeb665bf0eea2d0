"""Validation and test loops that score whole scenes, tile by tile."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.dist import collect_results, is_main_process
from mmengine.runner import Runner, TestLoop, ValLoop, autocast
from mmengine.runner.base_loop import BaseLoop
from mmengine.structures import InstanceData

from ..config_files import dataset_of
from ..datasets.images import read_image
from ..inference.detections import Detections
from ..inference.detector import TiledModel
from ..inference.results import ResultFolder
from ..registry import LOOPS

_LABELS_ONLY = [
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="mmrotate.ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type="mmdet.PackDetInputs", meta_keys=("img_id", "img_path")),
]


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
    ) -> None:
        dataset = copy.deepcopy(dataset_of(ConfigDict(dataloader)))
        steps = dataset.pipeline
        dataset.update(pipeline=_LABELS_ONLY, serialize_data=False)
        labels = dict(dataset=dataset, sampler=dict(type="DefaultSampler", shuffle=False), num_workers=0)
        super().__init__(runner, labels, evaluator, fp16)
        self.tiled = TiledModel(runner.model, self.dataloader.dataset.metainfo["classes"], steps, tiling)
        self.merge_classes = merge_classes

    def run_iter(self, idx: int, data_batch: Any) -> None:
        self.runner.call_hook(f"before_{self.stage}_iter", batch_idx=idx, data_batch=data_batch)
        (sample,) = outputs = data_batch["data_samples"]
        found = self.detect(sample.img_id, Path(sample.img_path))
        sample.pred_instances = InstanceData(
            bboxes=torch.from_numpy(found.boxes),
            scores=torch.from_numpy(found.scores),
            labels=torch.from_numpy(found.labels),
        )
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs
        )

    def detect(self, name: str, path: Path) -> Detections:
        return self._detect(read_image(path))

    def _detect(self, image: np.ndarray) -> Detections:
        with autocast(enabled=self.fp16):
            return self.tiled(image, self.merge_classes, progress=is_main_process())


@LOOPS.register_module()
class SceneValLoop(_SceneLoop, ValLoop):
    """`ValLoop` on a `DOTAFolderDataset`. `tiling` is `Tiling`'s arguments, or None for whole images."""

    stage = "val"


@LOOPS.register_module()
class SceneTestLoop(_SceneLoop, TestLoop):
    """As `SceneValLoop`. With `out_dir` it saves the detections, and draws those that pass `draw_thr`."""

    stage = "test"

    def __init__(
        self, *args: Any, out_dir: str | None = None, draw_thr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.results = None if out_dir is None else ResultFolder(Path(out_dir), self.tiled.classes)
        self.draw_thr = draw_thr
        self._records: list[dict] = []

    def detect(self, name: str, path: Path) -> Detections:
        image = read_image(path)
        found = self._detect(image)
        if self.results is not None:
            self._records.append(self.results.save_rows(name, path, image, found))
            if self.draw_thr is not None:
                self.results.save_drawing(name, image, found[found.scores >= self.draw_thr])
        return found

    def run(self) -> dict:
        self._records = []
        metrics = super().run()
        if self.results is not None:
            records = collect_results(self._records, len(self.dataloader.dataset), "gpu")
            if records is not None:
                self.results.save_summary(records)
        return metrics
