"""Whatever a label file holds, each row is read rightly or reported."""

import json
import math
import re

import numpy as np
import pytest

from mmrot_ops.datasets.labels import coco, dota, labelme, rolabelimg, yolo
from mmrot_ops.errors import InputError
from tests.support import exports
from tests.support.properties import given, st

NAMES = ["car", "small-vehicle", "港口", "A220", "Boeing_747", "7", "gsd", "Dry Cargo Ship", "Boeing 737"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "a.txt"


def read(path, content, reader=dota.read):
    path.write_bytes(content)
    try:
        found = reader(path)
    except InputError as error:
        return [], [str(error)]
    return found.labels, found.bad_rows


@st.composite
def objects(draw):
    """The clockwise corners of a rectangle, a class and a difficulty."""
    x, y, w, h = (draw(st.integers(*limits)) for limits in [(-50, 30000), (20, 30000), (2, 500), (2, 500)])
    angle = draw(st.just(0) | st.floats(-4, 4))
    along = complex(math.cos(angle), math.sin(angle))
    points = [complex(x, y) + along * step for step in (0, w, complex(w, h), complex(0, h))]
    name = draw(st.sampled_from(NAMES))
    return [(round(p.real, 2), round(p.imag, 2)) for p in points], name, draw(st.integers(0, 2))


def fields_of(points, name, difficulty):
    return [*(str(value) for point in points for value in point), name, str(difficulty)]


def points_of(label):
    return list(zip(label.corners[::2], label.corners[1::2], strict=True))


def shoelace(points):
    return sum(x * v - u * y for (x, y), (u, v) in zip(points, points[1:] + points[:1], strict=True)) / 2


def assert_sound(path, labels, problems):
    for label in labels:
        assert all(abs(value) <= 1e7 for value in label.corners) and shoelace(points_of(label)) > 0.9
        assert (
            label.name.isprintable()
            and label.name == " ".join(label.name.split()) != ""
            and label.difficulty >= 0
        )
    for problem in problems:
        assert re.fullmatch(rf"{re.escape(str(path))}(:\d+)?: .+", problem) and problem.isprintable()


@given(
    rows=st.lists(objects(), max_size=5),
    separator=st.sampled_from([" ", "\t", "  ", ",", ", ", ";"]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    start=st.sampled_from(["", "\ufeff", "imagesource:GoogleEarth\ngsd:0.14\n"]),
)
def test_what_is_written_is_read_back(path, rows, separator, end, start):
    text = start + end.join(separator.join(fields_of(*row)) for row in rows)
    labels, problems = read(path, text.encode())
    assert not problems
    assert [(points_of(label), label.name, label.difficulty) for label in labels] == rows


@given(row=objects(), order=st.permutations(range(4)))
def test_corners_in_any_order_come_back_clockwise(path, row, order):
    points, *rest = row
    (label,), _ = read(path, " ".join(fields_of([points[i] for i in order], *rest)).encode())
    assert points_of(label) in [points[i:] + points[:i] for i in range(4)]


ODD_FIELDS = ["", "nan", "inf", "-1", "1e999", "1e8", "0.5", "1,5", '"', ";", "\0", "\x1b[2J", "²", "9" * 400]
odd_fields = st.sampled_from(ODD_FIELDS) | st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))


@given(rows=st.tuples(*[objects()] * 3), damage=st.dictionaries(st.integers(0, 9), odd_fields, max_size=3))
def test_a_damaged_row_is_read_or_reported_and_harms_no_other(path, rows, damage):
    lines = [fields_of(*row) for row in rows]
    lines[1] = [damage.get(column, field) for column, field in enumerate(lines[1])]
    labels, problems = read(path, "\n".join(map(" ".join, lines)).encode())
    assert_sound(path, labels, problems)
    assert len(labels) + len(problems) == 3 and all(p.startswith(f"{path}:2: ") for p in problems)
    assert [points_of(label) for label in (labels[0], labels[-1])] == [rows[0][0], rows[2][0]]


@given(rows=st.lists(objects(), max_size=3), at=st.integers(0, 200), noise=st.binary(), cut=st.booleans())
def test_no_bytes_raise(path, rows, at, noise, cut):
    content = "\n".join(" ".join(fields_of(*row)) for row in rows).encode()
    assert_sound(path, *read(path, content[:at] + noise + (b"" if cut else content[at:])))


SIZE = (31000, 32000)


def read_coco(path):
    images, orphans = coco.read(path)
    labels = [label for _, found in images for label in found.labels]
    return coco.Annotations(path, labels, orphans + [row for _, found in images for row in found.bad_rows])


FORMATS = {
    "yolo": (
        lambda rows: exports.yolo(rows, SIZE, NAMES),
        lambda path: yolo.read(path, dict(enumerate(NAMES)), *SIZE),
    ),
    "coco": (lambda rows: exports.coco({"a.png": rows}, SIZE, NAMES), read_coco),
    "labelme": (lambda rows: exports.labelme(rows, SIZE), labelme.read),
    "rolabelimg": (lambda rows: exports.rolabelimg(rows, SIZE), rolabelimg.read),
}


@pytest.mark.parametrize("kind", FORMATS)
@given(rows=st.lists(objects(), max_size=4), start=st.sampled_from(["", "\ufeff"]), crlf=st.booleans())
def test_each_format_is_read_back(path, kind, rows, start, crlf):
    write, reader = FORMATS[kind]
    labels, problems = read(
        path, (start + write(rows).replace("\n", "\r\n" if crlf else "\n")).encode(), reader
    )
    assert not problems and len(labels) == len(rows)
    for label, (points, name, difficulty) in zip(labels, rows, strict=True):
        assert (label.name, label.difficulty) == (name, 0 if kind == "yolo" else difficulty)
        assert np.abs(np.subtract(points_of(label), points)).max() < 0.05


@pytest.mark.parametrize("kind", FORMATS)
@given(rows=st.lists(objects(), max_size=2), at=st.integers(0, 700), noise=st.binary(), cut=st.booleans())
def test_no_bytes_raise_in_any_format(path, kind, rows, at, noise, cut):
    write, reader = FORMATS[kind]
    content = write(rows).encode()
    assert_sound(path, *read(path, content[:at] + noise + (b"" if cut else content[at:]), reader))


@pytest.mark.parametrize("kind", ["yolo", "rolabelimg"])
@given(rows=st.tuples(objects(), objects()), which=st.integers(0, 99), odd=odd_fields)
def test_any_text_in_a_numbers_place_is_read_or_reported(path, kind, rows, which, odd):
    write, reader = FORMATS[kind]
    places = list(re.finditer(r"[-\d.]+", text := write(rows)))
    start, end = places[which % len(places)].span()
    labels, problems = read(path, (text[:start] + odd + text[end:]).encode(), reader)
    assert_sound(path, labels, problems)
    assert problems or len(labels) == 2


def slots(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from slots(node[key])


ODD_VALUES = [None, True, -1, 10**400, math.nan, "", "\x1b", [], [[]], [None], [[1]], {}, {"counts": "x"}]


@pytest.mark.parametrize("kind", ["coco", "labelme"])
def test_any_value_in_any_place_is_read_or_reported(path, kind):
    write, reader = FORMATS[kind]
    content = json.loads(write([([(4, 8), (44, 8), (44, 28), (4, 28)], "car", 0)]))
    for node, key in list(slots(content)):
        kept = node[key]
        for node[key] in ODD_VALUES:
            labels, problems = read(path, json.dumps(content).encode(), reader)
            assert_sound(path, labels, problems)
            assert labels or problems or (key in ("shapes", "annotations") and node[key] == [])
        node[key] = kept
