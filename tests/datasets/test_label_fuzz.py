"""Whatever a label file holds, each row is read rightly or reported."""

import math
import re

import pytest

from mmrot_ops.datasets.labels import read_labels
from tests.support.properties import given, st


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "a.txt"


def read(path, content):
    path.write_bytes(content)
    return read_labels(path)


@st.composite
def objects(draw):
    """The clockwise corners of a rectangle, a class and a difficulty."""
    x, y, w, h = (draw(st.integers(*limits)) for limits in [(-50, 30000), (20, 30000), (2, 500), (2, 500)])
    angle = draw(st.just(0) | st.floats(-4, 4))
    along = complex(math.cos(angle), math.sin(angle))
    points = [complex(x, y) + along * step for step in (0, w, complex(w, h), complex(0, h))]
    name = draw(st.sampled_from(["car", "small-vehicle", "港口", "A220", "Boeing_747", "7", "gsd"]))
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
        assert label.name.isprintable() and label.name.split() == [label.name] and label.difficulty >= 0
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
