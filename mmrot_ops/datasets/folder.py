"""Reads one split of a data folder, `images/` beside `labelTxt/`, and finds what is wrong with it."""

import contextlib
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import InputError, raise_problems
from .images import IMAGE_SUFFIXES, list_files
from .labels import Label, read_labels

SPLITS = ("train", "val", "test", "trainval", "valid", "validation")
LAYOUT = "train/images/, train/labelTxt/, val/images/ and val/labelTxt/"
_READ: ContextVar[dict[Path, "Split"]] = ContextVar("splits that have been read")


@contextlib.contextmanager
def labels_read_once() -> Iterator[None]:
    """Meanwhile, all who read a split get the same one: a run's plan and its datasets cannot disagree."""
    token = _READ.set({})
    try:
        yield
    finally:
        _READ.reset(token)


@dataclass
class Scene:
    name: str
    image: Path
    label_file: Path
    labels: list[Label]

    @property
    def corners(self) -> np.ndarray:
        return np.array([label.corners for label in self.labels]).reshape(-1, 4, 2)

    def strays(self, height: int, width: int) -> list[str]:
        """A problem for each object that lies wholly outside an image of this size."""
        corners = self.corners
        outside = (corners.max(axis=1) <= 0).any(axis=1) | (corners.min(axis=1) >= (width, height)).any(
            axis=1
        )
        return [
            f"{self.label_file}:{self.labels[i].line}: the box lies outside the {width}×{height} image"
            for i in np.flatnonzero(outside)
        ]


@dataclass
class Split:
    """What the file names and labels say. No image has been opened."""

    root: Path
    scenes: list[Scene] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, root: str | Path) -> "Split":
        known, key = _READ.get({}), Path(root).absolute()
        if key not in known:
            known[key] = cls._from_files(Path(root))
        return known[key]

    @classmethod
    def _from_files(cls, root: Path) -> "Split":
        split = cls(root)
        image_folder, label_folder = split.root / "images", split.root / "labelTxt"
        for folder in (split.root.parent, split.root, image_folder, label_folder):
            if not folder.is_dir():
                split.problems.append(f"{folder}: no such folder. A data folder holds {LAYOUT}")
                return split

        images, not_images, image_clashes = list_files(image_folder, IMAGE_SUFFIXES)
        label_files, not_labels, label_clashes = list_files(label_folder, [".txt"])
        split.skipped = not_images + not_labels
        split.problems = image_clashes + label_clashes
        if not images:
            split.problems.append(f"{image_folder}: holds no image ({', '.join(IMAGE_SUFFIXES)})")
        for name, label_file in label_files.items():
            labels, problems = read_labels(label_file)
            split.problems += problems
            if name in images:
                split.scenes.append(Scene(name, images[name], label_file, labels))
            else:
                split.problems.append(f"{label_file}: no image of that name in {image_folder}")
        for name, image in images.items():
            if name not in label_files:
                split.problems.append(
                    f"{image}: no label file {label_folder / name}.txt; make an empty one for background"
                )
        return split

    def labels(self) -> Iterator[Label]:
        return (label for scene in self.scenes for label in scene.labels)

    @property
    def classes(self) -> list[str]:
        return sorted({label.name for label in self.labels()})

    def unknown_classes(self, known: Collection[str], cause: str) -> list[str]:
        """A problem for each object of another class."""
        return [
            f"{scene.label_file}:{label.line}: class {label.name!r} {cause} ({', '.join(known)})"
            for scene in self.scenes
            for label in scene.labels
            if label.name not in known
        ]

    def check(self, *more_problems: str) -> None:
        advice = f"`mmrot-ops inspect {self.root.parent}` lists them all."
        raise_problems(list(dict.fromkeys([*self.problems, *more_problems])), advice)


def all_classes(split: Split, any_name: bool = True) -> list[str]:
    """The sorted class names of this split and those beside it, so that all number their classes alike.

    Without `any_name`, only the folders that `SPLITS` names count as splits.
    """
    beside = [folder.parent for folder in split.root.absolute().parent.glob("[!.]*/labelTxt")]
    siblings = [root for root in beside if root.name != split.root.name and (any_name or root.name in SPLITS)]
    return sorted(set(split.classes).union(*(Split.read(root).classes for root in siblings)))


def split_folders(data: Path) -> list[Path]:
    """The splits that a data folder should hold, and those that it holds besides."""
    if not data.is_dir():
        raise InputError(f"{data}: no such folder. A data folder holds {LAYOUT}")
    return [data / name for name in SPLITS if name in ("train", "val") or (data / name / "labelTxt").is_dir()]
