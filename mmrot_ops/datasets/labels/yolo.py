"""YOLO-OBB: a text file per image, of class numbers and corners from 0 to 1, and a YAML file of names."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from .record import Annotations, class_name, is_number, number, read_text

ROW = "class x1 y1 x2 y2 x3 y3 x4 y4"


def is_row(fields: list[str]) -> bool:
    """Whether the row looks like one of YOLO's, of any task. A corner may lie a little outside its image."""
    return (
        len(fields) >= 5 and all(map(is_number, fields)) and all(-0.5 <= float(f) <= 1.5 for f in fields[1:])
    )


def split(row: str) -> list[str]:
    return re.findall(r"[^\s,;]+", row)


def read(path: Path, names: Mapping[int, str], width: int, height: int) -> Annotations:
    found = Annotations(path)
    for line, row in enumerate(read_text(path).split("\n"), start=1):
        with found.row(place := f":{line}"):
            if not (fields := split(row)):
                continue
            if len(fields) == 5:
                raise InputError(f"this is an upright box, with no angle; export as YOLO-OBB (`{ROW}`)")
            if len(fields) < 7 or len(fields) % 2 == 0:
                raise InputError(f"expected 9 fields (`{ROW}`), found {len(fields)}")
            index, *shares = (number(field, f"field {i}") for i, field in enumerate(fields, start=1))
            if not is_row(fields):
                raise InputError("the coordinates must run from 0 to 1, with a point before the decimals")
            if index not in names:
                raise InputError(f"class {index:g} has no name; there are {len(names)}, counted from 0")
            # The digits that a product adds must not decide which corner is the top one.
            outline = [round(share * (height if i % 2 else width), 6) for i, share in enumerate(shares)]
            found.add(outline, names[int(index)], 0, place)
    return found


def settings(folder: Path) -> dict[Path, dict[str, Any]]:
    """The folder's `data.yaml`, or else each of its YAML files that names classes."""
    files = [path for path in sorted(folder.glob("[!.]*.y*ml")) if path.is_file()]
    found = {}
    for path in [path for path in files if path.stem == "data"] or files:
        text = read_text(path)
        try:
            content = yaml.safe_load(text) if "names" in text else None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: is not plain YAML ({' '.join(str(error).split())})") from error
        if isinstance(content, dict) and "names" in content:
            found[path] = content
    return found


def read_names(folders: Iterable[Path]) -> dict[int, str]:
    """The class names, from the first folder with a YAML file of them, or else with a `classes.txt`."""
    folders = list(folders)
    for folder in folders:
        lists = {path: _numbered(path, content["names"]) for path, content in settings(folder).items()}
        for names in lists.values():
            if any(other != names for other in lists.values()):
                raise InputError(f"{' and '.join(map(str, lists))} name different classes; keep one")
            return names
    for path in (folder / "classes.txt" for folder in folders):
        if path.is_file():
            return _numbered(path, read_text(path).rstrip().split("\n"))
    raise InputError(
        f"{folders[-1]}: the labels are in YOLO's format, but no data.yaml with `names` is in {folders[0]}"
    )


def _numbered(path: Path, names: Any) -> dict[int, str]:
    pairs = list(
        enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else []
    )
    if not pairs or not all(str(key).isdecimal() and type(name) in (str, int) for key, name in pairs):
        raise InputError(
            f"{path}: `names` must list the classes, or map numbers to them. Quote a name such as no or 1.5"
        )
    try:
        return {int(key): class_name(name) for key, name in pairs}
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
