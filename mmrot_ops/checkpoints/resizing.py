"""Works out the scale at which training showed its images to the network."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmcv.image import rescale_size
from mmengine.config import Config

from ..config_files import dataset_of, nodes, type_of
from ..datasets.tiling import Tiling

Sizes = Counter[tuple[int, int]]
"""How many samples had each height and width, before their pipeline resized them."""

_AUGMENTS_SCALE = re.compile(r".Resize|Resize.|Mosaic|MixUp|Affine|Crop|Expand|Jitter")


def resize_factors(step: Mapping[str, Any], height: int, width: int) -> tuple[float, float]:
    """By how much a `Resize` step stretches the width and the height of such an image."""
    if not (size := step.get("scale")):
        x, y = np.broadcast_to(step["scale_factor"], 2).tolist()
        return x, y
    size = tuple(np.broadcast_to(size, 2).tolist())
    if step.get("keep_ratio"):
        _, factor = rescale_size((width, height), size, return_scale=True)
        return factor, factor
    return size[0] / width, size[1] / height


def resize_of(steps: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    sized = (step for step in steps if step.get("scale") or step.get("scale_factor"))
    return next((step for step in sized if type_of(step) == "Resize"), None)


def side_of(steps: Sequence[Mapping[str, Any]]) -> int | None:
    """The longest side that the steps' `Resize` makes, if it makes one."""
    size = (resize_of(steps) or {}).get("scale")
    return int(np.max(size)) if size else None


def as_trained(cfg: Config, steps: list, sizes: Sizes) -> tuple[dict[str, Any], list]:
    """Return the record's "tiling" and "resizing", and the test's steps with the `Resize` that training used.

    Where training varies the scale to augment, the test's `Resize` is taken for the middle of its range.
    """
    training = [node for node in nodes(cfg.train_dataloader) if isinstance(node.get("type"), str | type)]
    augmented = any(_AUGMENTS_SCALE.search(type_of(node)) for node in training)
    augmented |= any(node != resize_of(training) for node in training if type_of(node) == "Resize")
    resize = resize_of(steps if augmented else training)
    record: dict[str, Any] = {}
    if (tiling := dataset_of(cfg.train_dataloader).get("tiling")) is not None:
        record["tiling"] = tiling = Tiling(**tiling).as_config()
        if resize is not None and not augmented:  # The config resizes each tile once more.
            factor = float(np.mean(resize_factors(resize, tiling["size"], tiling["size"])))
            record["resizing"] = dict(scale=tiling["scale"] * factor, size=round(tiling["size"] * factor))
        return record, steps

    if cfg.get("tiling", {}) is None:
        record["tiling"] = None
    if not augmented:
        steps = [*([resize] if resize else []), *(step for step in steps if type_of(step) != "Resize")]
    if sizes:
        factors = np.array([resize_factors(resize, *size) if resize else (1.0, 1.0) for size in sizes])
        by_sample = factors.repeat(list(sizes.values()), axis=0)
        record["resizing"] = dict(
            scale=float(np.median(np.sqrt(by_sample.prod(axis=1)))),
            size=round((np.array(list(sizes)) * factors[:, ::-1]).max()),
            range=np.percentile(by_sample, (5, 95)).tolist(),  # A few odd images do not widen it.
        )
    return record, steps
