"""`predict` replaces only what it wrote, and loses none of that."""

import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

from mmrot_ops.datasets.images import open_image, write_image
from mmrot_ops.errors import InputError
from mmrot_ops.inference import Detections, Detector
from mmrot_ops.inference.ledger import LEDGER
from mmrot_ops.inference.predict import predict
from mmrot_ops.inference.results import ResultFolder
from tests.support.commands import OLD_CHECKPOINT, TINY

PIXELS = np.zeros((64, 64, 3), np.uint8)


def save(name, classes=("car",), draw=True):
    """What a run on one image does, with an object of each class."""
    count = len(classes)
    found = Detections(
        np.tile([30.0, 30, 20, 10, 0], (count, 1)), np.full(count, 0.5), np.arange(count), classes
    )
    results, path = ResultFolder(Path("out"), classes), Path(f"in/{name}.png")
    results.claim({name: path})
    record = results.save_rows(name, path, open_image(PIXELS), found)
    if draw:
        results.save_drawing(name, open_image(PIXELS), found)
    results.save_summary([record], keep_earlier=True)


def summarised():
    return [image["name"] for image in json.loads(Path("out/detections.json").read_text())["images"]]


def task_rows():
    return {p.stem: [row.split() for row in p.read_text().splitlines()] for p in Path("out/dota").iterdir()}


@pytest.mark.parametrize("name", ["b.txt", "b.jpg", "a.txt", "detections.json", "dota/Task1_boat.txt"])
def test_the_users_files_among_results_are_kept(name):
    save("a")
    Path("out", name).write_text("the user's")
    with pytest.raises(InputError, match=f"{name}: would be overwritten"):
        save("a" if name == "a.txt" else "b", ("boat", "car"))
    assert Path("out", name).read_text() == "the user's"


def test_another_programs_summary_licenses_nothing():
    Path("out").mkdir()
    Path("out/detections.json").write_text("[]")
    with pytest.raises(InputError, match=r"detections\.json: would be overwritten"):
        save("a")


def test_runs_add_up_and_an_image_is_replaced_whole():
    save("a"), save("b", ("boat",)), save("a", draw=False)
    assert summarised() == ["a", "b"]
    assert {file: [row[0] for row in rows] for file, rows in task_rows().items()} == {
        "Task1_car": ["a"],
        "Task1_boat": ["b"],
    }
    assert [path.name for path in Path("out").glob("*.jpg")] == ["b.jpg"]


def test_a_folder_from_before_the_ledger_is_added_to():
    save("a"), save("b")
    Path("out", LEDGER).unlink()
    Path("out/b.txt").write_text("corrected")
    save("a"), save("c")
    assert summarised() == ["a", "b", "c"]
    with pytest.raises(InputError, match=r"b\.txt: would be overwritten"):
        save("b")


def test_an_interrupted_run_lists_the_images_that_are_done(monkeypatch):
    save("earlier")
    Path("in").mkdir()
    for name in "abc":
        write_image(Path(f"in/{name}.png"), PIXELS)
    call = Detector.__call__

    def until_b(self, image, *args, **kwargs):
        if image.path.stem == "b":
            raise KeyboardInterrupt
        return call(self, image, *args, **kwargs)

    monkeypatch.setattr(Detector, "__call__", until_b)
    with pytest.raises(KeyboardInterrupt):
        predict(TINY, OLD_CHECKPOINT, Path("in"), Path("out"))
    assert summarised() == ["earlier", "a"]


def test_names_keep_their_rows_and_files_apart():
    classes, names = ("a/b", "a%2Fb", "..", "traffic light"), ["x y", "x%20y", "x\ty", "50%"]
    for name in names:
        save(name, classes)
    files = task_rows()
    assert files.keys() == {"Task1_a%2Fb", "Task1_a%252Fb", "Task1_..", "Task1_traffic_light"}
    for rows in files.values():
        assert [len(row) for row in rows] == [10] * 4 and [unquote(row[0]) for row in rows] == names


def test_classes_that_differ_only_by_a_space():
    save("a", ("a b", "a_b"))
    assert task_rows().keys() == {"Task1_a%20b", "Task1_a_b"}
    assert [row.split()[8] for row in Path("out/a.txt").read_text().splitlines()] == ["a%20b", "a_b"]
