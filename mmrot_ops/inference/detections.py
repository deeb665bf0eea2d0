"""What a detector found in one image."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..datasets.geometry import corners_of


@dataclass(frozen=True)
class Detections:
    """Rotated boxes in the image's own pixels.

    Attributes:
        boxes: N×5: cx, cy, w, h and the angle, in radians, clockwise on screen.
        scores: N, from 0 to 1.
        labels: N indices into `classes`.
        classes: The model's class names.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: Sequence[str]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        """Select by a mask, indices or a slice."""
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    @property
    def corners(self) -> np.ndarray:
        """N×4×2, clockwise on screen."""
        return corners_of(self.boxes)

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @staticmethod
    def join(parts: Sequence["Detections"]) -> "Detections":
        boxes, scores, labels = zip(*((part.boxes, part.scores, part.labels) for part in parts), strict=True)
        return Detections(
            np.concatenate(boxes), np.concatenate(scores), np.concatenate(labels), parts[0].classes
        )


class DetectionsByTile:
    """Gathers the detections of a scene's tiles, which must be added in their order, in one buffer.

    Small arrays that outlive their tile would pin its freed pixels in glibc's heap: 2 GB for 8,000 tiles.
    """

    def __init__(self, tiles: Iterable[Hashable], classes: Sequence[str]) -> None:
        self._counts, self._rows, self._classes = dict.fromkeys(tiles, 0), bytearray(), classes

    def add(self, tile: Hashable, found: Detections) -> None:
        self._counts[tile] = len(found)
        self._rows += np.column_stack([found.boxes, found.scores, found.labels]).astype(np.float64).tobytes()

    def each(self) -> list[Detections]:
        """Those of every tile, the skipped ones included."""
        rows = np.frombuffer(self._rows).reshape(-1, 7)
        parts = np.split(rows, np.cumsum(list(self._counts.values()))[:-1])
        return [Detections(p[:, :5], p[:, 5], p[:, 6].astype(np.int64), self._classes) for p in parts]
