"""What `quickstart` chooses from the labels, and what it leaves to the user and to a checkpoint."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import DefaultScope
from mmengine.registry import TASK_UTILS

from mmrot_ops import config_files
from mmrot_ops.datasets import Tiling
from mmrot_ops.engine import precision
from mmrot_ops.engine.plan import plan_training
from mmrot_ops.engine.recipe import settings_to_choose
from mmrot_ops.engine.train import train
from mmrot_ops.inference import Detector
from mmrot_ops.open_settings import (
    CAPACITY,
    LEVELS,
    MIXED_ON_CPUS,
    NETWORK,
    PRECISION,
    STEPS,
    TILES,
    inherit,
    open_settings,
    value_at,
)
from tests.datasets.test_crops import CARS, PIERS, painted
from tests.datasets.test_dota_folder import add
from tests.support.commands import run

ALL = {*TILES, *NETWORK, *CAPACITY, *STEPS, PRECISION}
BASE = '_base_ = "mmrot_ops::quickstart.py"\n'
VANS = [[100 + 110 * i, 100, 80, 38, 0.4 * i] for i in range(5)]
QUICK = {
    "model.backbone.init_cfg": None,
    "train_cfg.max_epochs": 1,
    "val_dataloader": None,
    "train_dataloader.batch_size": 2,
    "train_dataloader.dataset.crops": dict(size=64, count=4),
}


@pytest.fixture(autouse=True)
def _scope():
    with DefaultScope.overwrite_default_scope("mmrotate"):
        yield


def folder_of(*by_class, name="data", images=1):
    rows = painted(*by_class, shape=(1, 1))[1]
    for split, count in (("train", images), ("val", 1)):
        for number in range(count):
            add(
                Path(name, split),
                f"{number}.bmp",
                rows,
                np.zeros((8, 8, 3) if images > 1 else (1200, 1400, 3), "u1"),
            )
    return Path(name)


def planned(data, options=None, config="quickstart"):
    cfg = config_files.load(config, options)
    return plan_training(cfg, data, Path("w"), open_keys=settings_to_choose(cfg, options or {})).cfg


def test_mid_sized_objects_keep_the_small_network():
    cfg = planned(folder_of(VANS))
    assert cfg.tiling == dict(size=320, overlap=96, scale=0.5)
    assert cfg.model.rpn_head.anchor_generator.strides == [8, 16]
    assert cfg.train_cfg.max_epochs == 10


@pytest.mark.parametrize(
    ("box", "options", "mirrors"),
    [
        ([600, 50, 20, 10, 0], {}, True),
        ([600, 50, 80, 38, 0], {}, False),
        ([1300, 50, 20, 10, 0], {}, False),
        ([600, 50, 20, 10, 0], {"tiling.mirrors": False}, False),
        ([600, 50, 20, 10, 0], {"train_dataloader.dataset.pipeline.4.direction": "horizontal"}, False),
        ([1300, 50, 80, 38, 0], {"tiling.mirrors": True}, True),
    ],
    ids=["narrow", "wide", "a large scene", "turned off", "never trained upside down", "turned on"],
)
def test_narrow_objects_in_small_images_are_seen_in_mirrors(box, options, mirrors):
    cfg = planned(folder_of([box]), options)
    assert Tiling(**cfg.tiling).mirrors == Tiling(**cfg.val_cfg.tiling).mirrors == mirrors


@pytest.mark.parametrize(("right", "tile"), [(330, 320), (400, 416), (500, 320)])
def test_images_that_nearly_fit_are_one_tile(right, tile):
    assert planned(folder_of([[right - 10, 50, 20, 10, 0]])).tiling.size == tile


@pytest.mark.parametrize(
    "options", [{}, {"tiling.halvings": 0}, {"tiling.scale": 0.5}, {"tiling.size": 1024}]
)
def test_every_object_has_an_anchor_a_tile_and_a_proposal(options):
    cfg, boxes = planned(folder_of(CARS, PIERS), options), np.array([*CARS, *PIERS])
    tiling = Tiling(**cfg.tiling)
    zooms = tiling.scale / 2 ** tiling.halving_of(boxes[:, 2])
    cos, sin = np.abs(np.cos(boxes[:, 4])), np.abs(np.sin(boxes[:, 4]))
    bounds = np.stack([boxes[:, 2] * cos + boxes[:, 3] * sin, boxes[:, 2] * sin + boxes[:, 3] * cos], 1)
    bounds = bounds[:, None] * zooms[:, None, None]
    anchors = torch.cat(TASK_UTILS.build(cfg.model.rpn_head.anchor_generator).base_anchors).numpy()
    anchors = anchors[:, 2:] - anchors[:, :2]
    common = np.minimum(bounds, anchors).prod(axis=2)
    assert (common / (bounds.prod(axis=2) + anchors.prod(axis=1) - common)).max(axis=1).min() > 0.4
    assert bounds.max() <= min(tiling.overlap, cfg.train_dataloader.dataset.crops.size)
    assert min(cfg.model.test_cfg.rpn[key] for key in ("nms_pre", "max_per_img")) >= 2 * len(CARS)
    assert cfg.model.rpn_head.anchor_generator.strides[0] == 4
    assert all(getattr(tiling, key.removeprefix("tiling.")) == value for key, value in options.items())


def test_an_epoch_is_long_enough_for_few_images_and_covers_many():
    few = planned(folder_of(CARS, PIERS)).train_dataloader
    assert few.dataset.crops.count / few.batch_size > 250
    long = planned(Path("data"), {"train_cfg.max_epochs": 300}).train_dataloader
    assert 300 * long.dataset.crops.count == pytest.approx(30 * few.dataset.crops.count, rel=0.05)
    many = planned(folder_of([[100 + 400 * i, 100, 80, 38, 0] for i in range(9)], name="many", images=200))
    assert many.train_dataloader.dataset.crops.count >= 9 * 200


@pytest.mark.parametrize(
    ("text", "closed"),
    [
        ("", []),
        ("tiling = dict(size=320)", ["tiling.size"]),  # Its value is the shipped one.
        ("tiling = {'overlap': 96, 'scale': 1}", ["tiling.overlap"]),
        ("_base_.train_dataloader.batch_size = 4", ["train_dataloader.batch_size"]),
        ("model = dict(neck=dict(num_outs=2))", LEVELS),
        ("model = dict(backbone=dict(num_stages=2))", LEVELS),
        ("few = dict(nms_pre=50)\nmodel = dict(test_cfg=dict(rpn=few))", ["model.test_cfg.rpn.nms_pre"]),
        ("recipe = False", ALL),
    ],
)
def test_what_a_file_or_its_base_sets_is_not_chosen(text, closed):
    Path("mine.py").write_text(BASE + text)
    Path("child.yaml").write_text("_base_: mine.py\ntrain_cfg: {max_epochs: 3}")
    for name in ("mine.py", "child.yaml"):
        assert ALL - set(open_settings(config_files.load(name), {})) == set(closed)


def test_a_copy_of_the_config_is_open_where_it_is_not_edited():
    text = config_files.find("quickstart").read_text()
    Path("copy.py").write_text(text.replace("size=320", "size=416"))
    assert ALL - set(open_settings(config_files.load("copy.py"), {})) == {"tiling.size"}


@pytest.mark.parametrize(
    "options",
    [
        {"tiling.size": 320, "model.test_cfg.rpn.max_per_img": 200},
        {"tiling.size": 96},
        {"tiling.overlap": 400},
        {"train_dataloader.dataset.crops": None},
        {"train_dataloader.dataset.crops.count": 12, "train_dataloader.batch_size": 3},
        {"tiling": None},
    ],
    ids=str,
)
def test_options_win(options):
    cfg = planned(folder_of(CARS, PIERS), options)
    assert {key: value_at(cfg, key) for key in options} == options


def test_the_choices_are_printed_and_travel_with_the_run(capfd):
    fine, coarse = folder_of(CARS, PIERS), folder_of(VANS, name="coarse")
    Path("mine.py").write_text(BASE)
    first = train("mine.py", fine, cfg_options=QUICK).cfg
    printed = capfd.readouterr().out
    assert "The recipe, chosen from the labels" in printed
    assert "-> FusedStandardRoIHead" in printed
    assert str(first.model.rpn_head.anchor_generator.scales) in printed
    checkpoint = shutil.copy("work_dirs/mine/epoch_1.pth", "first.pth")

    def same(cfg, keys):
        return [value_at(cfg, key) for key in keys] == [value_at(first, key) for key in keys]

    for detector in (
        Detector("mine.py", checkpoint),
        Detector("quickstart", checkpoint),
        Detector.load(checkpoint),
    ):
        assert detector.model.test_cfg.rpn == first.model.test_cfg.rpn
        assert detector.tiling.halvings == 2
    assert same(planned(coarse, {"load_from": checkpoint}), NETWORK)
    assert not same(planned(coarse), NETWORK)
    assert same(planned(fine, config="work_dirs/mine/mine.py"), sorted(ALL))
    options = {"train_cfg.max_epochs": 2, "val_dataloader": None}
    resumed = train("mine.py", fine, resume="auto", cfg_options=options)
    assert resumed.iter == 4
    assert same(resumed.cfg, sorted(ALL))


def test_a_resumed_run_draws_the_crops_of_an_unbroken_one(data):
    options = QUICK | {"train_cfg.max_epochs": 3, "default_hooks.checkpoint.max_keep_ckpts": 3}
    options["train_dataloader.dataset.crops"] = dict(size=64, count=6)
    whole = train("quickstart", data, cfg_options=options)
    assert "false alarms" in next(Path(whole.log_dir).glob("*.log")).read_text()
    resumed = train(
        "quickstart", data, Path("other"), "work_dirs/quickstart/epoch_2.pth", cfg_options=options
    )
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


def trains_in(runner):
    with runner.optim_wrapper.optim_context(runner.model):
        return runner.model.cpu().backbone(torch.zeros(2, 3, 32, 32))[0].dtype


@pytest.mark.parametrize("first", [True, False])
def test_precision_follows_the_cpu_also_in_a_run_that_moves(data, monkeypatch, first):
    for epochs, able in ((1, first), (2, not first)):
        monkeypatch.setattr(precision, "_has_bfloat16", lambda able=able: able)
        runner = train(
            "quickstart", data, resume="auto", cfg_options=QUICK | {"train_cfg.max_epochs": epochs}
        )
        on_cpu = next(runner.model.parameters()).is_cpu
        assert runner.iter == 2 * epochs
        assert trains_in(runner) == (torch.bfloat16 if able and on_cpu else torch.float32)


@pytest.mark.parametrize(
    "options",
    [{PRECISION: "OptimWrapper"}, {"recipe": False}, {"model.roi_head.bbox_head.loss_bbox.type": "GDLoss"}],
    ids=str,
)
def test_a_named_wrapper_or_another_part_keeps_float32(options):
    data = folder_of(VANS)
    assert planned(data).optim_wrapper.type == MIXED_ON_CPUS
    assert planned(data, options).optim_wrapper.type == "OptimWrapper"


def test_a_checkpoint_cannot_name_the_wrapper():
    cfg = config_files.load("quickstart")
    inherit(cfg, [PRECISION], dict(optim_wrapper=dict(type="os.system")))
    assert cfg.optim_wrapper.type == "OptimWrapper"


def test_a_run_on_tiles_is_resumed_on_tiles(data):
    options = {"model.backbone.init_cfg": None, "val_dataloader": None}
    steps = train("quickstart", data, cfg_options=options | {"recipe": False, "train_cfg.max_epochs": 1}).iter
    resumed = train("quickstart", data, resume="auto", cfg_options=options | {"train_cfg.max_epochs": 2})
    assert resumed.iter == 2 * steps
    assert "crops" not in resumed.cfg.train_dataloader.dataset


def test_inspect_shows_the_recipe_and_what_a_fixed_one_would_miss(capsys):
    data = folder_of([[20 + 14 * i, 20 + 14 * j, 12, 9, 0] for i in range(20) for j in range(20)], PIERS)
    add(data / "val", "0.bmp", "")
    assert run("inspect", data, "--config", "quickstart") == 0
    printed = capsys.readouterr().out
    assert "The recipe, chosen from the labels" in printed
    assert "Warnings: none" in printed
    assert run("inspect", data, "--config", "quickstart", "--cfg-options", "recipe=False") == 0
    printed = capsys.readouterr().out
    assert "larger than a tile" in printed
    assert "max_per_img=200" in printed
