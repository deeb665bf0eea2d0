"""Time and peak memory of a call, on either device."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_CLEAR_PEAK = Path("/proc/self/clear_refs")


def seconds(call: Callable[[], Any], device: str, repeats: int = 1) -> float:
    """The mean time of `repeats` calls in a row."""
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def watch_memory(device: str) -> Callable[[], int] | None:
    """Return a function that gives the most bytes held since now, or None where the system cannot tell."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - before
    libc = ctypes.CDLL(None)
    if not (_CLEAR_PEAK.exists() and hasattr(libc, "malloc_trim")):
        return None
    libc.malloc_trim(0)  # Memory that is free but resident would be reused unseen.
    _CLEAR_PEAK.write_text("5")
    before = _resident_bytes("VmRSS")
    return lambda: _resident_bytes("VmHWM") - before
