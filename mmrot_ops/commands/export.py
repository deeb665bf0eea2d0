"""Write a detector as an ONNX file, from image to final boxes."""

import argparse
from pathlib import Path
from typing import Any

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    common.add_model(parser)
    add("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    add("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="of the images (default: the tile)")
    common.add_cfg_options(parser)


def run(cfg_options: list[str], **arguments: Any) -> int:
    common.check_model(arguments["config"], arguments["checkpoint"])
    common.require_openmmlab(*sorted(common.EXTRAS["onnx"]))
    from ..export import export

    export(cfg_options=common.parse_options(cfg_options), **arguments)
    return 0
