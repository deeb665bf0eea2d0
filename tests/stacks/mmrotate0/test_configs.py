"""Every stock config trains and evaluates, and mmrotate's own scripts do their jobs."""

import json
import math
import runpy
import sys

import cv2
import pytest
import torch
from mmdet.apis import set_random_seed
from mmrotate.apis import train_detector
from mmrotate.datasets import build_dataset
from mmrotate.models import build_detector

from tests.zoo.families import shipped

from .tiny import CONFIGS, IMAGES, SIDE, tiny_config, write_data

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")
BROKEN_UPSTREAM = {"g_reppoints_r50_fpn_1x_dota_le135": "KLDRepPointsHead is not in the models registry"}


def logged(folder, mode):
    rows = [json.loads(row) for log in sorted(folder.glob("*.log.json")) for row in log.open()]
    return [row for row in rows if row.get("mode") == mode]


def train(cfg, folder):
    cfg.merge_from_dict(dict(work_dir=str(folder), gpu_ids=[0], seed=0, checkpoint_config=None))
    set_random_seed(0)
    model = build_detector(cfg.model)
    model.init_weights()
    found = []
    model.register_forward_hook(lambda _, __, output: found.extend(output if type(output) is list else ()))
    train_detector(model, build_dataset(cfg.data.train), cfg, validate=True, timestamp="0", meta={})
    (step,), (score,) = logged(folder, "train"), logged(folder, "val")
    assert 0 < step["loss"] < math.inf and 0 <= score["mAP"] <= 1
    assert 0 < sum(p.grad.abs().sum() for p in model.parameters() if p.grad is not None) < math.inf
    boxes = [torch.cat([torch.as_tensor(rows) for rows in image]) for image in found]
    assert len(boxes) == 2 and all(len(image) and image.isfinite().all() for image in boxes)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in BROKEN_UPSTREAM])
def test_a_stock_config_trains_and_evaluates(name, tmp_path):
    train(tiny_config(name), tmp_path)


@pytest.mark.parametrize("name", BROKEN_UPSTREAM)
def test_the_others_name_what_mmrotate_does_not_have(name, tmp_path):
    with pytest.raises(KeyError, match=BROKEN_UPSTREAM[name]):
        train(tiny_config(name), tmp_path)


def test_an_hbox_retinanet_takes_a_background_image(tmp_path):
    images = {"full": IMAGES["a__128__0___0"], "empty": []}
    cfg = tiny_config("rotated_retinanet_hbb_r50_fpn_1x_dota_oc", images)
    cfg.data.train.filter_empty_gt = cfg.data.val.filter_empty_gt = False
    train(cfg, tmp_path)


@pytest.mark.parametrize("form", ["oc", "le90", "le135"])
def test_labels_scored_against_themselves_give_full_marks(form):
    """The dataset silently drops a label whose conversion raises, as one might on a new OpenCV."""
    write_data("data")
    dataset = build_dataset(dict(type="SARDataset", ann_file="data", pipeline=[], version=form))
    rows = [[[*at, *size, math.radians(turn), 1] for at, size, turn in IMAGES[i]] for i in dataset.img_ids]
    assert dataset.evaluate([[torch.tensor(row).numpy()] for row in rows], iou_thr=0.99)["mAP"] > 0.999


def test_the_scripts_train_resume_score_draw_and_write_a_submission(tmp_path, monkeypatch, capsys):
    def script(name, *arguments):
        path = shipped("mmrotate") / f"tools/{name}.py"
        monkeypatch.setattr(sys, "argv", [str(part) for part in (path, "config.py", *arguments)])
        runpy.run_path(str(path), run_name="__main__")

    monkeypatch.setenv("LOCAL_RANK", "0")  # which they would leave set
    cfg = tiny_config("oriented_rcnn_r50_fpn_1x_dota_le90")
    cfg.model.test_cfg.rpn.max_per_img = cfg.model.test_cfg.rcnn.max_per_img = 5
    cfg.evaluation.save_best = "mAP"
    cfg.dump("config.py")
    script("train", "--work-dir", "first")
    more = ["--resume-from", "first/latest.pth", "--cfg-options", "runner.max_epochs=2"]
    script("train", "--work-dir", "second", *more)
    assert [row["epoch"] for row in logged(tmp_path / "second", "train")] == [2]

    script("test", "second/latest.pth", "--eval", "mAP", "--show-dir", "drawn", "--show-score-thr", "0")
    assert "{'mAP': " in capsys.readouterr().out
    for name in IMAGES:
        drawn, plain = cv2.imread(f"drawn/{name}.png"), cv2.imread(f"{cfg.data.test.img_prefix}/{name}.png")
        assert drawn.shape == (SIDE, SIDE, 3) and (drawn != plain).any()

    script("test", "second/latest.pth", "--format-only", "--eval-options", "submission_dir=out", "nproc=1")
    rows = [row.split() for file in tmp_path.glob("out/Task1_*.txt") for row in file.open()]
    assert rows and all(len(row) == 10 and row[0] == "a" for row in rows)
