"""Finds, reads and writes images."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from ..errors import InputError

IMAGE_SUFFIXES = (".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2**30  # OpenCV refuses more, as soon as it has read a file's header
_TOO_LARGE = (
    f"has more than {MAX_PIXELS:,} pixels (32,768 × 32,768) or a side over 1,048,576; cut it into parts"
)


def list_files(folder: Path, suffixes: Iterable[str]) -> tuple[dict[str, Path], list[Path], list[str]]:
    """Return the folder's files of these types by name, its other visible entries, and clashing names."""
    found: dict[str, Path] = {}
    others, problems = [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        name = unicodedata.normalize("NFC", path.stem)  # macOS stores accents apart from their letters
        if path.suffix.lower() not in suffixes or path.is_dir():
            others.append(path)
        elif found.setdefault(name, path) != path:
            problems.append(f"{path}: has the same name as {found[name].name}; rename or remove one")
    return found, others, problems


def read_image(path: Path) -> np.ndarray:
    """Return 8-bit pixels: H×W if the file is grey, else H×W×3 in BGR order."""
    try:
        # Given `dst`, OpenCV decodes straight into the returned array. Otherwise it holds two copies.
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        image = None if _is_cut_jpeg(path) else cv2.imread(os.fsencode(path), None, flags)  # type: ignore[call-overload]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except cv2.error as error:
        cause = _TOO_LARGE if "CV_IO_MAX_IMAGE" in str(error) else f"cannot be read ({error.err})"
        raise InputError(f"{path}: the image {cause}") from error
    if image is None or image.size == 0:
        raise InputError(f"{path}: cannot be read as an image; it is damaged, cut short or of another type")
    return as_8_bit(image, str(path))


def _is_cut_jpeg(path: Path) -> bool:
    """`imread` fills the missing part of a JPEG with grey, where `imdecode` fails."""
    with path.open("rb") as file:
        if file.read(2) != b"\xff\xd8":
            return False
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8) is None


def as_8_bit(image: np.ndarray, source: str) -> np.ndarray:
    """Check an array of pixels, and bring it to the form that `read_image` returns."""
    if image.size == 0 or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (1, 3, 4))):
        raise InputError(f"{source}: expected H×W pixels of 1, 3 or 4 channels, got shape {image.shape}")
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise InputError(f"{source}: the image {_TOO_LARGE}")
    if image.ndim == 3:
        image = image[..., 0] if image.shape[2] == 1 else image[..., :3]
    if image.dtype == np.uint8:
        return image
    if image.dtype != np.uint16:
        raise InputError(f"{source}: the pixels are {image.dtype}; convert them to uint8 or uint16")

    # Sensors fill 10, 12 or 14 of the 16 bits, and thermal ones only a narrow band of those.
    low, high = int(image.min()), int(image.max())
    black, white = 0, next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if high < 2**bits)
    if 0 < high - low < white / 8:
        black, white = low, high
    gain = 255 / (white - black)
    return cv2.convertScaleAbs(image, alpha=gain, beta=-black * gain)


def as_bgr(image: np.ndarray) -> np.ndarray:
    """Return a three-channel copy."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else np.array(image, order="C")


def write_image(path: Path, image: np.ndarray) -> None:
    cv2.imencode(path.suffix, image)[1].tofile(path)
