"""Score a checkpoint on labelled images."""

import argparse
from pathlib import Path
from typing import Any

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    common.add_data(parser)
    common.add_label_options(parser)
    common.add_merge_classes(parser)
    common.add_launcher(parser)
    add("--split", help="the subfolder of DIR to score (default: val)")
    add("--work-dir", type=Path, metavar="W", help="for the results (default: beside the checkpoint)")
    add(
        "--out",
        type=Path,
        metavar="FILE.pkl",
        help="also pickle the detections; any other name is taken as W",
    )
    add("--protocol", choices=["area", "11points"], help="how AP is integrated (default: area)")
    add("--ignore-difficult", action="store_true", help="count difficult objects neither way, as DOTA does")
    add("--draw", action="store_true", help="also draw the hits, misses and false alarms")
    add("--show-dir", type=Path, metavar="DIR", help="draw the detections into this folder")
    add(
        "--tta",
        action="store_true",
        help="also detect in the mirrored image, or as the config's tta_model says",
    )
    common.add_fuse(parser)
    common.add_cfg_options(parser)


def run(cfg_options: list[str], **arguments: Any) -> int:
    common.check_model(arguments["config"], arguments["checkpoint"])
    common.require_openmmlab()
    from ..engine.test import test

    options = common.parse_options(cfg_options) | common.pop_label_options(arguments)
    test(cfg_options=options, **arguments)
    return 0
