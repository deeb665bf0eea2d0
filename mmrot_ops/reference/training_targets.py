"""What each prior of a batch is to learn: assigned by IoU, sampled at random and encoded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor

from .box_coders import BoxCoder, encode_boxes
from .loops import is_traced
from .max_iou_assign import max_iou_assign

__all__ = ["training_targets"]

_ROUNDS = 32
_WORD = 2**32 - 1


@dataclass(frozen=True)
class IoURule:
    """The thresholds and switches of mmdet's `MaxIoUAssigner`, as `max_iou_assign` describes them."""

    pos_iou_thr: float
    neg_iou_thr: float | Sequence[float]
    min_pos_iou: float = 0.0
    ignore_iof_thr: float = -1
    gt_max_assign_all: bool = True
    ignore_wrt_candidates: bool = True
    match_low_quality: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.neg_iou_thr, Sequence) and len(self.neg_iou_thr) != 2:
            raise ValueError(f"neg_iou_thr must be a number or a pair of numbers, got {self.neg_iou_thr!r}")
        if not all(map(math.isfinite, self.numbers)):
            raise ValueError(f"the thresholds must be finite, got {self}")
        if self.min_pos_iou < 0:
            raise ValueError(f"min_pos_iou must not be negative, got {self.min_pos_iou}")

    @property
    def numbers(self) -> list[float]:
        """The form in which the op takes it."""
        negative = self.neg_iou_thr if isinstance(self.neg_iou_thr, Sequence) else (0, self.neg_iou_thr)
        thresholds = self.pos_iou_thr, *negative, self.min_pos_iou, self.ignore_iof_thr
        flags = self.gt_max_assign_all, self.ignore_wrt_candidates, self.match_low_quality
        return [float(number) for number in (*thresholds, *flags)]

    @classmethod
    def from_numbers(cls, numbers: Sequence[float]) -> "IoURule":
        return cls(numbers[0], tuple(numbers[1:3]), numbers[3], numbers[4], *map(bool, numbers[5:]))


@dataclass(frozen=True)
class Sampling:
    """The size of each image's sample, as in mmdet's `RandomSampler`.

    Args:
        rows: the most priors in all.
        positives: the most positive ones among them.
        neg_pos_ub: unless it is negative, the most negatives for each positive, or in all if there is none.
    """

    rows: int
    positives: int
    neg_pos_ub: float = -1

    def __post_init__(self) -> None:
        if self.rows % 1 or self.positives % 1:
            raise ValueError(f"rows and positives are counts, and not fractions, got {self}")
        if not 0 <= self.positives <= self.rows < 2**31:
            raise ValueError(f"positives must be between 0 and rows, and rows below 2**31, got {self}")

    @property
    def numbers(self) -> list[float]:
        """The form in which the op takes it."""
        return [float(self.rows), float(self.positives), float(self.neg_pos_ub)]


class Targets(NamedTuple):
    """For B images of S rows each. Without sampling a row is a prior, and the last two have no rows."""

    labels: Tensor  # (B, S): a positive row's class, else the background's
    weights: Tensor  # (B, S): `pos_weight` if the row is positive, 1 if it is negative, else 0
    boxes: Tensor  # (B, S, D): a positive row's box, encoded if there is a coder, else zeros
    positive: Tensor  # (B, S) bool
    counts: Tensor  # (B, 2): the positive rows and the negative ones
    indices: Tensor  # (B, S): the prior that a row drew; -1 for one of `boxes_as_priors`, and for padding
    priors: Tensor  # (B, S, K): that prior, or zeros


