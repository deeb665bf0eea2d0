"""Assigns priors to ground-truth boxes by their overlap."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._horizontal import PAIR_COST, overlap
from .box_iou_rotated import box_iou_rotated
from .loops import in_pieces, is_traced, piece_length

__all__ = ["max_iou_assign"]


def max_iou_assign(
    priors: Tensor,
    boxes: Tensor,
    pos_iou_thr: float,
    neg_iou_thr: float | Sequence[float],
    min_pos_iou: float = 0.0,
    gt_max_assign_all: bool = True,
    ignore_iof_thr: float = -1,
    ignore_wrt_candidates: bool = True,
    match_low_quality: bool = True,
    ignored: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The definition, on the whole matrix of overlaps."""
    count = priors.shape[0]
    if count == 0 or boxes.shape[0] == 0:
        return priors.new_zeros(count, dtype=torch.int64), priors.new_zeros(count)
    ious = _overlaps(boxes, priors, "iou")
    if ignore_iof_thr > 0 and ignored is not None:
        ious = torch.where(_hidden(priors, ignored, ignore_iof_thr, ignore_wrt_candidates), -1, ious)

    best, nearest = ious.max(0)
    low, high = neg_iou_thr if isinstance(neg_iou_thr, Sequence) else (0, neg_iou_thr)
    assigned = torch.where((low <= best) & (best < high), 0, -1)
    assigned = torch.where(best >= pos_iou_thr, nearest + 1, assigned)
    if match_low_quality:
        box_best, first = ious.max(1, keepdim=True)
        claims = ious == box_best if gt_max_assign_all else first == torch.arange(count, device=ious.device)
        numbers = torch.arange(1, boxes.shape[0] + 1, device=ious.device)[:, None]
        last = (numbers * (claims & (box_best >= min_pos_iou))).amax(0)
        assigned = torch.where(last > 0, last, assigned)
    return assigned, best


def match(
    priors: Tensor,
    boxes: Tensor,
    ignored: Tensor,
    ignore_iof_thr: float,
    ignore_wrt_candidates: bool,
    match_low_quality: bool,
    min_pos_iou: float,
) -> tuple[Tensor, ...]:
    """What the op `max_iou_match` keeps of that matrix, from a few of its rows at a time."""
    if is_traced(priors):
        raise NotImplementedError("max_iou_assign serves training alone, and has no ONNX form")
    count, hidden = priors.shape[0], _hidden(priors, ignored, ignore_iof_thr, ignore_wrt_candidates)
    best, nearest = priors.new_full((count,), -1), priors.new_zeros(count, dtype=torch.int64)
    last_tied_box, box_best, first_tied_prior = nearest - 1, [], []
    for numbers in torch.arange(boxes.shape[0], device=boxes.device).split(piece_length(PAIR_COST * count)):
        ious = torch.where(hidden, -1, _overlaps(boxes[numbers], priors, "iou"))
        highest, row = ious.max(0)
        best, nearest = torch.maximum(best, highest), torch.where(highest > best, numbers[row], nearest)
        highest, column = ious.max(1)
        counts = (highest > 0) & (highest >= min_pos_iou) & match_low_quality
        ties = (ious == highest[:, None]) & counts[:, None]
        last_tied_box = torch.maximum(last_tied_box, torch.where(ties, numbers[:, None], -1).amax(0))
        box_best.append(highest.clamp(min=0))
        first_tied_prior.append(torch.where(counts, column, count))
    return best, nearest, last_tied_box, torch.cat(box_best), torch.cat(first_tied_prior)


def _hidden(priors: Tensor, ignored: Tensor, threshold: float, wrt_candidates: bool) -> Tensor:
    def of_priors(priors: Tensor, ignored: Tensor) -> Tensor:
        iofs = _overlaps(priors, ignored, "iof") if wrt_candidates else _overlaps(ignored, priors, "iof").T
        return (iofs > threshold).any(1)

    return in_pieces(of_priors, [priors], [ignored], PAIR_COST * ignored.shape[0])


def _overlaps(first: Tensor, second: Tensor, mode: str) -> Tensor:
    if first.shape[1] == 5:
        return box_iou_rotated(first, second, mode)
    return overlap(first.detach()[:, None], second.detach(), iof=mode == "iof", eps=1e-6)
