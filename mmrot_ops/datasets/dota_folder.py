"""A dataset of images and their labels in a folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from ..config_files import class_names
from ..errors import InputError
from ..registry import DATASETS
from .crops import Crops, Piece, SceneObjects
from .folder import Scene, Split, all_classes
from .geometry import sides_of
from .images import open_image, parse_bands
from .labels import Label
from .selection import select, skipped_note
from .tiling import Tiling, Window, cut_objects, objects_by_window

_TRAINING_SLACK = 1.35  # more than `Tiling.reports` allows, so that each scale has learnt all that it reports


@DATASETS.register_module()
class DOTAFolderDataset(BaseDataset):
    """One split of a data folder, with labels in any format that is known, as `DOTADataset` gives them.

    Every label is checked and every image decoded when the dataset is built. Its classes are those of
    `metainfo`, or else the sorted names in the labels of all the splits beside `data_root`.

    Args:
        data_root: One split's folder, such as "DIR/train".
        diff_thr: Objects of a greater difficulty get `ignore_flag`, as in `DOTADataset`.
        tiling: The arguments of `Tiling`. With them, an item is a tile with its objects in the tile's
            pixels, and the pipeline starts with `LoadTile`. Without, an item is a whole image.
        bands: Those that `LoadTile` reads as red, green and blue, or one as grey. They count from 1.
        part: "train" or "val", to take that part of a folder that has no splits.
        only_classes: Objects of any other class are left out.
        skip_bad_labels: Whether to go on without the labels that cannot be used.
        crops: The `size` and `count` of `Crops`. With them, each item is a new collage of random
            `pieces` at the scales of `tiling`, in place of a tile.
        **kwargs: Those of `BaseDataset`.
    """

    def __init__(
        self,
        data_root: str,
        diff_thr: int = 100,
        tiling: Mapping[str, Any] | None = None,
        bands: Sequence[int] | None = None,
        part: str | None = None,
        only_classes: Sequence[str] | None = None,
        skip_bad_labels: bool = False,
        crops: Mapping[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        self.part, self.skip_bad_labels = part, skip_bad_labels
        self.only_classes = None if only_classes is None else class_names(only_classes)
        self.diff_thr, self.bands = diff_thr, parse_bands(bands)
        self.tiling = None if tiling is None else Tiling(**tiling)
        if crops is not None and (not isinstance(crops, Mapping) or crops.keys() != {"size", "count"}):
            raise InputError(f"crops must be None, or hold size and count, but is {crops}")
        self._crop_options = None if tiling is None or kwargs.get("test_mode") else crops
        self.crops: Crops | None = None
        metainfo = dict(kwargs.pop("metainfo", None) or {})
        if self.only_classes and not metainfo.get("classes"):
            metainfo["classes"] = sorted(self.only_classes)
        # With its classes given, a lazy dataset needs no folder: mmdet's `init_detector` builds one.
        self._split = None if metainfo.get("classes") else Split.read(data_root)
        classes = class_names(metainfo["classes"] if self._split is None else all_classes(self._split))
        if repeated := [name for name, count in Counter(classes).items() if count > 1]:
            raise InputError(f"metainfo.classes lists {', '.join(repeated)} more than once")
        self._class_numbers = {name: number for number, name in enumerate(classes)}
        super().__init__(data_root=str(data_root), metainfo={**metainfo, "classes": classes}, **kwargs)
        if any(isinstance(step, LoadImageFromFile) for step in self.pipeline.transforms):
            if self.tiling:
                raise InputError(
                    "With `tiling`, the pipeline must load with mmrot_ops.LoadTile. "
                    "LoadImageFromFile would pair a whole scene with the labels of one tile"
                )
            if self.bands:
                raise InputError("With `bands`, the pipeline must load with mmrot_ops.LoadTile")

    def load_data_list(self) -> list[dict]:
        whole = self._split or Split.read(self.data_root)
        split = select(whole, self.part, self.only_classes, self.skip_bad_labels)
        self._split = None  # Workers would each copy its many small objects.
        split.check(unknown=split.unknown_classes(self._class_numbers, "is not one of the model's classes"))
        if not split.scenes:
            raise InputError(f"{split.root}: no image with usable labels is left")
        # Scoring promises to hold one scene at a time.
        with ThreadPoolExecutor(1 if self.test_mode else 4) as pool:
            sizes, problems = zip(*pool.map(self._measure, split.scenes), strict=True)
        split.check(*(problem for of_scene in problems for problem in of_scene))
        self._drop_strays(split, sizes)
        self.image_sizes = {scene.image: size for scene, size in zip(split.scenes, sizes, strict=True)}
        if split.skipped:
            split.notes.append(
                f"Skipped {len(split.skipped)} files of other types, such as {split.skipped[0]}"
            )
        print_log("\n  ".join(split.report()), "current")
        return [
            item
            for scene, size in zip(split.scenes, sizes, strict=True)
            for item in self._items(scene, *size)
        ]

    def _measure(self, scene: Scene) -> tuple[tuple[int, int], list[str]]:
        try:
            image = open_image(scene.image, self.bands)
            image.check()
        except InputError as error:
            return (0, 0), [str(error)]
        return (image.height, image.width), scene.misfits(image.height, image.width)

    def _drop_strays(self, split: Split, sizes: Sequence[tuple[int, int]]) -> None:
        strays = [scene.strays(*size) for scene, size in zip(split.scenes, sizes, strict=True)]
        if not (messages := [message for of_scene in strays for message in of_scene.values()]):
            return
        if not self.skip_bad_labels:
            split.check(bad_labels=messages)
        split.notes.append(skipped_note(messages))
        split.scenes = [
            replace(scene, labels=[label for i, label in enumerate(scene.labels) if i not in outside])
            for scene, outside in zip(split.scenes, strays, strict=True)
        ]

    def _items(self, scene: Scene, height: int, width: int) -> list[dict]:
        image = dict(
            img_id=scene.name,
            file_name=scene.image.name,
            img_path=str(scene.image),
            height=height,
            width=width,
            bands=self.bands,
        )
        corners = scene.corners
        whole = {**image, "instances": list(map(self._instance, scene.labels, corners))}
        if self.tiling is None or self._crop_options is not None:
            return [whole]
        objects, items = _objects_of(whole, self.tiling), []
        for halving in range(len(self.tiling.scales)):
            windows = self.tiling.windows(height, width, halving)
            for window, near in zip(windows, objects_by_window(corners, windows), strict=True):
                items.append(_tile(whole, objects, np.array(near, int), window, halving, self.tiling))
        return items

    def _instance(self, label: Label, corners: np.ndarray) -> dict:
        return dict(
            bbox=corners.ravel().tolist(),
            bbox_label=self._class_numbers[label.name],
            ignore_flag=int(label.difficulty > self.diff_thr),
        )

    def filter_data(self) -> list[dict]:
        """Thin out the empty tiles of large scenes, which would otherwise fill a sparse scene's epochs."""
        if self.test_mode or self._crop_options is not None:
            return self.data_list
        empty = [i for i, item in enumerate(self.data_list) if not item["instances"]]
        if (self.filter_cfg or {}).get("filter_empty_gt"):
            dropped = set(empty)
        else:
            spare = [i for i in empty if not self.data_list[i].get("whole", True)]
            with_objects = max(len(self.data_list) - len(empty), 1)
            dropped = set(np.random.default_rng(0).permutation(spare)[with_objects:].tolist())
        if dropped:
            print_log(
                f"Training leaves out {len(dropped)} of the {len(empty)} items that show no object", "current"
            )
        return [item for i, item in enumerate(self.data_list) if i not in dropped]

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        super().full_init()
        if self.tiling is not None and self._crop_options is not None:
            self.scenes = [self.get_data_info(i) for i in range(len(self))]
            objects = [_objects_of(scene, self.tiling) for scene in self.scenes]
            background = not (self.filter_cfg or {}).get("filter_empty_gt")
            self.crops = Crops(objects, self.tiling, **self._crop_options, background=background)

    def __len__(self) -> int:
        self.full_init()
        return super().__len__() if self.crops is None else self.crops.count

    def get_data_info(self, idx: int) -> dict:
        self.full_init()
        if self.crops is None:
            return super().get_data_info(idx)
        if idx >= len(self):
            raise IndexError(f"an epoch has {len(self)} crops")
        pieces, instances = [], []
        for piece in self.crops.draw():
            scene = self.scenes[piece.scene]
            instances += _in_piece(scene, self.crops, piece)
            # Only the smallest images are decoded faster than a step would use their pieces.
            source = dict(img_path=scene["img_path"], whole=scene["height"] * scene["width"] <= 2**16)
            pieces.append(dict(source, window=piece.window, tile_scale=piece.scale, place=piece.place))
        return dict(
            img_id=idx,
            sample_idx=idx,
            img_path=" + ".join(dict.fromkeys(str(piece["img_path"]) for piece in pieces)),  # for messages
            height=self.crops.height,
            width=self.crops.width,
            bands=self.bands,
            instances=instances,
            pieces=pieces,
        )

    def get_cat_ids(self, idx: int) -> list[int]:
        return [instance["bbox_label"] for instance in self.get_data_info(idx)["instances"]]