def training_targets(
    priors: Tensor,
    boxes: Tensor,
    labels: Tensor,
    counts: Sequence[int],
    background: int,
    rule: IoURule,
    coder: BoxCoder | None = None,
    sampling: Sampling | None = None,
    seeds: Tensor | None = None,
    *,
    pos_weight: float = 1.0,
    valid: Tensor | None = None,
    ignored: Tensor | None = None,
    ignored_counts: Sequence[int] | None = None,
    compared_priors: Tensor | None = None,
    compared_boxes: Tensor | None = None,
    boxes_as_priors: Tensor | None = None,
) -> Targets:
    """The definition, an image at a time."""
    if is_traced(priors):
        raise NotImplementedError("training_targets serves training alone, and has no ONNX form")
    images, count = len(counts), priors.shape[-2]
    priors, boxes = priors.detach().expand(images, -1, -1), boxes.detach()
    compared_priors = priors if compared_priors is None else compared_priors.expand(images, -1, -1)
    compared_boxes = boxes if compared_boxes is None else compared_boxes
    regions = [None] * images if ignored is None else ignored.split(list(ignored_counts or ()))
    if sampling and seeds is None:
        seeds = draw_seeds(images, priors.device)
    rows = sample_rows(sampling, count, counts, boxes_as_priors is not None)
    out = new_targets(priors, boxes, images, rows, coder, sampling is not None)
    for tensor, blank in zip(out, (background, 0, 0, False, 0, -1, 0), strict=True):
        tensor.fill_(blank)

    for image in range(images):
        own = slice(sum(counts[:image]), sum(counts[: image + 1]))
        index, candidates = torch.arange(count, device=priors.device), priors[image]
        seen = index if valid is None else index[valid[image]]
        assigned = torch.full_like(index, -1)
        assigned[seen] = max_iou_assign(
            compared_priors[image, seen], compared_boxes[own], ignored=regions[image], **vars(rule)
        )[0]
        if boxes_as_priors is not None:
            numbers = torch.arange(1, counts[image] + 1, device=priors.device)
            assigned, index = torch.cat([numbers, assigned]), torch.cat([torch.full_like(numbers, -1), index])
            candidates = torch.cat([boxes_as_priors[own].detach(), candidates])
        if sampling and seeds is not None:
            chosen = _sample(assigned, sampling, seeds[image])
            assigned, candidates = assigned[chosen], candidates[chosen]
            out.indices[image, : len(chosen)], out.priors[image, : len(chosen)] = index[chosen], candidates

        positives, negatives = (assigned > 0).nonzero()[:, 0], (assigned == 0).nonzero()[:, 0]
        matched = boxes[own][assigned[positives] - 1]
        out.labels[image, positives] = labels[own][assigned[positives] - 1].long()
        out.weights[image, positives], out.weights[image, negatives] = pos_weight, 1
        out.boxes[image, positives] = (
            encode_boxes(candidates[positives], matched, coder) if coder else matched
        )
        out.positive[image, positives] = True
        out.counts[image, 0], out.counts[image, 1] = len(positives), len(negatives)
    return out


def draw_seeds(images: int, device: torch.device) -> Tensor:
    """One for each image's positives and one for its negatives, from torch's generator on that device."""
    return torch.randint(_WORD + 1, (images, 2), device=device)


def sample_rows(sampling: Sampling | None, priors: int, counts: Sequence[int], adds_boxes: bool) -> int:
    """S: no more than an image can fill."""
    if sampling is None:
        return priors
    return cast(int, torch.sym_min(sampling.rows, priors + (max([0, *counts]) if adds_boxes else 0)))


def new_targets(
    priors: Tensor, boxes: Tensor, images: int, rows: int, coder: BoxCoder | None, sampled: bool
) -> Targets:
    """Uninitialised."""
    drawn = rows if sampled else 0
    return Targets(
        priors.new_empty(images, rows, dtype=torch.int64),
        priors.new_empty(images, rows),
        priors.new_empty(images, rows, coder.delta_columns if coder else boxes.shape[1]),
        priors.new_empty(images, rows, dtype=torch.bool),
        priors.new_empty(images, 2, dtype=torch.int64),
        priors.new_empty(images, drawn, dtype=torch.int64),
        priors.new_empty(images, drawn, priors.shape[-1]),
    )


def _sample(assigned: Tensor, sampling: Sampling, seeds: Tensor) -> Tensor:
    positives = _choose((assigned > 0).nonzero()[:, 0], sampling.positives, seeds[0])
    most = sampling.rows - len(positives)
    if sampling.neg_pos_ub >= 0:
        most = int(min(most, sampling.neg_pos_ub * max(len(positives), 1)))
    return torch.cat([positives, _choose((assigned == 0).nonzero()[:, 0], most, seeds[1])])


def _choose(choices: Tensor, most: int, seed: Tensor) -> Tensor:
    """All the choices, or else the first of them after a swap-or-not shuffle."""
    if len(choices) <= most:
        return choices
    ranks = torch.arange(most, device=choices.device)
    for key in _scrambled(seed & _WORD ^ _scrambled(torch.arange(1, _ROUNDS + 1, device=choices.device))):
        partners = ((key * len(choices) >> 32) - ranks) % len(choices)
        ranks = torch.where(_scrambled(key ^ torch.maximum(ranks, partners)) > _WORD // 2, partners, ranks)
    return choices[ranks]


def _scrambled(words: Tensor) -> Tensor:
    words = (words ^ words >> 16) * 0x21F0AAAD & _WORD
    words = (words ^ words >> 15) * 0x735A2D97 & _WORD
    return words ^ words >> 15
