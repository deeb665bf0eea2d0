import shutil
from pathlib import Path

import mmdet
import numpy as np
import pytest
import torch
from mmengine.config import Config, ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.optim import OneCycleLR
from mmengine.registry import MODELS, DefaultScope
from safetensors.torch import save_file

from mmrot_ops import config_files
from mmrot_ops.checkpoints import read_checkpoint, set_class_count
from mmrot_ops.datasets import Tiling
from mmrot_ops.engine import Detector
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from tests.support.checkpoints import MakesAFolder, old
from tests.support.commands import OLD_CHECKPOINT, TINY, run

CLASS_LAYER = "roi_head.bbox_head.fc_cls.weight"


def train_from_pretrained(data, source):
    text = f"_base_ = {str(TINY)!r}\nmodel = dict(backbone=dict(init_cfg=dict(_delete_=True, "
    Path("pretrained.py").write_text(f"{text}type='Pretrained', checkpoint={source!r})))")
    return train("pretrained.py", data, cfg_options={"optim_wrapper.optimizer.lr": 0})


@pytest.mark.parametrize("name", ["format_1.pth", "format_2.pth"])
def test_a_checkpoint_of_each_format_opens_and_resumes(data, name):
    path = OLD_CHECKPOINT.with_name(name)
    saved = torch.load(path, weights_only=True)
    assert saved["meta"]["mmrot_ops"]["format"] == int(path.stem[-1])
    for detector in (Detector(TINY, path), Detector.load(path), Detector("quickstart", path)):
        assert (detector.classes, detector.tiling) == (("boat", "car"), Tiling(64, 16, 0.5))
        assert detector.model.state_dict()[CLASS_LAYER].equal(saved["state_dict"][CLASS_LAYER])
        assert len(detector(np.zeros((200, 300), np.uint8), score_thr=0)) > 0
    runner = train(TINY, data, resume=str(path), cfg_options={"train_cfg.max_epochs": 2})
    assert [path.name for path in Path(runner.work_dir).glob("*.pth")] == ["epoch_2.pth"]


def test_the_first_format_detects_what_its_release_did():
    image = np.random.RandomState(0).randint(0, 256, (100, 120, 3), np.uint8)
    found = Detector.load(OLD_CHECKPOINT, "cpu")(image, score_thr=0)
    assert len(found) == 10
    np.testing.assert_allclose(found.scores[:2], [0.335604, 0.332082], atol=1e-5)
    np.testing.assert_allclose(found.boxes[0], [48.1552, 15.9283, 40.0181, 40.0029, 0.7853], atol=1e-3)


def test_the_checkpoints_tiling_beats_the_config_but_not_the_options():
    torch.save(old(mmrot_ops=dict(format=1, tiling=dict(size=96, overlap=8, scale=0.25))), "a.pth")
    assert Detector(TINY, "a.pth").tiling == Tiling(96, 8, 0.25)
    assert Detector(TINY, "a.pth", cfg_options={"tiling.overlap": 32}).tiling == Tiling(96, 32, 0.25)
    assert Detector(TINY, "a.pth", cfg_options={"tiling": None}).tiling is None


@pytest.mark.parametrize("zipped", [True, False])
def test_what_stock_mmengine_saves_opens(zipped):
    curve = HistoryBuffer([0.5, 0.4], [1, 1])
    stock = dict(
        meta=dict(dataset_meta=ConfigDict(CLASSES=("a", "b"), PALETTE=np.zeros((2, 3)))),
        state_dict={f"module.{key}": value for key, value in old()["state_dict"].items()},
        message_hub=dict(log_scalars={"train/loss": curve}, runtime_info=dict(best_score=np.float32(0.5))),
    )
    torch.save(stock, "stock.pth", _use_new_zipfile_serialization=zipped)
    assert Detector(TINY, "stock.pth").classes == ("a", "b")
    assert read_checkpoint("stock.pth")["message_hub"]["runtime_info"]["best_score"] == 0.5


