"""Where CUDA cannot be built or is missing, the user is told why."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.libraries import ROOT

pytestmark = pytest.mark.skipif(torch.version.cuda is None, reason="this build of torch has no CUDA")

STEERING = ("MMROT_OPS_CUDA", "TORCH_CUDA_ARCH_LIST")
BROKEN_NVCC = """#!/bin/sh
case "$1" in
  --version) echo "Cuda compilation tools, release {release}, V{release}.0" ;;
  --list-gpu-code) echo sm_75 sm_80 sm_90 ;;
  --dryrun) ;;
  *) echo "kernel.cu(1): error: this compiler is broken" >&2; exit 1 ;;
esac
"""


@pytest.fixture
def build_with_nvcc(tmp_path):
    """Run the real setup.py on two one-line sources, with a broken nvcc of the given release."""
    for name in ("setup.py", "mmrot_ops_bridge.pth"):
        shutil.copy(ROOT / name, tmp_path)
    for folder in ("csrc/op", "mmrot_ops", "toolkit/bin"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("cpu.cpp", "kernel.cu"):
        (tmp_path / "csrc/op" / name).write_text("int nothing;\n")

    def build(release, **variables):
        nvcc = tmp_path / "toolkit/bin/nvcc"
        nvcc.write_text(BROKEN_NVCC.format(release=release))
        nvcc.chmod(0o755)
        inherited = {name: value for name, value in os.environ.items() if name not in STEERING}
        ours = dict(CUDA_HOME=str(tmp_path / "toolkit"), MMROT_OPS_CPU_LEVELS="baseline")
        result = subprocess.run(
            [sys.executable, "setup.py", "build_ext", "--inplace"],
            cwd=tmp_path,
            env=inherited | ours | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return result.returncode, result.stdout

    return build


def test_a_mismatched_nvcc_is_explained_before_compiling(build_with_nvcc, tmp_path):
    status, output = build_with_nvcc("9.2")
    assert status != 0
    assert f"is CUDA 9.2, but torch {torch.__version__} was built with CUDA {torch.version.cuda}" in output
    assert "MMROT_OPS_CUDA=0" in output
    assert not (tmp_path / "build").exists()


def test_that_advice_builds_for_the_cpu(build_with_nvcc, tmp_path):
    status, output = build_with_nvcc("9.2", MMROT_OPS_CUDA="0")
    assert status == 0, output
    assert [path.name for path in tmp_path.glob("mmrot_ops/*.so")] == ["_cpu_baseline.abi3.so"]


def test_a_failed_cuda_build_fails_the_install(build_with_nvcc):
    status, output = build_with_nvcc(torch.version.cuda, CUDA_VISIBLE_DEVICES="")
    assert status != 0
    assert "error: this compiler is broken" in output
    assert "building the CUDA library for 7.5;8.0;9.0+PTX." in output  # what this nvcc and torch share


# With no GPU there is no CUDA tensor, so this hands the dispatcher the key that one would carry.
CALL_WITH_THE_CUDA_KEY = """
import torch
from mmrot_ops import ops
boxes = torch.tensor([[0.0, 0, 2, 2]])
print("the CPU gives", ops.box_giou(boxes, boxes).item())
keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
torch.ops.mmrot_ops.nms.default.redispatch(keys, boxes, torch.ones(1), None, 0.5, False)
"""


@pytest.mark.parametrize(
    "damaged, reason", [(False, "built without its CUDA library"), (True, "does not load")]
)
def test_a_cuda_call_without_the_library_says_how_to_rebuild(tmp_path, damaged, reason):
    for library in ROOT.glob("mmrot_ops/_cpu_*.so"):
        (tmp_path / library.name).symlink_to(library)
    if damaged:
        (tmp_path / "_cuda.abi3.so").write_bytes(b"not a library")
    result = subprocess.run(
        [sys.executable, "-c", CALL_WITH_THE_CUDA_KEY],
        cwd=ROOT,
        env=os.environ | {"MMROT_OPS_LIBRARY_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "the CPU gives 1.0" in result.stdout
    error = result.stderr.splitlines()[-1]
    assert error.startswith("RuntimeError: Got a CUDA tensor") and reason in error and "pip install" in error
