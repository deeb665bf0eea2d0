"""Reads one label file in DOTA's format."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

ROW = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficulty]"
_DOTA_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_FARTHEST = 1e7  # pixels; float32 no longer holds whole pixels much beyond this


@dataclass(frozen=True, slots=True)
class Label:
    corners: tuple[float, ...]
    name: str
    difficulty: int
    line: int


def read_labels(path: Path) -> tuple[list[Label], list[str]]:
    """Return the file's objects, and a `file:line: cause` message for each row that is not one."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        return [], [f"{path}:{line}: the text is not UTF-8; save the file in that encoding"]
    except OSError as error:
        return [], [f"{path}: {error.strerror}"]

    labels, problems = [], []
    for line, row in enumerate(text.split("\n"), start=1):
        try:
            fields = _split(row)
            if fields and not _DOTA_HEADER.match(" ".join(fields)):
                labels.append(_parse(fields, line))
        except (InputError, csv.Error) as error:
            problems.append(f"{path}:{line}: {error}")
    return labels, problems


def _split(row: str) -> list[str]:
    delimiter = next((mark for mark in ";," if mark in row), None)
    if delimiter is None:
        return row.split()
    fields = [field.strip() for field in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _parse(fields: list[str], line: int) -> Label:
    numbers = [_number(field) for field in fields]
    if _is_yolo(numbers):
        raise InputError(
            f"this is YOLO's format (class first, coordinates from 0 to 1); write `{ROW}` in pixels"
        )
    if any(re.fullmatch(r"[-+]?\d+[,\s]\s*[-+]?\d+", field) for field in fields[:8]):
        raise InputError(
            "the numbers hold commas; write decimals with a point, and use one kind of separator"
        )
    if len(fields) not in (9, 10):
        raise InputError(f"expected 9 or 10 fields (`{ROW}`, no space inside a class), found {len(fields)}")

    corners = []
    for column, field, number in zip(ROW.split()[:8], fields, numbers, strict=False):
        if number is None or not math.isfinite(number):
            raise InputError(f"{column} is {field!r}, which is not a finite number")
        if abs(number) > _FARTHEST:
            raise InputError(f"{column} is {field}, far outside any image")
        corners.append(number)

    name = fields[8]
    if numbers[8] is not None and not (name.isdigit() and len(fields) == 10):
        raise InputError(f"expected a class name after the eight coordinates, found the number {name}")
    if not name or " " in name or not name.isprintable():
        raise InputError(f"the class is {name!r}; it must be one word of visible characters")

    difficulty = numbers[9] if len(fields) == 10 else 0.0
    if difficulty is None or difficulty < 0 or not difficulty.is_integer():
        raise InputError(f"the difficulty is {fields[9]!r}; it must be a whole number, and a class one word")
    return Label(_clockwise(corners), name, int(difficulty), line)


def _number(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None


def _is_yolo(numbers: list[float | None]) -> bool:
    return len(numbers) in (5, 6, 9, 10) and all(n is not None and -0.5 <= n <= 1.5 for n in numbers[1:])


def _clockwise(corners: list[float]) -> tuple[float, ...]:
    """Corners in DOTA's clockwise order keep their start, which marks the object's front.

    Any other order is rewritten clockwise from the top.
    """
    points = list(zip(corners[::2], corners[1::2], strict=True))
    cx, cy = sum(corners[::2]) / 4, sum(corners[1::2]) / 4
    ring = sorted(points, key=lambda p: math.atan2(p[1] - cy, p[0] - cx))
    turns = [ring[i:] + ring[:i] for i in range(4)]
    if points not in turns:
        points = min(turns, key=lambda turn: turn[0][::-1])

    (x1, y1), (x2, y2), (x3, y3), (x4, y4) = points
    area = ((x3 - x1) * (y4 - y2) - (x4 - x2) * (y3 - y1)) / 2
    if area < 1:
        raise InputError(
            f"the corners enclose {abs(area):.2g} of a pixel; give four distinct corners, in pixels"
        )
    return tuple(value for point in points for value in point)
