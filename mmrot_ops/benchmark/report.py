"""Results as rows of a CSV file, and the tables that are made from that file."""

import csv
import math
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from .. import __version__
from ..errors import InputError
from ..files import written_whole
from ..ops import native
from .race import Entry, Result, Rival

Row = dict[str, str]
COLUMNS = [
    *["device", "workload", "title", "ours_ms", "one_thread_ms", "floor_ms", "gb_per_s", "extra_mb", "peer"],
    *["same_work", "peer_ms", "peer_mb", "speed_up", "bridge_ms", "bridge_speed_up", "note", "machine"],
]
_OPS = ["iou-anchors", "nms-rotated", "roi-rotated-backward", "feature-align-1", "conv-deformable"]
IN_README = [*_OPS, "giou-loss-512", "oriented-rcnn-training"]
ON_THE_PAGE = [
    *[*_OPS, "roi-pyramid", "giou-loss-512", "assigner", "oriented-rcnn-training"],
    *["oriented-rcnn-prediction", "s2anet-training", "retinanet-training"],
]
BEGIN, END = "<!-- begin speed: written by the benchmark -->", "<!-- end speed -->"


def machine(device: str, threads: int) -> str:
    software = f"mmrot_ops {__version__} on torch {torch.__version__}"
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}; {software}"
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    processor = names[0] if names else platform.machine()
    return f"{processor}, {threads} threads on {os.cpu_count()} logical cores; {software}, {native.CPU_LEVEL}"


def _number(value: float | None, mark: str = "") -> str:
    """Three significant digits, or all before the point."""
    return f"{mark}{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else ""


def _milliseconds(entry: Entry | None, step: int = 1) -> str:
    return _number(1000 * entry.seconds * step, "≈" * (step > 1)) if entry and entry.seconds else ""


def _megabytes(entry: Entry) -> str:
    return "" if entry.extra_bytes is None else f"{entry.extra_bytes / 1e6:.0f}"


def _remarks(entry: Entry | None) -> list[str]:
    if entry is None:
        return []
    who = entry.key + " on the bridge" * (entry.place == "bridge" and "bridge" not in entry.key)
    if entry.failure or entry.absence:
        return [f"{who} failed: {entry.reason}" if entry.failure else f"{who} is absent: {entry.absence}"]
    return [f"{who}: {entry.excused} excused"] * bool(entry.excused)


def _against(ours: Entry, rival: Rival, patience: float) -> Row:
    """A peer that was given up on gives a bound."""
    late, step = isinstance(rival.entry.failure, TimeoutError), rival.step
    theirs, bridge = patience if late else rival.entry.counted, rival.bridge.counted if rival.bridge else None
    mark = ">" if late else "≈" * (step > 1)
    return dict(
        peer=rival.entry.key,
        same_work="yes" if rival.same_work else "no",
        peer_ms=_number(1000 * patience * step, mark) if late else _milliseconds(rival.entry, step),
        peer_mb=_megabytes(rival.entry) if theirs and not mark else "",
        speed_up=_number(theirs and ours.counted and theirs * step / ours.counted, mark),
        bridge_ms=_milliseconds(rival.bridge, step),
        bridge_speed_up=_number(theirs and bridge and theirs / bridge, ">" * late),
    )


def rows(result: Result, device: str, machine: str, patience: float) -> list[Row]:
    """A row for each peer, or one if there is none."""
    ours, notes = result.ours, [result.note] * bool(result.note) + _remarks(result.ours)
    own = dict.fromkeys(COLUMNS, "") | dict(
        device=device,
        workload=result.name,
        title=result.title,
        ours_ms=_milliseconds(ours),
        one_thread_ms=_milliseconds(result.one_thread),
        floor_ms=_milliseconds(result.floor),
        gb_per_s=_number(ours.seconds and result.moved_bytes / ours.seconds / 1e9),
        extra_mb=_megabytes(ours),
        note="; ".join(notes),
        machine=machine,
    )

    def note(rival: Rival) -> str:
        sliced = [f"timed on 1/{rival.step}"] * (rival.step > 1)
        return "; ".join([*notes, *sliced, *_remarks(rival.entry), *_remarks(rival.bridge)])

    return [own | _against(ours, rival, patience) | dict(note=note(rival)) for rival in result.rivals] or [
        own
    ]


def read(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if reader.fieldnames != COLUMNS:
            raise InputError(
                f"{path} does not have the benchmark's columns. Move it, or choose another --out."
            )
        return list(reader)


def update(path: Path, new: Sequence[Row]) -> None:
    """Put one workload's rows in the place of those that it had on the same device."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in read(path):
        groups.setdefault((row["device"], row["workload"]), []).append(row)
    groups[new[0]["device"], new[0]["workload"]] = list(new)
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(row for group in groups.values() for row in group)


def _shown(cell: str, unit: str) -> str:
    return cell and re.sub(r"(?<![.\d])\d{4,}", lambda digits: f"{int(digits[0]):,}", cell) + unit


HEADING = (
    "| | ours | best rival | times as fast | with the bridge alone |\n| --- | ---: | --- | ---: | ---: |"
)


def line(row: Row) -> str:
    rival = row["peer_ms"] and f"{row['peer']}, {_shown(row['peer_ms'], ' ms')}"
    ours = _shown(row["ours_ms"], " ms") or "failed"
    speed_up, bridge = (_shown(row[column], "×") for column in ("speed_up", "bridge_speed_up"))
    return f"| {row['title']} | {ours} | {rival} | {speed_up and f'**{speed_up}**'} | {bridge} |"


def against_best(rows: Sequence[Row]) -> Row:
    """Of one workload's rows, that of the fastest peer that gives our results."""
    rivals = [row for row in rows if row["speed_up"] and row["same_work"] == "yes"]
    alone = rows[0] | dict.fromkeys(("peer_ms", "speed_up", "bridge_speed_up"), "")
    return min(rivals, key=lambda row: float(row["speed_up"].lstrip("≈>")), default=alone)


def summary(all_rows: Sequence[Row], workloads: Sequence[str]) -> str:
    """For each device, a table of these workloads and what they ran on."""
    parts = []
    for device in ("cuda", "cpu"):
        groups = [
            [r for r in all_rows if (r["device"], r["workload"]) == (device, name)] for name in workloads
        ]
        if chosen := [against_best(group) for group in groups if group]:
            parts.append("\n".join([HEADING, *map(line, chosen)]))
            parts.append("  \n".join(dict.fromkeys(f"{row['machine']}." for row in chosen)))
    return "\n\n".join(parts)


def write_section(page: Path, text: str) -> None:
    """Replace what stands between the page's two marks, or append it with its marks."""
    before, _, rest = (page.read_text(encoding="utf-8") if page.exists() else "").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    with written_whole(page) as path:
        path.write_text(f"{before}{BEGIN}\n\n{text}\n\n{END}{after}", encoding="utf-8")
