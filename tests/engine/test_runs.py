"""Ordinary configs and mishaps, through the whole train command."""

import errno
import shutil
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.fileio import LocalBackend
from mmengine.logging import MessageHub
from mmengine.registry import MODELS, RUNNERS, DefaultScope
from mmengine.runner import Runner as StockRunner

from mmrot_ops.datasets.images import read_image
from mmrot_ops.datasets.labels import dota
from mmrot_ops.engine import Detector
from mmrot_ops.engine.hooks import FiniteLossHook
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from mmrot_ops.evaluation import RotatedAPMetric
from tests.support.commands import TINY, run


def names(folder):
    return sorted(path.name for path in Path(folder).glob("*.pth"))


@pytest.fixture
def improving(monkeypatch):
    scores = iter(np.arange(0.1, 1, 0.1).tolist())
    monkeypatch.setattr(RotatedAPMetric, "compute_metrics", lambda *_: dict(AP50=next(scores), mAP=0.0))


BEST = {"default_hooks.checkpoint.save_best": "dota/mAP", "train_cfg.max_epochs": 2}


def test_the_best_checkpoint_is_kept_and_a_copied_run_removes_only_its_own(data, improving):
    train(TINY, data, Path("w"), cfg_options=BEST)
    assert names("w") == ["best_AP50_epoch_2.pth", "epoch_1.pth", "epoch_2.pth"]
    shutil.copytree("w", "copy")
    train(TINY, data, Path("copy"), "auto", cfg_options={**BEST, "train_cfg.max_epochs": 3})
    assert [names(folder)[:2] for folder in ("w", "copy")] == [
        [f"best_AP50_epoch_{epoch}.pth", "epoch_1.pth"] for epoch in (2, 3)
    ]


@pytest.mark.parametrize(("name", "left"), [("epoch_2.pth", []), ("best_AP50_epoch_2.pth", ["epoch_2.pth"])])
def test_a_full_disk_is_named_and_costs_no_checkpoint(data, improving, monkeypatch, capsys, name, left):
    put = LocalBackend.put

    def put_until_full(self, contents, path):
        put(self, contents, path)
        if name in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalBackend, "put", put_until_full)
    options = [f"{key}={value}" for key, value in BEST.items()]
    assert run("train", TINY, "--data", data, "--work-dir", "w", "--cfg-options", *options) == 1
    assert f"w/{name}: cannot be written (No space left on device)" in capsys.readouterr().err
    assert names("w") == ["best_AP50_epoch_1.pth", "epoch_1.pth", *left]


@pytest.mark.parametrize("stage", ["val", "test"])
def test_a_stage_may_be_left_out(data, stage):
    runner = train(TINY, data, Path("w"), cfg_options={f"{stage}_dataloader": None})
    assert names("w") == ["epoch_1.pth"]
    assert ("val/AP50" in runner.message_hub.log_scalars) == (stage == "test")


def test_the_configs_runner_is_used_and_the_labels_are_read_once(data, monkeypatch):
    class Counting(StockRunner):
        def train(self):
            self.trained = super().train() is not None

    read, read_labels = [], dota.read
    monkeypatch.setattr(dota, "read", lambda path: read.append(path) or read_labels(path))
    monkeypatch.setitem(RUNNERS.module_dict, "Counting", Counting)
    assert train(TINY, data, Path("w"), cfg_options={"runner_type": "Counting"}).trained
    assert "mmrot_ops" in torch.load("w/epoch_1.pth", weights_only=True)["meta"]
    assert sorted(read) == sorted(data.rglob("*.txt"))
    with pytest.raises(InputError, match="runner_type='FlexibleRunner' names no subclass"):
        train(TINY, data, cfg_options={"runner_type": "FlexibleRunner"})


def test_without_data_the_configs_own_metric_scores(data):
    options = {"default_hooks.checkpoint.save_best": "dota/mAP"}
    cfg = Config.fromfile(TINY)
    for stage in ("train", "val"):
        pipeline = cfg[f"{stage}_dataloader"].dataset.pipeline
        dataset = dict(_delete_=True, type="mmrot_ops.DOTAFolderDataset", data_root=str(data / stage))
        options[f"{stage}_dataloader.dataset"] = dict(dataset, pipeline=pipeline)
    train(TINY, None, Path("w"), cfg_options=options)
    assert names("w") == ["best_dota_mAP_epoch_1.pth", "epoch_1.pth"]


def test_a_pure_python_config_trains_and_resumes(data):
    """As in mmdet's own package, its types are classes and it has no default scope."""
    Path("base.py").write_text(Config.fromfile(TINY).pretty_text)
    Path("pure.py").write_text("""
from mmengine.config import read_base

with read_base():
    from .base import *

from mmcv.transforms import LoadImageFromFile
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, RandomFlip, Resize
from mmdet.models import ResNet
from mmengine.hooks import CheckpointHook
from mmrotate.datasets import DOTADataset
from mmrotate.datasets.transforms import ConvertBoxType
from mmrotate.evaluation import DOTAMetric
from torch.optim import SGD

default_scope = None
model.backbone.type, optim_wrapper.optimizer.type, val_evaluator.type = ResNet, SGD, DOTAMetric
default_hooks.checkpoint.type, train_dataloader.dataset.type = CheckpointHook, DOTADataset
train_dataloader.dataset.pipeline = [
    dict(type=LoadImageFromFile),
    dict(type=LoadAnnotations, box_type="qbox"),
    dict(type=ConvertBoxType, box_type_mapping=dict(gt_bboxes="rbox")),
    dict(type=Resize, scale=(1024, 1024), keep_ratio=True),
    dict(type=RandomFlip, prob=0.5),
    dict(type=PackDetInputs),
]
""")
    train("pure.py", data)
    runner = train("pure.py", data, resume="auto", cfg_options={"train_cfg.max_epochs": 2})
    assert names("work_dirs/pure") == ["epoch_1.pth", "epoch_2.pth"]
    assert runner.train_dataloader.dataset[0]["inputs"].shape == (3, 64, 64)
    assert Config.fromfile("work_dirs/pure/pure.py").tiling == dict(size=64, overlap=16, scale=0.5)
    assert isinstance(Config.fromfile("work_dirs/pure/pure.py").model.backbone.type, type)


