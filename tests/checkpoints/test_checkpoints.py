import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.registry import MODELS, DefaultScope
from safetensors.torch import save_file

from mmrot_ops import config_files
from mmrot_ops.checkpoints import read_checkpoint
from mmrot_ops.datasets import Tiling
from mmrot_ops.engine import Detector
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from tests.support.commands import OLD_CHECKPOINT, TINY, run

CLASS_LAYER = "roi_head.bbox_head.fc_cls.weight"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def old(**meta):
    checkpoint = torch.load(OLD_CHECKPOINT, weights_only=True)
    checkpoint["meta"].update(meta)
    return checkpoint


def train_from_pretrained(data, source):
    text = f"_base_ = {str(TINY)!r}\nmodel = dict(backbone=dict(init_cfg=dict(_delete_=True, "
    Path("pretrained.py").write_text(f"{text}type='Pretrained', checkpoint={source!r})))")
    return train("pretrained.py", data, cfg_options={"optim_wrapper.optimizer.lr": 0})


def test_a_checkpoint_of_the_first_format_opens_and_resumes(data):
    detector = Detector(TINY, OLD_CHECKPOINT)
    assert detector.classes == ("boat", "car")
    assert detector.model.state_dict()[CLASS_LAYER].equal(old()["state_dict"][CLASS_LAYER])
    assert len(detector(np.zeros((200, 300), np.uint8), score_thr=0)) > 0
    runner = train(TINY, data, resume=str(OLD_CHECKPOINT), cfg_options={"train_cfg.max_epochs": 2})
    assert [path.name for path in Path(runner.work_dir).glob("*.pth")] == ["epoch_2.pth"]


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
    assert not Path("ran").exists() and "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ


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
        (lambda c: c["meta"].update(mmrot_ops=dict(format=2, version="9.0")), "written by mmrot_ops 9.0"),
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
