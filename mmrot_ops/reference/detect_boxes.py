"""From a head's scores and deltas to its final boxes. No shape depends on the data, but inside NMS."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .box_coders import BoxCoder, decode_boxes, enclosing_size
from .loops import is_traced, positions
from .nms import horizontal_survivors, rotated_survivors

__all__ = ["detect_boxes"]


def detect_boxes(
    scores: Tensor,
    deltas: Tensor,
    priors: Tensor,
    images: Tensor,
    coder: BoxCoder,
    iou_threshold: float,
    score_threshold: float | None = None,
    level_sizes: Sequence[int] | None = None,
    top_k: int = -1,
    min_size: float = -1,
    max_count: int = -1,
    score_factors: Tensor | None = None,
    counts: Tensor | None = None,
    rescale: bool = False,
    class_agnostic: bool = False,
    proposals: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, rows, classes = scores.shape
    level_sizes = [rows] if level_sizes is None else level_sizes
    room = result_rows(level_sizes, classes, top_k, max_count)
    if room == 0:
        best = scores.new_zeros(batch, 0)
        return best.new_zeros(batch, 0, coder.box_columns), best, best.long(), best.new_zeros(batch).long()
    scores, images, device = scores.detach(), images.detach()[:, None], scores.device
    image = torch.arange(batch, device=device)[:, None]

    valid = scores > (-torch.inf if score_threshold is None else score_threshold)
    if counts is not None:
        valid = valid & (torch.arange(rows, device=device) < counts[:, None])[:, :, None]
    row, labels, levels = best_of_levels(scores.where(valid, -torch.inf), level_sizes, top_k)
    best, used = scores[image, row, labels], valid[image, row, labels]
    if score_factors is not None:
        best = best * score_factors.detach()[image, row]

    deltas = (deltas if deltas.dim() == 4 else deltas[:, :, None]).expand(-1, -1, classes, -1)
    boxes = decode_boxes(priors.expand(batch, -1, -1)[image, row], deltas[image, row, labels], coder).detach()
    boxes = clipped(boxes, images[..., :2].flip(2)) if coder.clips else boxes
    boxes = _scaled(boxes, images[..., 2], images[..., 3]) if rescale else boxes
    if min_size >= 0:
        sides = boxes[..., 2:4] if coder.box_columns == 5 else boxes[..., 2:] - boxes[..., :2]
        used = used & (sides > min_size).all(2)

    groups = torch.zeros_like(labels) if class_agnostic else levels if proposals else labels
    groups = groups + image * max(classes, len(level_sizes))
    turns = _turns(enclosing(boxes) if proposals else boxes, best.float(), groups, used, iou_threshold)
    turns, chosen = turns.topk(room, largest=False)
    found = turns < used.numel()
    return (
        boxes[image, chosen].where(found[:, :, None], 0),
        best[image, chosen].where(found, 0),
        labels[image, chosen] * found,
        found.sum(1),
    )


def _turns(outlines: Tensor, scores: Tensor, groups: Tensor, used: Tensor, iou_threshold: float) -> Tensor:
    """Each box's place among the survivors of the whole batch, or the number of boxes if it is none."""
    (among,) = positions(used.flatten())
    arguments = outlines.flatten(0, 1)[among], scores.flatten()[among], groups.flatten()[among], iou_threshold
    kept = rotated_survivors(*arguments) if outlines.shape[2] == 5 else horizontal_survivors(*arguments, 0)
    places = torch.arange(kept.shape[0], device=kept.device)
    return torch.full_like(groups, used.numel()).flatten().scatter(0, among[kept], places).view_as(groups)


def result_rows(level_sizes: Sequence[int], classes: int, top_k: int, max_count: int) -> int:
    """How many boxes an image can have."""
    total: Any = sum(
        torch.sym_min(size * classes, top_k) if top_k > 0 else size * classes for size in level_sizes
    )
    return torch.sym_min(total, max_count) if max_count > 0 else total


def best_of_levels(scores: Tensor, level_sizes: Sequence[int], top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The row, class and level of the `top_k` best of each level of (B, N, C), in the order of the rows."""
    classes, start, indices, levels = scores.shape[2], 0, [], []
    for level, table in enumerate(scores.split(list(level_sizes), 1)):
        flat = table.flatten(1).float()
        if not 0 < top_k < flat.shape[1]:
            index = torch.arange(flat.shape[1], device=flat.device).expand_as(flat)
        else:
            # The exporter does not translate a stable sort, but ONNX's TopK is stable.
            ranked = flat.topk(top_k).indices if is_traced(flat) else (-flat).argsort(dim=1, stable=True)
            index = ranked[:, :top_k].topk(top_k, largest=False).values
        indices.append(start + index)
        levels.append(torch.full_like(index, level))
        start += flat.shape[1]
    index = torch.cat(indices, 1)
    return index // classes, index % classes, torch.cat(levels, 1)


def clipped(boxes: Tensor, size: Tensor) -> Tensor:
    """Inside a (width, height): the centre of a rotated box, or the corners of a horizontal one."""
    if boxes.shape[-1] == 4:
        return boxes.clamp(min=0).minimum(torch.cat([size, size], -1))
    return torch.cat([boxes[..., :2].clamp(min=0).minimum(size - 1), boxes[..., 2:]], -1)


def enclosing(boxes: Tensor) -> Tensor:
    """The horizontal box around each."""
    if boxes.shape[-1] == 4:
        return boxes
    reach = torch.stack(enclosing_size(*boxes[..., 2:].unbind(-1)), -1) / 2
    return torch.cat([boxes[..., :2] - reach, boxes[..., :2] + reach], -1)


def _scaled(boxes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """As the `rescale_` of mmdet's and mmrotate's box types."""
    if boxes.shape[-1] == 4:
        return boxes * torch.stack([x, y, x, y], -1)
    cx, cy, w, h, angle = boxes.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    w, h = w * ((x * cos) ** 2 + (y * sin) ** 2).sqrt(), h * ((x * sin) ** 2 + (y * cos) ** 2).sqrt()
    return torch.stack([cx * x, cy * y, w, h, torch.atan2(x * sin, y * cos)], -1)
