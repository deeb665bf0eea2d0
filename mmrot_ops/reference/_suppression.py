"""Greedy NMS on a matrix of overlaps."""

import torch
from torch import Tensor


def survivors(ious: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None) -> Tensor:
    """The indices, by falling score, of the boxes that no earlier survivor overlaps above the threshold."""
    order = scores.argsort(descending=True, stable=True)
    clash = ious > iou_threshold
    if labels is not None:
        clash = clash & (labels[:, None] == labels)
    clash = clash[order][:, order].triu(1)
    # After k rounds the first k verdicts are final, and the only fixed point is the greedy result.
    kept = torch.ones_like(order, dtype=torch.bool)
    while not torch.equal(kept, again := ~(clash & kept[:, None]).any(0)):
        kept = again
    return order[kept]


def detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept, None]], dim=1), kept
