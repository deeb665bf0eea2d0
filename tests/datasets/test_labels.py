import pytest

from mmrot_ops.datasets.labels import dota
from mmrot_ops.errors import InputError

CLEAN = "4 8 44 8 44 28 4 28 van 0\n90 30 120 60 100 80 70 50 boat 1\n"
EXPECTED = [((4, 8, 44, 8, 44, 28, 4, 28), "van", 0), ((90, 30, 120, 60, 100, 80, 70, 50), "boat", 1)]


def read(tmp_path, text):
    path = tmp_path / "a.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    found = dota.read(path)
    return [(label.corners, label.name, label.difficulty) for label in found.labels], found.bad_rows


FORMS = {
    "clean": CLEAN,
    "DOTA headers": "imagesource:GF\r\ngsd:null\r\nacquisition dates:2018\r\n" + CLEAN.replace("\n", "\r\n"),
    "Notepad": "\ufeff" + CLEAN.replace("\n", "  \r\n\r\n").rstrip(),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", " \t"),
    "commas": CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", ", "),
    "spreadsheet": CLEAN.replace(" ", ";").replace("van", '"van"').replace("\n", ";;\n") + ";;;;\n",
    "numbers": "4e0 +8 44. 8.0 4.4E1 28 04 28 van 0.0\n" + CLEAN.splitlines()[1],
    "anticlockwise": "44 28 44 8 4 8 4 28 van 0\n70 50 100 80 120 60 90 30 boat 1",
    "crossed": "4 8 44 8 4 28 44 28 van 0\n90 30 100 80 120 60 70 50 boat 1",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == (EXPECTED, [])


def test_difficulty_is_optional_and_a_clockwise_start_is_kept(tmp_path):
    assert read(tmp_path, "44 28 4 28 4 8 44 8 船") == ([((44, 28, 4, 28, 4, 8, 44, 8), "船", 0)], [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("4 8 44 8 44 28 van 0", "found 8"),
        ("4 8 44 nan 44 28 4 28 van 0", "y2 is 'nan'"),
        ("4 8 44 8 4x 28 4 28 van 0", "x3 is '4x'"),
        ("4,8,44,,44,28,4,28,van,0", "y2 is ''"),
        ("4 8 1e30 8 44 28 4 28 van 0", "far outside"),
        ("2 0.1 0.1 0.4 0.1 0.4 0.3 0.1 0.3", "YOLO"),
        ("2 0.5 0.5 0.2 0.1", "YOLO"),
        ("4 8 44 8 44 28 4 28 0", "expected a class name"),
        ("4 8 44 8 44 28 4 28 Boeing 737", "may be a class, or end in a difficulty"),
        ("4 8 44 8 44 28 4 28 small van 5", "may be a class, or end in a difficulty"),
        ("4 8 44 8 44 28 4 28 van 0.93 0", "further columns"),
        ("4 8 44 8 44 28 4 28 van 1 0", "further columns"),
        ("4 8 44 8 44 28 4 28 van 0 4 8 44 8 44 28 4 28 van 0", "further columns"),
        ("4 8 44 8 44 28 4 28 9 9 van 0", "expected a class name"),
        ("4,8,44,8,44,28,4,28,van 0", "one kind of separator"),
        ("4,8,44,8,44,28,4,28,small,van,0", "found 11"),
        ("4 8 44 8 44 28 4 28 van 0.93", "whole number"),
        ("4,5;8;44;8;44;28;4;28;van;0", "decimals with a point"),
        ("4,5 8,5 44,5 8,5 44,5 28,5 4,5 28,5 van 0", "decimals with a point"),
        ("4 8 44 8 44 8 4 8 van 0", "enclose 0 of a pixel"),
        ("0.1 0.1 0.4 0.1 0.4 0.3 0.1 0.3 van 0", "in pixels"),
    ],
)
def test_a_bad_row_is_reported_with_file_line_and_cause(tmp_path, row, cause):
    labels, (problem,) = read(tmp_path, f"{CLEAN}\n{row}\n")
    assert labels == EXPECTED
    assert problem.startswith(f"{tmp_path / 'a.txt'}:4: ") and cause in problem


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_reported(tmp_path, encoding):
    with pytest.raises(InputError, match=r"a\.txt:1: the text is not UTF-8"):
        read(tmp_path, CLEAN.replace("van", "vélo").encode(encoding))


@pytest.mark.parametrize(
    ("end", "name", "difficulty"),
    [
        ("Dry  Cargo Ship 2", "Dry Cargo Ship", 2),
        ("Small Car", "Small Car", 0),
        ("Boeing 737 0", "Boeing 737", 0),
        ("7 1", "7", 1),
    ],
)
def test_a_class_may_have_spaces(tmp_path, end, name, difficulty):
    assert read(tmp_path, f"4 8 44 8 44 28 4 28 {end}") == ([(EXPECTED[0][0], name, difficulty)], [])


def test_an_unusual_difficulty_is_kept_and_pointed_out(tmp_path):
    assert read(tmp_path, "4 8 44 8 44 28 4 28 van 3") == ([(EXPECTED[0][0], "van", 3)], [])
    assert "a.txt:1: read as the class 'van' with difficulty 3" in dota.read(tmp_path / "a.txt").notes[0]
