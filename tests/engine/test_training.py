import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from mmrot_ops.datasets.generated import generate_folder
from mmrot_ops.engine import work_dir
from mmrot_ops.engine.train import train
from mmrot_ops.errors import InputError
from tests.support.commands import TINY, run, run_python

THREE_EPOCHS = {"train_cfg.max_epochs": 3, "default_hooks.checkpoint.max_keep_ckpts": 1}


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train(TINY, data, folder, cfg_options=THREE_EPOCHS)
    assert [path.name for path in folder.glob("*.pth")] == ["epoch_3.pth"]
    assert (folder / "last_checkpoint").read_text() == str(folder / "epoch_3.pth")
    return weights(folder / "epoch_3.pth")


def test_a_run_stopped_while_saving_resumes_to_the_same_weights(data, unbroken, monkeypatch):
    """This also shows that two runs with one seed agree to the bit."""
    replace = Path.replace

    def fail_on_epoch_2(source, target):
        if target.name == "epoch_2.pth":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", fail_on_epoch_2)
        train(TINY, data, Path("first"), cfg_options=THREE_EPOCHS)
    shutil.move("first", "moved")
    assert work_dir.last_whole_checkpoint(Path("moved")) == Path("moved/epoch_1.pth")
    train(TINY, data, Path("moved"), resume="auto", cfg_options=THREE_EPOCHS)
    assert_same(weights("moved/epoch_3.pth"), unbroken)


@pytest.mark.slow
def test_a_killed_run_resumes(data, unbroken, tmp_path):
    script = f"""
import os, pathlib, signal
from mmrot_ops.engine.train import train
def die_halfway(descriptor):
    if os.path.exists("w/last_checkpoint"):
        os.truncate("w/.epoch_2.pth.partial", 1000)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_halfway
train({str(TINY)!r}, pathlib.Path({str(data)!r}), pathlib.Path("w"), cfg_options={THREE_EPOCHS})
"""
    assert run_python("-c", script).returncode == -signal.SIGKILL
    train(TINY, data, Path("w"), resume="auto", cfg_options=THREE_EPOCHS)
    assert_same(weights("w/epoch_3.pth"), unbroken)


def test_resuming_passes_over_a_damaged_checkpoint(tmp_path):
    for epoch in (2, 9, 10):
        torch.save({}, tmp_path / f"epoch_{epoch}.pth")
    assert work_dir.last_whole_checkpoint(tmp_path).name == "epoch_10.pth"
    os.truncate(tmp_path / "epoch_10.pth", 100)
    (tmp_path / "last_checkpoint").write_text(str(tmp_path / "epoch_10.pth"))
    assert work_dir.last_whole_checkpoint(tmp_path).name == "epoch_9.pth"


def test_no_run_overwrites_another(data, capsys):
    def claimed():
        with work_dir.claim(None, Path("work_dirs/a"), False) as folder:
            (folder / "epoch_1.pth").touch()
            return folder.name

    assert [claimed(), claimed()] == ["a", "a_2"]
    assert run("train", TINY, "--data", data, "--work-dir", "work_dirs/a") == 1
    assert "holds the checkpoints of an earlier run. Add `--resume`" in capsys.readouterr().err

    script = "from mmrot_ops.engine.work_dir import *\nwith claim(Path('busy'), None, True): pass"
    with work_dir.claim(Path("busy"), Path(), False):
        assert "another run is training there" in run_python("-c", script).stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: shutil.rmtree(data / "val/labelTxt"), "val/labelTxt: no such folder"),
        (lambda data: (data / "val/images/val_0001.jpg").write_text(""), "val_0001.jpg: cannot be read"),
        (
            lambda data: (data / "train/labelTxt/train_0002.txt").write_text("\n1 2 car"),
            "train_0002.txt:2: expected",
        ),
        (
            lambda data: (data / "val/labelTxt/val_0000.txt").write_text("0 0 9 0 9 9 0 9 Car"),
            "val_0000.txt:1: class 'Car' is not among the classes of training (boat, car)",
        ),
    ],
)
def test_bad_data_stops_the_run_at_the_start(data, tmp_path, capsys, spoil, message):
    spoil(shutil.copytree(data, tmp_path / "data"))
    assert run("train", TINY, "--data", "data") == 1
    output = capsys.readouterr()
    assert message in output.err and "Epoch(train)" not in output.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quickstart"], "Add `--data DIR`"),
        (["r3det-oc_r50_fpn_1x_dota"], "no such folder, which the config expects"),
        (["quikstart"], "The shipped configs are:\n  demo"),
        (["quickstart", "--cfg-options", "fast"], "KEY=VALUE"),
        (["quickstart", "--launcher", "pytorch"], "started by torchrun"),
    ],
)
def test_bad_arguments_say_the_cure(arguments, message, capsys):
    assert run("train", *arguments) == 1
    assert message in capsys.readouterr().err


