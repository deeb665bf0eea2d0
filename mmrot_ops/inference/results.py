"""Writes detections: text and a drawing per image, DOTA's submission files and one JSON file."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cv2
import numpy as np

from ..datasets.images import Raster
from ..errors import InputError
from .detections import Detections
from .drawing import draw
from .geojson import geojson
from .ledger import Ledger

SUMMARY = "detections.json"
LONGEST_DRAWING = 8192  # pixels; a larger copy of a scene would double the memory, and few viewers open it
_SUFFIXES = (".txt", ".jpg", ".geojson")


class ResultFolder:
    """Replaces only what its `Ledger` lists."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        self.folder, self.classes = folder, list(classes)
        self._ledger = Ledger(folder)

    def claim(self, images: Mapping[str, Path], drawings_only: bool = False) -> None:
        """Refuse, before any work is done, to write over anything but earlier results."""
        if self.folder.resolve() in {
            folder.resolve() for folder in {path.parent for path in images.values()}
        }:
            raise InputError(
                f"{self.folder}: holds the images themselves; choose another folder for the results"
            )
        if not self._ledger:
            self._enter_unlisted_results()
        names = [name + suffix for name in images for suffix in ([".jpg"] if drawings_only else _SUFFIXES)]
        if not drawings_only:
            names += [SUMMARY, *_task_files(self._all_classes(self._earlier())).values()]
        for name in names:
            self._ledger.check(name)

    def save_rows(self, name: str, path: Path, image: Raster, found: Detections) -> dict[str, Any]:
        """Replace the image's earlier results, and return its record for `save_summary`."""
        corners = found.corners.reshape(-1, 8).round(2).tolist()
        objects = [
            {"class": label, "score": round(score, 6), "corners": quad, "box": box}
            for label, score, quad, box in zip(
                found.names, found.scores.tolist(), corners, found.boxes.round(4).tolist(), strict=True
            )
        ]
        on_map = geojson(image, found)
        self._ledger.write(f"{name}.txt", _rows(objects, _words(self.classes)))
        self._ledger.remove(f"{name}.jpg")
        if on_map is None:
            self._ledger.remove(f"{name}.geojson")
        else:
            self._ledger.write(f"{name}.geojson", _bytes(on_map))
        return {
            "name": name,
            "file": str(path),
            "width": image.width,
            "height": image.height,
            "detections": objects,
        }

    def save_drawing(self, name: str, image: Raster, found: Detections) -> None:
        self.save_picture(name, draw(image, found, LONGEST_DRAWING))

    def save_picture(self, name: str, picture: np.ndarray) -> None:
        # With colour at half the resolution, which is the default, thin lines turn grey.
        sharp = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        self._ledger.write(f"{name}.jpg", cv2.imencode(".jpg", picture, sharp)[1].tobytes())

    def save_summary(self, records: Sequence[dict[str, Any]], keep_earlier: bool = False) -> None:
        """Write the files that cover all the images. Earlier runs' results go, unless `keep_earlier`."""
        with self._ledger.turn():
            earlier = self._earlier()
            classes = self._all_classes(earlier) if keep_earlier else self.classes
            images = {r["name"]: r for r in [*(earlier["images"] if keep_earlier else ()), *records]}
            self._ledger.write(
                SUMMARY, _bytes(json.dumps({"classes": classes, "images": list(images.values())}))
            )
            rows: dict[str, list[str]] = {name: [] for name in classes}
            for name, record in images.items():
                word = _escaped(name, r"\s")
                for o in record["detections"]:
                    rows[o["class"]].append(f"{word} {o['score']:.6f} {_spaced(o['corners'])}\n")
            for name in {record["name"] for record in earlier["images"]}.difference(images):
                for suffix in _SUFFIXES:
                    self._ledger.remove(name + suffix)
            files = _task_files(classes)
            for stale in set(_task_files(earlier["classes"]).values()).difference(files.values()):
                self._ledger.remove(stale)
            for name, lines in rows.items():
                self._ledger.write(files[name], _bytes("".join(lines)))

    def _earlier(self) -> dict[str, list]:
        if self._ledger.is_ours(SUMMARY):
            return json.loads((self.folder / SUMMARY).read_bytes())
        return {"classes": [], "images": []}

    def _all_classes(self, earlier: Mapping[str, list]) -> list[str]:
        """Ours, and those of another model's objects that are in the folder."""
        others = (o["class"] for record in earlier["images"] for o in record["detections"])
        return list(dict.fromkeys([*self.classes, *others]))

    def _enter_unlisted_results(self) -> None:
        """Version 0.1 kept no ledger, but its summary says what it wrote."""
        try:
            summary = json.loads((self.folder / SUMMARY).read_bytes())
            words, written = _words(summary["classes"]), (self.folder / SUMMARY).stat().st_mtime
            texts = {r["name"]: _rows(r["detections"], words) for r in summary["images"]}
        except (OSError, ValueError, LookupError, TypeError):  # There is none, or it is another program's.
            return
        names = [SUMMARY, *_task_files(summary["classes"]).values()]
        for name, text in texts.items():
            rows, drawing = self.folder / f"{name}.txt", self.folder / f"{name}.jpg"
            # The scores were rounded from more digits than the summary has.
            if rows.is_file() and _without_scores(rows.read_bytes()) == _without_scores(text):
                names += [
                    rows.name,
                    *([drawing.name] if drawing.is_file() and drawing.stat().st_mtime <= written else []),
                ]
        for name in names:
            if (self.folder / name).is_file():
                self._ledger.enter(name, (self.folder / name).read_bytes())


def _rows(objects: Iterable[Mapping[str, Any]], words: Mapping[str, str]) -> bytes:
    return _bytes("".join(f"{_spaced(o['corners'])} {words[o['class']]} {o['score']:.4f}\n" for o in objects))


def _without_scores(rows: bytes) -> list[bytes]:
    return [row.rpartition(b" ")[0] for row in rows.splitlines()]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _spaced(numbers: Any) -> str:
    return " ".join(f"{number:.2f}" for number in numbers)


def _words(classes: Sequence[str], barred: str = "") -> dict[str, str]:
    """A word of its own for each class. One such as "traffic light" would split a row."""
    words = {name: re.sub(r"\s", "_", name) for name in classes}
    if len(set(words.values())) < len(words):
        return {name: _escaped(name, rf"\s{barred}") for name in classes}
    return {name: _escaped(word, barred) for name, word in words.items()} if barred else words


def _task_files(classes: Sequence[str]) -> dict[str, str]:
    return {name: f"dota/Task1_{word}.txt" for name, word in _words(classes, r"/\\\x00-\x1f").items()}


def _escaped(text: str, characters: str) -> str:
    """Spell these characters as in a URL, and any % that could be taken for such a spelling."""
    return re.sub(rf"[{characters}]|%(?=[0-9A-Fa-f]{{2}})", lambda match: quote(match[0], safe=""), text)