def test_a_pure_python_config_predicts_under_no_scope(monkeypatch):
    """Its assigner's default argument names a type that only mmdet's own registry knows."""
    monkeypatch.setattr(DefaultScope, "_instance_dict", OrderedDict())
    Path("pure.py").write_text("""
from mmdet.models import DetDataPreprocessor, ResNet, RetinaHead, RetinaNet
from mmdet.models.task_modules import MaxIoUAssigner

default_scope = None
model = dict(
    type=RetinaNet,
    data_preprocessor=dict(type=DetDataPreprocessor),
    backbone=dict(type=ResNet, depth=18, base_channels=2, out_indices=(1,)),
    neck=None,
    bbox_head=dict(
        type=RetinaHead,
        num_classes=1,
        in_channels=4,
        feat_channels=4,
        anchor_generator=dict(type="AnchorGenerator", scales=[1], ratios=[1], strides=[8]),
    ),
    train_cfg=dict(assigner=dict(type=MaxIoUAssigner, pos_iou_thr=0.5, neg_iou_thr=0.4)),
    test_cfg=dict(score_thr=0, nms=dict(type="nms", iou_threshold=0.5), max_per_img=3),
)
""")
    weights = MODELS.build(Config.fromfile("pure.py").model).state_dict()
    torch.save(dict(state_dict=weights, meta=dict(dataset_meta=dict(classes=["car"]))), "w.pth")
    assert Detector("pure.py", "w.pth")(np.zeros((32, 32), np.uint8), score_thr=0).names == ["car"] * 3


def test_the_bands_reach_training_and_validation_and_stay_on_resuming(data):
    assert run("train", TINY, "--data", data, "--bands", "2") == 0
    runner = train(TINY, data, resume="auto")
    tile = runner.train_dataloader.dataset[0]["inputs"]
    assert tile[0].equal(tile[2]) and runner.val_loop.bands == (2,)
    with pytest.raises(InputError, match=r"The run to resume reads the bands \(2,\)"):
        train(TINY, data, resume="auto", cfg_options={"bands": "3,2,1"})


def test_a_loss_scaler_may_skip_some_steps_and_a_flat_box_is_named():
    from mmrotate.structures import RotatedBoxes

    hook, hub = FiniteLossHook(patience=3), MessageHub("skipping")
    wrapper = SimpleNamespace(loss_scaler=SimpleNamespace(is_enabled=lambda: True))
    runner = SimpleNamespace(message_hub=hub, optim_wrapper=wrapper, iter=0)
    objects = SimpleNamespace(bboxes=RotatedBoxes([[9.0, 9, 0, 5, 0]]))
    batch = dict(data_samples=[SimpleNamespace(img_path="a.png", gt_instances=objects)])
    with pytest.raises(InputError, match=r"at step 4: loss, on a\.png\. A box in a\.png has no area"):
        for runner.iter, loss in enumerate([np.inf, np.inf, 1, np.nan, np.nan, np.nan, 1]):
            hub.update_scalar("train/loss", loss)
            hook.after_train_iter(runner, 0, batch, dict(loss=loss))
    assert runner.iter == 5


def test_a_loss_that_is_not_finite_stops_the_run_at_its_images(data, monkeypatch):
    from mmdet.models import FasterRCNN

    loss, steps = FasterRCNN.loss, []

    def spoilt_loss(self, inputs, samples):
        steps.append(Path(samples[0].img_path).name)
        losses = loss(self, inputs, samples)
        return {**losses, "loss_cls": losses["loss_cls"] * (np.nan if steps[-1] == "train_0002.jpg" else 1)}

    monkeypatch.setattr(FasterRCNN, "loss", spoilt_loss)
    options = {"train_dataloader.batch_size": 1, "train_dataloader.sampler.shuffle": False}
    with pytest.raises(InputError, match=r"at step 3: loss, loss_cls, on \S*train_0002\.jpg\. .*train_0001"):
        train(TINY, data, Path("w"), cfg_options=options)
    assert len(steps) == 3


def test_a_users_file_in_the_work_dir_is_not_replaced_by_the_saved_config(data):
    Path("tiny.py").write_text("mine = 1")
    train(TINY, data, Path("."), cfg_options={"val_dataloader": None})
    assert Path("tiny.py").read_text() == "mine = 1"
    (saved,) = Path().glob("*/tiny.py")
    assert "num_classes=2" in saved.read_text()


def test_mmdets_inference_runs_the_saved_config_at_the_scale_of_training(demo, tmp_path):
    from mmdet.apis import inference_detector, init_detector

    path = demo.parent / "generated/val/images/val_0000.jpg"
    without_data = {"test_dataloader.dataset.data_root": "gone"}
    model = init_detector(demo.with_name("demo.py"), str(demo), device="cpu", cfg_options=without_data)
    expected = Detector("demo", demo)(path)
    assert len(expected) >= 3
    for image in (str(path), read_image(path)):
        found = inference_detector(model, image).pred_instances
        found = found[found.scores >= 0.3]
        distances = np.linalg.norm(found.bboxes[:, None, :2].numpy() - expected.boxes[:, :2], axis=2)
        assert distances.min(axis=0).max() < 0.01
