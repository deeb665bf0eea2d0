"""DOTA's format: a text file per image, with a row of corners in pixels, class and difficulty per object."""

import csv
import re
from pathlib import Path

from ...errors import InputError
from . import yolo
from .record import HARDEST, Annotations, difficulty_of, is_number, number, read_text

ROW = "x1 y1 x2 y2 x3 y3 x4 y4 class [difficulty]"
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_LEVELS = (0, 1, 2)


def read(path: Path) -> Annotations:
    found = Annotations(path)
    for line, row in enumerate(read_text(path).split("\n"), start=1):
        with found.row(place := f":{line}"):
            fields, delimited = _split(row)
            if not fields or _HEADER.match(" ".join(fields)):
                continue
            corners = _corners(fields)
            name, difficulty = (_from_columns if delimited else _from_words)(fields[8:])
            found.add(corners, name, difficulty, place)
            if difficulty not in _LEVELS and not delimited:
                found.notes.append(
                    f"{path}{place}: read as the class {name!r} with difficulty {difficulty}. "
                    "If the number belongs to the name, end the row with a difficulty of 0"
                )
    return found


def _split(row: str) -> tuple[list[str], bool]:
    """The fields, and whether commas or semicolons part them."""
    delimiter = next((mark for mark in ";," if mark in row), None)
    if delimiter is None:
        return row.split(), False
    try:
        fields = [
            cell.strip() for cell in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True))
        ]
    except csv.Error as error:
        raise InputError(str(error)) from error
    while fields and not fields[-1]:
        fields.pop()
    return fields, True


def _corners(fields: list[str]) -> list[float]:
    if yolo.is_row(fields):
        raise InputError(
            f"this is YOLO's format (class first, coordinates from 0 to 1); write `{ROW}` in pixels"
        )
    if any(re.fullmatch(r"[-+]?\d+[,\s]\s*[-+]?\d+", field) for field in fields[:8]):
        raise InputError(
            "the numbers hold commas; write decimals with a point, and use one kind of separator"
        )
    if len(fields) < 9:
        raise InputError(f"expected 9 or 10 fields (`{ROW}`), found {len(fields)}")
    corners = [number(field, column) for column, field in zip(ROW.split()[:8], fields, strict=False)]
    numbered = len(fields) == 10 and fields[8].isdigit() and is_number(fields[9])
    if is_number(fields[8]) and not numbered:
        advice = ". If this is YOLO-OBB, its coordinates must run from 0 to 1" * (len(fields) == 9)
        raise InputError(
            f"expected a class name after the eight coordinates, found the number {fields[8]}{advice}"
        )
    return corners


def _from_columns(fields: list[str]) -> tuple[str, int]:
    if len(fields) > 2:
        raise InputError(f"expected 9 or 10 fields (`{ROW}`), found {8 + len(fields)}")
    if len(fields) == 1 and " " in fields[0] and _is_level(fields[0].split()[-1]):
        raise InputError(f"{fields[0]!r} may be a class, or end in a difficulty; use one kind of separator")
    return fields[0], difficulty_of(number(fields[1], "the difficulty")) if fields[1:] else 0


def _from_words(words: list[str]) -> tuple[str, int]:
    text, difficulty = " ".join(words), 0
    if len(words) > 1 and is_number(words[-1]):
        *words, last = words
        difficulty = difficulty_of(last)
        if difficulty not in _LEVELS and (len(words) > 1 or difficulty > HARDEST):
            raise InputError(
                f"{text!r:.60} may be a class, or end in a difficulty; end the row with 0, 1 or 2"
            )
    inner = [word for word in words[1:] if is_number(word)]
    if len(inner) > 1 or any(_is_level(word) or not word.isdigit() for word in inner):
        raise InputError(
            f"{text!r:.60} may be a class, or hold further columns; if it is one, part the fields with commas"
        )
    return " ".join(words), difficulty


def _is_level(word: str) -> bool:
    return is_number(word) and float(word) in _LEVELS
