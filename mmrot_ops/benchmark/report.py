"""Results as Markdown and as a chart."""

import math
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from .. import __version__
from ..files import written_whole
from ..ops import native
from .race import Entry, Result, Rival


def number(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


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
    return f"{processor}, {threads} threads on {os.cpu_count()} logical cores; {software}, {native.CPU_LEVEL}"


def _verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def _own_targets(result: Result, times: dict[str, float | None]) -> list[str]:
    verdicts = []
    ours, limit, at_most = result.ours, result.workload.memory_limit, result.workload.at_most
    if limit and ours.extra_bytes is not None:
        verdicts.append(_verdict(f"under {megabytes(limit)} MB", ours.extra_bytes < limit))
    if at_most and ours.seconds and (other := times.get(at_most[1])):
        growth = ours.seconds / other
        verdicts.append(
            _verdict(f"{number(growth)}× `{at_most[1]}`, at most {at_most[0]:g}×", growth <= at_most[0])
        )
    return verdicts


def time(entry: Entry | None, step: int = 1, per_second: int = 1000) -> str:
    if entry is None or entry.seconds is None:
        return "**failed**" if entry and entry.failure else ""
    return (
        "≈ " * (step > 1)
        + number(per_second * entry.seconds * step)
        + ", **disagrees**" * bool(entry.failure)
    )


def _ratio(result: Result, rival: Rival, device: str) -> float | None:
    theirs, ours = rival.entry.counted, result.ours.seconds
    return theirs * rival.peer.slice_on(device) / ours if theirs and ours else None


def _label(rival: Rival, device: str) -> str:
    step, entry = rival.peer.slice_on(device), rival.entry
    notes = [f"timed on 1/{step}"] * (step > 1) + [f"{entry.excused:,} excused"] * bool(entry.excused)
    return rival.peer.name + (" (absent)" if entry.absence else f" ({', '.join(notes)})" if notes else "")


def _rival_cells(result: Result, rival: Rival, device: str) -> list[str]:
    theirs, bridge = rival.entry.counted, rival.bridge and rival.bridge.counted
    step, target, ratio = (
        rival.peer.slice_on(device),
        rival.peer.target(device),
        _ratio(result, rival, device),
    )
    wanted = "" if target is None else f"{target:g}×" if target >= 1 else f"within {1 / target:g}×"
    return [
        _label(rival, device),
        time(rival.entry, step),
        megabytes(rival.entry.extra_bytes) if theirs and step == 1 else "",
        f"**{'≈ ' * (step > 1)}{number(ratio)}×**" if ratio else "",
        time(rival.bridge, step),
        f"**{number(theirs / bridge)}×**" if theirs and bridge else "",
        _verdict(wanted, ratio >= target) if ratio and target else "",
    ]


def rows(result: Result, earlier: Iterable[Result], device: str) -> list[list[str]]:
    """A row for each peer that is present, or that ran on the bridge. Our own figures stand in the first."""
    seconds = result.ours.seconds
    own = [
        f"{result.workload.title} (`{result.workload.name}`)",
        time(result.ours),
        number(result.moved_bytes / seconds / 1e9)
        if seconds and device == "cuda"
        else time(result.one_thread),
        time(result.floor),
        megabytes(result.ours.extra_bytes),
    ]
    present = [r for r in result.rivals if not r.entry.absence or (r.bridge and not r.bridge.absence)]
    peers = [_rival_cells(result, rival, device) for rival in present] or [[""] * 7]
    verdicts = _own_targets(result, {other.workload.name: other.ours.seconds for other in earlier})
    peers[0][-1] = "; ".join(filter(None, [peers[0][-1], *verdicts]))
    return [(own if i == 0 else [""] * len(own)) + cells for i, cells in enumerate(peers)]


def heading(device: str) -> list[str]:
    second = "GB/s" if device == "cuda" else "1 thread, ms"
    own = ["workload", "ours, ms", second, "floor, ms", "extra MB"]
    return [*own, "peer", "peer, ms", "peer's MB", "ratio", "bridge, ms", "bridge's ratio", "target"]


def notes(entries: Sequence[tuple[str, Entry]]) -> str:
    """Why figures are missing. Each entry comes with the name of its workload."""

    def who(entry: Entry) -> str:
        return entry.key + " on the bridge" * (entry.place == "bridge" and "bridge" not in entry.key)

    lines = sorted({f"- Left out: {who(e)} ({e.absence})." for _, e in entries if e.absence})
    return "\n".join(
        lines + [f"- Failed: {who(e)} on `{name}` ({e.reason})." for name, e in entries if e.failure]
    )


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
    entries = [(result.workload.name, entry) for result in results for entry in result.entries()]
    return "\n\n".join([*parts, notes(entries)]).strip()


def chart(results: Sequence[Result], device: str, caption: str, path: Path) -> bool:
    """Draw each ratio that has a target above 1. Return whether there was any."""
    bars = [
        (f"{result.workload.title}\nagainst {_label(rival, device)}", ratio, target)
        for result in results
        for rival in result.rivals
        if (ratio := _ratio(result, rival, device)) and (target := rival.peer.target(device)) and target > 1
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
    with written_whole(page) as path:
        path.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")
