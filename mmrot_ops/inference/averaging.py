"""Averages what a model found in several views of one image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .. import ops
from .angles import in_version
from .instances import as_rotated
from .merging import DUPLICATE_IOU

_HORIZONTAL_DUPLICATE_IOU = 0.5  # mmdet's; horizontal boxes of neighbours overlap more than rotated ones
_LEAST_WEIGHT = 1e-30  # of a box whose score is 0


class View(NamedTuple):
    """N×4, N×5 or N×8 boxes in the image's own pixels, with their scores and labels."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def average_views(views: Sequence[View], angle_version: str) -> View:
    """One detection for each object, best first.

    A view gives an object its best box for it. The boxes are averaged by their scores, and the scores over
    all views, so what only one view finds counts for little.
    """
    boxes, scores, labels = map(np.concatenate, zip(*views, strict=True))
    view_of = np.repeat(np.arange(len(views)), [len(view.scores) for view in views])
    leaders, object_of = _objects(boxes, scores, labels)
    ranked = np.argsort(-scores, kind="stable")
    votes = ranked[np.unique((object_of * len(views) + view_of)[ranked], return_index=True)[1]]

    owners, weights = object_of[votes], scores[votes].clip(_LEAST_WEIGHT)
    sums = np.zeros((len(leaders), boxes.shape[1]))
    np.add.at(sums, owners, _spelt_like(boxes[votes], boxes[leaders[owners]]) * weights[:, None])
    means = sums / np.bincount(owners, weights)[:, None]
    if boxes.shape[1] == 5:
        means = in_version(means, angle_version)
    scores = np.bincount(owners, scores[votes]) / len(views)
    order = np.argsort(-scores, kind="stable")
    return View(means[order], scores[order], labels[leaders][order])


def _objects(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that survive NMS, and for every box the one of those that it overlaps most."""
    rotated = torch.from_numpy(as_rotated(torch.from_numpy(boxes)))
    iou = _HORIZONTAL_DUPLICATE_IOU if boxes.shape[1] == 4 else DUPLICATE_IOU
    leaders = ops.nms_rotated(rotated, torch.from_numpy(scores), iou, torch.from_numpy(labels))[1].numpy()
    object_of = np.empty(len(boxes), np.int64)
    for label in np.unique(labels):
        own, heads = np.flatnonzero(labels == label), np.flatnonzero(labels[leaders] == label)
        nearest, _ = ops.max_iou_assign(rotated[own], rotated[leaders[heads]], 0, 0, match_low_quality=False)
        object_of[own] = heads[nearest.numpy() - 1]
    object_of[leaders] = np.arange(len(leaders))  # A box with no area does not overlap even itself.
    return leaders, object_of


def _spelt_like(boxes: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """The same boxes, each with the angle or the first corner that is nearest to its leader's."""
    if boxes.shape[1] == 5:
        quarters = np.round((boxes[:, 4:] - leaders[:, 4:]) / (np.pi / 2))
        turned = np.where(quarters % 2 == 1, boxes[:, [0, 1, 3, 2, 4]], boxes)
        return turned - quarters * (0, 0, 0, 0, np.pi / 2)
    if boxes.shape[1] == 8:
        rolled = np.stack([np.roll(boxes, 2 * corner, axis=1) for corner in range(4)])
        orders = np.concatenate([rolled, rolled[..., [0, 1, 6, 7, 4, 5, 2, 3]]])
        return orders[np.square(orders - leaders).sum(axis=2).argmin(axis=0), np.arange(len(boxes))]
    return boxes
