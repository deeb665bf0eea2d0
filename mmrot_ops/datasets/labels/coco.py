"""COCO: one JSON file for many images."""

import math
from pathlib import Path
from typing import Any

from ...errors import InputError
from .record import HARDEST, Annotations, box_outline, difficulty_of, number, numbers, read_json


def read(path: Path) -> tuple[list[tuple[str, Annotations]], list[str]]:
    """Return each image's `file_name` and objects, and a message for each annotation of no image."""
    content = read_json(path, "images", "annotations", "categories")
    names = {key: entry.get("name") for key, entry in _by_id(path, content, "categories").items()}
    images = {}
    for key, entry in _by_id(path, content, "images").items():
        if not isinstance(entry.get("file_name"), str):
            raise InputError(f"{path}: image {key!r} has no file_name")
        images[key] = entry["file_name"], (found := Annotations(path))
        found.state_size(entry.get("width"), entry.get("height"))

    orphans = Annotations(path)
    for index, entry in enumerate(content["annotations"]):
        entry = entry if isinstance(entry, dict) else {}
        _, found = images.get(str(entry.get("image_id")), ("", orphans))
        with found.row(place := f": annotations[{index}]"):
            if found is orphans:
                raise InputError(f"image_id {entry.get('image_id')!r:.40} is not among the images")
            if (category := str(entry.get("category_id"))) not in names:
                raise InputError(f"category_id {category!r:.40} is not among the categories")
            if isinstance(attributes := entry.get("attributes"), dict):  # CVAT's and Datumaro's
                entry = attributes | entry
            crowd = difficulty_of(entry.get("iscrowd"))
            difficulty = HARDEST + 1 if crowd else difficulty_of(entry.get("difficult"))
            found.add(_outline(entry, bool(crowd)), names[category], difficulty, place)
    return list(images.values()), orphans.bad_rows


def _by_id(path: Path, content: dict[str, Any], key: str) -> dict[str, dict]:
    entries = {str(entry["id"]): entry for entry in content[key] if isinstance(entry, dict) and "id" in entry}
    if len(entries) != len(content[key]):
        raise InputError(f"{path}: each of the {key} needs an id of its own")
    return entries


def _outline(entry: dict[str, Any], crowd: bool) -> list[float]:
    parts = entry.get("segmentation")
    if crowd and isinstance(parts, dict):  # COCO stores every crowd as a mask. It is only to be ignored.
        parts = None
    if parts and parts != [[]]:
        if not isinstance(parts, list):
            raise InputError("the segmentation is a mask; export polygons")
        rings = [numbers(part, "segmentation") for part in (parts if isinstance(parts[0], list) else [parts])]
        if any(len(ring) % 2 for ring in rings):
            raise InputError("a polygon has an odd number of coordinates")
        return [value for ring in rings for value in ring]
    box = numbers(entry.get("bbox"), "bbox")
    if len(box) != 4 or entry.get("angle"):  # Tools differ on such an angle's unit, sign and centre.
        raise InputError("with no polygon, bbox must be x, y, width and height alone; export polygons")
    left, top, width, height = box
    degrees = number(entry.get("rotation") or 0, "rotation")  # CVAT's: clockwise about the centre
    return box_outline(left + width / 2, top + height / 2, width, height, math.radians(degrees))
