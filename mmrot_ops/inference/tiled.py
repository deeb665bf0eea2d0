"""Runs a network on images of any size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from torch import nn
from tqdm import tqdm

from ..checkpoints.resizing import resize_factors, resize_of
from ..config_files import image_steps
from ..datasets.images import Raster, open_image
from ..datasets.tiling import Tiling, Window
from ..errors import notify
from .angles import angle_version_of
from .detections import Detections, DetectionsByTile
from .instances import box_tensor, detections_of
from .merging import merge_tiles, without_duplicates
from .mirroring import Mirrored

_SEAM_MARGIN = 4  # model pixels
_PACK = dict(type="mmdet.PackDetInputs", meta_keys=("ori_shape", "img_shape", "scale_factor"))


class TiledModel:
    """Cuts an image into tiles, runs the model on them and merges what it finds.

    An image goes whole through the pipeline's own `Resize` if there is no tiling, or if `Resize` would scale
    it by a factor within `resize_range`.
    """

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        pipeline: Sequence[dict],
        tiling: Mapping[str, Any] | None,
        resize_range: Sequence[float] | None = None,
    ) -> None:
        self.model, self.classes = model, tuple(classes)
        self.tiling = None if tiling is None else Tiling(**tiling)
        if self.tiling is not None and self.tiling.mirrors:
            self.model = Mirrored(model, upside_down=True)
        self._resize, self._resize_range = resize_of(pipeline), resize_range
        self._for_tiles = Compose([*image_steps(pipeline, tiled=True), _PACK])
        self._for_whole = Compose([*image_steps(pipeline, tiled=False), _PACK])
        self._angle_version = angle_version_of(model)
        self._explained: set[bool] = set()

    @torch.no_grad()
    def __call__(
        self, image: Raster | np.ndarray, merge_classes: bool = False, progress: bool = False
    ) -> Detections:
        image = open_image(image)
        if (tiling := self._tiling_for(image.height, image.width)) is None:
            return self._at_scale(image, None, 0, merge_classes, progress)
        scales = [
            self._at_scale(image, tiling, k, merge_classes, progress) for k in range(tiling.halvings + 1)
        ]
        if not tiling.halvings:
            return scales[0]
        parts = [found[tiling.reports(found.boxes[:, 2:4].max(axis=1), k)] for k, found in enumerate(scales)]
        return without_duplicates(Detections.join(parts), merge_classes)

    def _at_scale(
        self, image: Raster, tiling: Tiling | None, halving: int, merge_classes: bool, progress: bool
    ) -> Detections:
        height, width = image.height, image.width
        if tiling is None:
            windows, scale, batch_size, pipeline = [Window(0, 0, width, height)], 1.0, 1, self._for_whole
        else:
            windows, scale = tiling.windows(height, width, halving), tiling.scales[halving]
            pixels_at_once = 2**22 if next(self.model.parameters()).is_cuda else 2**19
            batch_size, pipeline = max(1, pixels_at_once // tiling.size**2), self._for_tiles

        tiles = DetectionsByTile(windows, self.classes)
        version: str | None = self._angle_version
        batch: dict[Window, Any] = {}
        quiet = not progress or len(windows) <= batch_size
        for window in tqdm(
            windows, unit="tile", desc=f"{width}×{height}", leave=False, delay=3, disable=quiet
        ):
            if not image.is_blank(window):
                batch[window] = _prepare(image.tile(window, scale), pipeline)
            if batch and (len(batch) == batch_size or window == windows[-1]):
                samples = self.model.test_step(pseudo_collate(list(batch.values())))  # type: ignore[operator]
                for place, sample in zip(batch, samples, strict=True):
                    tiles.add(place, found := self._in_scene(sample.pred_instances, place, scale))
                    if len(found) and box_tensor(sample.pred_instances).shape[1] == 4:
                        version = None
                batch.clear()
        return merge_tiles(tiles.each(), windows, _SEAM_MARGIN / scale, merge_classes, version)

    def _tiling_for(self, height: int, width: int) -> Tiling | None:
        if self.tiling is None or self._resize is None or self._resize_range is None:
            return self.tiling
        (low, high), factors = self._resize_range, resize_factors(self._resize, height, width)
        whole = all(low <= factor <= high for factor in factors)
        if whole not in self._explained:
            self._explained.add(whole)
            way = (
                f"go whole through the model's Resize, at scale {factors[0]:.3g}"
                if whole
                else f"are tiled at scale {self.tiling.scale:.3g}, and not resized to fit"
            )
            notify(
                f"Images like this one of {width}×{height} {way}. `--cfg-options tiling.scale=S` sets a scale"
            )
        return None if whole else self.tiling

    def _in_scene(self, instances: Any, window: Window, scale: float) -> Detections:
        found = detections_of(instances, self.classes, self._angle_version)
        found.boxes[:, :4] /= scale
        found.boxes[:, :2] += window[:2]
        return found


def _prepare(tile: np.ndarray, pipeline: Compose) -> Any:
    shape = tile.shape[:2]
    return pipeline(dict(img=tile, img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0)))
