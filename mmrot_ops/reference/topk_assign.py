"""The assigners in which each object claims its best few priors, on the whole matrix of an image."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ._horizontal import overlap
from .box_iou_rotated import box_iou_rotated
from .loops import is_traced

__all__ = ["atss_assign", "soft_label_assign"]

LEAST_SIDE = 1e-3  # of a rotated box, in mmrotate's `rbbox_overlaps`
MARGIN = 0.01  # by which a point must lie in a rotated box, in mmrotate's `find_inside_points`


def soft_label_assign(
    logits: Tensor,
    predictions: Tensor,
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: Sequence[int],
    valid: Tensor | None = None,
    topk: int = 13,
    soft_center_radius: float = 3.0,
    iou_weight: float = 3.0,
) -> tuple[Tensor, Tensor]:
    assigned, overlaps = _unassigned("soft_label_assign", priors, len(counts))
    logits, predictions, priors, boxes = (t.detach() for t in (logits, predictions, priors, boxes))
    points, strides = priors[:, :2], priors[:, 2]
    usable = priors.isfinite().all(1) & (strides > 0)
    images = zip(_widened(boxes).split(list(counts)), labels.split(list(counts)), strict=True)
    for image, (objects, classes) in enumerate(images):
        known = objects.isfinite().all(1) & (classes >= 0) & (classes < logits.shape[2])
        candidates = usable & (_holds(objects, points) & known).any(1)
        rows = (candidates if valid is None else candidates & valid[image]).nonzero()[:, 0]
        if len(rows) == 0:
            continue
        ious = _overlaps(_widened(predictions[image, rows]), objects)
        distances = _squared_distances(points[rows], _centres(objects)).sqrt() / strides[rows, None]
        costs = _class_costs(logits[image, rows], torch.where(known, classes, 0), ious)
        costs = costs - (ious + 1e-7).log() * iou_weight + 10 ** (distances - soft_center_radius)
        costs = torch.where(known & costs.isfinite(), costs, math.inf)

        wanted = ious.topk(min(topk, len(rows)), dim=0).values.sum(0).long().clamp(min=1)
        claims = _lowest(costs, wanted)
        winners = torch.where(claims.sum(1) > 1, costs.argmin(1), claims.byte().argmax(1))
        assigned[image, rows] = torch.where(claims.any(1), winners + 1, 0)
        overlaps[image, rows] = torch.where(claims.any(1), ious.gather(1, winners[:, None])[:, 0], 0)
    return assigned, overlaps


def atss_assign(
    priors: Tensor,
    level_sizes: Sequence[int],
    boxes: Tensor,
    counts: Sequence[int],
    valid: Tensor | None = None,
    topk: int = 9,
) -> tuple[Tensor, Tensor]:
    assigned, overlaps = _unassigned("atss_assign", priors, len(counts))
    priors = _widened(priors.detach())
    for image, objects in enumerate(_widened(boxes.detach()).split(list(counts))):
        if len(objects) == 0 or len(priors) == 0:
            continue
        distances = _squared_distances(priors[:, :2], objects[:, :2])
        usable = distances.isfinite() if valid is None else distances.isfinite() & valid[image, :, None]
        levels = torch.where(usable, distances, math.inf).split(list(level_sizes))
        candidates = torch.cat([_lowest(level, topk) for level in levels])
        ious = _overlaps(priors, objects)

        # About the largest, so that equal overlaps have exactly no deviation.
        largest, count = (ious * candidates).amax(0), candidates.sum(0)
        mean = largest + ((ious - largest) * candidates).sum(0) / count
        deviation = (((ious - mean) * candidates).square().sum(0) / (count - 1)).sqrt()
        inside = _holds(objects, priors[:, :2]) & objects.isfinite().all(1)
        best, winners = torch.where(candidates & inside & (ious >= mean + deviation), ious, -1).max(1)
        assigned[image], overlaps[image] = torch.where(best >= 0, winners + 1, 0), best.clamp(min=0)
    return assigned, overlaps


def _unassigned(op: str, priors: Tensor, images: int) -> tuple[Tensor, Tensor]:
    if is_traced(priors):
        raise NotImplementedError(f"{op} serves training alone, and has no ONNX form")
    return priors.new_zeros(images, len(priors), dtype=torch.int64), priors.new_zeros(images, len(priors))


def _lowest(keys: Tensor, count: int | Tensor) -> Tensor:
    """Where the `count` lowest finite keys of each column are: the first ones, at a tie."""
    return (keys.argsort(dim=0, stable=True).argsort(dim=0) < count) & keys.isfinite()


def _class_costs(logits: Tensor, classes: Tensor, ious: Tensor) -> Tensor:
    """The quality focal loss of each prior, if its target for the object's class were their overlap."""
    costs = torch.zeros_like(ious)
    for label, column in enumerate(logits.unbind(1)):
        scores, targets = column[:, None].expand_as(ious), ious * (classes == label)
        entropy = F.binary_cross_entropy_with_logits(scores, targets, reduction="none")
        costs += entropy * (targets - scores.sigmoid()).square()
    return costs


def _widened(boxes: Tensor) -> Tensor:
    if boxes.shape[1] == 4:
        return boxes
    return torch.cat([boxes[:, :2], boxes[:, 2:4].clamp(min=LEAST_SIDE), boxes[:, 4:]], 1)


def _centres(boxes: Tensor) -> Tensor:
    return boxes[:, :2] if boxes.shape[1] == 5 else (boxes[:, :2] + boxes[:, 2:]) / 2


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, None] - second).square().sum(2)


def _overlaps(first: Tensor, second: Tensor) -> Tensor:
    if first.shape[1] == 5:
        return box_iou_rotated(first, second)
    return overlap(first[:, None], second, eps=1e-6)


def _holds(boxes: Tensor, points: Tensor) -> Tensor:
    """(points, boxes): whether the point lies in the box."""
    if boxes.shape[1] == 4:
        return ((boxes[:, :2] < points[:, None]) & (points[:, None] < boxes[:, 2:])).all(2)
    dx, dy = (points[:, None] - boxes[:, :2]).unbind(2)
    cos, sin = boxes[:, 4].cos(), boxes[:, 4].sin()
    along, across = (dx * cos + dy * sin).abs(), (dy * cos - dx * sin).abs()
    return (along <= boxes[:, 2] / 2 - MARGIN) & (across <= boxes[:, 3] / 2 - MARGIN)
