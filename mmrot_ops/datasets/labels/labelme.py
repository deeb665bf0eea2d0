"""LabelMe and X-AnyLabeling: a JSON file of shapes per image. Its `imagePath` is never followed."""

import math
from pathlib import Path
from typing import Any

from ...errors import InputError
from .record import Annotations, box_outline, difficulty_of, numbers, read_json

MARK = '"shapes"'
# X-AnyLabeling stores an ellipse as the corners of its box.
_KINDS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "ellipse", "rectangle", "circle")


def read(path: Path) -> Annotations:
    content, found = read_json(path, "shapes"), Annotations(path)
    found.state_size(content.get("imageWidth"), content.get("imageHeight"))
    objects: dict[Any, list[tuple[str, dict]]] = {}
    for index, shape in enumerate(content["shapes"]):
        shape = shape if isinstance(shape, dict) else {}
        # LabelMe joins the visible parts of one object by their group.
        is_part = shape.get("group_id") is not None and _kind(shape) == "polygon"
        key = repr((shape["group_id"], shape.get("label"))) if is_part else index
        objects.setdefault(key, []).append((f": shapes[{index}]", shape))
    for parts in objects.values():
        place, first = parts[0]
        with found.row(place):
            flags = first["flags"] if isinstance(first.get("flags"), dict) else {}
            difficulty = difficulty_of(first.get("difficult") or flags.get("difficult"))
            outline = [value for _, shape in parts for value in _outline(shape)]
            found.add(outline, first.get("label"), difficulty, place)
    return found


def _kind(shape: dict[str, Any]) -> Any:
    return shape.get("shape_type") or "polygon"


def _outline(shape: dict[str, Any]) -> list[float]:
    kind, listed = _kind(shape), shape.get("points")
    if kind not in _KINDS:
        raise InputError(f"a shape of the type {kind!r:.40} gives no box")
    points = [numbers(point, "a point") for point in listed] if isinstance(listed, list) else []
    if not points or any(len(point) != 2 for point in points):
        raise InputError("`points` must list pairs of x and y")
    if kind == "circle":
        if len(points) != 2:
            raise InputError("a circle needs two points: its centre, and one on it")
        (x, y), side = points[0], 2 * math.dist(*points)
        return box_outline(x, y, side, side)
    if kind == "rectangle" and len(points) == 2:
        (left, right), (top, bottom) = map(sorted, zip(*points, strict=True))
        return [left, top, right, top, right, bottom, left, bottom]
    return [value for point in points for value in point]
