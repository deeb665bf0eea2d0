"""Generates aerial-looking scenes of cars and boats, with their labels, for the demo and the tests."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from .geometry import corners_of
from .images import write_image

_SUBPIXEL_BITS = 4
_LENGTHS = {"boat": (48, 72), "car": (32, 46)}
_PIXELS_PER_OBJECT = 72**2
# Outlines in units of an object's length and width.
_BOX = [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]
_HULL = [(-0.5, -0.42), (-0.2, -0.5), (0.18, -0.5), (0.5, 0), (0.18, 0.5), (-0.2, 0.5), (-0.5, 0.42)]


def generate_folder(
    folder: Path, train: int, val: int, size: int, large_scene: int = 0, seed: int = 0
) -> None:
    """Make a data folder, whole or not at all. `large_scene` is the side of a further `scene.jpg`."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory(prefix=".generating-", dir=folder.parent) as scratch:
        root = Path(scratch, "data")
        for split, count in (("train", train), ("val", val)):
            (root / split / "images").mkdir(parents=True)
            (root / split / "labelTxt").mkdir()
            for i in range(count):
                image, rows = generate_scene(rng, size, size)
                write_image(root / split / "images" / f"{split}_{i:04}.jpg", image)
                (root / split / "labelTxt" / f"{split}_{i:04}.txt").write_text(rows)
        if large_scene:
            write_image(root / "scene.jpg", generate_scene(rng, large_scene, large_scene)[0])
        root.rename(folder)


def generate_scene(rng: np.random.Generator, height: int, width: int) -> tuple[np.ndarray, str]:
    """Return an image and the text of its label file."""
    image = _ground(rng, height, width)
    placed: list[np.ndarray] = []
    rows = []
    for _ in range(max(1, height * width // _PIXELS_PER_OBJECT)):
        name = str(rng.choice(list(_LENGTHS)))
        length = rng.uniform(*_LENGTHS[name])
        centre = rng.uniform(length / 2, np.array([width, height]) - length / 2)
        breadth = length * (rng.uniform(0.42, 0.5) if name == "car" else rng.uniform(0.3, 0.38))
        box = np.array([*centre, length, breadth, rng.uniform(-np.pi, np.pi)])
        if any(np.hypot(*(other[:2] - centre)) < (other[2] + length) / 2 for other in placed):
            continue
        placed.append(box)
        (_draw_car if name == "car" else _draw_boat)(rng, image, box)
        rows.append(" ".join(f"{value:.1f}" for value in corners_of(box[None]).ravel()) + f" {name} 0\n")
    return np.clip(image + rng.normal(0, 3, (height, width, 1)), 0, 255).astype(np.uint8), "".join(rows)


def _ground(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Patchy land, with tracks and bushes that are not to be detected."""
    patches = rng.normal((78, 105, 98), (11, 8, 13), (height // 64 + 2, width // 64 + 2, 3))
    image = cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
    for _ in range((height + width) // 256):
        start, end = rng.integers(0, (width, height), (2, 2)).tolist()
        cv2.line(image, start, end, (112, 120, 124), int(rng.integers(3, 9)), cv2.LINE_AA)
    for _ in range(height * width // _PIXELS_PER_OBJECT):
        shade = rng.normal((48, 78, 50), 8).tolist()
        cv2.circle(
            image, rng.integers(0, (width, height)).tolist(), int(rng.integers(3, 12)), shade, -1, cv2.LINE_AA
        )
    return image


def _draw_car(rng: np.random.Generator, image: np.ndarray, box: np.ndarray) -> None:
    paint = rng.permutation([rng.uniform(190, 250), rng.uniform(30, 230), rng.uniform(30, 90)])
    _fill(image, box, np.array(_BOX), paint)
    _fill(image, box, np.multiply(_BOX, (0.56, 0.8)) - (0.04, 0), (45, 38, 34))
    _fill(image, box, np.multiply(_BOX, (0.3, 0.8)) - (0.07, 0), paint)


def _draw_boat(rng: np.random.Generator, image: np.ndarray, box: np.ndarray) -> None:
    _fill(image, box, np.array(_HULL), rng.uniform(205, 250, 3))
    _fill(image, box, np.multiply(_BOX, (0.34, 0.52)) - (0.14, 0), rng.uniform(60, 170, 3))


def _fill(image: np.ndarray, box: np.ndarray, outline: np.ndarray, colour: np.ndarray | tuple) -> None:
    cos, sin = np.cos(box[4]), np.sin(box[4])
    # Labels count from a pixel's corner, and OpenCV draws from its centre.
    points = outline * box[2:4] @ np.array([[cos, sin], [-sin, cos]]) + box[:2] - 0.5
    fixed_point = np.round(points * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillConvexPoly(image, fixed_point, np.asarray(colour).tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
