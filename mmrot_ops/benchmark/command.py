"""The command line."""

import argparse
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import torch

from . import peers, report, steps
from .agreement import Disagreement
from .catalogue import WORKLOADS
from .interpreter import Interpreter
from .race import Entry, Race, Result


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("mmrot-ops benchmark", description="Time the ops beside their peers.")
    add = parser.add_argument
    add("--steps", action="store_true", help="time whole detectors instead of ops")
    add(
        "--only",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="workloads, in this order, such as 'nms-*'",
    )
    add("--skip", nargs="+", default=[], metavar="PATTERN", help="workloads to leave out, such as '*-x10*'")
    add("--list", action="store_true", help="name the workloads and stop")
    add("--peer", default=sys.executable, metavar="PYTHON", help="an interpreter with a compiled mmcv")
    add("--peer-path", type=Path, metavar="DIR", help="a folder to put first on that interpreter's path")
    add("--no-peers", action="store_true", help="time only our ops and their floors")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=_positive, default=2)
    add("--rounds", type=_positive, default=7, help="turns of each contender, of which the best counts")
    add("--patience", type=_positive, default=120, metavar="SECONDS", help="when to give up on a contender")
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
    add("--amp", action="store_true", help="also time a training step in mixed precision")
    return parser


def _matching(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    return list({name: None for pattern in patterns for name in names if fnmatchcase(name, pattern)})


def _log_failures(name: str, entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.failure:
            print(f"{name}, {entry.key} ({entry.place}): {entry.failure}", file=sys.stderr, flush=True)


def _time_ops(options: argparse.Namespace, names: Sequence[str], race: Race) -> list[Entry]:
    device, page, image = options.device, options.out / "speed.md", f"images/speed-{options.device}.svg"
    results: list[Result] = []
    machine, peer = report.machine(device, options.threads), ""
    print(report.markdown_table([report.heading(device)]))
    for name in names:
        results.append(result := race.run(WORKLOADS[name], not options.no_peers))
        print("\n".join(map(report.markdown_row, report.rows(result, results, device))), flush=True)
        _log_failures(name, result.entries())
        if not peer and any(entry.seconds and entry.place == "mmcv" for entry in result.entries()):
            peer = f"; {race.places['mmcv'].call(peers.versions)}"
        report.write_section(page, device, f"{machine}{peer}.\n\n{report.tables(results, device)}")
    try:
        if report.chart(results, device, machine + peer, options.out / image):
            parts = (
                f"{machine}{peer}.",
                f"![Speed-ups over the peers]({image})",
                report.tables(results, device),
            )
            report.write_section(page, device, "\n\n".join(parts))
    except ImportError as error:
        print(f"No chart: {error}", file=sys.stderr)
    return [entry for result in results for entry in result.entries()]


def _time_steps(options: argparse.Namespace, names: Sequence[str], race: Race) -> list[Entry]:
    scene, interpreter = steps.Scene(options.size, options.objects), race.places["our config"]
    if not interpreter.call(find_spec, "mmrotate"):
        sys.exit(
            f"--steps needs mmrotate in {options.peer}. Install the `mmrotate` extra of mmrot_ops there."
        )
    machine = interpreter.call(report.machine, options.device, options.threads)
    title = f"{machine}. One {scene.size}² image with {scene.objects} objects."
    table, named = [steps.HEADING], []
    print(report.markdown_table(table))
    for name in names:
        for job in [steps.TRAINING, steps.PREDICTION] + [steps.AMP] * options.amp:
            row, entries = steps.compare(name, job, scene, race)
            print(report.markdown_row(row), flush=True)
            _log_failures(name, entries)
            table.append(row)
            named += [(f"{name}, {job}", entry) for entry in entries]
            text = f"{title}\n\n{report.markdown_table(table)}\n\n{report.notes(named)}".strip()
            report.write_section(options.out / "speed.md", f"{options.device} steps", text)
    return [entry for _, entry in named]


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if our code failed or a peer disagreed. Peers' errors and missed targets are only shown."""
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
    path = [options.peer_path] if options.peer_path else []
    places = {name: Interpreter(options.peer, path) for name in steps.WAYS}
    places |= {name: Interpreter(sys.executable) for name in ("ours", "others")}
    with ExitStack() as stack:
        for interpreter in places.values():
            stack.enter_context(closing(interpreter))
        race = Race(options.device, options.threads, options.rounds, options.patience, places)
        entries = (_time_steps if options.steps else _time_ops)(options, names, race)
    failed = [entry for entry in entries if entry.failure]
    ours = [e for e in failed if e.place not in ("mmcv", "others") or isinstance(e.failure, Disagreement)]
    timed, absent = sum(bool(e.seconds) for e in entries), sum(bool(e.absence) for e in entries)
    print(f"{timed} timed, {len(failed)} failed, {absent} absent. Wrote {options.out / 'speed.md'}")
    return int(bool(ours))
