"""The network comes from the checkpoint, and a checkpoint's config runs nothing."""

import contextlib
import sys
from pathlib import Path

import mmrotate
import pytest
import torch
from mmengine.config import Config

from mmrot_ops import config_files
from mmrot_ops.checkpoints import stored_config
from mmrot_ops.checkpoints.known_types import unknown_types
from mmrot_ops.checkpoints.record import describe, plain
from mmrot_ops.engine import Detector
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from tests.support.checkpoints import old, old_with_text
from tests.support.commands import OLD_CHECKPOINT, TINY

SCALES = "model.rpn_head.anchor_generator.scales"


def anchor_scales(detector):
    return detector.model.rpn_head.prior_generator.scales.tolist()


def own_config(text):
    Path("own.py").write_text(f"_base_ = {str(TINY)!r}\n{text}")
    return "own.py"


def test_what_training_was_told_travels_in_the_checkpoint(data, capsys):
    train(TINY, data, Path("w"), cfg_options={SCALES: [7]})
    capsys.readouterr()
    assert anchor_scales(Detector.load("w/epoch_1.pth")) == [7]
    assert capsys.readouterr().err == ""
    assert anchor_scales(Detector(TINY, "w/epoch_1.pth")) == [7]
    assert f"The checkpoint's network is used. The config's differs in {SCALES}\n" in capsys.readouterr().err
    assert anchor_scales(Detector(TINY, "w/epoch_1.pth", cfg_options={SCALES: [3]})) == [3]
    assert capsys.readouterr().err == ""


def test_the_users_own_test_cfg_wins_and_a_shipped_one_does_not():
    config = own_config("model = dict(test_cfg=dict(rcnn=dict(score_thr=0.2)))")
    assert Detector(config, OLD_CHECKPOINT).model.test_cfg.rcnn.score_thr == 0.2
    assert config_files.load("demo").model.test_cfg.rcnn.score_thr == 0.01
    assert Detector("demo", OLD_CHECKPOINT).model.test_cfg.rcnn.score_thr == 0.05


def test_a_network_with_synced_batch_norm_predicts_alone_on_a_cpu():
    image = torch.randint(256, (96, 96, 3), dtype=torch.uint8).numpy()
    options = {"model.backbone.norm_cfg.type": "SyncBN"}
    synced = Detector.load(OLD_CHECKPOINT, device="cpu", cfg_options=options)
    assert isinstance(synced.model.backbone.bn1, torch.nn.SyncBatchNorm)
    expected = Detector.load(OLD_CHECKPOINT, device="cpu")(image, score_thr=0)
    assert len(expected) and synced(image, score_thr=0).boxes.tolist() == expected.boxes.tolist()


def test_an_equal_fused_type_wins(capsys):
    stock = old_with_text("mmrot_ops.PyramidRoIExtractor", "RotatedSingleRoIExtractor")
    extractors = [d.model.roi_head.bbox_roi_extractor for d in (Detector.load(stock), Detector(TINY, stock))]
    assert [type(e).__name__ for e in extractors] == ["RotatedSingleRoIExtractor", "PyramidRoIExtractor"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("'mmdet.FPN'", "'planted.FPN'"),
        ("'mmdet.FPN'", "'planted'"),
        ("'nms_rotated'", "\"__import__('planted')\""),
        ("'mmdet.FasterRCNN'", "'mmdet.KnowledgeDistillationSingleStageDetector'"),
        ("_scope_='mmrotate'", "_scope_='planted'"),
        ("default_scope='mmrotate'", "default_scope='planted'"),
        ("'mmdet.Resize'", "'planted.Resize'"),
        ("depth=18", "depth=__import__('planted').depth"),
    ],
)
def test_a_stored_config_runs_nothing(before, after, monkeypatch):
    Path("planted.py").write_text("import os\nos.mkdir('ran')")
    monkeypatch.syspath_prepend(Path.cwd())
    if before not in old()["meta"]["cfg"]:
        before, after = (text.replace("=", " = ") for text in (before, after))
    path = old_with_text(before, after)
    with pytest.raises(InputError, match="Give its config"):
        Detector.load(path)
    assert len(Detector(TINY, path)(torch.zeros(64, 64, dtype=torch.uint8).numpy(), score_thr=0))
    assert not Path("ran").exists() and "planted" not in sys.modules


def test_imports_and_initial_weights_are_dropped():
    path = old_with_text("init_cfg=None", "init_cfg=dict(type='Pretrained', checkpoint='absent.pth')")
    checkpoint = torch.load(path, weights_only=True)
    checkpoint["meta"]["cfg"] += "\ncustom_imports = dict(imports=['absent'])\nopen('ran', 'w')"
    torch.save(checkpoint, path)
    assert "absent" not in str(Detector.load(path).model.backbone.init_cfg) and not Path("ran").exists()


def test_another_programs_config_that_no_longer_builds_gives_way(capsys):
    checkpoint = torch.load(old_with_text("depth=18", "depth=18, renamed_since=1"), weights_only=True)
    del checkpoint["meta"]["mmrot_ops"]
    torch.save(checkpoint, "a.pth")
    assert Detector(TINY, "a.pth").classes == ("boat", "car")
    assert "The config's network is used" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"(?s)renamed_since.*Give another"):
        Detector.load("a.pth")


def test_the_text_that_mmengine_stores_is_read_exactly():
    values = dict(a=dict(b=[(-1, float("inf")), [None, True]], c={"x.y": -1e-3, 3: ("it's",)}), d="港\n\\")
    assert stored_config({"meta": {"cfg": Config(values).pretty_text}}) == values


@pytest.mark.slow
def test_every_stock_and_shipped_config_names_known_types_alone():
    stock = (Path(mmrotate.__file__).parent / ".mim/configs").glob("[!_]*/*.py")
    shipped = config_files.SHIPPED.rglob("[!_]*.py")
    models = {}
    for path in [*stock, *shipped]:
        with contextlib.suppress(FileNotFoundError):  # A few of mmrotate's name a base that it lacks.
            models[path.name] = describe(Config.fromfile(str(path), import_custom_modules=False))
    assert len(models) > 80
    refused = [name for name, model in models.items() if unknown_types(plain(model))]
    assert refused == ["s2anet-le135_r50_fpn_3x_hrsc.py"]  # It still names types of mmrotate 0.x.
