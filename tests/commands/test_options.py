"""Options that change a number, each against the number worked by hand."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.models import TwoStageDetector
from mmdet.models.layers import ChannelAttention
from mmengine.structures import InstanceData
from mmrotate.structures import RotatedBoxes

from mmrot_ops.commands.common import require_openmmlab
from mmrot_ops.datasets.images import write_image
from mmrot_ops.engine import loops
from tests.support.commands import OLD_CHECKPOINT, TINY, run

# The x of the centre, class, difficulty.
OBJECTS = [(12, "car", 1), (32, "car", 0), (52, "car", 0), (72, "car", 1), (92, "boat", 0)]
DETECTIONS = [
    (12, "car", 0.95),  # a difficult one; the other is missed
    (32, "car", 0.9),
    (112, "car", 0.8),  # nothing is there
    (52, "car", 0.7),
    (52, "boat", 0.6),  # the car again
    (92, "boat", 0.5),
]


@pytest.fixture
def scene(monkeypatch):
    """A folder of one image with `OBJECTS`, and a network that reports `DETECTIONS`."""
    for part in ("images", "labelTxt"):
        Path("data/val", part).mkdir(parents=True)
    write_image(
        Path("data/val/images/a.png"), np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    )
    rows = [f"{x - 8} 40 {x + 8} 40 {x + 8} 80 {x - 8} 80 {name} {hard}\n" for x, name, hard in OBJECTS]
    Path("data/val/labelTxt/a.txt").write_text("".join(rows))

    def predict(self, images, samples, rescale=True):
        (sample,) = samples
        sample.pred_instances = InstanceData(
            bboxes=torch.tensor([[x, 60, 16, 40, 0] for x, _, _ in DETECTIONS]) / 2,  # the checkpoint's scale
            labels=torch.tensor([["boat", "car"].index(name) for _, name, _ in DETECTIONS]),
            scores=torch.tensor([score for _, _, score in DETECTIONS]),
        )
        return samples

    monkeypatch.setattr(TwoStageDetector, "predict", predict)
    return Path("data")


@pytest.mark.parametrize(
    "options, car, boat",
    [
        # Cars: precision 1 up to recall 2/4, then 3/4 up to 3/4. The boat comes second of two.
        ("", 2 / 4 + 1 / 4 * 3 / 4, 1 / 2),
        ("--protocol area", 2 / 4 + 1 / 4 * 3 / 4, 1 / 2),
        # Recall 0 to 0.5 is six points, and 0.6 and 0.7 are two.
        ("--protocol 11points", (6 + 2 * 3 / 4) / 11, 1 / 2),
        # Two cars count, and the first detection does not: precision 1 up to recall 1/2, then 2/3.
        ("--ignore-difficult", 1 / 2 + 1 / 2 * 2 / 3, 1 / 2),
        ("--merge-classes", 2 / 4 + 1 / 4 * 3 / 4, 1),
        ("--protocol 11points --ignore-difficult --merge-classes", (6 + 5 * 2 / 3) / 11, 1),
    ],
)
def test_the_options_of_scoring(scene, options, car, boat):
    assert run("test", OLD_CHECKPOINT, "--data", scene, "--work-dir", "w", *options.split()) == 0
    scores = json.loads(Path("w/scores.json").read_text())
    found = [scores["classes"]["car"]["AP50"], scores["classes"]["boat"]["AP50"], scores["AP50"]]
    assert found == pytest.approx([car, boat, (car + boat) / 2], abs=1e-4)


@pytest.mark.parametrize("options, dropped", [([], None), (["--merge-classes"], 0.6)])
def test_predict_merges_classes_when_asked(scene, options, dropped):
    assert run("predict", OLD_CHECKPOINT, scene / "val/images", "--out", "found", *options) == 0
    (image,) = json.loads(Path("found/detections.json").read_text())["images"]
    expected = [(name, score) for _, name, score in DETECTIONS if score != dropped]
    assert [(one["class"], round(one["score"], 3)) for one in image["detections"]] == expected


def trained_rate(data, *options, epochs=1):
    settings = ["optim_wrapper.optimizer.lr=0.004", "auto_scale_lr.base_batch_size=8"]
    settings += ["train_dataloader.batch_size=2", "param_scheduler=None", f"train_cfg.max_epochs={epochs}"]
    assert run("train", TINY, "--data", data, "--work-dir", "w", *options, "--cfg-options", *settings) == 0
    (group,) = torch.load(f"w/epoch_{epochs}.pth", weights_only=True)["optimizer"]["param_groups"]
    return group["lr"]


def test_the_learning_rate_is_not_scaled_unless_asked(data):
    assert trained_rate(data) == pytest.approx(0.004)


def test_auto_scale_lr_scales_by_the_batch_size_and_only_once(data):
    assert trained_rate(data, "--auto-scale-lr") == pytest.approx(0.004 * 2 / 8)
    assert trained_rate(data, "--auto-scale-lr", "--resume", epochs=2) == pytest.approx(0.004 * 2 / 8)


def test_auto_scale_lr_needs_the_batch_size_that_the_rate_is_for(data, capsys):
    assert run("train", TINY, "--data", data, "--auto-scale-lr") == 1
    assert "needs auto_scale_lr.base_batch_size" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options, confusion, outcomes",
    [
        # Rows are the labelled boats, cars and background, and columns what they were detected as.
        ("", [[1, 0, 0], [0, 3, 1], [1, 1, 0]], [[12, 32, 52, 92], [72], [112, 52]]),
        ("--ignore-difficult", [[1, 0, 0], [0, 2, 0], [1, 1, 0]], [[32, 52, 92], [], [112, 52]]),
    ],
)
def test_hits_misses_and_false_alarms(scene, monkeypatch, options, confusion, outcomes):
    drawn, draw_outcomes = [], loops.draw_outcomes
    monkeypatch.setattr(loops, "draw_outcomes", lambda *args: drawn.extend(args[1:4]) or draw_outcomes(*args))
    assert run("test", OLD_CHECKPOINT, "--data", scene, "--work-dir", "w", "--draw", *options.split()) == 0
    assert json.loads(Path("w/scores.json").read_text())["confusion"] == confusion
    assert [boxes.boxes[:, 0].round().tolist() for boxes in drawn] == outcomes
    assert Path("w/confusion_matrix.png").is_file() and Path("w/detections/a.jpg").is_file()


def test_upstreams_warnings_about_its_own_code_stay_off_the_console(recwarn):
    require_openmmlab()
    RotatedBoxes(torch.zeros(1, 5)).clip_((9, 9))
    ChannelAttention(1)(torch.zeros(1, 1, 1, 1))  # It calls a form of `autocast` that torch has deprecated.
    assert not recwarn.list
