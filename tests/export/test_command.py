"""`mmrot-ops export`, on untrained detectors. tests/commands/test_export.py has a trained one."""

import sys
from importlib.util import find_spec

import pytest

from mmrot_ops.cli import main
from mmrot_ops.inference import Detector
from tests.export.detectors import assert_same_detections, in_openvino, noise, write_untrained
from tests.zoo.families import FAMILIES

SIZE = (100, 140)  # not a multiple of any stride
SMALL = {"model.backbone.base_channels": 4, "model.neck.in_channels": [16, 32, 64, 128]}
RETINANET = "rotated-retinanet-rbox-le90_r50_fpn_giou_1x_dota"
FEW = {"model.test_cfg.nms_pre": 100}
FEW_ROIS = {"model.test_cfg.rpn.max_per_img": 100}


def export(config, checkpoint, out, options=None, size=SIZE):
    changes = [f"{key}={value}" for key, value in (options or {}).items()]
    extra = [*(["--size", *size] if size else []), *(["--cfg-options", *changes] if changes else [])]
    return main([str(word) for word in ("export", config, checkpoint, "--out", out, *extra)])


def slow(name, config, options):
    return pytest.param(config, options, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "config, options",
    [
        slow("retinanet", RETINANET, SMALL | FEW),
        slow("quickstart", "quickstart", {}),
        slow("stock oriented r-cnn", FAMILIES["oriented_rcnn"], SMALL | FEW_ROIS),
        slow("faster r-cnn", "faster-rcnn_r50_fpn_dpool_giou_1x_coco", SMALL | FEW_ROIS),
        slow("r3det", "r3det-oc_r50_fpn_1x_dota", SMALL | FEW),
        slow("s2anet", "s2anet-le135_r50_fpn_1x_dota", SMALL | FEW),
        slow("atss", FAMILIES["rotated_atss"], SMALL | FEW),
        slow("rtmdet", FAMILIES["rotated_rtmdet"], FEW | {"model.data_preprocessor.pad_size_divisor": 32}),
        slow("fcos", FAMILIES["rotated_fcos"], SMALL | FEW),
    ],
)
def test_detections_equal_pytorchs(config, options, tmp_path):
    checkpoint, out = write_untrained(config, tmp_path / "weights.pth", options), tmp_path / "new/model.onnx"
    options = options | {"tiling.scale": 1}
    assert export(config, checkpoint, out, options) == 0
    model = Detector(config, checkpoint, "cpu", options).model
    images = [noise(seed, *SIZE) for seed in (1, 2)]
    assert min(assert_same_detections(out, model, images)) > 10
    if config in ("quickstart", FAMILIES["rotated_rtmdet"]) and find_spec("openvino"):
        assert_same_detections(out, model, images, in_openvino)


@pytest.mark.slow
def test_no_detections(tmp_path):
    options = {"model.test_cfg.rcnn.score_thr": 0.99999, "tiling.scale": 1}
    checkpoint, out = write_untrained("demo", tmp_path / "weights.pth"), tmp_path / "model.onnx"
    assert export("demo", checkpoint, out, options, size=None) == 0
    model = Detector("demo", checkpoint, "cpu", options).model
    assert assert_same_detections(out, model, [noise(1, 128, 128)]) == [0]
    if find_spec("openvino"):
        assert assert_same_detections(out, model, [noise(1, 128, 128)], in_openvino) == [0]


@pytest.mark.parametrize(
    "config, options, reason",
    [
        (FAMILIES["csl"], {}, "This RetinaNet cannot be exported: AngleBranchRetinaHead predicts in a way"),
        (FAMILIES["mask_rcnn"], {}, "This MaskRCNN cannot be exported: it predicts masks"),
        (
            FAMILIES["retinanet"],
            {"model.test_cfg.nms.type": "soft_nms"},
            "it uses soft_nms",
        ),
    ],
    ids=["head", "masks", "nms"],
)
def test_other_detectors_are_refused_by_name(config, options, reason, tmp_path, capsys):
    checkpoint = write_untrained(config, tmp_path / "weights.pth", SMALL | options)
    assert export(config, checkpoint, tmp_path / "model.onnx", SMALL | options) == 1
    assert reason in capsys.readouterr().err
    assert not (tmp_path / "model.onnx").exists()


def test_the_checkpoint_is_not_overwritten(tmp_path, capsys):
    assert export("demo", tmp_path / "weights.pth", tmp_path / "weights.pth") == 1
    assert "--out must name a file that ends in .onnx" in capsys.readouterr().err


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export("demo", "weights.pth", "model.onnx") == 1
    assert "onnxscript is missing: this needs the extra mmrot_ops[onnx]" in capsys.readouterr().err
