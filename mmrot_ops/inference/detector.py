"""Runs a trained model on images of any size."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from torch import nn
from tqdm import tqdm

from .. import config_files
from ..checkpoints import adopt_checkpoint, load_weights, read_checkpoint
from ..datasets.geometry import boxes_of
from ..datasets.images import open_image
from ..datasets.tiling import Tiling, Window, cut_tile
from ..errors import InputError
from .detections import Detections
from .merging import merge_tiles

_SEAM_MARGIN = 4  # model pixels
_PACK = dict(type="mmdet.PackDetInputs", meta_keys=("ori_shape", "img_shape", "scale_factor"))


class Detector:
    """A trained model, ready to be called on an image.

    Args:
        config: A config file, or the name of a shipped one.
        checkpoint: A file or URL. Its classes and its tiling take the place of the config's.
        device: The GPU if there is one, unless given.
        cfg_options: Changes to the config, such as `{"tiling.overlap": 128}`.

    Example:
        >>> detector = Detector("demo", "work_dirs/demo/epoch_8.pth")
        >>> found = detector("scene.jpg")
        >>> found.boxes, found.scores, found.names
    """

    def __init__(
        self,
        config: str | os.PathLike,
        checkpoint: str | os.PathLike,
        device: str | torch.device | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> None:
        try:
            device = torch.empty(0, device=device or get_device()).device
        except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
            raise InputError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from error
        cfg = config_files.load(config, cfg_options)
        contents = read_checkpoint(checkpoint)
        init_default_scope(cfg.get("default_scope", "mmengine"))
        self.classes = adopt_checkpoint(cfg, contents, cfg_options)
        self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
        load_weights(self.model, contents, checkpoint)
        if cfg.get("channels_last"):
            use_channels_last(self.model)
        self.model.to(device).eval()
        steps = config_files.dataset_of(cfg.test_dataloader).pipeline
        self._tiled = TiledModel(self.model, self.classes, steps, cfg.tiling)
        self.tiling = self._tiled.tiling

    def __call__(
        self,
        image: str | os.PathLike | np.ndarray,
        score_thr: float = 0.3,
        merge_classes: bool = False,
        progress: bool = False,
    ) -> Detections:
        """Detect objects, best first.

        Args:
            image: A path, or uint8 or uint16 pixels: H×W, or H×W×3 in OpenCV's BGR order.
            score_thr: The lowest score to return. The model's own `test_cfg.score_thr` applies first.
            merge_classes: Of overlapping boxes of different classes, keep only the best.
            progress: Show a bar while a scene of many tiles runs.
        """
        pixels = open_image(image).read()
        found = self._tiled(pixels, merge_classes, progress)
        return found[found.scores >= score_thr]


class TiledModel:
    """Cuts an image into tiles, runs the model on them and merges what it finds.

    With no tiling, the whole image goes through the pipeline's own `Resize`.
    """

    def __init__(
        self,
        model: nn.Module,
        classes: Sequence[str],
        pipeline: Sequence[dict],
        tiling: Mapping[str, Any] | None,
    ) -> None:
        self.model, self.classes = model, tuple(classes)
        self.tiling = None if tiling is None else Tiling(**tiling)
        self.pipeline = Compose([*config_files.image_steps(pipeline, tiled=tiling is not None), _PACK])

    @torch.no_grad()
    def __call__(self, image: np.ndarray, merge_classes: bool = False, progress: bool = False) -> Detections:
        height, width = image.shape[:2]
        if self.tiling is None:
            windows, scale, batch_size = [Window(0, 0, width, height)], 1.0, 1
        else:
            windows, scale = self.tiling.windows(height, width), self.tiling.scale
            pixels_at_once = 2**22 if next(self.model.parameters()).is_cuda else 2**19
            batch_size = max(1, pixels_at_once // self.tiling.size**2)

        tiles: list[Detections] = []
        quiet = not progress or len(windows) <= batch_size
        with tqdm(
            total=len(windows), unit="tile", desc=f"{width}×{height}", leave=False, disable=quiet
        ) as bar:
            for first in range(0, len(windows), batch_size):
                batch = windows[first : first + batch_size]
                inputs = pseudo_collate([self._prepare(cut_tile(image, window, scale)) for window in batch])
                for window, sample in zip(batch, self.model.test_step(inputs), strict=True):  # type: ignore[operator]
                    tiles.append(self._in_scene(sample.pred_instances, window, scale))
                bar.update(len(batch))
        return merge_tiles(tiles, windows, _SEAM_MARGIN / scale, merge_classes)

    def _prepare(self, tile: np.ndarray) -> dict:
        shape = tile.shape[:2]
        return self.pipeline(dict(img=tile, img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0)))

    def _in_scene(self, instances: Any, window: Window, scale: float) -> Detections:
        boxes = getattr(instances.bboxes, "tensor", instances.bboxes).cpu().double().numpy()
        if boxes.shape[1] == 4:
            boxes = np.column_stack(
                [(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], 0 * boxes[:, 0]]
            )
        elif boxes.shape[1] == 8:
            boxes = boxes_of(boxes)
        boxes = boxes / (scale, scale, scale, scale, 1) + (window.left, window.top, 0, 0, 0)
        scores, labels = instances.scores.cpu().double().numpy(), instances.labels.cpu().long().numpy()
        return Detections(boxes, scores, labels, self.classes)[np.isfinite(boxes).all(axis=1)]


def use_channels_last(model: nn.Module) -> None:
    """Lay out the convolutions' weights channels-last, and with them every feature map."""
    for module in model.modules():
        # `Module.to` would fail on the five-dimensional weights of oriented convolutions.
        if isinstance(module, nn.Conv2d) and module.weight.dim() == 4:
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
