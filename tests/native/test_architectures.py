"""Which GPUs the CUDA library is built for, and that the oldest of them can be."""

import subprocess

import pytest
import torch
from torch.utils.cpp_extension import COMMON_NVCC_FLAGS

import setup
from tests.libraries import CSRC, ROOT, TORCH

CUDA_12 = ROOT / "build/cuda12/bin/nvcc"
NVCC_12_4 = "sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72 sm_75 sm_80 sm_86 sm_87 sm_89 sm_90"
NVCC_13_0 = "sm_75 sm_80 sm_86 sm_87 sm_88 sm_89 sm_90 sm_100 sm_110 sm_103 sm_120 sm_121"
TORCH_12_6 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
TORCH_13_0 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


@pytest.mark.parametrize(
    "nvcc_codes, torch_codes, gpus, requested, expected",
    [
        (NVCC_13_0, TORCH_13_0, [], None, "7.5;8.0;8.6;9.0;10.0;12.0+PTX"),
        (NVCC_13_0, TORCH_13_0, [], "", "7.5;8.0;8.6;9.0;10.0;12.0+PTX"),
        (NVCC_12_4, TORCH_12_6, [], None, "6.0;7.0;7.5;8.0;8.6;9.0+PTX"),
        (NVCC_12_4, "sm_70 sm_90 sm_90a sm_100 sm_120", [], None, "7.0;9.0+PTX"),
        (NVCC_13_0, None, [], None, "7.5+PTX"),
        (NVCC_13_0, TORCH_13_0, [], "native", "7.5+PTX"),
        (NVCC_13_0, TORCH_13_0, [(8, 9)], "native", "8.9+PTX"),
        (NVCC_13_0, TORCH_13_0, [(12, 0), (8, 6), (8, 6)], None, "8.6;12.0+PTX"),
        (NVCC_12_4, TORCH_12_6, [(12, 0)], None, "9.0+PTX"),
        (NVCC_13_0, TORCH_13_0, [(6, 1), (9, 0)], None, "9.0+PTX"),
        (NVCC_13_0, TORCH_13_0, [(8, 9)], "8.0 9.0", "8.0;9.0+PTX"),
        (NVCC_13_0, TORCH_13_0, [], "8.0+PTX;9.0", "8.0+PTX;9.0"),
        (NVCC_13_0, TORCH_13_0, [], "Hopper", "Hopper"),
    ],
)
def test_the_choice(nvcc_codes, torch_codes, gpus, requested, expected, tmp_path, monkeypatch):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f'#!/bin/sh\ntest "$1" = --list-gpu-code && printf "%s\\n" {nvcc_codes}\n')
    nvcc.chmod(0o755)
    monkeypatch.setattr(torch._C, "_cuda_getArchFlags", lambda: torch_codes, raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    if requested is not None:
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", requested)
    assert setup.cuda_architectures(nvcc) == expected


@pytest.mark.slow
@pytest.mark.skipif(
    not CUDA_12.exists(),
    reason="needs CUDA 12's toolkit in build/cuda12, which `make test-all` fetches if micromamba is on PATH",
)
@pytest.mark.parametrize("source", sorted(CSRC.rglob("*.cu")), ids=lambda path: str(path.relative_to(CSRC)))
def test_cuda_12_compiles_for_pascal(source, tmp_path):
    # C++17 is what torch 2.10 compiles extensions as.
    flags = [*COMMON_NVCC_FLAGS, *setup.NVCC_FLAGS, "-std=c++17", f"-arch=sm_{setup.OLDEST_GPU}", "--cubin"]
    command = [CUDA_12, *flags, f"-I{CSRC}", f"-I{TORCH / 'include'}", source, "-o", tmp_path / "out.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]
