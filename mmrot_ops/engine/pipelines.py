"""Fits pipelines that were written for whole images of one size to tiles."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..config_files import IMAGE_LOADERS, image_steps, nodes, type_of
from ..datasets.transforms import GREY
from ..errors import InputError

_STRIDE = 32  # The coarsest of the stock backbones; necks that join levels need sides that it divides.
# The steps that bring any image to a size, and their arguments that are in pixels.
_FITTING = {
    "Resize": ("scale",),
    "RandomResize": ("scale",),
    "RandomChoiceResize": ("scales",),
    "RandomShortestSize": ("scales", "max_size"),
    "ResizeShortestEdge": ("scale", "max_size"),
    "FixScaleResize": ("scale",),
    "FixShapeResize": ("width", "height"),
    **dict.fromkeys(("Mosaic", "CachedMosaic", "MixUp", "CachedMixUp"), ("img_scale",)),
}
_IN_PIXELS = {**_FITTING, "Pad": ("size",), "RandomCrop": ("crop_size",), "RandomAffine": ("border",)}


@dataclass(frozen=True)
class Canvas:
    """The square that a tile fills.

    Args:
        tile: The side of a tile, in the model's pixels.
        written_for: The side of the images that the config's steps expect, if it says.
    """

    tile: int
    written_for: int | None

    @property
    def side(self) -> int:
        return math.ceil(self.tile / _STRIDE) * _STRIDE

    def fit_sizes(self, steps: Sequence[dict]) -> None:
        """Bring the steps' sizes in proportion to the tile, unless the first was set for it."""
        sizes = [(step, key) for step in nodes(steps) for key in _pixel_keys(step)]
        ours = [_square(self.tile), _square(self.side)]
        if self.written_for and not any(_square(step[key]) in ours for step, key in sizes[:1]):
            for step, key in sizes:
                step[key] = _scaled(step[key], self.side / self.written_for)

    def refit(self, steps: Sequence[dict], fitted_later: bool) -> list[dict]:
        """A training pipeline for tiles, which come at their scale and may be smaller than the canvas.

        `fitted_later` says whether a wrapper's pipeline goes on to bring the images to a size.
        """
        resize = first_resize(steps)
        steps = [step for step in steps if step is not resize]
        self.fit_sizes(steps)
        if fitted_later or fits_to_size(steps):
            loader = next(i for i, step in enumerate(steps) if type_of(step) in IMAGE_LOADERS)
            _pad(steps, loader + 1, _square(self.side))
        return steps

    def fit_crop(self, model: dict, steps: list[dict]) -> None:
        """H2RBox crops inside the model, and misplaces the labels of any smaller image."""
        if "crop_size" not in model:
            return
        for node in nodes(model):
            inherited = _square(node.get("crop_size", 0)) == _square(self.written_for)
            if inherited and first_resize(steps) is None:
                node["crop_size"] = _square(self.side)
        _pad(steps, len(steps) - (type_of(steps[-1]) == "PackDetInputs"), _square(model["crop_size"])[::-1])


def _square(size: Any) -> tuple:
    return tuple(size) if isinstance(size, list | tuple) else (size, size)


def _pixel_keys(step: Mapping[str, Any]) -> list[str]:
    if step.get("crop_type", "absolute").startswith("relative"):
        return []
    return [key for key in _IN_PIXELS.get(type_of(step), ()) if step.get(key)]


def _scaled(size: Any, factor: float) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(_scaled(part, factor) for part in size)
    return round(size * factor)


def fits_to_size(steps: Any) -> bool:
    """Whether a step would enlarge a small image to some size, and so change its scale."""
    return any(type_of(step) in _FITTING and _pixel_keys(step) for step in nodes(steps))


def first_resize(steps: Sequence[dict]) -> dict | None:
    """The `Resize` that sets the scale of images. One that follows a crop or a mosaic is augmentation."""
    sizing = (s for s in steps if any(type_of(node) in _IN_PIXELS.keys() - {"Pad"} for node in nodes(s)))
    step = next(sizing, None)
    return step if step is not None and type_of(step) == "Resize" else None


def check_reads_corners(steps: Sequence[dict], where: str) -> None:
    if any(type_of(step) == "LoadAnnotations" and step.get("box_type") != "qbox" for step in steps):
        raise InputError(
            f"{where} expects other labels than the four corners per object of a data folder. "
            "Use a config for DOTA, whose LoadAnnotations has box_type='qbox'"
        )


def load_with(steps: Sequence[dict], loader: dict, where: str, tiled: bool) -> list[dict]:
    """The pipeline with our loader. Any other would pair a whole scene with the labels of one tile."""
    if tiled and not any(type_of(step) in IMAGE_LOADERS for step in steps):
        first = f"starts with {type_of(steps[0])}" if steps else "is empty"
        raise InputError(
            f"{where} {first}, and so cannot load tiles. Start it with LoadImageFromFile or "
            "mmrot_ops.LoadTile, or train on whole images with `--cfg-options tiling=None`"
        )
    return [dict(loader) if type_of(step) in IMAGE_LOADERS else step for step in steps]


def _pad(steps: list[dict], index: int, size: tuple) -> None:
    pad = dict(type="mmdet.Pad", size=size, pad_val=dict(img=(GREY,) * 3))
    if pad not in steps[index - 1 : index + 1]:  # The config that a run saved has it already.
        steps.insert(index, pad)


def whole_image_pipeline(steps: Sequence[dict], scale: float | None) -> list[dict]:
    """A test pipeline that shows the model an uncut image at `scale`, or with None through its own `Resize`.

    The scene loops take only its image steps. mmdet's `inference_detector` runs all of it.
    """
    steps = image_steps(steps, tiled=scale is not None)
    if not any(type_of(step) == "Resize" for step in steps):
        scale = float(scale or 1)
        method = "area" if scale < 1 else "bilinear"
        steps.insert(0, dict(type="mmdet.Resize", scale_factor=scale, keep_ratio=True, interpolation=method))
        if (pads := [step for step in steps if type_of(step) == "Pad"]) and pads[-1].get("size"):
            steps.append({**pads[-1], "size": None, "size_divisor": _STRIDE})  # For an image that is larger.
    keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
    return [dict(type="mmrot_ops.LoadTile"), *steps, dict(type="mmdet.PackDetInputs", meta_keys=keys)]
