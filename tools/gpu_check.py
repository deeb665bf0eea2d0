"""Everything that needs a GPU, in ten minutes and with no network. Run tools/gpu_stage.py beforehand."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from gpu_stage import BACKBONE, ROOT, WHEELS

WORK = ROOT / "build/gpu-check"
SITE, PEER, LOGS, RUNS = (WORK / name for name in ("site", "peer", "logs", "runs"))
COMMAND = [sys.executable, "-m", "mmrot_ops.cli"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]
DEMO_AP50 = 0.97  # 0.03 under the CPU's

# The benchmark may run out of time, so what a training step spends most on comes first.
FIRST = [
    *["roi-rotated-backward", "roi-rotated-forward", "roi-pyramid", "conv-deformable", "feature-align-1"],
    *["roi-deformable", "roi-rotated-*-100", "conv-oriented", "iou-anchors", "nms-rotated", "focal-loss"],
    *["min-area-polygons", "amp-*", "nhwc-*"],
]


@dataclass
class Stage:
    name: str
    turn: int
    """It starts once the stages of earlier turns have ended. Those of one turn run side by side."""
    deadline: float
    """As a share of the time limit."""
    command: Sequence[str | Path]
    environment: dict[str, str] = field(default_factory=dict)
    least_ap50: float | None = None

    def run(self, end: float, interrupted: threading.Event) -> tuple[str, str]:
        """Return the outcome, and the gist of the log."""
        if not shutil.which(self.command[0]):
            return "not run", f"{self.command[0]} is not on PATH"
        if time.monotonic() >= end or interrupted.is_set():
            return "not run", "no time was left"
        log = LOGS / f"{self.name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env=os.environ | self.environment,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        while process.poll() is None and time.monotonic() < end and not interrupted.wait(0.2):
            pass
        outcome = {None: "out of time", 0: "passed"}.get(process.poll(), "failed")
        if outcome == "out of time":
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        text = log.read_text(errors="replace")
        if self.least_ap50 is not None and outcome != "failed":
            scores = re.findall(r"\bAP50: (\d\.\d+)", text)
            if outcome == "passed" and not (scores and float(scores[-1]) >= self.least_ap50):
                outcome = "failed"
            return outcome, f"AP50 {scores[-1]}" if scores else "it logged no AP50"
        return outcome, ["", *text.strip().splitlines()][-1][:160].replace("|", "/")


def plan(device: str, out: Path, data: Path | None) -> list[Stage]:
    def training(name: str, config: str, *options: str | Path, least_ap50: float = DEMO_AP50) -> Stage:
        command = [*COMMAND, "train", config, "--work-dir", RUNS / name, *options]
        return Stage(name, 1, 0.5, command, least_ap50=least_ap50)

    def sanitizing(tool: str) -> Stage:
        sanitizer = [
            "compute-sanitizer",
            f"--tool={tool}",
            "--error-exitcode=1",
            "--kernel-name",
            "kns=mmrot",
        ]
        values = ["tests/ops/test_table.py::test_values_and_gradients", "-k", f"{device} and float32"]
        # Torch's cache hands out parts of large blocks, which would hide an overrun.
        return Stage(tool, 4, 1, [*sanitizer, *PYTEST, *values], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    # The CPU library only gives the tests something to compare with, so one level will do.
    level = {"AVX2": "avx2", "AVX512": "avx512"}.get(torch.backends.cpu.get_cpu_capability(), "baseline")
    build = [sys.executable, "setup.py", "build_ext", "--inplace"]
    tests = [*PYTEST, "-k", device, f"--numprocesses={max(1, (os.cpu_count() or 1) // 4)}"]
    # By file, so that the tests that fill the card run one at a time.
    rest = ["--dist=loadfile", "--ignore=tests/ops/test_table.py", "tests/ops", "tests/bridge"]
    pretrained = ["--cfg-options", f"model.backbone.init_cfg.checkpoint={BACKBONE}"]
    benchmark: list[str | Path] = [
        *COMMAND,
        "benchmark",
        "--device",
        device,
        "--peer-path",
        PEER,
        "--out",
        out,
    ]
    if device == "cuda":
        # Comparing the gigabytes of the tenfold sizes on the host would take most of the time.
        ops, steps = (
            ["--only", *FIRST, "*", "--skip", "*-x10*", "--patience=60"],
            ["--rounds=10", "--patience=60"],
        )
    else:
        ops, steps = ["--only", "*-small"], ["--size=128", "--objects=5", "--rounds=1", "--threads=1"]
    return [
        Stage("build", 0, 1, build, {"MMROT_OPS_CPU_LEVELS": level}),
        # Only the timings need it, so it is of the second turn, though it starts at once.
        Stage("build-mmcv", 1, 0.6, [sys.executable, "-m", "tools.mmcv_peer", PEER]),
        Stage("doctor", 1, 0.5, [*COMMAND, "doctor"]),
        Stage("table", 1, 0.5, [*tests, "tests/ops/test_table.py"]),
        Stage("tests", 1, 0.5, [*tests, *rest, "tests/native/test_cuda_library.py"]),
        Stage("models", 1, 0.5, [*tests, "tests/models/fused/test_cuda.py", "tests/zoo/test_cuda.py"]),
        training("demo", "demo"),
        training("demo-amp", "demo", "--amp"),
        *(
            training(config, config, "--data", data, *pretrained, least_ap50=0)
            for config in ("quickstart", "quickstart_s2anet")
            if data
        ),
        Stage("ops", 2, 0.75, [*benchmark, *ops]),
        Stage("steps", 3, 0.9, [*benchmark, "--steps", "--amp", *steps]),
        *map(sanitizing, ["memcheck", "racecheck", "synccheck"]),
    ]


def run_all(stages: Sequence[Stage], seconds: float, side_by_side: bool, title: str, out: Path) -> bool:
    """Run the stages within `seconds`, and rewrite the report as each ends. Return whether all passed."""
    start, interrupted, writing = time.monotonic(), threading.Event(), threading.Lock()
    # Where the last stages are left out, their time goes to the others.
    whole = max((stage.deadline for stage in stages if stage.turn), default=1)
    lines = [f"# {title}", "", "| stage | outcome | s | last line |", "| --- | --- | --- | --- |"]
    print("\n".join(lines), flush=True)

    def run(stage: Stage, earlier: dict[str, Future[str]]) -> str:
        outcomes = {name: future.result() for name, future in earlier.items()}
        began = time.monotonic()
        if outcomes.get("build", "passed") == "passed":
            outcome, gist = stage.run(start + seconds * min(1, stage.deadline / whole), interrupted)
        else:
            outcome, gist = "not run", "it needs the build"
        with writing:
            lines.append(f"| {stage.name} | {outcome} | {time.monotonic() - began:.0f} | {gist} |")
            print(lines[-1], flush=True)
            (out / "report.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
            shutil.make_archive(str(out / "logs"), "zip", LOGS)
        return outcome

    futures: dict[str, Future[str]] = {}
    with ThreadPoolExecutor(len(stages) if side_by_side else 1) as pool:
        try:
            for stage in stages:
                awaited = [s.name for s in stages if s.turn < stage.turn and stage.name != "build-mmcv"]
                futures[stage.name] = pool.submit(run, stage, {name: futures[name] for name in awaited})
            return {future.result() for future in futures.values()} == {"passed"}
        finally:
            interrupted.set()  # The stages have sessions of their own, which Ctrl-C does not reach.


def install_wheels() -> None:
    """Into a folder of our own, and only once, or mmcv's sources would be compiled again on every run."""
    wheels, record = sorted(WHEELS.glob("*.whl")), SITE / "wheels.txt"
    names = "\n".join([sys.version, *(wheel.name for wheel in wheels)])
    if not (record.exists() and record.read_text() == names):
        shutil.rmtree(SITE, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
        if subprocess.run([*pip, "--target", SITE, *wheels]).returncode:
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            sys.exit(
                f"pip cannot install {WHEELS}. Was it staged with `tools/gpu_stage.py --python {python}`?"
            )
        record.write_text(names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "work_dirs/gpu-check", metavar="DIR")
    add("--data", type=Path, metavar="DIR", help="also train quickstart and quickstart_s2anet on this folder")
    add("--only", nargs="+", metavar="STAGE", help="the stages to run, such as: build build-mmcv ops")
    add("--minutes", type=float, help="the time limit (default: 9.5; a rehearsal has none)")
    add("--rehearse", action="store_true", help="with no GPU: run it all on the CPU, with small timings")
    options = parser.parse_args()
    device, out = "cpu" if options.rehearse else "cuda", options.out.resolve()
    stages = plan(device, out, options.data and options.data.resolve())
    names = [stage.name for stage in stages]
    if unknown := set(options.only or ()) - set(names):
        parser.error(f"no stage is named {', '.join(sorted(unknown))}. There are: {' '.join(names)}")
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data}: no such folder")
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error("torch sees no GPU. To try all the rest, add --rehearse")
    if not (BACKBONE.exists() and WHEELS.is_dir()):
        parser.error(
            f"{WHEELS.parent} is missing. Run tools/gpu_stage.py where there is a network, and copy it"
        )

    began = time.monotonic()
    install_wheels()
    for folder in (LOGS, RUNS):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    out.mkdir(parents=True, exist_ok=True)
    if not options.only:  # Old figures must not pass for this run's.
        for name in ("speed.md", "speed.csv"):
            (out / name).unlink(missing_ok=True)
    path = os.pathsep.join(filter(None, [str(ROOT), str(SITE), os.environ.get("PYTHONPATH")]))
    os.environ.update(PYTHONPATH=path, PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1")
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # for ninja
    os.environ.setdefault("OMP_NUM_THREADS", "2")  # Many stages share the cores.
    # An image often sets a long list, which would take the whole time to compile.
    os.environ["TORCH_CUDA_ARCH_LIST"] = "native"
    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    machine = "a rehearsal on the CPU" if options.rehearse else torch.cuda.get_device_name()
    minutes = options.minutes or (float("inf") if options.rehearse else 9.5)
    passed = run_all(
        [stage for stage in stages if stage.name in (options.only or names)],
        60 * minutes - (time.monotonic() - began),
        not options.rehearse,
        f"GPU check: {machine}, torch {torch.__version__}",
        out,
    )
    print(f"\n{out} holds this report, the timings (speed.md, speed.csv) and the logs.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
