"""The command line."""

import argparse
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from . import peers, report, steps
from .catalogue import WORKLOADS
from .interpreter import Interpreter
from .race import Race, Result


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mmrot-ops benchmark", description="Time the ops beside their peers.")
    add = parser.add_argument
    add("--steps", action="store_true", help="time whole detectors instead of ops")
    add("--only", nargs="+", default=["*"], metavar="PATTERN", help="workloads by name, such as 'nms-*'")
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="workloads to leave out, such as '*-x10*'")
    add("--list", action="store_true", help="name the workloads and stop")
    add("--peer", default=sys.executable, metavar="PYTHON", help="an interpreter with a compiled mmcv")
    add("--peer-path", type=Path, metavar="DIR", help="a folder to put first on that interpreter's path")
    add("--no-peers", action="store_true", help="time only our ops and their floors")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=_positive, default=2)
    add("--rounds", type=_positive, default=7, help="turns of each contender, of which the best counts")
    add(
        "--out",
        type=Path,
        default=Path("work_dirs/benchmark"),
        metavar="DIR",
        help="gets speed.md and images/",
    )
    add = parser.add_argument_group("with --steps").add_argument
    add("--size", type=_positive, default=1024, help="the side of the image")
    add("--objects", type=_positive, default=500)
    add("--patience", type=_positive, default=120, metavar="SECONDS", help="when to give up on one step")
    return parser


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _peer_interpreter(options: argparse.Namespace) -> Interpreter:
    return Interpreter(options.peer, [options.peer_path] if options.peer_path else [])


def _describe(options: argparse.Namespace, mmcv: Interpreter, results: Sequence[Result]) -> str:
    machine = report.machine(options.device, options.threads)
    if any(entry.seconds and entry.peer.needs_mmcv for result in results for entry in result.peers):
        machine += f"; {mmcv.call(peers.versions)}"
    return machine


def _time_ops(options: argparse.Namespace, names: Sequence[str]) -> int:
    device = options.device
    results: list[Result] = []
    print(report.markdown_table([report.heading(device)]))
    with closing(_peer_interpreter(options)) as mmcv:
        race = Race(device, options.threads, options.rounds, mmcv)
        for name in names:
            results.append(race.run(WORKLOADS[name], not options.no_peers))
            for row in report.rows(results[-1], results, device):
                print(report.markdown_row(row), flush=True)
            for entry in results[-1].peers:
                if entry.seconds is None:
                    print(f"{name}, {entry.peer.name}: {entry.absence or entry.failure}", file=sys.stderr)
        machine = _describe(options, mmcv, results)

    parts, image = [f"{machine}.", report.tables(results, device)], f"images/speed-{device}.svg"
    try:
        if report.chart(results, device, machine, options.out / image):
            parts.insert(1, f"![Speed-ups over the peers]({image})")
    except ImportError as error:
        print(f"No chart: {error}", file=sys.stderr)
    report.write_section(options.out / "speed.md", device, "\n\n".join(parts))
    return int(any(entry.failure for result in results for entry in result.peers))


def _time_steps(options: argparse.Namespace, names: Sequence[str]) -> int:
    scene = steps.Scene(options.size, options.objects, options.device, options.threads)
    with closing(_peer_interpreter(options)) as interpreter:
        if not interpreter.call(find_spec, "mmrotate"):
            sys.exit(
                f"--steps needs mmrotate in {options.peer}. Install the `mmrotate` extra of mmrot_ops there."
            )
        machine = interpreter.call(report.machine, options.device, options.threads)
    table = [steps.HEADING]
    print(report.markdown_table(table))
    for name in names:
        rows = steps.compare(
            name, scene, partial(_peer_interpreter, options), options.rounds, options.patience
        )
        print("\n".join(map(report.markdown_row, rows)), flush=True)
        table += rows
    text = (
        f"{machine}. One {scene.size}² image with {scene.objects} objects.\n\n{report.markdown_table(table)}"
    )
    report.write_section(options.out / "speed.md", f"{options.device} steps", text)
    return int(steps.DISAGREE in text)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a peer failed or disagreed with us. A missed target is only reported."""
    parser = _parser()
    options = parser.parse_args(argv)
    titles = {name: w.title for name, w in WORKLOADS.items() if options.device in w.devices}
    if options.steps:
        titles = {name: detector.title for name, detector in steps.DETECTORS.items()}
    for pattern in options.only:
        if not _matching(titles, [pattern]):
            parser.error(f"no workload matches {pattern!r}; --list names them")
    names = [name for name in _matching(titles, options.only) if name not in _matching(titles, options.skip)]
    if options.list:
        print("\n".join(f"{name:28} {titles[name]}" for name in names))
        return 0
    if not shutil.which(options.peer):
        parser.error(f"--peer must name a Python interpreter, got {options.peer}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda, but torch sees no GPU")
    status = (_time_steps if options.steps else _time_ops)(options, names)
    print(f"Wrote {options.out / 'speed.md'}")
    return status
