"""Finds and writes image files."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from ...errors import InputError

IMAGE_SUFFIXES = (".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF


def entries(folder: Path, nested: bool = False) -> Iterator[Path]:
    """What a folder holds, but for hidden files. If `nested`, each subfolder gives way to what it holds."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")):
            continue
        if nested and path.is_dir() and not path.is_symlink():  # A link may lead in a circle.
            yield from entries(path, nested)
        else:
            yield path


def name_in(folder: Path, path: Path) -> str:
    """What pairs an image with its labels: its path within the folder, less the suffix."""
    name = "/".join([*path.parts[len(folder.parts) : -1], path.stem])
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters


def list_files(
    folder: Path, suffixes: Iterable[str], nested: bool = False
) -> tuple[dict[str, Path], list[Path], list[str]]:
    """Return the folder's files of these types by name, its other visible entries, and clashing names."""
    found: dict[str, Path] = {}
    others, problems = [], []
    for path in entries(folder, nested):
        name = name_in(folder, path)
        if path.suffix.lower() not in suffixes or path.is_dir():
            others.append(path)
        elif found.setdefault(name, path) != path:
            problems.append(f"{path}: has the same name as {found[name].name}; rename or remove one")
    return found, others, problems


def write_image(path: Path, image: np.ndarray) -> None:
    cv2.imencode(path.suffix, image)[1].tofile(path)


def side_files(path: Path) -> dict[str, Path]:
    """The files beside an image that place it on a map, by the suffix that each has beside `*.image`."""
    kind = path.suffix[1:].lower()
    world = [f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld"]
    wanted = {
        ".wld": [path.stem + suffix for suffix in world + [suffix.upper() for suffix in world]],
        ".prj": [f"{path.stem}.prj", f"{path.stem}.PRJ"],
        ".image.aux.xml": [f"{path.name}.aux.xml"],
    }
    return {
        suffix: path.with_name(name)
        for suffix, names in wanted.items()
        for name in reversed(names)
        if os.path.isfile(path.with_name(name))
    }


def signature(path: Path) -> bytes:
    """A file's first bytes, which tell its type better than its name does."""
    try:
        with path.open("rb") as file:
            return file.read(12)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
