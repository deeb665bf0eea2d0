"""Greedy NMS, one block of boxes at a time."""

import torch
from torch import Tensor

from ._pairs import Measure, measure_where, meet
from .loops import fold, is_traced, positions, runs, with_zero_row

BLOCK = 128


def survivors(
    measure: Measure,
    shapes: Tensor,
    bounds: Tensor,
    cost: int,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
) -> Tensor:
    """The indices, by falling score, of the shapes that no earlier survivor overlaps above the threshold."""

    def settle(alive: Tensor, block: Tensor, shapes: Tensor, bounds: Tensor, labels: Tensor) -> list[Tensor]:
        """Decide a block, all before it being decided, and let its survivors suppress what follows."""
        place = torch.arange(alive.shape[0], device=alive.device)
        at_risk = alive & (labels == labels[block[-1:]])
        (both,) = positions((place >= block[:1]) & ((place <= block[-1:]) | at_risk))  # the block first
        rivals = alive[block, None] & alive[both] & (block[:, None] < both)
        rivals = rivals & (labels[block, None] == labels[both]) & meet(bounds[block], bounds[both])
        clash = measure_where(rivals, measure, shapes[block], shapes[both], cost) > iou_threshold
        kept = _greedy(clash.index_select(1, torch.arange(BLOCK, device=alive.device)))
        return [alive.scatter(0, both, alive[both] & ~(clash & kept[:, None]).any(0))]

    count = shapes.shape[0]
    # NaN comes first, wherever a device would sort it.
    by_score = order(-scores.nan_to_num(torch.inf))
    labels = torch.zeros_like(by_score) if labels is None else labels[by_score]
    by_label = order(labels)  # Then a block has rivals only in itself and among its last label.
    visits = by_score[by_label]
    blocks = runs(count, BLOCK, shapes.device)
    rows = blocks.flatten().clamp(max=count)  # Rows that are never alive fill up the last block.
    shared = [with_zero_row(t)[rows] for t in (shapes[visits], bounds[visits], labels[by_label])]
    (alive,) = fold(settle, [rows < count], blocks, shared)
    return by_score[positions(alive[order(by_label)])]


def order(keys: Tensor) -> Tensor:
    """The indices that sort `keys`, with ties in their input order."""
    if not is_traced(keys):
        return keys.argsort(stable=True)
    # The exporter does not translate a stable sort. ONNX's TopK is one, but not as OpenVINO runs it, where
    # tied scores do no harm and tied labels would. So those get a second sort, on keys that all differ.
    count = keys.shape[0]
    values, indices = keys.topk(count, largest=False)
    if keys.is_floating_point():
        return indices
    before = (torch.arange(count, device=keys.device) - 1).clamp(min=0)
    runs_of_equals = (values != values[before]).long().cumsum(0)
    return indices[(runs_of_equals * count + indices).topk(count, largest=False).indices]


def _greedy(clash: Tensor) -> Tensor:
    """Which boxes survive, if box i suppresses a later box j where `clash[i, j]`."""

    def step(kept: Tensor, box: Tensor, clash: Tensor) -> list[Tensor]:
        return [kept & ~(kept[box] & clash[box][0])]

    kept = torch.ones_like(clash[0])
    if is_traced(clash):
        return fold(step, [kept], runs(BLOCK - 1, 1, clash.device), [clash])[0]
    # Fewer launches than a turn for each box: after k rounds the first k verdicts are final.
    while not torch.equal(kept, again := ~(clash & kept[:, None]).any(0)):
        kept = again
    return kept


def detections(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[kept], scores[kept, None]], dim=1), kept
