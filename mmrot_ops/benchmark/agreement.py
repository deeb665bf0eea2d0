"""Decides whether a peer computed the same thing. Only then does its time count."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference.box_iou_rotated import box_iou_rotated

TOLERANCE = 1e-3
"""As a share of a result's largest value. The peers' float32 sums and coordinates are no better."""

HALF_TOLERANCE = 1e-2
"""The same, between two float16 results: ten of that type's steps."""

EXACT = 2e-5
"""How far from the float64 definition our overlaps may be, where a peer disputes them."""

# Takes the arguments, our results and the peer's. Raises Disagreement, or returns how many values it excused.
Check = Callable[[Sequence[Any], Sequence[Tensor], Sequence[Tensor]], int]


class Disagreement(Exception):
    pass


def _differing(ours: Tensor, theirs: Tensor, tolerance: float = TOLERANCE) -> Tensor:
    if ours.shape != theirs.shape:
        raise Disagreement(f"shapes {tuple(ours.shape)} and {tuple(theirs.shape)}")
    if not ours.is_floating_point():
        return ours != theirs
    return ~((ours - theirs).abs_() <= tolerance * ours.abs().max())


def _require_few(count: int, total: int, share: float) -> None:
    if count > share * total:
        raise Disagreement(f"{count:,} of {total:,} values differ")


def all_but(share: float, tolerance: float = TOLERANCE) -> Check:
    """For results that jump, so that rounding decides: a sample on a pixel's edge, or a tie."""

    def check(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
        counts = [int(_differing(a, b, tolerance).sum()) for a, b in zip(ours, theirs, strict=True)]
        for count, result in zip(counts, ours, strict=True):
            _require_few(count, result.numel(), share)
        return sum(counts)

    return check


equal = all_but(0)


def overlaps(op: str) -> Check:
    """The peers get some pairs grossly wrong. A pair is excused if the float64 definition takes our side."""

    def check(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
        rows, columns = _differing(ours[0], theirs[0]).nonzero(as_tuple=True)
        _require_few(len(rows), ours[0].numel(), 0.01)
        if len(rows):
            exact = getattr(reference, op)(
                arguments[0][rows].double(), arguments[1][columns].double(), aligned=True
            )
            if not ((ours[0][rows, columns] - exact).abs() <= EXACT).all():
                raise Disagreement("the definition differs from us too")
        return len(rows)

    return check


def survivors(overlap_op: str) -> Check:
    """A wrong overlap changes NMS. A box is excused if the definition keeps or drops it as we do."""

    def check(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
        boxes, scores, threshold = arguments
        kept = set(ours[1].tolist())
        disputed = kept ^ set(theirs[1].tolist())
        if not disputed:
            return equal(arguments, ours, theirs)
        _require_few(len(disputed), len(boxes), 0.01)
        for box in disputed:
            earlier = boxes[ours[1][scores[ours[1]] > scores[box]]]
            ious = getattr(reference, overlap_op)(boxes[box, None].double(), earlier.double())
            most = float(torch.cat([ious.flatten(), ious.new_zeros(1)]).max())
            if most > threshold + EXACT if box in kept else most < threshold - EXACT:
                raise Disagreement(f"the definition decides box {box} otherwise")
        return len(disputed)

    return check


def rectangle_areas(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
    """Several rectangles often tie for the least area."""
    sides = [result[0].view(-1, 4, 2).diff(dim=1).norm(dim=2) for result in (ours, theirs)]
    our_areas, their_areas = (side[:, 0] * side[:, 1] for side in sides)
    return equal(arguments, [our_areas], [their_areas])


def selections(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
    """Soft NMS: compared box by box, since decayed scores that tie to rounding may swap places."""
    by_box = [
        torch.zeros_like(arguments[1]).index_put_((kept,), dets[:, -1]) for dets, kept in (ours, theirs)
    ]
    return all_but(1e-3)(arguments, by_box[:1], by_box[1:])


def assignments(arguments: Sequence[Any], ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> int:
    """A box claims every anchor that ties for its best overlap, and rounding splits such ties."""
    anchors, boxes = arguments[:2]
    (disputed,) = (ours[0] != theirs[0]).nonzero(as_tuple=True)
    claimants = torch.maximum(ours[0], theirs[0])[disputed] - 1
    ious = box_iou_rotated(boxes[claimants].double(), anchors.double())
    tied = ious[torch.arange(len(disputed)), disputed] >= ious.amax(dim=1) - EXACT
    _require_few(int((~tied | (claimants < 0)).sum()), len(anchors), 0)
    return len(disputed) + equal(arguments, ours[1:], theirs[1:])
