"""The groups that greedy NMS forms, for mmdet's `ScoreHLRSampler`."""

import torch
from torch import Tensor

from ..reference.nms_match import by_falling_score, first_matches
from .checks import check_number, check_tensor, coordinate_dtype
from .library import Op
from .nms import nms
from .samples import Arguments, horizontal, sample, tied_scores

_first_matches = Op("nms_match(Tensor boxes, Tensor survivors, float iou_threshold) -> Tensor")


def nms_match(dets: Tensor, iou_threshold: float) -> list[Tensor]:
    """Run NMS, and group each survivor with the boxes that it suppresses.

    Unlike in `nms`, and as in mmcv, an IoU that equals the threshold suppresses, so 0 makes one group of all.
    The number of results depends on the values, so `torch.compile` breaks its graph here.

    Args:
        dets: (N, 5), as (x1, y1, x2, y2, score).
        iou_threshold: At least 0.

    Returns:
        The int64 indices of each group. The groups, and the boxes in each, come by falling score.

    Example:
        >>> nms_match(torch.tensor([[0, 0, 4, 2, 0.8], [5, 5, 9, 9, 0.7], [0, 0, 4, 4, 0.9]]), 0.5)
        [tensor([2, 0]), tensor([1])]
    """
    check_tensor("dets", dets, ("N", 5))
    if (iou_threshold := check_number("iou_threshold", iou_threshold)) < 0:
        raise ValueError(f"iou_threshold must not be negative, got {iou_threshold}")
    order = by_falling_score(dets)
    if iou_threshold == 0 or len(order) == 0:
        return [order] if len(order) else []
    boxes = dets.detach()[:, :4].index_select(0, order).to(coordinate_dtype(dets))
    # To reach the threshold is to exceed the number just below it.
    limits = torch.tensor([iou_threshold, 0], dtype=boxes.dtype, device="cpu")
    below = limits[0].nextafter(limits[1]).item()
    survivors, kept = nms(boxes, boxes.new_zeros(len(boxes)), below)  # Equal scores keep their order.
    first = _first_matches(boxes, survivors[:, :4], below)
    # A box that overlaps nothing, not even itself, leads its own group.
    leaders = torch.where(first < 0, torch.arange(len(boxes), device=boxes.device), kept[first])
    leaders, ranks = leaders.sort(stable=True)
    return list(order[ranks].split(leaders.unique_consecutive(return_counts=True)[1].tolist()))


@_first_matches.fake
def _(boxes: Tensor) -> Tensor:
    return boxes.new_empty(boxes.shape[0], dtype=torch.int64)


_first_matches.plain(first_matches)


@sample(nms_match, large=dict(count=2000, scene=300.0))
def _(count: int = 40, scene: float = 60.0, iou_threshold: float = 0.3) -> Arguments:
    dets = torch.cat([horizontal(count, scene), tied_scores(count)[:, None]], 1)
    return dict(dets=dets, iou_threshold=iou_threshold)
