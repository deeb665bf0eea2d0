"""The arguments and checks that several commands share."""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import InputError

EXTRAS = {
    "mmrotate": {
        "mmengine",
        "mmcv",
        "mmdet",
        "mmrotate",
        "cv2",
        "numpy",
        "huggingface_hub",
        "safetensors",
        "rasterio",
        "noto_cjk_sans_jp_regular",
    },
    "onnx": {"onnx", "onnxscript", "onnxruntime"},
}
# What mmdet and mmrotate say, or make torch say, of their own code.
_UPSTREAM_WARNINGS = (
    "DeprecationWarning: `num_anchors`",
    "The `clip` function does nothing",
    "torch.meshgrid: in an upcoming release",
)
CONFIG_HELP = "a config file, or the name of a shipped one, such as quickstart"


def require_openmmlab(*others: str) -> None:
    for package in ("mmengine", "mmcv", "mmdet", "cv2", *others):
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    for start in _UPSTREAM_WARNINGS:
        warnings.filterwarnings("ignore", start)
    # mmdet's and mmrotate's use of what torch has deprecated is not the user's to mend.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"mm(engine|cv|det|rotate)\.")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help=f"{CONFIG_HELP} (default: the checkpoint's own)")
    parser.add_argument("checkpoint", help="a checkpoint file or URL")


def check_model(config: str | None, checkpoint: str) -> None:
    """CONFIG is optional, so one argument too many or too few puts each in another's place."""
    if config is not None and config.endswith((".pth", ".pt", ".safetensors")):
        raise InputError(
            f"{config} is a checkpoint, but stands in the config's place. A config goes before the "
            "checkpoint, and several images are given as their folder"
        )
    if checkpoint.endswith(".py"):
        raise InputError(f"{checkpoint} is a config. Give a checkpoint after it")


def add_merge_classes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--merge-classes", action="store_true", help="of overlapping boxes of any classes, keep the best"
    )


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="images with DOTA, YOLO-OBB, COCO, LabelMe or roLabelImg labels",
    )


def add_label_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--classes", metavar="A,B", help="leave out the objects of all other classes")
    add("--skip-bad-labels", action="store_true", help="go on without the labels that cannot be used")
    add("--no-holdout", action="store_true", help="of a folder with no val split, use all and hold out none")


def pop_label_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Take the arguments of `add_label_options` out, as changes to the config."""
    options = {
        "classes": arguments.pop("classes"),
        "skip_bad": arguments.pop("skip_bad_labels") or None,
        "holdout": False if arguments.pop("no_holdout") else None,
    }
    return {f"label_options.{key}": value for key, value in options.items() if value is not None}


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none", help="pytorch for torchrun"
    )
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)


class _SetFuse(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.cfg_options = [*namespace.cfg_options, "fuse=True"]


def add_fuse(parser: argparse.ArgumentParser) -> None:
    """It is short for `--cfg-options fuse=True`."""
    parser.add_argument(
        "--fuse",
        action=_SetFuse,
        nargs=0,
        default=argparse.SUPPRESS,
        help="swap heads, assigners and extractors for their faster twins",
    )


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="changes to the config",
    )


def parse_options(pairs: list[str]) -> dict[str, Any]:
    from mmengine.config import DictAction

    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--cfg-options takes KEY=VALUE, but got {pair!r}")
    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, pairs)
    return parsed.options


def add_bands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bands", metavar="R,G,B", help="the bands to read as red, green and blue, or one as grey; from 1"
    )
