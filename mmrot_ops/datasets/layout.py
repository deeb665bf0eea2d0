"""Finds a data folder's splits, and each split's images and labels, wherever its tool put them.

A split is named by `DIR/NAME`, even where that is no folder, as with `DIR/images/NAME`.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .images import IMAGE_SUFFIXES, list_files
from .labels import labelme, rolabelimg, yolo
from .labels.record import file_key

DOTA, YOLO, COCO, LABELME, ROLABELIMG = "DOTA", "YOLO-OBB", "COCO", "LabelMe", "roLabelImg"
SUFFIXES = {DOTA: ".txt", YOLO: ".txt", LABELME: ".json", ROLABELIMG: ".xml"}
LAYOUT = "images with DOTA, YOLO-OBB, COCO, LabelMe or roLabelImg labels, as in train/{images,labelTxt}/"
_SPELLINGS = {"train": "train|training|default", "val": "val|valid|validation", "test": "test"}
_USUAL = re.compile(rf"({'|'.join(_SPELLINGS.values())}|trainval)\d*", re.IGNORECASE)
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages")
_LABEL_FOLDERS = ("labeltxt", "labels", "label", "annotations", "annfiles", "ann")
_SAMPLED = 50  # files of a folder that decide its format


@dataclass(frozen=True)
class LabelSet:
    """`path` is a folder of label files, or COCO's one file."""

    format: str
    path: Path

    def __str__(self) -> str:
        return f"{self.format} labels in {self.path}"


def split_names(data: Path) -> list[str]:
    """The names of all that may be splits."""
    if not data.is_dir():
        raise InputError(f"{data}: no such folder. A data folder holds {LAYOUT}")
    names = [path.name for path in (*_subfolders(data), *_subfolders(data / "images"))]
    return list(dict.fromkeys(names + [_coco_split(path) for path in _coco_files(data)]))


def usual_splits(data: Path) -> list[str]:
    return [name for name in split_names(data) if _USUAL.fullmatch(name)]


def find_split(data: Path, wanted: str) -> str | None:
    """This folder's own name for a split, such as "valid" or "val2017" for "val"."""
    names = split_names(data)
    if wanted in names:
        return wanted
    if wanted not in _SPELLINGS:
        return None
    alike = [name for name in names if re.fullmatch(rf"({_SPELLINGS[wanted]})\d*", name, re.IGNORECASE)]
    if len(alike) > 1:
        raise InputError(
            f"{data}: {' and '.join(alike)} could each be the {wanted} split; rename one {wanted}"
        )
    if alike:
        return alike[0]
    # A path in data.yaml only picks among the splits that are there. It often names another machine's folder.
    with contextlib.suppress(InputError):  # If the labels need the file, their reader reports it.
        for settings in yolo.settings(data).values():
            parts = re.split(r"[/\\]", path) if isinstance(path := settings.get(wanted), str) else []
            last = [part for part in parts if part not in ("", "images")][-1:]
            if last and last[0] in names:
                return last[0]
    return None


def is_split(root: Path) -> bool:
    """Whether the folder above is a data folder, and not just the place where a flat one lies."""
    if not root.is_dir() or root.name in usual_splits(root.parent):
        return True
    with contextlib.suppress(InputError):
        return any(find_split(root.parent, wanted) == root.name for wanted in _SPELLINGS)
    return False


def image_folder(root: Path) -> Path | None:
    named = [path for path in _subfolders(root) if path.name.lower() in _IMAGE_FOLDERS]
    named.sort(key=lambda path: path.name != "images")
    shared = [root.parent / "images"] if _coco_files_beside(root) else []
    places = [*named, root, root.parent / "images" / root.name, *shared]
    return next(itertools.chain((path for path in places if _files(path, *IMAGE_SUFFIXES)), named), None)


def label_sets(root: Path, images: Path) -> list[LabelSet]:
    """Each set of labels for these images. A folder of an unusual name counts only if no other has any."""
    names = set(list_files(images, IMAGE_SUFFIXES)[0])
    folders = {path: path.name for path in _subfolders(root)}
    if images == root.parent / "images" / root.name:
        folders |= {path / root.name: path.name for path in _subfolders(root.parent)}
    usual = [root, images, *(path for path, name in folders.items() if name.lower() in _LABEL_FOLDERS)]
    found = [LabelSet(COCO, path) for path in _coco_files_beside(root)]
    found += [each for folder in dict.fromkeys(usual) for each in _sets_in(folder, names)]
    return found or [each for folder in folders if folder not in usual for each in _sets_in(folder, names)]


def text_format(folder: Path) -> str:
    """DOTA or YOLO, by what most rows look like."""
    texts = itertools.islice(filter(None, map(_text, _files(folder, ".txt"))), _SAMPLED)
    rows = [fields for text in texts for row in text.split("\n", 9)[:9] if len(fields := yolo.split(row)) > 4]
    if not rows:
        return YOLO if "labels" in folder.parts[-2:] else DOTA
    return YOLO if 2 * sum(map(yolo.is_row, rows)) > len(rows) else DOTA


def _sets_in(folder: Path, names: set[str]) -> Iterator[LabelSet]:
    def of_images(suffix: str) -> list[Path]:
        return [path for path in _files(folder, suffix) if file_key(path.stem) in names][:_SAMPLED]

    if of_images(".txt"):
        yield LabelSet(text_format(folder), folder)
    for kind, mark in ((LABELME, labelme.MARK), (ROLABELIMG, rolabelimg.MARK)):
        if any(mark in _text(path) for path in of_images(SUFFIXES[kind])):
            yield LabelSet(kind, folder)
    for path in _files(folder, ".json"):
        if file_key(path.stem) not in names and (".coco." in path.name or '"annotations"' in _text(path)):
            yield LabelSet(COCO, path)


def _coco_files(data: Path) -> list[Path]:
    """Those that are named for a split. A LabelMe file may also be called train1.json."""
    return [
        path
        for path in _files(data / "annotations", ".json")
        if path.stem.startswith("instances_")
        or (_USUAL.fullmatch(path.stem) and labelme.MARK not in _text(path))
    ]


def _coco_files_beside(root: Path) -> list[Path]:
    return [path for path in _coco_files(root.parent) if _coco_split(path) == root.name]


def _coco_split(path: Path) -> str:
    return path.stem.removeprefix("instances_")


def _text(path: Path) -> str:
    """Enough to tell a format by. The format's reader says what is wrong with a file."""
    try:
        return path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    except OSError:
        return ""


def _visible(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return []


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def _files(folder: Path, *suffixes: str) -> list[Path]:
    return [path for path in _visible(folder) if path.suffix.lower() in suffixes and path.is_file()]