def _objects_of(scene: dict, tiling: Tiling) -> SceneObjects:
    corners = np.array([instance["bbox"] for instance in scene["instances"]]).reshape(-1, 4, 2)
    classes = np.array([instance["bbox_label"] for instance in scene["instances"]], int)
    lengths = sides_of(corners)[:, 1] if tiling.halvings else np.ones(len(corners))
    return SceneObjects(scene["height"], scene["width"], corners, lengths, classes)


def _tile(
    scene: dict, objects: SceneObjects, near: np.ndarray, window: Window, halving: int, tiling: Tiling
) -> dict:
    """The item for a window of a whole scene's item. Only the objects in `near` can reach into it."""
    scale, corners = tiling.scales[halving], objects.corners[near]
    uncut = window == (0, 0, objects.width, objects.height)
    shown = [(i, quad, False) for i, quad in enumerate(corners)] if uncut else cut_objects(corners, window)
    shown = [(near[i], (quad - window[:2]) * scale, sliver) for i, quad, sliver in shown]
    instances = _instances(scene, objects, shown, halving, tiling)
    whole = max(objects.width, objects.height) <= round(tiling.size / tiling.scale)  # It is a single tile.
    return {**scene, "instances": instances, "window": window, "tile_scale": scale, "whole": whole}


