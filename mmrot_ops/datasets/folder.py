"""Reads one split of a data folder, pairs its images with their labels, and finds what is wrong with it."""

import contextlib
import os
import unicodedata
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from ..errors import InputError, raise_problems
from . import layout
from .images import IMAGE_SUFFIXES, list_files, open_image
from .images.files import name_in
from .labels import Annotations, Label, coco, dota, labelme, rolabelimg, yolo
from .layout import LAYOUT, LabelSet

SKIP_ADVICE = "`--skip-bad-labels` goes on without the bad labels."
_CLASSES_ADVICE = "`--classes A,B` leaves out the objects of all other classes."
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
    """`stated_size` is the width and height that the label file gives the image, if any."""

    name: str
    image: Path
    label_file: Path
    labels: list[Label]
    stated_size: tuple[float, float] | None = None

    @property
    def corners(self) -> np.ndarray:
        return np.array([label.corners for label in self.labels]).reshape(-1, 4, 2)

    def misfits(self, height: int, width: int) -> list[str]:
        """A problem if the labels were drawn on an image of another size."""
        if not self.labels or self.stated_size is None or self.stated_size == (width, height):
            return []
        stated = "×".join(f"{side:g}" for side in self.stated_size)
        return [f"{self.label_file}: was made for an image of {stated}, but {self.image} is {width}×{height}"]

    def strays(self, height: int, width: int) -> dict[int, str]:
        """A problem for each object that lies wholly outside an image of this size, by its index."""
        corners = self.corners
        before, beyond = corners.max(axis=1) <= 0, corners.min(axis=1) >= (width, height)
        return {
            i: f"{self.label_file}{self.labels[i].place}: the box lies outside the {width}×{height} image"
            for i in np.flatnonzero((before | beyond).any(axis=1)).tolist()
        }