def test_diverged_weights_are_not_saved(data):
    with pytest.raises(InputError, match="diverged"):
        train(TINY, data, Path("w"), cfg_options={"optim_wrapper.optimizer.lr": 1e38})
    assert not list(Path("w").glob("*.pth"))


def test_large_scenes_train_in_tiles_under_amp(tmp_path):
    generate_folder(tmp_path / "data", train=1, val=1, size=300)
    runner = train(TINY, tmp_path / "data", amp=True)
    assert len(runner.train_dataloader.dataset) == 9
    assert not (Path(runner.work_dir) / ".scenes").exists()
    assert all(parameter.isfinite().all() for parameter in runner.model.parameters())
    with runner.optim_wrapper.optim_context(runner.model):
        assert runner.model.backbone(torch.zeros(1, 3, 32, 32))[0].dtype == torch.bfloat16


@pytest.mark.parametrize(
    "name", ["quickstart", "quickstart_deform_pool", "quickstart_r3det", "quickstart_s2anet"]
)
def test_each_quickstart_takes_steps_and_predicts(name, data):
    options = {"model.backbone.init_cfg": None, "train_cfg.max_epochs": 1}
    options["train_dataloader.dataset.crops"] = dict(size=128, count=8)
    runner = train(name, data, cfg_options=options)
    assert np.isfinite(runner.message_hub.get_scalar("train/loss").current())
    assert all(parameter.isfinite().all() for parameter in runner.model.parameters())
    assert "val/AP50" in runner.message_hub.log_scalars


@pytest.mark.slow
def test_ranks_stay_equal_when_one_has_no_objects(data, tmp_path):
    """Of two images, one is background. Every RoI is small, so the coarser level never gets one."""
    shutil.copytree(data, "data")
    for path in Path("data/train").glob("*/*_000[23].*"):
        path.unlink()
    Path("data/train/labelTxt/train_0000.txt").write_text(
        "9 9 49 9 49 29 9 29 car\n9 60 70 60 70 80 9 80 boat"
    )
    Path("data/train/labelTxt/train_0001.txt").write_text("")
    Path("ranks.py").write_text(f"""
import os, pathlib, torch
from mmrot_ops.engine.train import train
options = {{"train_cfg.max_epochs": 3, "train_dataloader.batch_size": 1}}
runner = train({str(TINY)!r}, pathlib.Path("data"), cfg_options=options, launcher="pytorch")
torch.save(runner.model.module.state_dict(), f"rank_{{os.environ['RANK']}}.pth")
""")
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = run_python(*launch, "ranks.py")
    assert done.returncode == 0, done.stderr
    assert_same(torch.load("rank_0.pth"), torch.load("rank_1.pth"))
    assert_same(torch.load("rank_0.pth"), weights("work_dirs/tiny/epoch_3.pth"))
    assert not weights("work_dirs/tiny/epoch_1.pth")["backbone.conv1.weight"].equal(
        torch.load("rank_0.pth")["backbone.conv1.weight"]
    )
