"""The command line."""

import argparse
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import torch

from ..errors import InputError
from . import counts, peers, report, steps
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
    add("--counts", action="store_true", help="count detectors' operators and waits, stock and fused")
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
        help="gets speed.csv and speed.md",
    )
    add("--readme", type=Path, metavar="FILE", help="a page that gets a shorter table too")
    add("--rewrite", action="store_true", help="time nothing, and write the tables again from speed.csv")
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


def _results(options: argparse.Namespace, names: Sequence[str], race: Race) -> Iterator[Result]:
    if not options.steps:
        return (race.run(WORKLOADS[name], not options.no_peers) for name in names)
    if not race.places["our config"].call(peers.is_installed, "mmrotate"):
        sys.exit(
            f"--steps needs mmrotate in {options.peer}. Install the `mmrotate` extra of mmrot_ops there."
        )
    scene = steps.Scene(options.size, options.objects)
    jobs = [steps.TRAINING, steps.PREDICTION] + [steps.AMP] * options.amp
    return (steps.compare(name, job, scene, race) for name in names for job in jobs)


def _write_pages(options: argparse.Namespace) -> None:
    rows = report.read(options.out / "speed.csv")
    text = report.summary(rows, report.ON_THE_PAGE) or "The figures are in [speed.csv](speed.csv)."
    report.write_section(options.out / "speed.md", text)
    if options.readme:
        report.write_section(options.readme, report.summary(rows, report.IN_README))


def _time(options: argparse.Namespace, names: Sequence[str], race: Race) -> list[Entry]:
    """Each result is written as it comes, so a run that is cut short keeps those that it has."""
    ours = race.places["our config" if options.steps else "ours"]
    machine, peer, entries = ours.call(report.machine, race.device, race.threads), "", []
    machine = f"{'Detectors' if options.steps else 'Ops'}: {machine}"
    print(report.HEADING.replace("best rival", "peer"))
    for result in _results(options, names, race):
        entries += result.entries()
        _log_failures(result.name, result.entries())
        if not peer and any(entry.seconds and entry.place == "mmcv" for entry in result.entries()):
            peer = f"; {race.places['mmcv'].call(peers.versions)}"
        rows = report.rows(result, race.device, machine + peer, race.patience)
        print(
            "\n".join(report.line(row) for row in [r for r in rows if r["peer_ms"]] or rows[:1]), flush=True
        )
        report.update(options.out / "speed.csv", rows)
        _write_pages(options)
    return entries


def _count(names: Sequence[str]) -> None:
    if not find_spec("mmrotate"):
        sys.exit("--counts needs mmrotate. Install the `mmrotate` extra of mmrot_ops.")
    print(f"{counts.TITLE}\n\n| {' | '.join(counts.HEADING)} |\n|{' --- |' * len(counts.HEADING)}")
    for name in names:
        print(f"| {' | '.join(counts.row(name))} |", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if our code failed or a peer disagreed. Peers' errors are only shown."""
    parser = _parser()
    options = parser.parse_args(argv)
    titles = {name: w.title for name, w in WORKLOADS.items() if options.device in w.devices}
    if options.steps or options.counts:
        detectors = counts.DETECTORS if options.counts else steps.DETECTORS
        titles = {name: detector.title for name, detector in detectors.items()}
    for pattern in options.only:
        if not _matching(titles, [pattern]):
            parser.error(f"no workload matches {pattern!r}; --list names them")
    names = [name for name in _matching(titles, options.only) if name not in _matching(titles, options.skip)]
    if options.list:
        print("\n".join(f"{name:28} {titles[name]}" for name in names))
        return 0
    try:
        earlier = report.read(options.out / "speed.csv")
    except InputError as error:
        parser.error(str(error))
    if options.rewrite:
        if not earlier:
            parser.error(f"--rewrite needs figures in {options.out / 'speed.csv'}")
        _write_pages(options)
        return 0
    if options.counts:
        _count(names)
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
        entries = _time(options, names, race)
    failed = [entry for entry in entries if entry.failure]
    ours = [e for e in failed if e.place not in ("mmcv", "others") or isinstance(e.failure, Disagreement)]
    timed, absent = sum(bool(e.seconds) for e in entries), sum(bool(e.absence) for e in entries)
    for absence in sorted(
        {f"Left out: {entry.key} ({entry.absence})." for entry in entries if entry.absence}
    ):
        print(absence)
    print(f"{timed} timed, {len(failed)} failed, {absent} absent. Wrote {options.out / 'speed.csv'}")
    return int(bool(ours))