def _in_piece(scene: dict, crops: Crops, piece: Piece) -> list[dict]:
    """A scene's instances that a piece shows, in the crop's pixels."""
    objects = crops.scenes[piece.scene]
    corners = (objects.corners - piece.window[:2]) * piece.scale + piece.place[:2]
    shown = cut_objects(corners, piece.place, crops.size)
    # The model can only go by how long an object looks.
    objects = objects._replace(lengths=objects.lengths * piece.scale / crops.tiling.scales[piece.halving])
    return _instances(scene, objects, shown, piece.halving, crops.tiling)


def _instances(
    scene: dict,
    objects: SceneObjects,
    shown: list[tuple[int, np.ndarray, bool]],
    halving: int,
    tiling: Tiling,
) -> list[dict]:
    # A short object looks like those that a finer scale must find, so it is ignored. A long one is
    # background, because ignoring it would hide the small objects that lie on it.
    short, long = tiling.out_of_range(objects.lengths[[i for i, *_ in shown]], halving, _TRAINING_SLACK)
    instances = []
    for (i, quad, sliver), is_short, is_long in zip(shown, short, long, strict=True):
        if not is_long:
            instances.append({**scene["instances"][i], "bbox": quad.ravel().tolist()})
            instances[-1]["ignore_flag"] |= int(sliver or is_short)
    return instances
