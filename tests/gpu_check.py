"""Everything that needs a GPU, within ten minutes. It needs torch, pytest, ninja and the CUDA toolkit."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch

from tests.libraries import ROOT

PEER = ROOT / "build/peer"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]


@dataclass
class Stage:
    name: str
    command: list
    environment: dict = field(default_factory=dict)
    missing: str | None = None

    def run(self, out, limit):
        """Return the outcome, the seconds taken and the last line printed."""
        if self.missing:
            return "not run", 0, self.missing
        start, log = time.monotonic(), out / "logs" / f"{self.name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | self.environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            outcome = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            outcome = "out of time"
        last = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
        return outcome, time.monotonic() - start, last[:120].replace("|", "/")


def builds():
    # The CPU library only gives the tests something to compare with, so one level will do.
    level = {"AVX2": "avx2", "AVX512": "avx512"}.get(torch.backends.cpu.get_cpu_capability(), "baseline")
    unstaged = (
        None if (PEER / "csrc").is_dir() else "run `make gpu-stage` first, where mmcv-lite is installed"
    )
    return [
        Stage(
            "build", [sys.executable, "setup.py", "build_ext", "--inplace"], {"MMROT_OPS_CPU_LEVELS": level}
        ),
        Stage("build-mmcv", [sys.executable, "-m", "tests.mmcv_cuda", "build", PEER], missing=unstaged),
    ]


def checks(device):
    values = [*PYTEST, "tests/ops/test_table.py::test_values_and_gradients", "-k", f"{device} and float32"]
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--kernel-name", "kns=mmrot"]
    absent = None if shutil.which(sanitizer[0]) else "compute-sanitizer is not on PATH"
    # Torch's cache hands out parts of large blocks, which would hide an overrun.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    ours = ["tests/ops", "--ignore=tests/ops/test_table.py", "tests/native/test_cuda_library.py"]
    return [
        Stage("table", [*PYTEST, "tests/ops/test_table.py", "-k", device]),
        Stage("tests", [*PYTEST, *ours, "-k", device]),
        *(
            Stage(tool, [*sanitizer, f"--tool={tool}", *values], uncached, absent)
            for tool in ("memcheck", "racecheck", "synccheck")
        ),
    ]


def benchmark(device, out):
    command = [sys.executable, "-m", "tools.benchmark", "--device", device, "--out", out]
    if device == "cpu":
        return [Stage("benchmark", [*command, "--only", "*-small"])]
    # Comparing gigabytes of results on the host would take most of the time.
    return [
        Stage(
            "benchmark", [*command, "--peer-path", PEER, "--skip", "roi-*-x10", "feature-*-x10", "conv-*-x10"]
        )
    ]


def main():
    parser = argparse.ArgumentParser("make gpu-check", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "work_dirs/gpu-check", metavar="DIR")
    parser.add_argument(
        "--rehearse", action="store_true", help="with no GPU: build, then run on the CPU, untimed"
    )
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error(
            "torch sees no GPU. To try all the rest, add --rehearse (make gpu-check ARGS=--rehearse)"
        )
    device, out = "cpu" if options.rehearse else "cuda", options.out.resolve()
    (out / "logs").mkdir(parents=True, exist_ok=True)
    (out / "speed.md").unlink(missing_ok=True)
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # for ninja
    if options.rehearse:
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "7.5")

    title = "a rehearsal on the CPU" if options.rehearse else torch.cuda.get_device_name()
    lines = [f"# GPU check: {title}, torch {torch.__version__}", "", "| stage | outcome | s | last line |"]
    lines.append("| --- | --- | --- | --- |")
    print("\n".join(lines), flush=True)
    start, outcomes = time.monotonic(), {}
    # The stages of a group run side by side, and must end by its deadline in seconds.
    for stages, deadline in [(builds(), 240), (checks(device), 400), (benchmark(device, out), 570)]:
        limit = None if options.rehearse else start + deadline - time.monotonic()
        with ThreadPoolExecutor(1 if options.rehearse else len(stages)) as pool:
            running = [pool.submit(stage.run, out, limit) for stage in stages]
            for stage, future in zip(stages, running, strict=True):
                outcomes[stage.name], seconds, last = future.result()
                lines.append(f"| {stage.name} | {outcomes[stage.name]} | {seconds:.0f} | {last} |")
                print(lines[-1], flush=True)
        if outcomes["build"] != "passed":
            break
    if (out / "speed.md").exists():
        lines += ["", (out / "speed.md").read_text(encoding="utf-8")]
    (out / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    shutil.make_archive(str(out / "logs"), "zip", out / "logs")
    shutil.rmtree(out / "logs")
    print(f"Wrote {out / 'report.md'} and {out / 'logs.zip'}")
    return int(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
