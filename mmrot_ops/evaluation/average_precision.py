"""Matches detections to objects, over all images and classes at once, and integrates the precision."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from .. import ops

Protocol = Literal["area", "11points"]
PROTOCOLS = {"area": "by area under the precision-recall curve", "11points": "by DOTA's 11 recall points"}
_PAIRS_AT_ONCE = 2**20
_FARTHEST = 2.0**24


@dataclass
class Boxes:
    """The boxes of all images. `value` is a detection's score, or whether an object is ignored."""

    boxes: np.ndarray
    labels: np.ndarray
    value: np.ndarray
    images: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.boxes[rows], self.labels[rows], self.value[rows], self.images[rows])


@dataclass
class Curves:
    """One class's results, with a row per IoU threshold and a column per detection, best first."""

    objects: int
    recall: np.ndarray
    precision: np.ndarray

    def average_precision(self, protocol: Protocol) -> np.ndarray:
        envelope = np.maximum.accumulate(self.precision[:, ::-1], axis=1)[:, ::-1]
        if protocol == "area":
            return (np.diff(self.recall, axis=1, prepend=0) * envelope).sum(axis=1)
        # These very floats, 0.30000000000000004 and all, are what DOTA's kit and mmrotate compare with.
        points = np.arange(0, 1.001, 0.1)
        rows = zip(self.recall, np.pad(envelope, ((0, 0), (0, 1))), strict=True)
        return np.array([best[np.searchsorted(recall, points)].mean() for recall, best in rows])


def precision_recall(detections: Boxes, objects: Boxes, classes: int, thresholds: np.ndarray) -> list[Curves]:
    """PASCAL VOC's matching, which DOTA uses.

    A detection can only claim the object of its class that it overlaps most. The best-scored claim is a
    hit and the later ones are misses. A claim on an ignored object is neither.
    """
    iou, claimed = closest_objects(detections, objects, classes)
    ignored = np.append(objects.value.astype(bool), False)[claimed]
    counts = np.bincount(objects.labels[~objects.value.astype(bool)], minlength=classes)
    ranking = np.lexsort((-detections.value, detections.labels))
    claimed, ignored = claimed[ranking], ignored[ranking]
    close = iou[ranking] >= thresholds.astype(np.float32)[:, None]

    hit = np.zeros_like(close)
    for row, claims in zip(hit, map(np.flatnonzero, close & ~ignored), strict=True):
        earliest = np.full(len(objects.labels), len(row))
        np.minimum.at(earliest, claimed[claims], claims)
        row[earliest[earliest < len(row)]] = True
    counted = ~(close & ignored)

    ends = np.searchsorted(detections.labels[ranking], np.arange(classes + 1))
    curves = []
    for count, start, end in zip(counts.tolist(), ends, ends[1:], strict=False):
        hits, total = hit[:, start:end].cumsum(axis=1), counted[:, start:end].cumsum(axis=1)
        curves.append(Curves(count, hits / max(count, 1), hits / np.maximum(total, 1)))
    return curves


def closest_objects(detections: Boxes, objects: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's greatest IoU in its image and class, and that object's index (-1 if there is none)."""
    best_iou, best = np.zeros(len(detections.boxes), np.float32), np.full(len(detections.boxes), -1)
    if not len(objects.boxes) or not len(detections.boxes):
        return best_iou, best
    by_place, first, counts = _neighbours(detections, objects, classes)
    overlap = ops.box_iou_rotated if objects.boxes.shape[1] == 5 else ops.box_iou_quadri

    batches = np.cumsum(counts) // _PAIRS_AT_ONCE
    for rows in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(batches)) + 1):
        left = np.repeat(rows, counts[rows])
        right = by_place[
            np.arange(len(left)) + np.repeat(first[rows] + counts[rows] - counts[rows].cumsum(), counts[rows])
        ]
        pair = torch.from_numpy(detections.boxes[left]), torch.from_numpy(objects.boxes[right])
        iou = overlap(*pair, aligned=True).float().numpy()
        np.maximum.at(best_iou, left, iou)
        winners = (iou == best_iou[left]) & (iou > 0)
        best[left[winners]] = len(objects.boxes)
        np.minimum.at(best, left[winners], right[winners])
    return best_iou, best


def _neighbours(detections: Boxes, objects: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort objects by image, class and left edge. Return the order, and each detection's run of it."""
    groups, of_object = np.unique(objects.images * classes + objects.labels, return_inverse=True)
    left, right = _x_range(objects.boxes)
    widest = np.zeros(len(groups))
    np.maximum.at(widest, of_object, right - left)
    places = of_object * 8 * _FARTHEST + left
    by_place = np.argsort(places)
    places = places[by_place]

    wanted = detections.images * classes + detections.labels
    group = np.searchsorted(groups, wanted).clip(max=len(groups) - 1)
    left, right = _x_range(detections.boxes)
    first = np.searchsorted(places, group * 8 * _FARTHEST + left - widest[group] - 1)
    last = np.searchsorted(places, group * 8 * _FARTHEST + right + 1)
    return by_place, first, np.where(groups[group] == wanted, last - first, 0)


def _x_range(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore", over="ignore"):
        if boxes.shape[1] == 5:
            reach = np.hypot(boxes[:, 2], boxes[:, 3]) / 2
            edges = np.stack([boxes[:, 0] - reach, boxes[:, 0] + reach])
        else:
            edges = np.stack([boxes[:, ::2].min(axis=1), boxes[:, ::2].max(axis=1)])
    edges = np.where(np.isfinite(edges).all(axis=0), edges, 0).clip(-_FARTHEST, _FARTHEST).astype(np.float64)
    return edges[0], edges[1]
