"""Results as Markdown and as a chart."""

import math
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from .. import __version__
from ..ops import _native
from .race import PeerResult, Result


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else number(1000 * seconds)


def megabytes(count: float | None) -> str:
    return "" if count is None else f"{count / 1e6:,.0f}"


def markdown_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = rows
    return "\n".join(map(markdown_row, [heading, ["---"] * len(heading), *body]))


def machine(device: str, threads: int) -> str:
    software = f"mmrot_ops {__version__} on torch {torch.__version__}"
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}; {software}"
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    processor = names[0] if names else platform.machine()
    return (
        f"{processor}, {threads} threads on {os.cpu_count()} logical cores; {software}, {_native.CPU_LEVEL}"
    )


def _verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def _own_targets(result: Result, times: dict[str, float]) -> list[str]:
    verdicts = []
    limit, at_most = result.workload.memory_limit, result.workload.at_most
    if limit and result.extra_bytes is not None:
        verdicts.append(_verdict(f"under {megabytes(limit)} MB", result.extra_bytes < limit))
    if at_most and at_most[1] in times:
        growth = result.seconds / times[at_most[1]]
        verdicts.append(
            _verdict(f"{number(growth)}× `{at_most[1]}`, at most {at_most[0]:g}×", growth <= at_most[0])
        )
    return verdicts


def _peer_cells(result: Result, entry: PeerResult, device: str) -> list[str]:
    """The peer, its time, its memory, the ratio and the verdict."""
    peer = entry.peer
    if entry.seconds is None:
        return [peer.name, "", "", "", "**failed**"]
    ratio, target = entry.seconds / result.seconds, peer.target(device)
    sliced = device == "cpu" and peer.cpu_slice > 1
    notes = [f"timed on 1/{peer.cpu_slice}"] * sliced + [f"{entry.excused:,} excused"] * bool(entry.excused)
    wanted = "" if target is None else f"{target:g}×" if target >= 1 else f"within {1 / target:g}×"
    return [
        f"{peer.name} ({', '.join(notes)})" if notes else peer.name,
        "≈ " * sliced + milliseconds(entry.seconds),
        "" if sliced else megabytes(entry.extra_bytes),
        f"**{'≈ ' * sliced}{number(ratio)}×**",
        "" if target is None else _verdict(wanted, ratio >= target),
    ]


def rows(result: Result, earlier: Iterable[Result], device: str) -> list[list[str]]:
    """A row for each peer that is present. Our own figures stand in the first."""
    own = [
        f"{result.workload.title} (`{result.workload.name}`)",
        milliseconds(result.seconds),
        number(result.moved_bytes / result.seconds / 1e9)
        if device == "cuda"
        else milliseconds(result.one_thread_seconds),
        milliseconds(result.floor_seconds),
        megabytes(result.extra_bytes),
    ]
    peers = [_peer_cells(result, entry, device) for entry in result.peers if not entry.absence] or [[""] * 5]
    verdicts = _own_targets(result, {other.workload.name: other.seconds for other in earlier})
    peers[0][-1] = "; ".join(filter(None, [peers[0][-1], *verdicts]))
    return [(own if i == 0 else [""] * len(own)) + cells for i, cells in enumerate(peers)]


def heading(device: str) -> list[str]:
    second = "GB/s" if device == "cuda" else "1 thread, ms"
    return [
        "workload",
        "ours, ms",
        second,
        "floor, ms",
        "extra MB",
        "peer",
        "peer, ms",
        "peer's MB",
        "ratio",
        "target",
    ]


def tables(results: Sequence[Result], device: str) -> str:
    groups: dict[str, list[list[str]]] = {"Usual sizes": [], "Large sizes": [], "Small calls": []}
    for result in results:
        name = result.workload.name
        group = (
            "Small calls" if name.endswith("-small") else "Large sizes" if "-x10" in name else "Usual sizes"
        )
        groups[group] += rows(result, results, device)
    parts = [
        f"### {title}\n\n{markdown_table([heading(device), *body])}" for title, body in groups.items() if body
    ]
    entries = [(result.workload.name, entry) for result in results for entry in result.peers]
    notes = sorted({f"- Left out: {e.peer.name} ({e.absence})." for _, e in entries if e.absence})
    notes += [
        f"- Failed: {e.peer.name} on `{name}` ({e.failure.strip().splitlines()[-1]})."
        for name, e in entries
        if e.failure
    ]
    return "\n\n".join([*parts, "\n".join(notes)]).strip()


def chart(results: Sequence[Result], device: str, caption: str, path: Path) -> bool:
    """Draw each ratio that has a target above 1. Return whether there was any."""
    bars = [
        (
            f"{result.workload.title}\nagainst {_peer_cells(result, entry, device)[0]}",
            entry.seconds / result.seconds,
            target,
        )
        for result in results
        for entry in result.peers
        if entry.seconds and (target := entry.peer.target(device)) and target > 1
    ]
    if not bars:
        return False
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    labels, ratios, targets = zip(*reversed(bars), strict=True)
    figure = Figure(figsize=(10, 1.1 + 0.42 * len(bars)), layout="constrained")
    axes = figure.subplots()
    axes.barh(labels, ratios, height=0.6, color="#2a78c2", log=True)
    axes.scatter(targets, labels, marker="|", s=260, color="black", label="target", zorder=3)
    for place, (ratio, target) in enumerate(zip(ratios, targets, strict=True)):
        axes.text(max(ratio, target) * 1.08, place, f"{number(ratio)}×", va="center", weight="bold")
    axes.set(
        xlim=(min(1, 0.8 * min(ratios)), 3 * max(*ratios, *targets)),
        ylim=(-0.6, len(bars) - 0.4),
        xlabel="times as fast",
    )
    axes.xaxis.set_major_formatter("{x:,g}×")
    axes.tick_params(axis="y", labelsize=8.5, length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.suptitle(caption, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "mmrot_ops"}):
        figure.savefig(path, metadata={"Date": None})
    return True


def write_section(page: Path, name: str, text: str) -> None:
    """Replace what stands between the page's two marks for `name`, or append it with its marks."""
    begin, end = f"<!-- begin {name}: written by the benchmark -->", f"<!-- end {name} -->"
    before, _, rest = (page.read_text(encoding="utf-8") if page.exists() else "").partition(begin)
    after = rest.partition(end)[2] or "\n"
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")
