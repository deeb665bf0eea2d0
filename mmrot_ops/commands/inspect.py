"""Count, check and draw a data folder."""

import argparse
from pathlib import Path

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DIR")
    add(
        "--out",
        type=Path,
        default=Path("samples.png"),
        metavar="FILE",
        help="the sheet (default: samples.png)",
    )


def run(data: Path, out: Path) -> int:
    common.require_openmmlab()
    from ..engine.inspection import inspect

    return 1 if inspect(data, out) else 0
