"""`mmrot-ops test` and `predict` feed a model that has really learnt what training fed it."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from mmrot_ops import config_files
from mmrot_ops.datasets.images import read_image, write_image
from mmrot_ops.engine import Detector
from mmrot_ops.engine.test import test as score
from mmrot_ops.engine.train import train
from tests.support.commands import OLD_CHECKPOINT, TINY, run, run_python

OWN_DATA = """
_base_ = {demo!r}
generated_data = None
tiling = dict(scale=1)
resize = dict(type="mmdet.Resize", scale=(128, 128), keep_ratio=True)
load = dict(type="mmdet.LoadImageFromFile")
labels = [
    dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox"),
    dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes="rbox")),
]
keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
pack = dict(type="mmdet.PackDetInputs", meta_keys=keys)
dataset = dict(
    _delete_=True,
    type="DOTADataset",
    data_root={root!r},
    ann_file="labelTxt",
    data_prefix=dict(img_path="images"),
    metainfo=dict(classes=("boat", "car")),
)
model = dict(roi_head=dict(bbox_head=dict(num_classes=2)), backbone=dict(norm_eval=True))
train_dataloader = dict(dataset=dict(dataset, pipeline=[load, *labels, resize, pack]))
test_dataloader = dict(
    num_workers=0, persistent_workers=False, dataset=dict(dataset, pipeline=[load, resize, *labels, pack])
)
test_evaluator = dict(_delete_=True, type="DOTAMetric", metric="mAP", eval_mode="area")
val_dataloader = val_cfg = val_evaluator = None
train_cfg = dict(max_epochs=1)
"""
CLASSES = "test_dataloader.dataset.metainfo.classes"


@pytest.fixture(scope="module")
def folder(demo, tmp_path_factory):
    """Eight of the demo's images, and own.py, which reads them with mmrotate's dataset and `Resize`."""
    root = tmp_path_factory.mktemp("own")
    for part in ("images", "labelTxt"):
        (root / "val" / part).mkdir(parents=True)
    for path in sorted((demo.parent / "generated/val/images").iterdir())[:8]:
        write_image(root / f"val/images/{path.stem}.png", read_image(path))
        shutil.copy(path.parents[1] / f"labelTxt/{path.stem}.txt", root / "val/labelTxt")
    (root / "own.py").write_text(OWN_DATA.format(demo=str(config_files.find("demo")), root=str(root / "val")))
    return root


@pytest.fixture(scope="module")
def ap50(demo, folder):
    scores = score(None, demo, folder, work_dir=folder / "scores")
    assert scores["AP50"] > 0.6
    return scores["AP50"]


def test_a_model_trained_through_its_own_resize_keeps_that_scale(demo, folder, ap50):
    options = {"load_from": str(demo), "optim_wrapper.optimizer.lr": 0}
    train(folder / "own.py", work_dir=Path("w"), cfg_options=options)
    assert score(folder / "own.py", "w/epoch_1.pth", folder)["AP50"] == pytest.approx(ap50, abs=0.01)

    scene = np.hstack([read_image(path) for path in sorted((folder / "val/images").iterdir())])
    expected, found = (
        Detector.load(demo)(scene),
        Detector.load("w/epoch_1.pth", cfg_options={"tiling.overlap": 40})(scene),
    )
    assert len(expected) > 20
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


def test_a_datasets_classes_are_matched_by_name(demo, folder, ap50, capsys):
    scores = score(folder / "own.py", demo, work_dir=Path("w"), cfg_options={CLASSES: ["car", "boat"]})
    assert scores["dota/mAP"] == pytest.approx(ap50, abs=0.01)
    assert (
        run("test", folder / "own.py", demo, "--work-dir", "w", "--cfg-options", f"{CLASSES}=[car,ship]") == 1
    )
    assert "has the classes ship, which are not among the checkpoint's" in capsys.readouterr().err


@pytest.mark.parametrize("own", [True, False], ids=["own dataset", "data folder"])
def test_openmmlabs_options(demo, folder, ap50, own):
    arguments = dict(config=folder / "own.py") if own else dict(config=None, data=folder)
    results = {}
    for tta in (False, True):
        out = Path(f"new/{tta}.pkl")
        scores = score(
            checkpoint=demo, work_dir=Path("w"), out=out, show_dir=Path("shown"), tta=tta, **arguments
        )
        assert scores["dota/mAP" if own else "AP50"] > ap50 - 0.05
        results[tta] = pickle.loads(out.read_bytes())
    assert {sample["img_id"] for sample in results[True]} == {f"val_{i:04}" for i in range(8)}
    plain, mirrored = (
        sum(s["pred_instances"]["scores"].sum() for s in results[tta]) for tta in (False, True)
    )
    assert mirrored != plain and 0.8 * plain < mirrored < 1.2 * plain  # Each object has its mean score.
    change = np.abs(
        read_image(Path("shown/val_0000.jpg")).astype(int) - read_image(folder / "val/images/val_0000.png")
    )
    assert change.max() > 100 > 10 * np.median(change)


@pytest.mark.parametrize("mirrors", [False, True])
def test_the_cost_of_mirrors_is_announced(demo, folder, capsys, mirrors):
    options = ["--cfg-options", f"tiling.mirrors={mirrors}"]
    assert run("predict", demo, folder / "val/images/val_0000.png", "--out", "found", *options) == 0
    assert ("four mirror images" in capsys.readouterr().err) == mirrors
    assert run("test", demo, "--data", folder, "--work-dir", "w", "--tta", *options) == 0
    assert ("`--tta` adds nothing" in capsys.readouterr().err) == mirrors


def test_the_config_may_be_left_out_or_stand_anywhere(data, capsys):
    assert run("test", OLD_CHECKPOINT, "--data", data, "--out", "a") == 0
    # The demo's config is fused, and the twins round differently.
    assert (
        run("test", "demo", "--data", data, OLD_CHECKPOINT, "--out", "b", "--cfg-options", "fuse=False") == 0
    )
    assert (
        Path("a/detections/detections.json").read_text() == Path("b/detections/detections.json").read_text()
    )
    assert run("predict", OLD_CHECKPOINT, "--score-thr", "0", data / "val/images", "--out", "c") == 0
    assert json.loads(Path("c/detections.json").read_text())["images"][0]["detections"]
    assert run("test", OLD_CHECKPOINT) == 1
    assert "Add `--data DIR`" in capsys.readouterr().err


def test_scores_replace_only_scores(data, capsys):
    Path("scores.json").write_text("{}")
    assert run("test", OLD_CHECKPOINT, "--data", data, "--work-dir", ".") == 1
    assert "scores.json: would be overwritten" in capsys.readouterr().err
    assert Path("scores.json").read_text() == "{}"


def test_the_detections_are_those_of_the_last_test_alone(data):
    score(None, OLD_CHECKPOINT, data, work_dir=Path("w"), draw=True)
    Path("w/detections/val_0001.txt").write_text("corrected by hand")
    score(None, OLD_CHECKPOINT, data, "train", work_dir=Path("w"))
    assert [path.name for path in Path("w/detections").glob("val_*")] == ["val_0001.txt"]
    assert Path("w/detections/train_0000.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", OLD_CHECKPOINT, "a.png", "b.png", "--out", "o"], "images are given as their folder"),
        (["predict", TINY, "a.png", "--out", "o"], "Give a checkpoint after it"),
        (["test", OLD_CHECKPOINT, TINY], "A config goes before the checkpoint"),
        (["test", "mmrotate::none.py", OLD_CHECKPOINT], "its path in the package's configs folder"),
    ],
)
def test_a_misplaced_argument_is_named(arguments, cause, capsys):
    assert run(*arguments) == 1
    assert cause in capsys.readouterr().err


def test_an_image_that_opencv_could_not_read_is_named():
    with pytest.raises(TypeError, match=r"a path, or a numpy array .* got NoneType"):
        Detector.load(OLD_CHECKPOINT)(None)


def test_every_member_of_a_concatenation_is_scored(data):
    shutil.copytree(data / "val", "other/val")
    members = [
        dict(type="mmrot_ops.DOTAFolderDataset", data_root=str(root), pipeline=[])
        for root in (data / "val", "other/val")
    ]
    options = {"test_dataloader.dataset": dict(_delete_=True, type="ConcatDataset", datasets=members)}
    score(TINY, OLD_CHECKPOINT, work_dir=Path("w"), protocol="area", cfg_options=options)
    assert json.loads(Path("w/scores.json").read_text())["images"] == 6
    assert sorted(path.stem for path in Path("w/detections").glob("val_0000*")) == ["val_0000", "val_0000_2"]


@pytest.mark.slow
def test_two_ranks_share_three_images(data):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    options = ["--launcher", "pytorch", "--work-dir", "w", "--out", "a.pkl", "--show-dir", "shown", "--tta"]
    done = run_python(*launch, "-m", "mmrot_ops.cli", "test", OLD_CHECKPOINT, "--data", data, *options)
    assert done.returncode == 0, done.stderr
    names = ["val_0000", "val_0001", "val_0002"]
    assert [
        r["name"] for r in json.loads(Path("w/detections/detections.json").read_text())["images"]
    ] == names
    assert [sample["img_id"] for sample in pickle.loads(Path("a.pkl").read_bytes())] == names
    assert sorted(path.stem for path in Path("shown").glob("*.jpg")) == names
