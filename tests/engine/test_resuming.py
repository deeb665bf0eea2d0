"""Which run `--resume` picks, and what it goes on with."""

import math
import shutil
from pathlib import Path

import pytest
import torch

from mmrot_ops import config_files
from mmrot_ops.datasets.generated import generate_folder
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from mmrot_ops.inference import Detector
from tests.support.commands import TINY, run

QUICK = {"val_dataloader": None, "default_hooks.checkpoint.max_keep_ckpts": 1}
COSINE = [
    dict(type="LinearLR", start_factor=0.5, by_epoch=False, end=3),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=True, convert_to_iter_based=True),
]


def epochs(count, **more):
    return {**QUICK, "train_cfg.max_epochs": count, **more}


def checkpoints():
    return sorted(str(path.relative_to("work_dirs")) for path in Path("work_dirs").rglob("*.pth"))


def rates(runner):
    return runner.message_hub.get_scalar("train/lr").data[0].tolist()


def as_format_1(path):
    """Version 0.1.0 recorded nothing of its data or its network but the config's text."""
    checkpoint = torch.load(path, weights_only=True)
    del checkpoint["meta"]["training_data"]
    tiling = checkpoint["meta"]["mmrot_ops"]["tiling"]
    checkpoint["meta"]["mmrot_ops"] = {"format": 1, "version": "0.1.0", "tiling": tiling}
    torch.save(checkpoint, path)


@pytest.mark.parametrize("old", [False, True], ids=["new", "format 1"])
def test_resume_picks_the_run_on_its_own_data(data, old):
    for name, seed in (("b", 1), ("c", 2)):
        generate_folder(Path(name), train=2, val=1, size=128, seed=seed)
    for folder in (data, Path("b")):
        train(TINY, folder, cfg_options=epochs(1))
    for path in Path("work_dirs").rglob("*.pth") if old else ():
        as_format_1(path)
    of_b = Path("work_dirs/tiny_2/epoch_1.pth").read_bytes()

    assert len(rates(train(TINY, data, resume="auto", cfg_options=epochs(2)))) == 2
    train(TINY, Path("c"), resume="auto", cfg_options=epochs(1))
    assert checkpoints() == ["tiny/epoch_2.pth", "tiny_2/epoch_1.pth", "tiny_3/epoch_1.pth"]
    assert Path("work_dirs/tiny_2/epoch_1.pth").read_bytes() == of_b


def test_a_run_resumes_with_or_without_fuse_and_predicts_as_it_last_trained(data):
    def head(model):
        return type(model.rpn_head).__name__

    assert head(train(TINY, data, cfg_options=epochs(1)).model) == "OrientedRPNHead"
    as_format_1("work_dirs/tiny/epoch_1.pth")
    options = [f"{key}={value}" for key, value in epochs(2).items()]
    assert run("train", TINY, "--data", data, "--resume", "--fuse", "--cfg-options", *options) == 0
    fused = "work_dirs/tiny/epoch_2.pth"
    assert head(Detector.load(fused).model) == head(Detector(TINY, fused).model) == "FusedOrientedRPNHead"
    assert head(Detector.load(fused, cfg_options={"fuse": False}).model) == "OrientedRPNHead"
    resumed = train(TINY, data, resume="auto", cfg_options=epochs(3))
    assert (head(resumed.model), len(rates(resumed))) == ("OrientedRPNHead", 2)


def test_data_may_move_or_be_corrected_but_not_replaced(data):
    shutil.copytree(data, "first")
    train(TINY, Path("first"), cfg_options=epochs(1))
    shutil.move("first", "moved")
    train(TINY, Path("moved"), resume="auto", cfg_options=epochs(2))
    with Path("moved/train/labelTxt/train_0000.txt").open("a") as labels:
        labels.write("9 9 49 9 49 29 9 29 car\n")
    train(TINY, Path("moved"), resume="auto", cfg_options=epochs(3))
    assert checkpoints() == ["tiny/epoch_3.pth"]

    shutil.rmtree("moved")
    generate_folder(Path("moved"), train=4, val=1, size=128, seed=1)
    with pytest.raises(InputError, match=r"images have changed since.*--work-dir work_dirs/tiny"):
        train(TINY, Path("moved"), resume="auto", cfg_options=epochs(4))
    train(TINY, Path("moved"), Path("work_dirs/tiny"), resume="auto", cfg_options=epochs(4))
    assert checkpoints() == ["tiny/epoch_4.pth"]


