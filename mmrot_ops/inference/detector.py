"""A trained model, ready to be called on an image."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from torch import nn

from ..checkpoints import Trained, build_network, load_weights, open_trained
from ..datasets.images import Raster, open_image
from ..errors import InputError
from ..models import fuse
from .detections import Detections
from .tiled import TiledModel


class Detector:
    """A trained model, ready to be called on an image. `Detector.load` makes one from a checkpoint alone.

    Args:
        config: A config file, or the name of a shipped one.
        checkpoint: A file or URL. Its network, classes, tiling and bands take the place of the config's.
        device: The GPU if there is one, unless given.
        cfg_options: Changes to either, such as `{"tiling.overlap": 128}`.

    Example:
        >>> detector = Detector.load("work_dirs/demo/epoch_8.pth")
        >>> found = detector("scene.jpg")
        >>> found.boxes, found.scores, found.names
    """

    def __init__(
        self,
        config: str | os.PathLike | None,
        checkpoint: str | os.PathLike,
        device: str | torch.device | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> None:
        try:
            device = torch.empty(0, device=device or get_device()).device
        except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
            raise InputError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from error
        trained = open_trained(config, checkpoint, cfg_options)
        self.classes, self.bands = trained.classes, trained.cfg.bands
        self.model = load_model(trained, checkpoint, device, quiet="fuse" not in (cfg_options or {}))
        self._tiled = TiledModel(
            self.model, self.classes, trained.steps, trained.cfg.tiling, trained.resize_range
        )
        self.tiling = self._tiled.tiling

    @classmethod
    def load(
        cls,
        checkpoint: str | os.PathLike,
        device: str | torch.device | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> "Detector":
        """The detector that a checkpoint holds. Nothing in the file is run."""
        return cls(None, checkpoint, device, cfg_options)

    def __call__(
        self,
        image: str | os.PathLike | np.ndarray | Raster,
        score_thr: float = 0.3,
        merge_classes: bool = False,
        progress: bool = False,
    ) -> Detections:
        """Detect objects, best first.

        Args:
            image: A path, or an array of integers or floats: H×W, or H×W×3 in OpenCV's BGR order.
            score_thr: The lowest score to return. The model's own `test_cfg.score_thr` applies first.
            merge_classes: Of overlapping boxes of different classes, keep only the best.
            progress: Show a bar while a scene of many tiles runs.
        """
        found = self._tiled(open_image(image, self.bands), merge_classes, progress)
        return found[found.scores >= score_thr]


def load_model(
    trained: Trained, source: str | os.PathLike, device: str | torch.device, quiet: bool = True
) -> nn.Module:
    """The network with its weights, ready to predict on one device. `quiet` is for `fuse`."""
    cfg = trained.cfg
    # In eval mode, SyncBN is plain BN on any device.
    model = build_network(fuse(cfg.model, quiet) if cfg.fuse else cfg.model)
    load_weights(model, trained.checkpoint, source)
    if cfg.get("channels_last"):
        use_channels_last(model)
    return model.to(device).eval()


def use_channels_last(model: nn.Module) -> None:
    """Lay out the convolutions' weights channels-last, and with them every feature map."""
    for module in model.modules():
        # `Module.to` would fail on the five-dimensional weights of oriented convolutions.
        if isinstance(module, nn.Conv2d) and module.weight.dim() == 4:
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
