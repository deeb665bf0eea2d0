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
    common.add_bands(parser)


def run(data: Path, out: Path, bands: str | None = None) -> int:
    common.require_openmmlab()
    from ..datasets.images import parse_bands
    from ..engine.inspection import inspect

    return 1 if inspect(data, out, parse_bands(bands)) else 0
