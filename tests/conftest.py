"""The fixtures that several packages' tests share. They import the extras only when they are used."""

import pytest
import torch

from tests.support.commands import run

collect_ignore = ["stacks", "zoo/test_overfit.py"]  # `make test-stacks` and `make test-zoo` run these.

# The tests of these packages write files by relative paths.
WRITERS = {"checkpoints", "commands", "engine", "inference"}


@pytest.fixture(autouse=True)
def same_start(request):
    torch.manual_seed(0)
    if request.path.parent.name in WRITERS:
        request.getfixturevalue("in_a_scratch_folder")


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    from mmrot_ops.datasets.generated import generate_folder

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