@pytest.mark.parametrize("schedule", [COSINE, [dict(type="CosineAnnealingLR")]], ids=["by step", "by epoch"])
def test_a_finished_run_that_is_made_longer_follows_the_longer_schedule(data, schedule):
    options = {"param_scheduler": schedule, "optim_wrapper.paramwise_cfg.bias_lr_mult": 2}
    unbroken = rates(train(TINY, data, Path("unbroken"), cfg_options=epochs(4, **options)))
    train(TINY, data, Path("w"), cfg_options=epochs(2, **options))
    longer = rates(train(TINY, data, Path("w"), resume="auto", cfg_options=epochs(4, **options)))
    assert longer == pytest.approx(unbroken[4:], rel=1e-9)
    assert longer[0] > 0.3 * max(unbroken) and not math.isclose(longer[0], longer[-1])


def test_a_schedule_that_has_ended_is_pointed_out_and_can_be_changed(data, capsys):
    steps = dict(type="MultiStepLR", milestones=[1], end=2)
    train(TINY, data, Path("w"), cfg_options=epochs(2, param_scheduler=[steps]))
    low = rates(train(TINY, data, Path("w"), "auto", cfg_options=epochs(3, param_scheduler=[steps])))
    assert "lengthen `param_scheduler` too" in capsys.readouterr().out
    later = [dict(steps, milestones=[4], end=5)]
    high = rates(train(TINY, data, Path("w"), "auto", cfg_options=epochs(4, param_scheduler=later)))
    assert high == pytest.approx([10 * rate for rate in low])


def test_the_rate_can_be_changed_but_not_the_optimizer(data):
    first = rates(train(TINY, data, Path("w"), cfg_options=epochs(1, param_scheduler=None)))
    lower = epochs(2, param_scheduler=None, **{"optim_wrapper.optimizer.lr": first[0] / 5})
    assert rates(train(TINY, data, Path("w"), "auto", cfg_options=lower)) == [first[0] / 5] * 2
    with pytest.raises(InputError, match="does not fit this optimizer"):
        train(
            TINY,
            data,
            Path("w"),
            "auto",
            cfg_options=epochs(3, **{"optim_wrapper.optimizer.type": "RMSprop"}),
        )


def test_a_run_of_a_shipped_config_keeps_its_length(data, monkeypatch):
    monkeypatch.setattr(config_files, "SHIPPED", Path("configs"))
    Path("configs").mkdir()
    Path("configs/small.py").write_text(TINY.read_text() + 'train_cfg["max_epochs"] = 2\n')
    every_epoch = {"default_hooks.checkpoint.max_keep_ckpts": 3}
    whole = train("small", data, Path("w"), cfg_options=epochs(3, **every_epoch))
    resumed = train("small", data, Path("again"), resume="w/epoch_1.pth", cfg_options=QUICK)
    assert resumed.epoch == 3
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_mirrors_can_be_changed_but_not_the_tiles(data, capsys):
    size = train(TINY, data, Path("w"), cfg_options=epochs(1)).cfg.tiling.size
    for count, mirrors in ((2, True), (3, False)):
        options = {"train_cfg.max_epochs": count, "tiling.mirrors": mirrors, "tiling.size": size + 32}
        runner = train(TINY, data, Path("w"), "auto", cfg_options=options)
        for tiling in (runner.val_loop.tiled.tiling, Detector.load(f"w/epoch_{count}.pth").tiling):
            assert (tiling.mirrors, tiling.size) == (mirrors, size)
        assert f"tiling.size={size + 32} has no effect" in "".join(capsys.readouterr())


def test_a_format_1_run_resumes_after_its_shipped_config_has_changed(data, monkeypatch):
    monkeypatch.setattr(config_files, "SHIPPED", Path("configs"))
    Path("configs").mkdir()
    shutil.copy(TINY, "configs/small.py")
    train("small", data, Path("unbroken"), cfg_options=epochs(2))
    train("small", data, cfg_options=epochs(1))
    as_format_1("work_dirs/small/epoch_1.pth")
    with Path("configs/small.py").open("a") as config:
        config.write("""
model["roi_head"]["bbox_head"]["fc_out_channels"] = 16
model["train_cfg"]["rcnn"]["sampler"]["num"] = 8
tiling = dict(size=32, overlap=8, scale=1)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1), paramwise_cfg=dict(bias_lr_mult=2))
param_scheduler = [dict(type="CosineAnnealingLR")]
""")
    train("small", data, resume="auto", cfg_options=epochs(2))
    ends = [torch.load(f"{folder}/epoch_2.pth")["state_dict"] for folder in ("work_dirs/small", "unbroken")]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
