"""Sorts detections into hits and false alarms, finds the misses, and counts which classes are confused."""

from dataclasses import dataclass, replace

import numpy as np

from .average_precision import Boxes, closest_objects

DRAWN_SCORE = 0.3  # the least score of a detection that is drawn or counted here
MATCHING_IOU = 0.5


@dataclass
class Outcomes:
    """Masks, matched as for AP50. An ignored object, and a detection of one, are in none.

    Attributes:
        hits, false_alarms: Of the detections.
        misses: Of the objects.
    """

    hits: np.ndarray
    false_alarms: np.ndarray
    misses: np.ndarray

    @classmethod
    def of(cls, detections: Boxes, objects: Boxes, classes: int) -> "Outcomes":
        claims, winners = _claims(detections, objects, classes)
        ignored = objects.value.astype(bool)
        counted = ~np.append(ignored, False)[claims]
        missed = ~ignored & ~np.isin(np.arange(len(ignored)), claims)
        return cls(winners & counted, ~winners & counted, missed)


def confusion_matrix(detections: Boxes, objects: Boxes, classes: int) -> np.ndarray:
    """Counts with a row per labelled class and a column per detected one. The last of each is background."""
    detections = detections[detections.value >= DRAWN_SCORE]
    outcomes = Outcomes.of(detections, objects, classes)
    wrong, missed = detections[outcomes.false_alarms], objects[outcomes.misses]
    as_one_class = [replace(boxes, labels=np.zeros_like(boxes.labels)) for boxes in (wrong, missed)]
    claims, winners = _claims(as_one_class[0], as_one_class[1], 1)
    matrix = np.diag(np.bincount(detections.labels[outcomes.hits], minlength=classes + 1))
    truths = np.append(missed.labels, classes)[np.where(winners, claims, -1)]
    np.add.at(matrix, (truths, wrong.labels), 1)
    np.add.at(matrix[:, classes], np.delete(missed.labels, claims[winners]), 1)
    return matrix


def _claims(detections: Boxes, objects: Boxes, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The object that each detection claims, or -1, and whether it is that object's best-scored claim."""
    iou, closest = closest_objects(detections, objects, classes)
    claims = np.where(iou >= MATCHING_IOU, closest, -1)
    ranking = np.argsort(-detections.value, kind="stable")
    winners = np.zeros(len(claims), bool)
    winners[ranking[np.unique(claims[ranking], return_index=True)[1]]] = True
    return claims, winners & (claims >= 0)
