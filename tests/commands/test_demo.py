"""The whole job, on a model that has really learnt."""

import json
import shutil

import numpy as np
import pytest

from mmrot_ops.datasets.generated import generate_scene
from mmrot_ops.datasets.images import read_image, write_image
from mmrot_ops.engine import Detector
from tests.support.commands import ROOT, run, run_python


def scores(folder):
    return json.loads((folder / "scores.json").read_text())


@pytest.fixture(scope="module")
def tested(demo):
    assert run("test", "demo", demo) == 0
    return demo.with_name("epoch_1_val")


def test_the_demo_learns_and_draws(demo, tested):
    assert scores(tested)["AP50"] > 0.6
    assert scores(tested)["protocol"] == "area" and scores(tested)["classes"].keys() == {"boat", "car"}
    assert read_image(demo.with_name("val_predictions.png")).shape[1] > 1000
    assert read_image(tested / "precision_recall.png").std() > 10


def test_a_mosaic_scores_as_its_parts(demo, tested, tmp_path, capsys):
    images, rows = [], []
    for i, path in enumerate(sorted((demo.parent / "generated/val/images").iterdir())):
        images.append(read_image(path))
        for row in (path.parents[1] / "labelTxt" / f"{path.stem}.txt").read_text().splitlines():
            *corners, name, _ = row.split()
            moved = np.array(corners, float).reshape(4, 2) + np.array([i % 6, i // 6]) * 256
            rows.append(" ".join([*map(str, moved.ravel()), name]))
    for folder in ("images", "labelTxt"):
        (tmp_path / "big" / folder).mkdir(parents=True)
    write_image(
        tmp_path / "big/images/m.png", np.vstack([np.hstack(images[i : i + 6]) for i in range(0, 30, 6)])
    )
    (tmp_path / "big/labelTxt/m.txt").write_text("\n".join(rows))

    assert run("test", "demo", demo, "--data", tmp_path, "--split", "big", "--work-dir", "out", "--draw") == 0
    assert scores(tmp_path / "out")["AP50"] == pytest.approx(scores(tested)["AP50"], abs=0.05)
    assert "AP by area" in capsys.readouterr().out
    assert read_image(tmp_path / "out/detections/m.jpg").shape == (1280, 1536, 3)


def test_predict_writes_what_the_api_returns(demo, tmp_path, capsys):
    scene = generate_scene(np.random.default_rng(5), 300, 500)[0]
    (tmp_path / "in").mkdir()
    write_image(tmp_path / "in/港 1.a.PNG", scene)
    write_image(tmp_path / "in/blank.png", np.full((1, 1), 90, np.uint8))
    (tmp_path / "in/broken.jpg").write_text("not an image")
    assert run("predict", "demo", demo, "in", "--out", "out") == 1
    assert "broken.jpg: cannot be read" in capsys.readouterr().err

    detector = Detector("demo", demo)
    found = detector(scene)
    assert len(found) >= 5 and found.scores.min() >= 0.3
    np.testing.assert_array_equal(detector(tmp_path / "in/港 1.a.PNG").boxes, found.boxes)
    rows = [row.split() for row in (tmp_path / "out/港 1.a.txt").read_text().splitlines()]
    assert [row[8] for row in rows] == found.names
    np.testing.assert_allclose(
        np.array([row[:8] for row in rows], float), found.corners.reshape(-1, 8), atol=0.006
    )
    assert (tmp_path / "out/blank.txt").read_text() == ""

    record = json.loads((tmp_path / "out/detections.json").read_text())["images"][1]
    assert [o["score"] for o in record["detections"]] == pytest.approx(found.scores, abs=1e-6)
    cars = (tmp_path / "out/dota/Task1_car.txt").read_text().splitlines()
    assert [row.split()[-8:] for row in cars] == [row[:8] for row in rows if row[8] == "car"]

    change = np.abs(read_image(tmp_path / "out/港 1.a.jpg").astype(int) - scene).max(axis=2)
    x, y = np.clip(found.corners[:, :2].mean(axis=1).astype(int), 0, (499, 299)).T
    assert np.median(change[y, x]) > 60 > np.median(change)


def test_predict_never_writes_over_data(demo, tmp_path, capsys):
    shutil.copytree(demo.parent / "generated/val", "val")
    image = "val/images/val_0000.jpg"
    for out, cause in (("val/images", "holds the images"), ("val/labelTxt", "would be overwritten")):
        assert run("predict", "demo", demo, image, "--out", out) == 1
        assert cause in capsys.readouterr().err
    assert [run("predict", "demo", demo, image, "--out", "out") for _ in range(2)] == [0, 0]


@pytest.mark.slow
def test_two_ranks_score_as_one(demo, tested, tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = run_python(
        *launch, ROOT / "tools/test.py", "demo", demo, "--launcher", "pytorch", "--work-dir", "out"
    )
    assert done.returncode == 0, done.stderr
    assert scores(tmp_path / "out")["mAP"] == pytest.approx(scores(tested)["mAP"], abs=1e-6)
    assert len(json.loads((tmp_path / "out/detections/detections.json").read_text())["images"]) == 30
