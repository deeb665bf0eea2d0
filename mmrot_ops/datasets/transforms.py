"""Pipeline steps for tiles."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..registry import TRANSFORMS
from .geometry import corners_of
from .images import Bands, cached_image, open_image, parse_bands

GREY = 114  # What the stock pipelines pad with.


@TRANSFORMS.register_module()
class LoadTile:
    """Loads an item of `DOTAFolderDataset`, in place of `LoadImageFromFile` and `Resize`.

    Args:
        cache_dir: Where to keep the decoded pixels of scenes that have several tiles, so that a scene is
            decoded once and not once per tile. Workers and ranks share it.
        bands: Those to read of an image that comes from no `DOTAFolderDataset`.
    """

    def __init__(self, cache_dir: str | None = None, bands: Sequence[int] | None = None) -> None:
        self.cache_dir = None if cache_dir is None else Path(cache_dir)
        self.bands = parse_bands(bands)

    def __call__(self, results: dict) -> dict:
        bands = results.get("bands", self.bands)
        if "pieces" in results:
            tile = np.full((results["height"], results["width"], 3), GREY, np.uint8)
            for piece in results["pieces"]:
                left, top, right, bottom = piece["place"]
                tile[top:bottom, left:right] = self._read(piece, bands)[: bottom - top, : right - left]
        else:
            tile = self._read(results, bands)
        results.update(img=tile, img_shape=tile.shape[:2], ori_shape=tile.shape[:2], scale_factor=(1.0, 1.0))
        return results

    def _read(self, item: dict, bands: Bands | None) -> np.ndarray:
        if self.cache_dir is None or item.get("whole", True):
            image = open_image(Path(item["img_path"]), bands)
        else:
            image = cached_image(Path(item["img_path"]), bands, self.cache_dir)
        window = item.get("window") or (0, 0, image.width, image.height)
        return image.tile(window, item.get("tile_scale", 1))


@TRANSFORMS.register_module()
class RandomRoll:
    """Shifts an image cyclically, along a line that cuts no object.

    The objects that the image's edges cut then lie inside it, as in a scene stitched from frames.
    Without this, a model learns to expect them only at an edge.

    Args:
        prob: The chance of a shift, for each axis.
    """

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def __call__(self, results: dict) -> dict:
        if "gt_masks" in results or "gt_seg_map" in results:
            raise InputError("RandomRoll moves boxes alone. Load no masks in a pipeline that has it")
        if "gt_bboxes" in results:  # They have been loaded, and perhaps moved since.
            boxes = results["gt_bboxes"]
            values = np.asarray(getattr(boxes, "tensor", boxes))  # A view: this moves the boxes themselves.
            self._roll(results, values)
        elif instances := results["instances"]:
            values = np.array([instance["bbox"] for instance in instances], float)
            self._roll(results, values)
            results["instances"] = [
                {**instance, "bbox": bbox} for instance, bbox in zip(instances, values.tolist(), strict=True)
            ]
        else:
            self._roll(results, np.zeros((0, 8)))
        return results

    def _roll(self, results: dict, boxes: np.ndarray) -> None:
        """Shift the image, and in place its boxes: rows of two corners, of four, or of cx cy w h angle."""
        rotated = boxes.shape[1] == 5
        corners = corners_of(boxes) if rotated else boxes.reshape(len(boxes), boxes.shape[1] // 2, 2)
        for axis, length in enumerate(results["img"].shape[1::-1]):
            lines = np.arange(1, length)[:, None]
            low, high = corners[..., axis].min(axis=1), corners[..., axis].max(axis=1)
            free = lines[((lines <= low) | (lines >= high)).all(axis=1), 0]
            if len(free) and np.random.rand() < self.prob:
                line = np.random.choice(free)
                results["img"] = np.roll(results["img"], -line, axis=1 - axis)
                shifts = np.where(low < line, length - line, -line)[:, None]
                boxes[:, axis : 2 if rotated else None : 2] += shifts
