"""Writes six large, crowded scenes with objects of 10 to 700 pixels: `python tools/large_scenes.py DIR`.

Training and validation get the same scenes, so a score on them says whether a recipe can fit such data.
"""

import argparse
import shutil
from pathlib import Path

import cv2
import numpy as np

from mmrot_ops.datasets.geometry import corners_of

_SUBPIXEL_BITS = 4


class Scene:
    """Ground with unlabelled roofs and trees, on which objects are drawn where there is room."""

    def __init__(self, rng: np.random.Generator, height: int, width: int) -> None:
        self.rng = rng
        self.rows: list[str] = []
        self.taken = np.zeros((height, width), np.uint8)
        ground = rng.uniform(70, 110, 3) + sum(self._noise(grain, grain**0.45) for grain in (3, 12, 60, 300))
        self.image = ground.clip(0, 255).astype(np.uint8)
        for _ in range(height * width // 9000):
            box = [*rng.uniform(0, (width, height)), *rng.uniform(6, 70, 2), rng.uniform(0, np.pi)]
            self.fill(box, rng.uniform(50, 170) + rng.normal(0, 12, 3), oval=rng.random() < 0.5)

    def _noise(self, grain: int, strength: float) -> np.ndarray:
        height, width = self.taken.shape
        coarse = self.rng.normal(0, strength, (height // grain + 2, width // grain + 2, 1)).repeat(3, 2)
        coarse += self.rng.normal(0, strength / 3, coarse.shape)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    def fill(self, box: list[float], colour: np.ndarray, oval: bool = False) -> None:
        if oval:
            ellipse = (box[:2], box[2:4], np.degrees(box[4]))
            cv2.ellipse(self.image, ellipse, np.asarray(colour).tolist(), -1, cv2.LINE_AA)
            return
        points = np.round((corners_of(np.array([box]))[0] - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(self.image, points, np.asarray(colour).tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)

    def room_for(self, length: float, breadth: float) -> list[float]:
        for _ in range(2000):
            box = [*self.rng.uniform(0, self.taken.shape[::-1]), length, breadth, self.rng.uniform(0, np.pi)]
            corners = corners_of(np.array([box]))[0]
            if corners.min() > 0 and (corners < self.taken.shape[::-1]).all():
                mask = np.zeros_like(self.taken)
                cv2.fillConvexPoly(mask, corners.astype(np.int32), 1)
                if not (mask & self.taken).any():
                    self.taken |= mask
                    return box
        raise RuntimeError("the scene is full: try another seed")

    def draw(self, name: str, box: list[float], colour: np.ndarray, oval: bool = False) -> None:
        """An object with a darker or lighter part. Its label is a little off, as real ones are."""
        self.fill(box, colour, oval)
        self.fill(
            part(box, -0.1 * box[2], 0, 0.45 * box[2], 0.65 * box[3]), colour * self.rng.uniform(0.6, 1.3)
        )
        corners = corners_of(np.array([box])).ravel() + self.rng.normal(0, 0.4, 8)
        self.rows.append(" ".join(f"{value:.1f}" for value in corners) + f" {name} 0\n")

    def single(
        self, name: str, length: float, breadth: float, count: int = 1, oval: bool = False
    ) -> list[float]:
        colour = self.rng.uniform(60, 190, 3)
        for size in self.rng.uniform(0.7, 1, count) if count > 1 else [1]:
            box = self.room_for(length * size, breadth * size)
            self.draw(name, box, colour + self.rng.normal(0, 12, 3), oval)
        return box

    def rows_of(
        self, name: str, length: float, breadth: float, count: int, ranks: int, pier: bool = False
    ) -> None:
        """Objects side by side and nearly touching, as in a car park or along a pier."""
        pitch, gap = 1.2 * breadth, 0.3 * length
        lot = self.room_for(count * pitch, ranks * (length + gap))
        self.fill(lot, np.array((75, 62, 45) if pier else (105, 105, 105)))
        if pier:
            self.draw("harbour", part(lot, 0, 0, lot[2], 2 * gap), np.array([140.0, 150, 160]))
        for rank, place in np.ndindex(ranks, count):
            if self.rng.random() < 0.85:
                across, size = (rank - (ranks - 1) / 2) * (length + gap), self.rng.uniform(0.8, 1)
                box = part(lot, (place - (count - 1) / 2) * pitch, across, length * size, breadth * size)
                box[4] += np.pi / 2 + self.rng.normal(0, 0.05)
                self.draw(name, box, self.rng.uniform(190 if pier else 30, 240) + self.rng.normal(0, 15, 3))

    def save(self, folder: Path, name: str) -> None:
        image = cv2.GaussianBlur(self.image, (0, 0), 0.8) + self._noise(2, 4)
        cv2.imwrite(str(folder / "images" / f"{name}.png"), image.clip(0, 255).astype(np.uint8))
        (folder / "labelTxt" / f"{name}.txt").write_text("".join(self.rows))


def part(box: list[float], along: float, across: float, length: float, breadth: float) -> list[float]:
    cos, sin = np.cos(box[4]), np.sin(box[4])
    return [box[0] + along * cos - across * sin, box[1] + along * sin + across * cos, length, breadth, box[4]]


def scenes(rng: np.random.Generator) -> dict[str, Scene]:
    sizes = dict(marina=(1300, 1400), campus=(1900, 1800), airport=(2400, 2600), depot=(700, 900))
    made = {
        name: Scene(rng, *size) for name, size in dict(sizes, town=(1500, 1100), river=(3000, 3000)).items()
    }
    for count in (48, 40, 34, 30, 24, 20, 12):
        made["marina"].rows_of("ship", 36, 12, count, 2, pier=True)
    track = made["campus"].single("running-track", 620, 340, oval=True)
    made["campus"].draw("football-field", part(track, 0, 0, 380, 230), np.array([70.0, 125, 75]))
    made["campus"].rows_of("tennis-court", 95, 44, 6, 1)
    made["campus"].single("swimming-pool", 70, 34, 2)
    made["airport"].single("plane", 170, 150, 18, oval=True)
    made["airport"].single("storage-tank", 34, 34, 30, oval=True)
    made["river"].single("bridge", 460, 44)
    made["river"].single("bridge", 90, 26)
    made["river"].single("ship", 260, 50, 5)
    made["river"].single("roundabout", 110, 110, oval=True)
    for name, length, count, ranks in (("town", 12, 30, 8), ("town", 12, 24, 6), ("campus", 19, 20, 4)):
        made[name].rows_of("car", length, length / 2.2, count, ranks)
    made["depot"].rows_of("lorry", 50, 12, 24, 2)
    for name in ("town", "depot", "airport"):
        made[name].single("car", 18, 8, 25)
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for kind in ("images", "labelTxt"):
        (arguments.folder / "train" / kind).mkdir(parents=True)
    for name, scene in scenes(np.random.default_rng(arguments.seed)).items():
        scene.save(arguments.folder / "train", name)
    shutil.copytree(arguments.folder / "train", arguments.folder / "val")


if __name__ == "__main__":
    main()
