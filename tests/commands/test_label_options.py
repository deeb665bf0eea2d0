"""A flat YOLO export through inspect, train and test."""

import json
from pathlib import Path

import torch

from tests.datasets.test_formats import SHIP, VAN, export, put
from tests.support.commands import TINY, run


def test_some_classes_of_a_flat_export_with_a_bad_row(capsys):
    export("YOLO-OBB", "images", "labels", {f"s{i}": [VAN, SHIP] for i in range(4)})
    put("labels/s0.txt", Path("data/labels/s0.txt").read_text() + "0 0.5\n")
    assert run("inspect", "data") == 1
    assert "--skip-bad-labels" in capsys.readouterr().out
    train = ["train", TINY, "--data", "data", "--work-dir", "w", "--skip-bad-labels"]
    assert run(*train, "--classes", "bus") == 1
    assert "the labels have Dry Cargo Ship, van" in capsys.readouterr().err

    few = ["--cfg-options", "model.test_cfg.rcnn.nms_pre=500", "tiling.scale=0.25"]
    assert run(*train, "--classes", "Dry Cargo Ship", *few) == 0
    log = next(Path("w").glob("*/*.log")).read_text()
    for part in (
        "Found YOLO-OBB labels",
        "are held out",
        "Skipped 1 bad labels",
        "classes: 3 van",
        "Ship (7.1)",
    ):
        assert part in log
    assert list(torch.load("w/epoch_1.pth", weights_only=True)["meta"]["dataset_meta"]["classes"]) == [
        SHIP[1]
    ]

    again = ["--work-dir", "w", "--resume", "--cfg-options", "train_cfg.max_epochs=2"]
    assert run("train", TINY, "--data", "data", *again) == 0  # with the run's own classes, past the bad row

    test = ["test", "w/epoch_1.pth", "--data", "data", "--work-dir", "t", "--skip-bad-labels"]
    for options, images in (([], 1), (["--no-holdout", "--draw"], 4)):
        assert run(*test, *options) == 0
        scores = json.loads(Path("t/scores.json").read_text())
        assert {name: row["objects"] for name, row in scores["classes"].items()} == {SHIP[1]: images}


def test_inspect_says_what_a_config_will_miss(capsys):
    def van(x, y):
        return [(x, y), (x + 6, y), (x + 6, y + 4), (x, y + 4)], "van", 0

    long = [(2, 60), (158, 60), (158, 90), (2, 90)], SHIP[1], 0
    export(
        "DOTA",
        "images",
        "labelTxt",
        {"a": [long, *(van(x, y) for x in range(0, 64, 8) for y in (4, 12, 20))]},
    )
    command = ["inspect", "data", "--no-holdout", "--config", TINY]
    assert run(*command) == 0
    report = capsys.readouterr().out
    for part in ("Warnings: 3", "1 of 1 Dry Cargo Ship", "van (2)", "rpn.max_per_img=20 keeps, up to 25"):
        assert part in report
    fitting = ["tiling.size=320", "tiling.scale=2", "model.test_cfg.rpn.max_per_img=25"]
    assert run(*command, "--cfg-options", *fitting) == 0
    assert "Warnings: none" in capsys.readouterr().out
