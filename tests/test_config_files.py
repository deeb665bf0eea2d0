from pathlib import Path

import pytest
from mmengine.config import Config
from mmengine.registry import MODELS

from mmrot_ops import config_files
from mmrot_ops.errors import InputError
from tests.support.commands import TINY, run

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_a_config_inherits_from_a_shipped_one_in_any_script():
    Path("mine.py").write_text('_base_ = "mmrot_ops::quickstart.py"\ntiling = dict(size=256)')
    expected = config_files.load("quickstart", {"tiling.size": 256}).to_dict()
    assert Config.fromfile("mine.py").to_dict() == expected


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("mmrotate::rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py", "mmdet.RTMDet"),
        ("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "RetinaNet"),
        ("mmrot_ops::r3det/r3det-oc_r50_fpn_1x_dota.py", "RefineSingleStageDetector"),
    ],
)
def test_a_packages_config_is_found(name, model):
    assert config_files.load(name).model.type == model


@pytest.mark.parametrize("name", ["mmrotate::r3det/none.py", "mmrotate::none.py", "nopackage::a/b.py"])
def test_a_missing_one_is_named(name):
    with pytest.raises(InputError, match=f"{name}: no such config"):
        config_files.load(name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\nmodel = dict(depth=18\n", r"bad\.py:2: syntax error: '\(' was never closed"),
        ("a = 1\nb = true", r"bad\.py:2: NameError: name 'true'"),
        ("_base_ = 'gone.py'", r"bad\.py: FileNotFoundError.*gone\.py"),
        ("_base_ = 'mmrot_ops::gone.py'", r"bad\.py: FileNotFoundError.*configs/gone\.py"),
    ],
)
@pytest.mark.parametrize("name", ["bad.py", "child.py"])
def test_a_fault_in_a_config_or_its_base_is_placed(name, text, message):
    Path("bad.py").write_text(text)
    Path("child.py").write_text("_base_ = 'bad.py'")
    with pytest.raises(InputError, match=message):
        config_files.load(name)


@pytest.mark.parametrize("line", ["from mmdet.models import FPM", "from mmdet.modls import FPM"])
def test_a_mistyped_import_of_a_pure_python_config_is_placed(line):
    Path("pure.py").write_text(f"{line}\nmodel = dict(neck=dict(type=FPM))")
    with pytest.raises(InputError, match=r"Failed to import .* in pure\.py, line 1"):
        config_files.load("pure.py")


def test_a_pure_python_config_is_saved_with_its_imports():
    """A function hides the module of `SmoothL1Loss`, so mmengine cannot find it by its dotted name."""
    Path("pure.py").write_text("""
import torch
from mmcv.ops import nms
from mmcv.transforms import Resize
from mmdet.datasets.transforms import Resize as Other
from mmdet.models.losses.smooth_l1_loss import SmoothL1Loss

model = dict(loss=dict(type=SmoothL1Loss), nms=dict(type=nms), dtype=torch.float16, name="mmcv.ops.nms")
steps = [dict(type=Resize), dict(type=Other), (Resize, 1)]
""")
    cfg = config_files.load("pure.py")
    Path("saved.py").write_text(config_files.text_of(cfg))
    saved = Config.fromfile("saved.py")
    assert saved.to_dict() == cfg.to_dict() and saved.model.name == "mmcv.ops.nms"
    assert MODELS.build(saved.model.loss).beta == 1 and callable(saved.model.nms.type)
    assert saved.steps[0].type is cfg.steps[0].type is not saved.steps[1].type


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("max_epochs", "is no setting. Did you mean train_cfg.max_epochs?"),
        ("tilling.scale", "is no setting. Did you mean tiling.scale?"),
        ("train_pipeline.1.prob", "train_pipeline is a variable whose value the config has already used"),
        ("model.test_cfg.score_thr", "Did you mean model.test_cfg.rcnn.score_thr?"),
        ("model.train_cfg.rcnn.anything", "adds a key that the config does not have"),
        ("default_hooks.checkpoint.intervl", "Did you mean default_hooks.checkpoint.interval?"),
    ],
)
def test_a_key_that_nothing_may_read_is_named_and_kept(key, message, capsys):
    value = config_files.load("quickstart", {key: 7})
    for part in key.split("."):
        value = value[int(part) if part.isdecimal() else part]
    assert value == 7 and message in capsys.readouterr().err


def test_a_key_that_users_rightly_add_passes_in_silence(capsys):
    keys = """load_from label_options.skip_bad compile train_cfg.val_begin train_dataloader.pin_memory
        train_dataloader.dataset.metainfo.classes default_hooks.checkpoint.save_best param_scheduler.0.end"""
    config_files.load("quickstart", dict.fromkeys(keys.split(), 1))
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.neck.type=mmdet.FPM", "the type 'mmdet.FPM', but there is no such model"),
        ("model.backbone.type=mmdet.Resnet", "Did you mean 'mmdet.ResNet'?"),
        ("train_dataloader.dataset.pipeline.4.type=mmdet.RandomFlop", "Did you mean 'mmdet.RandomFlip'?"),
        ("optim_wrapper.optimizer.type=Adamw", "no such optimizer. Did you mean 'AdamW'?"),
        ("param_scheduler.0.type=LinerLR", "Did you mean 'LinearLR'?"),
        ("train_dataloader.batchsize=2", "unexpected keyword argument 'batchsize'"),
        ("model.backbone.dept=18", "arguments for ResNet do not fit"),
        ("model.backbone.depth.x=18", "--cfg-options do not fit"),
    ],
)
def test_a_mistyped_name_gets_one_message(option, message, data, capsys):
    assert run("train", TINY, "--data", data, "--cfg-options", option) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("scope", ["mmdet", "mmcls"])
def test_of_two_packages_with_a_name_the_given_one_is_suggested(scope, data, capsys):
    pytest.importorskip("mmcls.models")
    assert run("train", TINY, "--data", data, "--cfg-options", f"model.backbone.type={scope}.Resnet") == 1
    assert f"Did you mean '{scope}.ResNet'?" in capsys.readouterr().err


def test_a_config_of_0x_is_named_as_such(tmp_path):
    old = tmp_path / "old.py"
    old.write_text("model = dict(type='R3Det')\ndata = dict(samples_per_gpu=2)\n")
    with pytest.raises(InputError, match=r"is a config of mmrotate 0\.x"):
        config_files.load(old)
    old.write_text(old.read_text() + "default_scope = 'mmrotate'")  # as in 1.x's configs that kept the line
    assert config_files.load(old).model.type == "R3Det"
