"""Train a detector."""

import argparse
import ctypes
import platform
from pathlib import Path
from typing import Any

from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help=common.CONFIG_HELP)
    common.add_data(parser)
    common.add_label_options(parser)
    common.add_bands(parser)
    common.add_launcher(parser)
    add(
        "--work-dir",
        type=Path,
        metavar="W",
        help="for checkpoints and logs (default: a new one in work_dirs/)",
    )
    add(
        "--resume", nargs="?", const="auto", metavar="CHECKPOINT", help="go on from the last whole checkpoint"
    )
    add("--amp", action="store_true", help="mixed precision: float16 on a GPU, bfloat16 on a CPU")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate with the total batch size")
    common.add_fuse(parser)
    common.add_cfg_options(parser)


def run(cfg_options: list[str], bands: str | None, **arguments: Any) -> int:
    common.require_openmmlab()
    from ..engine.train import train

    options = common.parse_options(cfg_options) | ({} if bands is None else {"bands": bands})
    options |= common.pop_label_options(arguments)
    _keep_freed_memory()
    train(cfg_options=options, **arguments)
    return 0


def _keep_freed_memory() -> None:
    """glibc returns a step's feature maps to the system, and the next step pays for each page again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for option, size in ((mmap_threshold, 2**25), (trim_threshold, 2**29)):
            ctypes.CDLL(None).mallopt(option, size)
