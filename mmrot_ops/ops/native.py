"""Finds and loads the compiled libraries."""

import os
from pathlib import Path

import torch

CPU_LEVELS = ("baseline", "avx2", "avx512")
REBUILD = "run `pip install --no-build-isolation --force-reinstall --no-deps .` in the mmrot_ops source"

# The tests point this at their sanitizer and emulator builds.
_FOLDER = Path(os.environ.get("MMROT_OPS_LIBRARY_DIR") or Path(__file__).parents[1])


def _path(name: str) -> Path:
    return _FOLDER / f"_{name}.abi3.so"


def usable_cpu_levels() -> list[str]:
    """The levels that were built and that torch uses on this processor, slowest first."""
    best = {"AVX2": 1, "AVX512": 2}.get(torch.backends.cpu.get_cpu_capability(), 0)
    return [level for level in CPU_LEVELS[: best + 1] if _path(f"cpu_{level}").exists()]


def _load_cpu() -> str:
    levels = usable_cpu_levels()
    if not levels:
        raise ImportError(f"{_FOLDER} has no compiled library for this processor. To build one, {REBUILD}.")
    torch.ops.load_library(str(_path(f"cpu_{levels[-1]}")))
    return levels[-1]


def _load_cuda() -> str | None:
    if torch.version.cuda is None:
        return "this build of torch has no CUDA"
    if not _path("cuda").exists():
        return "mmrot_ops was built without its CUDA library"
    try:
        torch.ops.load_library(str(_path("cuda")))
    except OSError as error:  # Built for another major version of CUDA. The CPU kernels still serve.
        return f"the CUDA library of mmrot_ops does not load ({error.__cause__ or error})"
    return None


CPU_LEVEL = _load_cpu()
CUDA_PROBLEM = _load_cuda()
"""Why there are no CUDA kernels, or None if there are."""
