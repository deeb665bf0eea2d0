"""The emulator itself, on the kernels of probes.cu."""

import os
import subprocess
import sys

import pytest
import torch

from tests import emulator, libraries
from tests.emulator import schedules


def build_probes(name, checks):
    sources = {
        emulator.HERE / "scheduler.cpp": emulator.SCHEDULER_FLAGS,
        emulator.HERE / "probes.cu": emulator.KERNEL_FLAGS + checks,
    }
    return str(libraries.build(libraries.ROOT / "build" / name, sources) / "_cpu_baseline.abi3.so")


@pytest.fixture(scope="module")
def library():
    path = build_probes("probes", [])
    torch.ops.load_library(path)
    return path


@pytest.fixture
def probe(library):
    return lambda *arguments: torch.ops.simt.probe(torch.empty(0), *arguments)


def last_words(library, *arguments, environment=None):
    code = "import torch\n"
    code += f"torch.ops.load_library({library!r}); torch.ops.simt.probe(torch.empty(0), *{arguments})"
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | (environment or {}), capture_output=True, text=True
    )
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("descending", [False, True])
def test_shuffles_votes_and_barriers(probe, monkeypatch, descending):
    schedules.apply(monkeypatch, descending, 1)
    expected = [
        [
            t // 8 * 8 + 3,
            t - 3 if t % 32 >= 3 else t,
            t + 3 if t % 16 < 13 else t,
            sum(range(32) if t < 32 else range(32, 64)),
            11,
            t >= 32,
            13,
            1,
        ]
        for t in range(64)
    ]
    assert probe("primitives", 1, 64).view(64, 8).tolist() == expected


@pytest.mark.parametrize(
    "name, order", [("wide", range(120)), ("narrow", range(40)), ("descending", range(80)[::-1])]
)
def test_schedules_set_the_order_and_the_grid(probe, monkeypatch, name, order):
    schedules.apply(monkeypatch, *schedules.SCHEDULES[name])
    count, *arrivals = probe("arrivals", 3, 40).tolist()
    assert arrivals[:count] == list(order)


def test_every_block_starts_with_poisoned_shared_memory(probe):
    assert probe("stale_read", 8, 64).eq(-1).all()


@pytest.mark.parametrize("blocks, threads", [(1, 1025), (1, 0), (-1, 32)])
def test_launch_limits(probe, blocks, threads):
    with pytest.raises(RuntimeError, match="could not start a CUDA kernel: invalid configuration"):
        probe("arrivals", blocks, threads)
    assert probe("arrivals", 1, 32)[0] == 32


@pytest.mark.parametrize(
    "name, thread", [("skipped_barrier", 32), ("two_barriers", 32), ("skipped_shuffle", 5)]
)
def test_divergence_is_fatal(library, name, thread):
    report = last_words(library, name, 1, 64)
    assert "divergent barrier" in report
    assert f"thread {thread}: " in report


@pytest.mark.slow
def test_the_sanitizer_guards_shared_arrays():
    library = build_probes("probes-sanitized", libraries.SANITIZE)
    report = last_words(library, "shared_overrun", 1, 65, environment=libraries.sanitizer_environment())
    assert "global-buffer-overflow" in report
    assert "0 bytes to the right of" in report or "0 bytes after" in report
