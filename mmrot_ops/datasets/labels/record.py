"""What every label format is read into, and the checks that all share."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ..geometry import corners_of, enclosing_box

HARDEST = 100  # by default, an object of a greater difficulty is ignored
_FARTHEST = 1e7  # pixels; float32 no longer holds whole pixels much beyond this


@dataclass(frozen=True, slots=True)
class Label:
    """One object. `place` follows the file's name in a message, as in ":4" or ": shape 2"."""

    corners: tuple[float, ...]
    name: str
    difficulty: int
    place: str


@dataclass
class Annotations:
    """What a file says of one image.

    Attributes:
        bad_rows: A message for each entry that is no usable object.
        notes: One for each entry that was read, but may have been meant otherwise.
        size: The image's width and height, if the file states them.
    """

    file: Path
    labels: list[Label] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    size: tuple[float, float] | None = None

    @contextlib.contextmanager
    def row(self, place: str) -> Iterator[None]:
        """An `InputError` inside costs this row alone."""
        try:
            yield
        except InputError as error:
            self.bad_rows.append(f"{self.file}{place}: {error}")

    def add(self, outline: Sequence[float], name: Any, difficulty: int, place: str) -> None:
        """Add the object with this outline, x1 y1 x2 y2 ..., in pixels."""
        self.labels.append(Label(_clockwise(_four_corners(outline)), class_name(name), difficulty, place))

    def state_size(self, width: Any, height: Any) -> None:
        """Tools write 0, -1 or nothing for a size that they do not know."""
        with contextlib.suppress(InputError):
            size = number(width, "width"), number(height, "height")
            self.size = size if min(size) > 0 else None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: the text is not UTF-8; save the file in that encoding") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_json(path: Path, *lists: str) -> dict[str, Any]:
    """A JSON object that has a list under each of these keys."""
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error})") from error
    for key in lists:
        if not (isinstance(content, dict) and isinstance(content.get(key), list)):
            raise InputError(f"{path}: has no list of {key!r}")
    return content


def number(value: Any, what: str) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{what} is {value!r:.40}, which is not a finite number")
    if abs(result) > _FARTHEST:
        raise InputError(f"{what} is {result:g}, far outside any image")
    return result


def numbers(values: Any, what: str) -> list[float]:
    if not isinstance(values, list):
        raise InputError(f"{what} is {values!r:.40}, which is no list of numbers")
    return [number(value, f"a value of {what}") for value in values]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def difficulty_of(value: Any) -> int:
    """From a tool's flag, which may be missing, a truth value or a whole number."""
    if (word := str(value or 0).strip().lower()) in ("true", "false", ""):
        return int(word == "true")
    if (level := number(value or 0, "the difficulty")) < 0 or not level.is_integer():
        raise InputError(f"the difficulty is {value!r}; it must be a whole number")
    return int(level)


def class_name(name: Any) -> str:
    words = " ".join(str(name).split()) if type(name) in (str, int) else ""
    if not words or not words.isprintable():
        raise InputError(f"the class is {name!r:.60}; it must be a name of visible characters")
    return words


def box_outline(cx: float, cy: float, width: float, height: float, angle: float = 0) -> list[float]:
    """The angle is in radians, clockwise on screen."""
    if min(width, height) < 0:
        raise InputError(f"the box is {width:g}×{height:g}; a side cannot be negative")
    return corners_of(np.array([[cx, cy, width, height, angle]])).ravel().tolist()


def _four_corners(outline: Sequence[float]) -> list[float]:
    """Four points stay as they are. Any other polygon gives the smallest rectangle around it."""
    if len(outline) % 2 or len(outline) < 6:
        raise InputError(f"an outline needs three points or more, but this has {len(outline)} coordinates")
    if len(outline) == 10 and outline[:2] == outline[-2:]:  # The ring is closed.
        outline = outline[:8]
    quad = outline if len(outline) == 8 else box_outline(*enclosing_box(outline))
    return [number(value, "a coordinate") for value in quad]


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
