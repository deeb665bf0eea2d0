"""Looks for the model's false alarms in the training scenes, so that the next epoch shows them again."""

from functools import cache

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from .. import ops
from ..datasets.crops import Crops, FalseAlarm
from ..datasets.geometry import boxes_of
from ..datasets.transforms import LoadTile
from ..inference.detections import Detections
from ..inference.tiled import TiledModel
from ..registry import HOOKS

_LEAST_SCORE = 0.1
_NEAR_MISS = 0.2  # the IoU from which a detection counts as a poor box on a true object


@HOOKS.register_module()
class FalseAlarmHook(Hook):
    """Before each epoch, runs the model on random parts of the scenes, and aims crops at its false alarms.

    What resembles a rare class is rare too, and random crops would show it far less often than that class.

    Args:
        begin: How many epochs pass before the first search.
        share: The pixels to search, as a share of those in an epoch.
    """

    priority = "LOW"  # after the epoch's seed is set, so that a resumed run finds the same

    def __init__(self, begin: int = 2, share: float = 0.5) -> None:
        self.begin, self.share = begin, share

    def before_train_epoch(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        crops: Crops | None = getattr(dataset, "crops", None)
        if crops is None or runner.epoch < self.begin:
            return
        model = getattr(runner.model, "module", runner.model).eval()
        tiling = crops.tiling.as_config() | dict(mirrors=False)
        tiled = TiledModel(model, dataset.metainfo["classes"], [], tiling)
        # The pipeline's loader has the large scenes decoded already.
        load = next((step for step in dataset.pipeline.transforms if isinstance(step, LoadTile)), LoadTile())
        boxes_in = cache(lambda number: boxes_of(crops.scenes[number].corners))  # A scene has many tiles.
        alarms: list[FalseAlarm] = []
        pixels = self.share * crops.count * crops.height * crops.width / runner.world_size
        for number, window in crops.random_tiles(pixels):
            scene = dataset.scenes[number]
            whole = window == (0, 0, scene["width"], scene["height"])
            image = load({**scene, "window": window, "whole": whole})["img"]
            with runner.optim_wrapper.optim_context(runner.model):
                found = tiled(image)
            found.boxes[:, :2] += window[:2]
            alarms += _false_alarms(found[found.scores >= _LEAST_SCORE], crops, number, boxes_in(number))
        crops.aim_at(alarms)
        runner.logger.info(f"This epoch goes back to {len(alarms)} false alarms")


def _false_alarms(found: Detections, crops: Crops, number: int, boxes: np.ndarray) -> list[FalseAlarm]:
    overlaps = ops.box_iou_rotated(torch.from_numpy(found.boxes), torch.from_numpy(boxes))
    own_class = found.labels[:, None] == crops.scenes[number].classes
    found = found[(overlaps.numpy() * own_class).max(axis=1, initial=0) < _NEAR_MISS]
    rows = zip(found.corners, np.max(found.boxes[:, 2:4], axis=1), found.scores, strict=True)
    return [FalseAlarm(number, *row) for row in rows]