@pytest.mark.slow
def test_a_detector_of_horizontal_boxes_predicts_on_whole_images():
    name = "faster-rcnn_r50_fpn_dpool_giou_1x_coco"
    options = {"model.test_cfg.rcnn.score_thr": 0, "model.test_cfg.rpn.max_per_img": 10}
    options["test_dataloader.dataset.pipeline.1.scale"] = (128, 128)
    with DefaultScope.overwrite_default_scope("mmdet"):
        torch.save(MODELS.build(config_files.load(name).model).state_dict(), "bare.pth")
    detector = Detector(name, "bare.pth", cfg_options=options)
    found = detector(np.zeros((1000, 2000, 3), np.uint8), score_thr=0)
    assert detector.tiling is None and detector.classes[0] == "person"
    assert (found.boxes[:, 4] == 0).all() and 128 < found.corners[..., 0].max() <= 2000.01


def test_no_way_of_loading_runs_code(data, capsys):
    torch.save(old(note=MakesAFolder()), "bad.pth")
    for arguments in (
        ["predict", TINY, "bad.pth", data / "val/images", "--out", "out"],
        ["test", TINY, "bad.pth", "--data", data],
        ["train", TINY, "--data", data, "--resume", "bad.pth"],
        ["train", TINY, "--data", data, "--cfg-options", "load_from=bad.pth"],
    ):
        assert run(*arguments) == 1
        assert "mkdir`, and loading that could run code" in capsys.readouterr().err
    with pytest.raises(InputError, match="could run code"):
        train_from_pretrained(data, "bad.pth")

    torch.save(old(config="__import__('os').mkdir('ran')"), "text.pth")
    train(TINY, data, resume="text.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["state_dict"].pop("neck.fpn_convs.0.conv.bias"), "1 missing from the file"),
        (lambda c: c["state_dict"].update(extra=torch.ones(1)), "no place for, such as extra"),
        (
            lambda c: c["state_dict"].update({CLASS_LAYER: torch.ones(5, 8)}),
            r"is \[5, 8\], the model's is \[3, 8\]",
        ),
        (lambda c: c["state_dict"].clear(), "holds no model weights"),
        (lambda c: c["meta"].update(mmrot_ops=dict(format=3, version="9.0")), "written by mmrot_ops 9.0"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(change, message):
    checkpoint = old()
    change(checkpoint)
    torch.save(checkpoint, "misfit.pth")
    with pytest.raises(InputError, match=message):
        Detector(TINY, "misfit.pth")


@pytest.mark.parametrize(
    "contents", [b"", b"<html>", OLD_CHECKPOINT.read_bytes()[:5000]], ids=["empty", "html", "cut"]
)
def test_a_damaged_file_is_an_error(contents):
    Path("damaged.pth").write_bytes(contents)
    with pytest.raises(InputError, match=r"damaged\.pth: "):
        read_checkpoint("damaged.pth")


@pytest.mark.parametrize("renamed", ["boat", "ship", "car"], ids=["same", "as many", "fewer"])
def test_fine_tuning_restarts_only_the_class_layers(data, capsys, renamed):
    shutil.copytree(data, "data")
    for path in Path("data").rglob("*.txt"):
        path.write_text(path.read_text().replace("boat", renamed))
    options = {"load_from": str(OLD_CHECKPOINT), "optim_wrapper.optimizer.lr": 0}
    tuned, before = (
        dict(train(TINY, Path("data"), cfg_options=options).model.named_parameters()),
        old()["state_dict"],
    )
    changed = {key for key in tuned if not tuned[key].equal(before[key])}
    assert changed == (set() if renamed == "boat" else {CLASS_LAYER, CLASS_LAYER.replace("weight", "bias")})
    assert ("the class layers start afresh" in capsys.readouterr().out) == bool(changed)


def test_pretrained_weights_by_name_and_from_a_file(data, monkeypatch):
    backbone = {key[9:]: value for key, value in old()["state_dict"].items() if key.startswith("backbone.")}
    save_file(backbone | {"fc.weight": torch.ones(3)}, "right.safetensors")
    save_file(backbone | {"conv1.weight": torch.ones(3)}, "wrong.safetensors")

    def download(name, file_name):
        if (name, file_name) != ("owner/net", "model.safetensors"):
            raise ConnectionError
        return "right.safetensors"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for source in ("hf://owner/net", "right.safetensors"):
        assert train_from_pretrained(data, source).model.backbone.conv1.weight.equal(backbone["conv1.weight"])
    with pytest.raises(InputError, match=r"do not fit model\.backbone"):
        train_from_pretrained(data, "wrong.safetensors")
    with pytest.raises(InputError, match=r"model\.backbone\.init_cfg\.checkpoint=FILE"):
        train_from_pretrained(data, "hf://owner/offline")


def test_a_model_may_add_layers_to_what_it_loads(data, capsys):
    layer = dict(type="DeformRoIPoolPack", output_size=7, output_channels=4, deform_fc_channels=8)
    options = {"load_from": str(OLD_CHECKPOINT), "optim_wrapper.optimizer.lr": 0}
    options["model.roi_head.bbox_roi_extractor.roi_layer"] = dict(layer, _delete_=True)
    tuned, before = dict(train(TINY, data, cfg_options=options).model.named_parameters()), old()["state_dict"]
    assert all(tuned[key].equal(before[key]) for key in tuned if "offset_fc" not in key)
    assert "start afresh: roi_head.bbox_roi_extractor.roi_layers.0.offset_fc.0" in capsys.readouterr().out

    with pytest.raises(InputError, match="missing from the file"):
        Detector(TINY, OLD_CHECKPOINT, cfg_options=options)
    renamed = old()
    renamed["state_dict"]["neck.bias"] = renamed["state_dict"].pop("neck.fpn_convs.0.conv.bias")
    torch.save(renamed, "renamed.pth")
    with pytest.raises(InputError, match=r"no place for, such as neck\.bias"):
        train(TINY, data, cfg_options={"load_from": "renamed.pth"})


def test_one_cycle_schedules_are_saved_and_resumed(data):
    schedule = dict(type="OneCycleLR", eta_max=0.01, by_epoch=False, total_steps=8)
    options = {"param_scheduler": [schedule], "train_cfg.max_epochs": 2}
    unbroken = train(TINY, data, Path("a"), cfg_options=options)
    checkpoint = torch.load("a/epoch_1.pth", weights_only=True)
    checkpoint["param_schedulers"][0]["anneal_func"] = OneCycleLR._annealing_cos  # as mmengine saves it
    torch.save(checkpoint, "stock.pth")
    resumed = train(TINY, data, Path("b"), resume="stock.pth", cfg_options=options)
    assert resumed.optim_wrapper.get_lr() == unbroken.optim_wrapper.get_lr()


def test_a_semantic_head_keeps_its_own_classes():
    model = Config.fromfile(
        str(Path(mmdet.__file__).parent / ".mim/configs/htc/htc_r50_fpn_1x_coco.py")
    ).model
    set_class_count(model, 3)
    assert model.roi_head.semantic_head.num_classes == 183
    assert {head.num_classes for head in model.roi_head.bbox_head + model.roi_head.mask_head} == {3}


def test_a_checkpoint_without_meta_takes_the_configs_classes():
    torch.save(old() | {"meta": None}, "a.pth")
    options = {"test_dataloader.dataset.metainfo.classes": ["x", "y"]}
    assert Detector(TINY, "a.pth", cfg_options=options).classes == ("x", "y")
    with pytest.raises(InputError, match=r"does not describe its network\. Give its config"):
        Detector.load("a.pth")
