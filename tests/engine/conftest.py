import os
import subprocess
import sys
from pathlib import Path

import pytest

from mmrot_ops.cli import main
from mmrot_ops.datasets.generated import generate_folder

ROOT = Path(__file__).parents[2]
TINY = Path(__file__).with_name("tiny.py")
OLD_CHECKPOINT = Path(__file__).with_name("format_1.pth")


def run(*arguments):
    return main([str(argument) for argument in arguments])


def run_python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "data"
    generate_folder(folder, train=4, val=3, size=128)
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The checkpoint of a short form of the demo. Its data lies beside it."""
    folder = tmp_path_factory.mktemp("demo")
    options = ["train_cfg.max_epochs=1", "generated_data.train=1000", "generated_data.val=30"]
    assert (
        run("train", "demo", "--work-dir", folder, "--cfg-options", *options, "generated_data.large_scene=0")
        == 0
    )
    return folder / "epoch_1.pth"
