"""Count, check and draw a data folder."""

import argparse
from pathlib import Path
from typing import Any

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
    add("--config", help=f"say what will go wrong in training with this: {common.CONFIG_HELP}")
    common.add_label_options(parser)
    common.add_bands(parser)
    common.add_cfg_options(parser)


def run(
    data: Path, out: Path, bands: str | None, config: str | None, cfg_options: list[str], **rest: Any
) -> int:
    common.require_openmmlab()
    from ..datasets.images import parse_bands
    from ..engine.inspection import inspect

    options = common.parse_options(cfg_options) | common.pop_label_options(rest)
    return 1 if inspect(data, out, parse_bands(bands), config, options) else 0
