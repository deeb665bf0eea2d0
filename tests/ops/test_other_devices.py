"""Where an op goes when it has no compiled kernel."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmrot_ops.ops import native, samples
from tests.ops.table import EMULATED

ROOT = Path(__file__).parents[2]


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.skipif(EMULATED, reason="no CUDA kernel takes part")
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_a_device_with_no_kernels(marks):
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", marks, "tests/ops/other_device/checks.py")


@pytest.mark.skipif(not native.CUDA_PROBLEM, reason="the CUDA library is loaded")
def test_cuda_without_its_library_raises():
    rows = samples.rotated(3)
    with pytest.raises(RuntimeError, match="Got a CUDA tensor, but"):
        keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
        torch.ops.mmrot_ops.box_iou_rotated.default.redispatch(keys, rows, rows, False)


def test_the_ops_load_neither_the_compiler_nor_onnx():
    code = (
        "import sys, torch; from mmrot_ops import ops; "
        "print([name for name in ('torch._dynamo', 'torch.onnx', 'onnx') if name in sys.modules])"
    )
    assert python("-c", code).strip() == "[]"
