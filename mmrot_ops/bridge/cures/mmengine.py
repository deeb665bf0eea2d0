"""Faults of mmengine."""

import functools
from typing import Any

from ._hook import cure

RELEASED = ">=0.7,<0.12"


@cure(
    "mmengine.visualization.visualizer",
    RELEASED,
    "drawing a shape over the image's edge shrinks and shifts the picture",
)
def freeze_axes(module: Any) -> None:
    set_image = module.Visualizer.set_image

    @functools.wraps(set_image)
    def set_image_and_freeze(self: Any, image: Any) -> None:
        set_image(self, image)
        self.ax_save.set_autoscale_on(False)

    module.Visualizer.set_image = set_image_and_freeze
