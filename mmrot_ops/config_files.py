"""Finds and reads config files, and looks into their nodes."""

import os
import traceback
from collections import UserString
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.config.lazy import LazyAttr, LazyObject
from mmengine.fileio import list_from_file

from .config_options import merge_options
from .errors import InputError

SHIPPED = Path(__file__).parent / "configs"
IMAGE_LOADERS = ("LoadImageFromFile", "LoadTile")
STAGES = ("train", "val", "test")


def find(name: str | os.PathLike) -> Path:
    """A config file, one of a package as `PACKAGE::PATH`, or the shipped config of that name."""
    name = os.fspath(name)
    if Path(name).is_file():
        return Path(name)
    if "::" in name and not name.startswith("mmrot_ops::"):
        try:
            return Path(Config._get_cfg_path(name, "")[0])
        except (AssertionError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"{name}: no such config. After `::` comes its path in the package's configs folder, as in "
                "mmrotate::rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py"
            ) from error
    shipped = {path.stem: path for path in sorted(SHIPPED.rglob("*.py")) if not path.name.startswith("_")}
    shipped = {stem: path for stem, path in shipped.items() if path.parent.name != "_base_"}
    stem = (Path(name.partition("::")[2]).name if "::" in name else name).removesuffix(".py")
    if stem not in shipped:
        raise InputError("\n  ".join([f"{name}: no such config file. The shipped configs are:", *shipped]))
    return shipped[stem]


def is_own(cfg: Config) -> bool:
    """Whether the file is the user's. One that came with a package may have changed with the package."""
    if cfg.filename is None:
        return False
    path = Path(cfg.filename).resolve()
    return not path.is_relative_to(SHIPPED.resolve()) and ".mim" not in path.parts


def load(name: str | os.PathLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config, with `options` merged in. A fault in either is an `InputError` that says where."""
    path = find(name)
    try:
        cfg = Config.fromfile(str(path))
    except ModuleNotFoundError:  # The command may know which extra brings it.
        raise
    except Exception as error:  # A config is a program, and fails in any number of ways.
        raise InputError(_describe(error, path)) from error
    try:  # A pure-Python config imports each name at its first use, which may be hours into a run.
        list(nodes([cfg[key] for key in cfg.to_dict()]))
    except ImportError as error:
        raise InputError(str(error)) from error
    if isinstance(cfg.get("data"), dict) and "samples_per_gpu" in cfg.data and "default_scope" not in cfg:
        raise InputError(
            f"{path}: is a config of mmrotate 0.x or mmdet 2. Give 1.x's config for the same network: "
            "it also serves for weights that 0.x trained"
        )
    # The runner prints the config five times and once per checkpoint, and yapf takes half a second each time.
    object.__setattr__(cfg, "_format_python_code", False)
    merge_options(cfg, options)

    for stage in STAGES:
        for node in nodes(cfg.get(f"{stage}_dataloader")):
            if isinstance(metainfo := node.get("metainfo"), dict) and metainfo.get("classes"):
                metainfo["classes"] = class_names(metainfo["classes"])
    for stage in ("val", "test"):
        if cfg.get(f"{stage}_dataloader") is None:  # mmengine wants a stage's three keys to be None together.
            cfg.update({f"{stage}_cfg": None, f"{stage}_evaluator": None})
    return cfg


def _describe(error: Exception, path: Path) -> str:
    """The error, with the file and line of the config or base that it arose in."""
    frames = list(traceback.walk_tb(error.__traceback__))
    # mmengine parses a config's text under no name, and copies some configs to a temporary file first.
    names = [
        frame.f_locals["filename"]
        for frame, _ in frames
        if frame.f_code.co_name in ("_file2dict", "_parse_lazy_import")
    ]
    file = next((name for name in reversed(names) if os.path.isfile(name)), path)
    syntax = next((e for e in (error.__context__, error) if isinstance(e, SyntaxError) and e.lineno), None)
    if syntax is not None:
        return f"{file}:{syntax.lineno}: syntax error: {syntax.msg}"
    lines = [f":{line}" for frame, line in frames if frame.f_code.co_filename == file]
    return f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}"


def text_of(cfg: Config) -> str:
    """The config as a file that reads back the same.

    mmengine writes an imported class as its dotted name, which many builders cannot look up.
    """
    names: dict[str, str] = {}

    def named(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: named(child) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(named, value))
        if not isinstance(value, LazyObject | LazyAttr):
            return value
        path = f"{value.module}.{value}"
        name = path.rpartition(".")[2]
        taken = name in names.values() or name in cfg.to_dict()
        # mmengine puts no quotes around what is not a `str`.
        return UserString(names.setdefault(path, f"{name}_{len(names)}" if taken else name))

    settings = named(cfg._to_lazy_dict())
    if not names:
        return cfg.dump()
    imports = []
    for path, alias in names.items():
        module, _, name = path.rpartition(".")
        imports.append(f"from {module} import {name}" + f" as {alias}" * (alias != name))
    return "\n".join([*sorted(imports), "", Config(settings, format_python_code=False).pretty_text])


def class_names(classes: Any) -> tuple[str, ...]:
    """`metainfo.classes` as a tuple. A string is a file of names, as in mmengine, or else a single name."""
    if isinstance(classes, str) and os.path.isfile(classes):
        classes = [name for line in list_from_file(classes, encoding="utf-8-sig") if (name := line.strip())]
    return tuple(map(str, [classes] if isinstance(classes, str | int) else classes))


def type_of(node: Mapping[str, Any]) -> str:
    """A config node's type, without its scope."""
    kind = node.get("type", "")
    return kind.rpartition(".")[2] if isinstance(kind, str) else getattr(kind, "__name__", "")


def nodes(value: Any) -> Iterator[Any]:
    """Every dict in a part of a config, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for child in value:
            yield from nodes(child)


def datasets_of(node: Mapping[str, Any] | None) -> list[ConfigDict]:
    """A data loader's datasets, inside any wrappers such as `RepeatDataset` and `ConcatDataset`."""
    if node is None:
        return []
    if "dataset" in node:
        return datasets_of(node["dataset"])
    if "datasets" in node:
        return [dataset for member in node["datasets"] for dataset in datasets_of(member)]
    return [node]


def dataset_of(dataloader: Mapping[str, Any]) -> ConfigDict:
    """The first of a data loader's datasets."""
    return datasets_of(dataloader)[0]


def test_pipeline(cfg: Config) -> list[dict]:
    """The pipeline that the config predicts through: that of testing, or failing that of validation."""
    datasets = datasets_of(cfg.get("test_dataloader")) + datasets_of(cfg.get("val_dataloader"))
    return list(datasets[0].get("pipeline", [])) if datasets else []


def image_steps(pipeline: Sequence[dict], tiled: bool) -> list[dict]:
    """The steps of a test pipeline that change the pixels. Tiles come at their scale, and skip `Resize`."""
    others = (*IMAGE_LOADERS, "LoadAnnotations", "ConvertBoxType", "ConvertMask2BoxType", "PackDetInputs")
    return [
        step for step in pipeline if type_of(step) not in others and not (tiled and type_of(step) == "Resize")
    ]
