"""Checkpoints of mmrotate 0.x against the detections that 0.3.4's own code made with them."""

import gzip
import json
import re

import pytest
import torch
from mmengine import Config, DefaultScope

from mmrot_ops import ops
from mmrot_ops.checkpoints import convert_mmrotate0
from mmrot_ops.config_files import SHIPPED
from mmrot_ops.engine import Detector
from mmrot_ops.errors import InputError
from tests.support.commands import run

from .detector import build
from .families import FAMILIES
from .mmrotate0 import KEPT, PAIRS, RECORDS, SIDE, image, shrink, stock_config, weights

RECORDED = json.loads(gzip.decompress(RECORDS.read_bytes()))
QUICK = ["retinanet_le90", "retinanet_oc", "r3det", "s2anet", "roi_trans"]
REFUSED = {
    "atss": "ratios=.1.0. and scales_per_octave=1",
    "gliding_vertex": "two sides of each quadrilateral",
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def files(tmp_path):
    def write(name, config=None, meta=("mmcv_version", "config")):
        cfg = Config.fromfile(config or stock_config(PAIRS[name][1]))
        shrink(cfg.model)
        for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
            loader.update(num_workers=0, persistent_workers=False)
            for step in loader.dataset.pipeline:
                step.update({"scale": (SIDE, SIDE)} if "scale" in step else {})
        cfg.dump(tmp_path / "config.py")
        known = {"mmcv_version": "1.7.2", "config": RECORDED[name]["config"]}
        about = {"CLASSES": ("boat", "car", "plane"), **{key: known[key] for key in meta}}
        state = weights(RECORDED[name]["shapes"])
        state |= {key: torch.tensor(rows).int() for key, rows in RECORDED[name]["indices"].items()}
        if name == "redet":  # e2cnn's bases are too large to record, and are e2cnn's in either version.
            with DefaultScope.overwrite_default_scope("mmrotate"):
                state |= {
                    k: v for k, v in build(cfg).state_dict().items() if re.search("basisexp|indices", k)
                }
        torch.save({"state_dict": state, "meta": about}, tmp_path / "old.pth")
        return tmp_path / "config.py", tmp_path / "old.pth"

    return write


def matches(name, config, checkpoint, **options):
    """How many of 0.3.4's best detections come out again, with their box, score and label."""
    found = Detector(config, checkpoint, "cpu", options)(image().permute(1, 2, 0).numpy(), score_thr=0)
    boxes, scores, labels = (torch.as_tensor(part) for part in (found.boxes, found.scores, found.labels))
    right = torch.tensor(RECORDED[name]["detections"])
    same = ops.box_iou_rotated(right[:, :5], boxes.float()) > 0.995
    same &= ((right[:, 5, None] - scores).abs() < 1e-4) & (right[:, 6, None] == labels)
    return int(same.any(1).sum())


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in PAIRS if n not in REFUSED],
)
def test_the_detections_are_those_of_0x(name, files, capsys):
    assert len({row[5] for row in RECORDED[name]["detections"]}) == KEPT  # Ties would hide a wrong order.
    assert matches(name, *files(name)) == KEPT
    assert capsys.readouterr().err.count("trained with mmrotate 0.x, and has been converted") == 1


@pytest.mark.parametrize("name", ["retinanet_oc", "roi_trans"])
def test_unconverted_weights_load_and_are_wrong(name, files):
    assert matches(name, *files(name, meta=())) < KEPT / 2


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("r3det", SHIPPED / "r3det/r3det-oc_r50_fpn_1x_dota.py"),
        ("s2anet", SHIPPED / "s2anet/s2anet-le135_r50_fpn_1x_dota.py"),
        ("retinanet_le135", FAMILIES["rotated_retinanet"]),  # which is le90
    ],
)
def test_other_configs_of_the_same_network(name, config, files):
    assert matches(name, *files(name, config)) == KEPT


def test_a_file_without_its_config(files):
    assert matches("roi_trans", *files("roi_trans", meta=["mmcv_version"])) == KEPT
    assert matches("r3det", *files("r3det", meta=())) == KEPT
    with pytest.raises(InputError, match="angles in several ways"):
        Detector(*files("roi_trans_oc", meta=["mmcv_version"]))


@pytest.mark.parametrize("name", REFUSED)
def test_a_family_that_would_differ_is_refused(name, files):
    with pytest.raises(InputError, match=rf"from mmrotate 0\.x.*{REFUSED[name]}"):
        Detector(*files(name))


def test_the_advice_on_atss_is_right(files):
    anchors = "model.bbox_head.anchor_generator"
    options = {f"{anchors}.ratios": [1.0], f"{anchors}.scales_per_octave": 1}
    assert matches("atss", *files("atss", FAMILIES["rotated_retinanet"]), **options) == KEPT


@pytest.mark.parametrize(
    ("family", "meta"),
    [
        ("retinanet", {"mmcv_version": "1.7.2"}),
        ("rotated_retinanet", {"mmcv_version": "1.7.2", "mmcv_config": "model = dict(type='RetinaNet')"}),
        ("rotated_retinanet", {"mmcv_version": "1.7.2", "mmengine_version": "0.10.0"}),
    ],
)
def test_files_of_mmdet_2_and_of_1x_are_left_alone(family, meta):
    model = Config.fromfile(FAMILIES[family]).model
    before = model.to_dict()
    assert convert_mmrotate0({"state_dict": {}, "meta": meta}, model, "file") is None
    assert model == before


@pytest.mark.slow
def test_scoring_and_fine_tuning(files, data, tmp_path, capsys):
    config, old = files("s2anet")
    assert run("test", config, old, "--data", data) == 0
    # With no step size and the same classes, the new checkpoint must still be the old model.
    options = [f"load_from={old}", "train_cfg.max_epochs=1", "optim_wrapper.optimizer.lr=0"]
    options.append("train_dataloader.dataset.metainfo.classes=[boat,car,plane]")
    arguments = ["--data", data, "--work-dir", tmp_path / "run"]
    assert run("train", config, *arguments, "--cfg-options", *options) == 0
    assert capsys.readouterr().err.count("has been converted") == 2
    assert matches("s2anet", None, tmp_path / "run/epoch_1.pth", tiling=None) == KEPT
