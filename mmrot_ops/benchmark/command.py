"""The command line."""

import argparse
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from . import peers, report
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
    return parser


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _describe(options: argparse.Namespace, mmcv: Interpreter, results: Sequence[Result]) -> str:
    machine = report.machine(options.device, options.threads)
    if any(entry.seconds and entry.peer.needs_mmcv for result in results for entry in result.peers):
        machine += f"; {mmcv.call(peers.versions)}"
    return machine


def _time_ops(options: argparse.Namespace, names: Sequence[str]) -> int:
    device = options.device
    results: list[Result] = []
    print(report.markdown_table([report.heading(device)]))
    with closing(Interpreter(options.peer, [options.peer_path] if options.peer_path else [])) as mmcv:
        race = Race(device, options.threads, options.rounds, mmcv)
        for name in names:
            results.append(race.run(WORKLOADS[name], not options.no_peers))
            for row in report.rows(results[-1], results, device):
                print(f"| {' | '.join(row)} |", flush=True)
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


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a peer failed or disagreed with us. A missed target is only reported."""
    parser = _parser()
    options = parser.parse_args(argv)
    titles = {name: w.title for name, w in WORKLOADS.items() if options.device in w.devices}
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
    status = _time_ops(options, names)
    print(f"Wrote {options.out / 'speed.md'}")
    return status
