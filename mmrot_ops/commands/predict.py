"""Detect objects in images of any size."""

import argparse
from pathlib import Path
from typing import Any

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    common.add_merge_classes(parser)
    add("images", type=Path, metavar="IMAGE_OR_FOLDER")
    add("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add("--score-thr", type=float, default=0.3, help="the lowest score to keep (default: 0.3)")
    add("--no-draw", dest="draw", action="store_false", help="write no drawings")
    add("--device", help="such as cpu or cuda:1 (default: the GPU if there is one)")
    add(
        "--bands",
        metavar="R,G,B",
        help="the bands to read as red, green and blue, from 1 (default: training's)",
    )
    common.add_fuse(parser)
    common.add_cfg_options(parser)


def run(cfg_options: list[str], **arguments: Any) -> int:
    common.check_model(arguments["config"], arguments["checkpoint"])
    common.require_openmmlab()
    from ..inference.predict import predict

    predict(cfg_options=common.parse_options(cfg_options), **arguments)
    return 0
