"""Assigns priors to ground-truth boxes by their overlap."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..reference.max_iou_assign import match
from .checks import check_number, check_tensor, coordinate_dtype
from .library import Op
from .samples import Arguments, rotated, sample

# max_iou_assign.h describes the five results.
_match = Op(
    "max_iou_match(Tensor priors, Tensor boxes, Tensor ignored, float ignore_iof_thr, "
    "bool ignore_wrt_candidates, bool match_low_quality, float min_pos_iou) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)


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
    """The assignment of mmdet's `MaxIoUAssigner`, in memory that is linear in the number of boxes.

    Args:
        priors: (N, 4) horizontal boxes (x1, y1, x2, y2), or (N, 5) rotated ones (cx, cy, w, h, angle).
        boxes: (G, 4) or (G, 5), the ground truth.
        pos_iou_thr: A prior whose best IoU reaches this gets that box, the first one at a tie.
        neg_iou_thr: A prior whose best IoU is below this, or in this range [low, high), is background.
        min_pos_iou: The least IoU of a low-quality match.
        gt_max_assign_all: A low-quality match takes all of a box's best priors, and not only the first.
        ignore_iof_thr: If positive, a prior whose IoF with a box of `ignored` is above it gets an IoU of -1.
        ignore_wrt_candidates: That IoF divides by the area of the prior, and not of the ignored box.
        match_low_quality: Each box also gets its best priors. Later boxes overrule earlier ones.
        ignored: (R, 4) or (R, 5).

    Returns:
        (N,) int64, with the box's number from 1, 0 for background and -1 for neither; and (N,) best IoUs.

    Example:
        >>> priors = torch.tensor([[0.0, 0, 4, 3], [0, 0, 4, 2], [0, 0, 4, 1]])
        >>> max_iou_assign(priors, torch.tensor([[0.0, 0, 4, 4]]), pos_iou_thr=0.7, neg_iou_thr=0.3)
        (tensor([ 1, -1,  0]), tensor([0.7500, 0.5000, 0.2500]))
    """
    check_tensor("priors", priors, ("N", "4 or 5"))
    if priors.shape[1] not in (4, 5):
        raise ValueError(f"priors must have shape (N, 4 or 5), got {tuple(priors.shape)}")
    check_tensor("boxes", boxes, ("G", priors.shape[1]), like=priors)
    if ignored is not None:
        check_tensor("ignored", ignored, ("R", priors.shape[1]), like=priors)
    background = neg_iou_thr if isinstance(neg_iou_thr, Sequence) else (0.0, neg_iou_thr)
    if len(background) != 2:
        raise ValueError(f"neg_iou_thr must be a number or a pair of numbers, got {neg_iou_thr!r}")
    low, high = (check_number("neg_iou_thr", limit) for limit in background)
    check_number("pos_iou_thr", pos_iou_thr)
    check_number("min_pos_iou", min_pos_iou)
    if check_number("ignore_iof_thr", ignore_iof_thr) <= 0 or ignored is None:
        ignored = boxes[:0]

    dtype = coordinate_dtype(priors, boxes)
    priors, boxes, ignored = (tensor.detach().to(dtype) for tensor in (priors, boxes, ignored))
    count = priors.shape[0]
    if count == 0 or boxes.shape[0] == 0:
        return priors.new_zeros(count, dtype=torch.int64), priors.new_zeros(count)
    best, nearest, *ties = _match(
        priors, boxes, ignored, ignore_iof_thr, ignore_wrt_candidates, match_low_quality, min_pos_iou
    )
    assigned = torch.where(best >= pos_iou_thr, nearest + 1, ((best >= low) & (best < high)).long() - 1)
    if match_low_quality:
        matches = _low_quality_matches(best, ties, min_pos_iou, gt_max_assign_all)
        assigned = torch.where(matches > 0, matches, assigned)
    return assigned, best


def _low_quality_matches(best: Tensor, ties: list[Tensor], min_pos_iou: float, assign_all: bool) -> Tensor:
    """For each prior, the number from 1 of the last box that claims it, or 0."""
    last_tied_box, box_best, first_tied_prior = ties
    matches = last_tied_box + 1
    numbers = torch.arange(1, box_best.shape[0] + 1, device=best.device)
    if min_pos_iou <= 0:
        # A box that overlaps nothing ties with every prior that is not ignored, or with all if all are.
        tie = best.max().clamp(max=0)
        lonely, tied = (box_best == 0) & (tie >= min_pos_iou), best >= tie
        if assign_all:
            matches = torch.maximum(matches, tied * (numbers * lonely).max())
        else:
            first_tied_prior = torch.where(lonely, tied.byte().argmax(), first_tied_prior)
    if assign_all:
        return matches
    return numbers.new_zeros(best.shape[0] + 1).scatter_reduce(0, first_tied_prior, numbers, "amax")[:-1]


@_match.fake
def _(priors: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
    count, box_count = priors.shape[0], boxes.shape[0]
    return (
        priors.new_empty(count),
        priors.new_empty(count, dtype=torch.int64),
        priors.new_empty(count, dtype=torch.int64),
        priors.new_empty(box_count),
        priors.new_empty(box_count, dtype=torch.int64),
    )


_match.plain(match)


@sample(max_iou_assign, large=dict(count=200_000, boxes=200, scene=1024.0))
def _(
    count: int = 150,
    boxes: int = 12,
    ignored: int = 9,
    shapes: Callable[..., Tensor] = rotated,
    scene: float = 200.0,
    **options: object,
) -> Arguments:
    # Repeats make ties. The sizes are close, so no box lies inside two different priors by chance.
    priors, truth = shapes(count + boxes, scene, low=20.0, high=24.0).split([count, boxes])
    for rows in (priors, truth):
        half, quarter = len(rows) // 2, len(rows) // 4
        rows[half : half + quarter] = rows[:quarter]
    regions = dict(ignored=shapes(ignored, 2 * scene), ignore_iof_thr=0.4) if ignored else {}
    return dict(priors=priors, boxes=truth, pos_iou_thr=0.45, neg_iou_thr=0.2, **regions) | options