@dataclass
class Split:
    """What the file names and labels say.

    Attributes:
        problems: What stops a run.
        bad_labels: What stops one unless it skips bad labels. `scenes` holds nothing of these.
        notes: What the user should know of how the split was read.
        rivals: Other labels for these images, which those in `labelTxt/` outrank.
    """

    root: Path
    source: LabelSet | None = None
    scenes: list[Scene] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    bad_labels: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rivals: list[LabelSet] = field(default_factory=list)

    @classmethod
    def read(cls, root: str | Path) -> "Split":
        known, key = _READ.get({}), Path(root).absolute()
        if key not in known:
            known[key] = split = cls(key)
            try:
                split._read()
            except InputError as error:
                split.problems.append(str(error))
        return known[key]

    def _read(self) -> None:
        if (folder := layout.image_folder(self.root)) is None:
            cause = "holds no image" if self.root.is_dir() else "no such folder"
            raise InputError(f"{self.root}: {cause}. {layout.advice(self.root.parent)}")
        nested = layout.is_nested(self.root, folder)
        images, self.skipped, self.problems = list_files(folder, IMAGE_SUFFIXES, nested)
        sets = layout.label_sets(self.root, folder)
        if not (images or sets):  # COCO's may lie in subfolders.
            raise InputError(f"{folder}: holds no image ({', '.join(IMAGE_SUFFIXES)})")
        self.source = source = self._choose_labels(sets, folder)
        if source.format == layout.COCO:
            self._read_coco(source.path, folder, images)
        else:
            self._read_files(source, folder, images, nested)
        label_files = {scene.label_file for scene in self.scenes} | {source.path, source.path.parent}
        self.skipped = [path for path in dict.fromkeys(self.skipped) if path not in label_files]

    def _choose_labels(self, sets: list[LabelSet], images: Path) -> LabelSet:
        own = self.root / "labelTxt"
        if images == self.root / "images" and LabelSet(layout.DOTA, own) in sets:
            self.rivals = [other for other in sets if other != LabelSet(layout.DOTA, own)]
            return LabelSet(layout.DOTA, own)
        if len(sets) > 1:
            raise InputError(two_sets(sets))
        if sets:
            return sets[0]
        if own.is_dir():  # Its reader names each file that lacks its partner.
            return LabelSet(layout.DOTA, own)
        raise InputError(
            f"{own}: no such folder, and no other labels were found for {images}. "
            f"A data folder holds {LAYOUT}"
        )

    def _read_files(self, source: LabelSet, folder: Path, images: dict[str, Path], nested: bool) -> None:
        suffix = layout.SUFFIXES[source.format]
        files, others, clashes = list_files(source.path, [suffix], nested)
        self.skipped += [
            path for path in others if path != folder and images.get(name_in(folder, path)) != path
        ]
        self.problems += clashes
        read = self._reader(source, {path: images[name] for name, path in files.items() if name in images})
        for name, path in files.items():
            try:
                found = read(path)
            except InputError as error:
                found = Annotations(path, bad_rows=[str(error)])
            else:
                if name in images:
                    self._add(name, images[name], found)
                    continue
            if name in images:
                self.bad_labels += found.bad_rows
            elif found.labels:
                self.bad_labels.append(f"{path}: no image of that name in {folder}")
            else:  # A tool's own file, such as classes.txt.
                self.skipped.append(path)

        bare = {name: image for name, image in images.items() if name not in files}
        if source.format == layout.DOTA:
            self.bad_labels += [
                f"{image}: no label file {source.path / name}.txt; make an empty one for background"
                for name, image in bare.items()
            ]
        elif source.format == layout.YOLO:
            self.scenes += [Scene(name, image, source.path, []) for name, image in bare.items()]
            self._note_images(list(bare.values()), "have no label file, and are background, as in YOLO")
        else:
            self._note_images(list(bare.values()), "have no label file, and are left out")

    def _reader(self, source: LabelSet, images: dict[Path, Path]) -> Callable[[Path], Annotations]:
        if source.format != layout.YOLO:
            modules = {layout.DOTA: dota, layout.LABELME: labelme, layout.ROLABELIMG: rolabelimg}
            return modules[source.format].read
        above = [self.root.parent] if layout.is_split(self.root) else []
        names = yolo.read_names([*above, self.root, source.path])
        with ThreadPoolExecutor(4) as pool:
            sizes = dict(zip(images, pool.map(_size, images.values()), strict=True))
        return lambda path: yolo.read(path, names, *sizes.get(path, _ANY_SIZE))

    def _read_coco(self, path: Path, folder: Path, images: dict[str, Path]) -> None:
        entries, self.bad_labels = coco.read(path)
        taken: dict[Path, str] = {}
        for file_name, found in entries:
            image = _inside(folder, file_name) or _named(images, file_name)
            if image is None:
                self.bad_labels.append(f"{path}: the image {file_name!r} is not in {folder}")
            elif image in taken:
                self.problems.append(f"{path}: {taken[image]!r} and {file_name!r} both mean {image}")
            else:
                taken[image] = file_name
                self._add(name_in(folder, image), image, found)
        self.scenes.sort(key=lambda scene: scene.image)
        holders = {parent for image in taken for parent in image.parents}
        self.skipped = [other for other in self.skipped if other not in holders]
        if not entries:
            self.problems.append(f"{path}: lists no image")
        if folder != self.root.parent / "images":  # Other splits share that one.
            unlisted = [image for image in images.values() if image not in taken]
            self._note_images(unlisted, f"are not in {path.name}, and are left out")

    def _add(self, name: str, image: Path, found: Annotations) -> None:
        if found.labels or not found.bad_rows:  # An image with only bad labels is no background.
            self.scenes.append(Scene(name, image, found.file, found.labels, found.size))
        self.bad_labels += found.bad_rows
        self.notes = self.notes or found.notes[:1]  # One stands for its kind.

    def _note_images(self, images: list[Path], text: str) -> None:
        if images:
            self.notes.append(f"{len(images)} images, such as {images[0]}, {text}")

    def labels(self) -> Iterator[Label]:
        return (label for scene in self.scenes for label in scene.labels)

    @property
    def classes(self) -> list[str]:
        return sorted({label.name for label in self.labels()})

    def report(self) -> list[str]:
        unused = [f"The {other} are not used, because there are {self.source}" for other in self.rivals]
        return [f"Found {self.source}", *unused, *self.notes] if self.source else []

    def unknown_classes(self, known: Collection[str], cause: str) -> list[str]:
        """A problem for each object of another class."""
        return [
            f"{scene.label_file}{label.place}: class {label.name!r} {cause} ({', '.join(known)})"
            for scene in self.scenes
            for label in scene.labels
            if label.name not in known
        ]

    def check(
        self, *more_problems: str, bad_labels: Collection[str] = (), unknown: Collection[str] = ()
    ) -> None:
        bad = [*self.bad_labels, *bad_labels]
        try:
            raise_problems(
                list(dict.fromkeys([*self.problems, *bad, *unknown, *more_problems])),
                "`mmrot-ops inspect` lists them all.",
            )
        except InputError as error:
            advice = [SKIP_ADVICE] * bool(bad) + [_CLASSES_ADVICE] * bool(unknown)
            raise InputError("\n".join([str(error), *advice])) from None


def two_sets(sets: list[LabelSet]) -> str:
    return f"There are {' and also '.join(map(str, sets))}. Move all but one set out of the data folder"


def all_classes(split: Split) -> list[str]:
    """The sorted class names of this split and those beside it, so that all number their classes alike."""
    data = split.root.parent
    beside = [folder.parent for folder in data.glob("[!.]*/labelTxt")]
    if split.source != LabelSet(layout.DOTA, split.root / "labelTxt") and data.is_dir():
        beside = [data / name for name in layout.usual_splits(data) if layout.is_split(split.root)]
    return sorted(
        set(split.classes).union(*(Split.read(root).classes for root in beside if root != split.root))
    )


_ANY_SIZE = (10_000, 10_000)  # for YOLO labels whose image is missing or damaged, which is reported


def _size(path: Path) -> tuple[int, int]:
    try:
        image = open_image(path, (1,))
    except InputError:
        return _ANY_SIZE
    return image.width, image.height


def _named(images: dict[str, Path], file_name: str) -> Path | None:
    """The image with a path's last name. X-AnyLabeling's may lack the suffix."""
    path = PureWindowsPath(unicodedata.normalize("NFC", file_name))
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return images.get(path.name)
    image = images.get(path.stem)
    return image if image and image.suffix.lower() == path.suffix.lower() else None


def _inside(folder: Path, name: str) -> Path | None:
    """The image at a relative path that stays within the folder."""
    path = PureWindowsPath(name)  # It takes both kinds of slash.
    if path.anchor or ".." in path.parts or path.suffix.lower() not in IMAGE_SUFFIXES:
        return None
    return image if os.path.isfile(image := folder.joinpath(*path.parts)) else None
