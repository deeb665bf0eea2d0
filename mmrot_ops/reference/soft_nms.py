"""Non-maximum suppression that lowers scores."""

import torch
from torch import Tensor

from ._horizontal import intersection
from ._suppression import order
from .loops import fold, positions, runs, with_zero_row

__all__ = ["soft_nms"]


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    scores, kept = lowered(
        boxes.detach(), scores.detach(), iou_threshold, sigma, min_score, method, offset, labels
    )
    return torch.cat([boxes.detach()[kept], scores[:, None]], 1), kept


def lowered(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: str,
    offset: int,
    labels: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The scores and the indices of the selected boxes, in order."""

    def select(
        scores: Tensor, left: Tensor, turns: Tensor, turn: Tensor, boxes: Tensor, labels: Tensor
    ) -> list[Tensor]:
        best = torch.where(left, scores, -torch.inf).argmax(0, keepdim=True)
        selected = left & (torch.arange(left.shape[0], device=left.device) == best)
        left = left & ~selected
        areas = (boxes[:, 2] - boxes[:, 0] + offset) * (boxes[:, 3] - boxes[:, 1] + offset)
        common = intersection(boxes, boxes[best], offset)
        iou = (common / (areas + areas[best] - common)).nan_to_num(0)
        if method == "gaussian":
            factor = (-(iou**2) / sigma).exp()
        else:
            factor = torch.where(iou >= iou_threshold, 1 - iou if method == "linear" else 0, 1)
        rival = labels == labels[best]
        scores = torch.where(left & rival, scores * factor, scores)
        return [scores, left & ((scores >= min_score) | ~rival), torch.where(selected, turn, turns)]

    # A last row that never takes part gives `argmax` something to find.
    left = with_zero_row(scores > -torch.inf)
    state = [with_zero_row(scores), left, torch.full_like(left, -1, dtype=torch.int64)]
    labels = torch.zeros_like(scores, dtype=torch.int64) if labels is None else labels
    constants = [with_zero_row(boxes), with_zero_row(labels)]
    scores, _, turns = fold(select, state, runs(boxes.shape[0], 1, boxes.device), constants)
    ranked = order(turns)
    kept = ranked[positions(turns[ranked] >= 0)]
    return scores[kept], kept
