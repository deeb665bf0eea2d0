"""The hooks behind `test --tta` and `test --show-dir`. They serve any dataset and loop."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.registry import MODELS
from mmengine.runner import Runner

from ..datasets.images import open_image
from ..evaluation.outcomes import DRAWN_SCORE
from ..inference.instances import detections_of
from ..inference.mirroring import Mirrored
from ..inference.results import ResultFolder
from .loops import is_repeat, named_images


class AugmentHook(Hook):
    """Wraps the model once it has its weights: in a config's `tta_model`, or else in `Mirrored`."""

    priority = "LOWEST"

    def __init__(self, tta_model: Mapping[str, Any] | None) -> None:
        self.tta_model = tta_model

    def before_test(self, runner: Runner) -> None:
        model = runner.model
        runner.model = (
            Mirrored(model) if self.tta_model is None else MODELS.build({**self.tta_model, "module": model})
        )


class DrawHook(Hook):
    def __init__(self, folder: Path, classes: Sequence[str], bands: tuple[int, ...] | None) -> None:
        self.results, self.bands = ResultFolder(folder, classes), bands

    def before_test(self, runner: Runner) -> None:
        images = named_images(runner.test_dataloader.dataset)
        self.results.claim(images, drawings_only=True)
        self._names = {path: name for name, path in images.items()}
        self._positions = itertools.count()
        barrier()

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for sample in outputs:
            if is_repeat(next(self._positions), runner.test_dataloader.dataset):
                continue
            path, found = Path(sample.img_path), detections_of(sample.pred_instances, self.results.classes)
            self.results.save_drawing(
                self._names[path], open_image(path, self.bands), found[found.scores >= DRAWN_SCORE]
            )
