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
from .images.files import IMAGE_SUFFIXES, entries, list_files, name_in
from .labels import labelme, rolabelimg, yolo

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
        cause = "is a file; give the folder of the export" if data.exists() else "no such folder"
        raise InputError(f"{data}: {cause}. A data folder holds {LAYOUT}")
    names = [path.name for folder in (data, *_image_folders(data)) for path in _subfolders(folder)]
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
    return _only_split(data, names) if wanted == "train" else None


def _only_split(data: Path, names: list[str]) -> str | None:
    """What is there to train on if nothing is called train: `trainval`, or the one subset of a CVAT task."""
    if "trainval" in names and find_split(data, "val") is None:
        return "trainval"
    subsets = _visible(data / "images")
    if len(subsets) != 1 or _USUAL.fullmatch(name := subsets[0].name):
        return None
    return name if (data / "labels" / name).is_dir() or _coco_files_beside(data / name) else None


def advice(data: Path) -> str:
    """What to tell a user in whose folder no split was found."""
    inner = [path for path in _subfolders(data) if usual_splits(path) or _image_folders(path)]
    if len(inner) == 1 and not usual_splits(data):  # as when an archive is unpacked into a new folder
        return f"Did you mean {inner[0]}?"
    return f"A data folder holds {LAYOUT}"


def is_split(root: Path) -> bool:
    """Whether the folder above is a data folder, and not just the place where a flat one lies."""
    if not root.is_dir() or root.name in usual_splits(root.parent):
        return True
    with contextlib.suppress(InputError):
        return any(find_split(root.parent, wanted) == root.name for wanted in _SPELLINGS)
    return False


def image_folder(root: Path) -> Path | None:
    named, above = _image_folders(root), _image_folders(root.parent)
    shared = above if _coco_files_beside(root) else []
    for path in (*named, root, *(folder / root.name for folder in above), *shared):
        if _files(path, *IMAGE_SUFFIXES, nested=is_nested(root, path)):
            return path
    if named or not root.is_dir() or usual_splits(root):
        return next(iter(named), None)
    others = [path for path in _subfolders(root) if _files(path, *IMAGE_SUFFIXES)]
    return others[0] if len(others) == 1 else None


def is_nested(root: Path, images: Path) -> bool:
    """Whether subfolders count, as they do for Ultralytics and CVAT in `images/train`."""
    return images.name == root.name and images.parent.parent == root.parent


def label_sets(root: Path, images: Path) -> list[LabelSet]:
    """Each set of labels for these images. A folder of an unusual name counts only if no other has any."""
    nested = is_nested(root, images)
    names = set(list_files(images, IMAGE_SUFFIXES, nested)[0])
    folders = {path: path.name for path in _subfolders(root)}
    if nested or (images == root and is_split(root)):
        for path in _subfolders(root.parent):  # labels/train, or train_labels
            folders[path if path.name.startswith(f"{root.name}_") else path / root.name] = path.name
    usual = [root, images, *(path for path, name in folders.items() if name.lower() in _LABEL_FOLDERS)]
    found = [LabelSet(COCO, path) for path in _coco_files_beside(root)]
    found += [each for folder in dict.fromkeys(usual) for each in _sets_in(folder, names, nested)]
    others = (folder for folder in folders if folder not in usual)
    return found or [each for folder in others for each in _sets_in(folder, names, nested)]


def _text_format(folder: Path, nested: bool) -> str:
    """DOTA or YOLO, by what most rows look like."""
    texts = itertools.islice(filter(None, map(_text, _files(folder, ".txt", nested=nested))), _SAMPLED)
    rows = [fields for text in texts for row in text.split("\n", 9)[:9] if len(fields := yolo.split(row)) > 4]
    if not rows:
        return YOLO if "labels" in folder.parts[-2:] else DOTA
    return YOLO if 2 * sum(map(yolo.is_row, rows)) > len(rows) else DOTA


def _sets_in(folder: Path, names: set[str], nested: bool) -> Iterator[LabelSet]:
    def of_images(suffix: str) -> list[Path]:
        files = _files(folder, suffix, nested=nested)
        return [path for path in files if name_in(folder, path) in names][:_SAMPLED]

    if of_images(".txt"):
        yield LabelSet(_text_format(folder, nested), folder)
    for kind, mark in ((LABELME, labelme.MARK), (ROLABELIMG, rolabelimg.MARK)):
        if any(mark in _text(path) for path in of_images(SUFFIXES[kind])):
            yield LabelSet(kind, folder)
    for path in _files(folder, ".json"):
        if name_in(folder, path) not in names and (".coco." in path.name or '"annotations"' in _text(path)):
            yield LabelSet(COCO, path)


def _coco_files(data: Path) -> list[Path]:
    """Those that are named for a split. A LabelMe file may also be called train1.json."""
    files = _files(data / "annotations", ".json")
    usual = [
        path
        for path in files
        if path.stem.startswith("instances_")
        or (_USUAL.fullmatch(path.stem) and labelme.MARK not in _text(path))
    ]
    return usual or [
        path
        for path in (*files, *_files(data, ".json"))
        if _USUAL.fullmatch(split := _coco_split(path))
        and any((folder / split).is_dir() for folder in (data, data / "images"))
        and '"annotations"' in _text(path)
    ]


def _coco_files_beside(root: Path) -> list[Path]:
    return [path for path in _coco_files(root.parent) if _coco_split(path) == root.name]


def _coco_split(path: Path) -> str:
    if path.stem.startswith("instances_"):
        return path.stem.removeprefix("instances_")
    return next(filter(_USUAL.fullmatch, re.split(r"[-_.]", path.stem)), "")


def _text(path: Path) -> str:
    """Enough to tell a format by. The format's reader says what is wrong with a file."""
    try:
        return path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    except OSError:
        return ""


def _visible(folder: Path, nested: bool = False) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(entries(folder, nested))
    return []


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.is_dir()]


def _image_folders(folder: Path) -> list[Path]:
    named = [path for path in _visible(folder) if path.name.lower() in _IMAGE_FOLDERS and path.is_dir()]
    return sorted(named, key=lambda path: path.name != "images")


def _files(folder: Path, *suffixes: str, nested: bool = False) -> list[Path]:
    return [path for path in _visible(folder, nested) if path.suffix.lower() in suffixes and path.is_file()]
