"""The `mmrot-ops` command. Each subcommand imports what it needs only when it runs."""

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import __version__
from .errors import InputError

_EXTRAS = {
    "mmrotate": {"mmengine", "mmcv", "mmdet", "mmrotate", "cv2", "numpy", "huggingface_hub", "safetensors"},
    "onnx": {"onnx", "onnxscript", "onnxruntime"},
}
_ENGINE_NEEDS = ("mmengine", "mmcv", "mmdet", "cv2")
_INSTALL_EXTRA = (
    "{0} is missing: this needs the extra mmrot_ops[{1}]. In the mmrot_ops source, run "
    '`pip install --no-build-isolation ".[{1}]"`; from a wheel, `pip install "FILE.whl[{1}]"`'
)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names of files and classes may be in any script.
    if argv[:1] == ["benchmark"]:
        return importlib.import_module(".benchmark", __package__).main(argv[1:]) or 0
    arguments = vars(_parser().parse_args(argv))
    command, run = arguments.pop("command"), arguments.pop("run")
    arguments.pop("local_rank", None)
    try:
        return run(**arguments)
    except ModuleNotFoundError as error:
        # mmengine reports a config's missing base in words alone.
        missing = error.name or str(error).split()[0]
        extra = next((name for name, packages in _EXTRAS.items() if missing in packages), None)
        if extra is None:
            raise
        message = _INSTALL_EXTRA.format(missing, extra)
    except InputError as error:
        message = str(error)
    except OSError as error:
        if error.filename is None:
            raise
        message = f"{error.filename}: {error.strerror}"
    except KeyboardInterrupt:
        return 130
    print(f"mmrot-ops {command}: error: {message}", file=sys.stderr)
    return 1


def _require(*packages: str) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)


def _engine(module: str, function: str) -> Callable[..., Any]:
    _require(*_ENGINE_NEEDS)
    return getattr(importlib.import_module(f".engine.{module}", __package__), function)


def _on_config(name: str) -> Callable[..., int]:
    """The engine's function of this name, which takes a config and options for it."""

    def run(cfg_options: list[str] | None, **arguments: Any) -> int:
        function = _engine(name, name)
        # mmrotate's heads use an attribute that mmdet has deprecated, on every step.
        warnings.filterwarnings("ignore", "DeprecationWarning: `num_anchors`")
        function(cfg_options=_parse_options(cfg_options or []), **arguments)
        return 0

    return run


def _parse_options(pairs: list[str]) -> dict[str, Any]:
    from mmengine.config import DictAction

    for pair in pairs:
        if "=" not in pair:
            raise InputError(f"--cfg-options takes KEY=VALUE, but got {pair!r}")
    parsed = argparse.Namespace()
    DictAction([], "options")(argparse.ArgumentParser(), parsed, pairs)
    return parsed.options


def _inspect(data: Path, out: Path) -> int:
    return 1 if _engine("inspection", "inspect")(data, out) else 0


def _export(cfg_options: list[str] | None, **arguments: Any) -> int:
    _require(*_ENGINE_NEEDS, *sorted(_EXTRAS["onnx"]))
    from .export import export

    export(cfg_options=_parse_options(cfg_options or []), **arguments)
    return 0


def _doctor() -> int:
    from .doctor import doctor

    return doctor()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mmrot-ops", description="Train, score and run rotated object detectors."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., int], summary: str) -> Callable[..., Any]:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    def model_command(name: str, summary: str) -> Callable[..., Any]:
        add = command(name, _on_config(name), summary)
        add("config", help="a config file, or the name of a shipped one, such as quickstart")
        if name != "train":
            add("checkpoint", help="a checkpoint file or URL")
            add(
                "--merge-classes",
                action="store_true",
                help="of overlapping boxes of any classes, keep the best",
            )
        if name != "predict":
            add(
                "--data", type=Path, metavar="DIR", help="holds {train,val}/images/ and {train,val}/labelTxt/"
            )
            add(
                "--launcher",
                choices=["none", "pytorch", "slurm", "mpi"],
                default="none",
                help="pytorch for torchrun",
            )
            add("--local-rank", "--local_rank", help=argparse.SUPPRESS)
        add("--cfg-options", nargs="+", action="extend", metavar="KEY=VALUE", help="changes to the config")
        return add

    add = model_command("train", "Train a detector.")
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

    add = model_command("test", "Score a checkpoint on labelled images.")
    add("--split", help="the subfolder of DIR to score (default: val)")
    add(
        "--work-dir", "--out", type=Path, metavar="W", help="for the results (default: beside the checkpoint)"
    )
    add("--protocol", choices=["area", "11points"], help="how AP is integrated (default: area)")
    add("--ignore-difficult", action="store_true", help="count difficult objects neither way, as DOTA does")
    add("--draw", action="store_true", help="also draw the detections")

    add = model_command("predict", "Detect objects in images of any size.")
    add("images", type=Path, metavar="IMAGE_OR_FOLDER")
    add("--out", type=Path, required=True, metavar="DIR", help="for the results")
    add("--score-thr", type=float, default=0.3, help="the lowest score to keep (default: 0.3)")
    add("--no-draw", dest="draw", action="store_false", help="write no drawings")
    add("--device", help="such as cpu or cuda:1 (default: the GPU if there is one)")

    add = command("export", _export, "Write a detector as an ONNX file, from image to final boxes.")
    add("config", help="a config file, or the name of a shipped one, such as quickstart")
    add("checkpoint", help="a checkpoint file or URL")
    add("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    add("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="of the images (default: the tile)")
    add("--cfg-options", nargs="+", action="extend", metavar="KEY=VALUE", help="changes to the config")

    add = command("inspect", _inspect, "Count, check and draw a data folder.")
    add("data", type=Path, metavar="DIR")
    add(
        "--out",
        type=Path,
        default=Path("samples.png"),
        metavar="FILE",
        help="the sheet (default: samples.png)",
    )

    command("doctor", _doctor, "Check the installation.")
    commands.add_parser("benchmark", help="Time the ops beside their peers.")
    return parser


if __name__ == "__main__":
    sys.exit(main())
