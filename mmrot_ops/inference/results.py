"""Writes detections: text and a drawing per image, DOTA's submission files and one JSON file."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.images import write_image
from ..errors import InputError
from .detections import Detections
from .drawing import draw

SUMMARY = "detections.json"
LONGEST_DRAWING = 8192  # pixels; a larger copy of a scene would double the memory, and few viewers open it


class ResultFolder:
    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, list(classes)

    def claim(self, images: Mapping[str, Path]) -> None:
        """Refuse to write over images, labels, or anything but earlier results."""
        if self.folder.resolve() in {path.parent.resolve() for path in images.values()}:
            raise InputError(
                f"{self.folder}: holds the images themselves; choose another folder for the results"
            )
        if (self.folder / SUMMARY).exists():
            return
        for path in (self.folder / f"{name}{suffix}" for name in images for suffix in (".txt", ".jpg")):
            if path.exists():
                raise InputError(
                    f"{path}: would be overwritten, and is no earlier result; choose another folder"
                )
        self.save_summary([])

    def save_rows(self, name: str, path: Path, image: np.ndarray, found: Detections) -> dict[str, Any]:
        """Write NAME.txt, and return the image's record for `save_summary`."""
        corners = found.corners.reshape(-1, 8).round(2).tolist()
        objects = [
            {"class": label, "score": round(score, 6), "corners": quad, "box": box}
            for label, score, quad, box in zip(
                found.names, found.scores.tolist(), corners, found.boxes.round(4).tolist(), strict=True
            )
        ]
        rows = [f"{_spaced(o['corners'])} {_word(o['class'])} {o['score']:.4f}\n" for o in objects]
        self._write(self.folder / f"{name}.txt", "".join(rows))
        height, width = image.shape[:2]
        return {"name": name, "file": str(path), "width": width, "height": height, "detections": objects}

    def save_drawing(self, name: str, image: np.ndarray, found: Detections) -> None:
        write_image(self.folder / f"{name}.jpg", draw(image, found, LONGEST_DRAWING))

    def save_summary(self, records: Sequence[dict[str, Any]]) -> None:
        self._write(self.folder / SUMMARY, json.dumps({"classes": self.classes, "images": records}))
        rows: dict[str, list[str]] = {name: [] for name in self.classes}
        for record in records:
            for o in record["detections"]:
                rows[o["class"]].append(f"{record['name']} {o['score']:.6f} {_spaced(o['corners'])}\n")
        for name, lines in rows.items():
            self._write(self.folder / "dota" / f"Task1_{_word(name).replace('/', '%2F')}.txt", "".join(lines))

    @staticmethod
    def _write(path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="surrogateescape")


def _spaced(numbers: Any) -> str:
    return " ".join(f"{number:.2f}" for number in numbers)


def _word(name: Any) -> str:
    """Other data sets have classes such as "traffic light", which would split a row."""
    return re.sub(r"\s", "_", name)
