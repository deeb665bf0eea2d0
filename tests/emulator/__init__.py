"""Runs the real CUDA sources on the CPU: see docs/cuda.md."""

from pathlib import Path

from tests import libraries

HERE = Path(__file__).resolve().parent
# CUDA code casts pointers to vector types freely.
KERNEL_FLAGS = [f"-I{HERE}", "-include", "cuda_runtime.h", "-fno-strict-aliasing"]
SCHEDULER_FLAGS = ["-O2", "-fcf-protection=none"]  # A shadow stack would forbid its jumps.


def build(ops=(), sanitize=False, csrc=libraries.CSRC, into=None):
    """Build the named folders of csrc/ops, or all. A folder with no .cu file gives its C++."""
    checks = libraries.SANITIZE if sanitize else []
    sources = {HERE / "scheduler.cpp": SCHEDULER_FLAGS, csrc / "common/build_info.cpp": []}
    folders = [csrc / "ops" / name for name in ops] or sorted((csrc / "ops").iterdir())
    if any('"sampling/cuda.cuh"' in path.read_text() for folder in folders for path in folder.glob("*.cu")):
        folders.append(csrc / "sampling")
    if "training_targets" in ops:
        folders.append(csrc / "ops/max_iou_assign")
    for folder in folders:
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} is not a folder")
        kernels = dict.fromkeys(sorted(folder.glob("*.cu")), KERNEL_FLAGS + checks)
        sources |= kernels or dict.fromkeys(sorted(folder.glob("*.cpp")), checks)
    into = into or libraries.ROOT / "build" / ("emulator-sanitized" if sanitize else "emulator")
    return libraries.build(into, sources, csrc)


def run_pytest(library, arguments, sanitize=False, **options):
    environment = {"MMROT_OPS_LIBRARY_DIR": str(library), "MMROT_OPS_EMULATED": "1"}
    # glibc then fills new memory with 0x7f, so an output that a kernel leaves unwritten reads 3e38.
    environment |= libraries.sanitizer_environment() if sanitize else {"MALLOC_PERTURB_": "128"}
    return libraries.run_pytest(["-p", "tests.emulator.schedules", *arguments], environment, **options)
