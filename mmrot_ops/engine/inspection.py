"""`mmrot-ops inspect`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from terminaltables import AsciiTable

from .. import config_files
from ..config_options import merge_options
from ..datasets.folder import SKIP_ADVICE, Scene, Split, labels_read_once
from ..datasets.geometry import boxes_of, sides_of
from ..datasets.images import Bands, Raster, open_image, parse_bands, write_image
from ..datasets.layout import usual_splits
from ..datasets.selection import LabelOptions, locate, select
from ..errors import InputError
from ..inference.detections import Detections
from ..inference.drawing import contact_sheet, draw
from .misfits import misfits
from .plan import plan_training
from .recipe import settings_to_choose

_SAMPLES_PER_SPLIT = 8
_SAMPLE_SIDE, _SHOWN_SIDE = 1024, 400


@labels_read_once()
def inspect(
    data: Path,
    out: Path,
    bands: Bands | None = None,
    config: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Describe a data folder, draw a sheet of samples to `out`, and return every problem.

    With a config, also say what will go wrong in training with it.
    """
    if out.suffix.lower() not in (".png", ".jpg"):
        raise InputError(f"{out}: the sheet's name must end in .png or .jpg")
    cfg = Config() if config is None else config_files.load(config)
    merge_options(cfg, cfg_options)
    if config is None and cfg.keys() - {"label_options"}:
        raise InputError("`--cfg-options` needs `--config`")
    bands, options = bands or parse_bands(cfg.get("bands")), LabelOptions.of(cfg.get("label_options"))
    splits = _splits(data, options)
    classes = sorted({name for split in splits.values() for name in split.classes})
    train = splits["train"]
    problems: list[str] = []
    pictures = []
    in_train: dict[bytes, Path] = {}
    train_sizes: dict[Path, tuple[int, int]] = {}

    for name, split in splits.items():
        problems += split.problems + split.bad_labels
        if split is not train and train.scenes:
            problems += split.unknown_classes(train.classes, "is not among the classes of training")
        sampled = set(np.linspace(0, len(split.scenes) - 1, _SAMPLES_PER_SPLIT).astype(int).tolist())
        sizes = []
        for index, scene in enumerate(split.scenes):
            try:
                image = open_image(scene.image, bands)
                digest = image.digest()
            except InputError as error:
                problems.append(str(error))
                continue
            sizes.append((image.width, image.height))
            problems += scene.misfits(image.height, image.width)
            strays = scene.strays(image.height, image.width).values()
            (split.notes if options.skip_bad else problems).extend(strays)
            if split is train:
                train_sizes[scene.image] = image.height, image.width
                in_train[digest] = scene.image
            elif digest in in_train and name != "trainval":
                problems.append(
                    f"{scene.image}: the same image is in both train and {name}: {in_train[digest]}"
                )
            if index in sampled:
                pictures.append((f"{name}/{scene.image.name}", _picture(scene, image, classes)))
            del image
        print(_describe(name, split, sizes))

    if classes:
        print(f"\n{_class_table(splits, classes)}\nSides are in pixels: least / median / greatest.")
    if pictures:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_image(out, contact_sheet(pictures, classes))
        print(f"Samples: {out}")
    problems = list(dict.fromkeys(problems))
    if config is not None and not problems:
        open_keys = settings_to_choose(cfg, cfg_options or {})
        plan = plan_training(cfg, data, Path("work_dirs"), open_keys=open_keys)
        warnings = misfits(plan.cfg, train.scenes, train_sizes)
        print(f"\n{plan.recipe}" if plan.recipe else f"\nTiling of {config}: {plan.cfg.get('tiling')}")
        print("\n  ".join([f"Warnings: {len(warnings) or 'none'}", *warnings]))
    print("\n  ".join([f"\nProblems: {len(problems) or 'none'}", *problems]))
    if any(split.bad_labels for split in splits.values()):
        print(SKIP_ADVICE)
    return problems


def _splits(data: Path, options: LabelOptions) -> dict[str, Split]:
    """Those of training and validation, and any other that has labels."""
    places = {name: locate(data, name, options.holdout) for name in ("train", "val")}
    if places["val"] == places["train"]:
        del places["val"]
    taken = [root for root, _ in places.values()]
    for root in (data.absolute() / name for name in usual_splits(data)):
        if root not in taken and Split.read(root).source:
            places[root.name] = root, None
    return {
        name: select(Split.read(root), part, options.classes, options.skip_bad)
        for name, (root, part) in places.items()
    }


def _describe(name: str, split: Split, sizes: list[tuple[int, int]]) -> str:
    labels = list(split.labels())
    text = f"{name}: {len(sizes)} images"
    if sizes:
        extremes = dict.fromkeys(pick(sizes, key=lambda size: size[0] * size[1]) for pick in (min, max))
        text += f" of {' to '.join(f'{width}×{height}' for width, height in extremes)}"
    text += f", {sum(not scene.labels for scene in split.scenes)} of them background"
    text += f"; {len(labels)} objects, {sum(label.difficulty > 0 for label in labels)} of them difficult"
    skipped = [f"skipped, as neither image nor label: {path}" for path in split.skipped]
    return "\n  ".join([text, *split.report(), *skipped])


def _class_table(splits: dict[str, Split], classes: list[str]) -> str:
    labels = [label for split in splits.values() for label in split.labels()]
    sides = sides_of([label.corners for label in labels])
    names = np.array([label.name for label in labels])
    counts = [Counter(label.name for label in split.labels()) for split in splits.values()]
    rows: list[list] = [["class", *splits, "short side", "long side"]]
    for name in classes:
        spreads = np.percentile(sides[names == name], (0, 50, 100), axis=0).T
        rows.append(
            [name, *(count[name] for count in counts), *(" / ".join(f"{v:.0f}" for v in s) for s in spreads)]
        )
    return AsciiTable(rows).table


def _picture(scene: Scene, image: Raster, classes: list[str]) -> np.ndarray:
    """Of a large scene, show the part around one object: shrunk whole, it would show none."""
    boxes = boxes_of(scene.corners)
    centre = boxes[len(boxes) // 2, :2] if len(boxes) else np.zeros(2)
    room = np.maximum(np.array((image.width, image.height)) - _SAMPLE_SIDE, 0)
    left, top = np.clip(centre - _SAMPLE_SIDE / 2, 0, room).astype(int).tolist()
    labels = np.array([classes.index(label.name) for label in scene.labels], int)
    objects = Detections(boxes - (left, top, 0, 0, 0), np.ones(len(boxes)), labels, classes)
    shown = ((objects.boxes[:, :2] >= 0) & (objects.boxes[:, :2] <= _SAMPLE_SIDE)).all(axis=1)
    part = image.read((left, top, left + _SAMPLE_SIDE, top + _SAMPLE_SIDE))
    return draw(part, objects[shown | (room == 0).all()], _SHOWN_SIDE, scores=False, legend=False)
