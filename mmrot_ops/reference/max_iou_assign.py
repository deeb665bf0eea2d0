"""Assigns priors to ground-truth boxes, from the whole matrix of their overlaps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._horizontal import overlaps
from .box_iou_rotated import box_iou_rotated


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
    count = priors.shape[0]
    if count == 0 or boxes.shape[0] == 0:
        return priors.new_zeros(count, dtype=torch.int64), priors.new_zeros(count)
    ious = _overlaps(boxes, priors, "iou")
    if ignore_iof_thr > 0 and ignored is not None:
        iofs = (
            _overlaps(priors, ignored, "iof").T
            if ignore_wrt_candidates
            else _overlaps(ignored, priors, "iof")
        )
        ious = torch.where((iofs > ignore_iof_thr).any(0), -1, ious)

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


def _overlaps(first: Tensor, second: Tensor, mode: str) -> Tensor:
    if first.shape[1] == 5:
        return box_iou_rotated(first, second, mode)
    return overlaps(first.detach(), second.detach(), iof=mode == "iof", eps=1e-6)
