"""Which images and objects of a data folder a run uses."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from . import layout
from .folder import Scene, Split, two_sets

_SHOWN = 20
# What Roboflow adds to the name of an augmented copy, and DOTA's kit to that of a tile.
_COPY = re.compile(r"\.rf\.\w+$|__[\d.]+__\d+___\d+$")


@dataclass(frozen=True)
class LabelOptions:
    """A config's `label_options`, which `--classes`, `--skip-bad-labels` and `--no-holdout` set."""

    classes: tuple[str, ...] | None = None
    skip_bad: bool = False
    holdout: bool = True

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> "LabelOptions":
        if not isinstance(given := given or {}, Mapping) or given.keys() - cls.__annotations__.keys():
            raise InputError(f"label_options may hold classes, skip_bad and holdout, but is {given}")
        if (classes := given.get("classes")) is not None:
            names = classes.split(",") if isinstance(classes, str) else map(str, classes)
            classes = tuple(dict.fromkeys(filter(None, (" ".join(name.split()) for name in names))))
            if not classes:
                raise InputError("`--classes` needs names, such as car,boat")
        return cls(classes, bool(given.get("skip_bad")), bool(given.get("holdout", True)))


def locate(data: Path, wanted: str, holdout: bool = True) -> tuple[Path, str | None]:
    """The root of a split, and the part of it that `select` is to take, if it serves as two splits."""
    data = data.absolute()
    name = layout.find_split(data, wanted)
    if wanted not in ("train", "val"):
        return data / (name or wanted), None
    if name == wanted == "val":
        return data / name, None
    train, val = layout.find_split(data, "train"), layout.find_split(data, "val")
    if val not in (None, train) or (train is None and layout.image_folder(data) is None):
        return data / (name or wanted), None
    return data / (train or ""), wanted if holdout else "all"


def select(
    split: Split, part: str | None = None, classes: Sequence[str] | None = None, skip_bad: bool = False
) -> Split:
    """A copy of the split with only what is wanted, and notes of what was left out."""
    if part not in (None, "train", "val", "all"):
        raise InputError(f"part must be 'train', 'val' or 'all', but is {part!r}")
    split = replace(split, notes=list(split.notes), problems=list(split.problems))
    if part in ("train", "val") and split.source and split.rivals:
        split.problems.append(two_sets([split.source, *split.rivals]))
    if part == "all":
        split.notes.append(
            f"No image of {split.root} is held out, so its scores are those of training images"
        )
    elif part and split.scenes:
        held = _held_out(split.scenes)
        if not held:
            split.problems.append(
                f"{split.root}: has no val split, and too few images to hold one out. Add `--no-holdout`"
            )
        split.notes.append(
            f"There is no val split, so {len(held)} of the {len(split.scenes)} images are held out as one, "
            "chosen by their names. `--no-holdout` uses all of them"
        )
        split.scenes = [scene for scene in split.scenes if (scene.name in held) == (part == "val")]
    if classes is not None:
        others = Counter(label.name for label in split.labels() if label.name not in classes)
        split.scenes = [
            replace(scene, labels=[label for label in scene.labels if label.name in classes])
            for scene in split.scenes
        ]
        if others:
            counts = ", ".join(f"{count} {name}" for name, count in sorted(others.items()))
            split.notes.append(f"Left out of {part or split.root.name}, as of other classes: {counts}")
    if skip_bad and split.bad_labels:
        split.notes.append(skipped_note(split.bad_labels))
        split.bad_labels = []
    return split


def skipped_note(bad_labels: Sequence[str]) -> str:
    rest = [f"... and {len(bad_labels) - _SHOWN} more. `mmrot-ops inspect` lists them all."]
    lines = [*bad_labels[:_SHOWN], *(rest if len(bad_labels) > _SHOWN else [])]
    return "\n  ".join([f"Skipped {len(bad_labels)} bad labels:", *lines])


def _held_out(scenes: list[Scene]) -> set[str]:
    """About a fifth. Each image's own name decides, so that adding images leaves the others where they are.

    Copies and tiles of one image stay together, and training keeps an image of every class.
    """
    groups: dict[int, list[Scene]] = {}
    for scene in scenes:
        digest = hashlib.sha256(ascii(_COPY.sub("", scene.name)).encode()).digest()
        groups.setdefault(int.from_bytes(digest[:8], "big"), []).append(scene)
    classes = {key: {label.name for scene in groups[key] for label in scene.labels} for key in groups}
    left = Counter(name for names in classes.values() for name in names)
    held: set[str] = set()
    has_objects = False
    for key in sorted(groups)[:-1]:
        if has_objects and len(held) >= len(scenes) // 3:  # Chance could take most of a handful.
            break
        wanted = key < 2**64 // 5 or (classes[key] and not has_objects)
        if wanted and all(left[name] > 1 for name in classes[key]):
            left.subtract(classes[key])
            held.update(scene.name for scene in groups[key])
            has_objects = has_objects or bool(classes[key])
    return held
