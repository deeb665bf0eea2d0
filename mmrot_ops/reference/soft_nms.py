"""Non-maximum suppression that lowers scores."""

import torch
from torch import Tensor


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Tensor, Tensor]:
    boxes, scores = boxes.detach(), scores.detach().clone()
    areas = (boxes[:, 2:] - boxes[:, :2] + offset).prod(1)
    left = (scores > -torch.inf).nonzero()[:, 0]
    selected = []
    while len(left):
        best = left[scores[left].argmax()]
        selected.append(best)
        left = left[left != best]
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2]) + offset
        common = sides.clamp(min=0).prod(1)
        iou = (common / (areas[left] + areas[best] - common)).nan_to_num(0)
        if method == "gaussian":
            scores[left] *= (-(iou**2) / sigma).exp()
        else:
            scores[left] *= torch.where(iou >= iou_threshold, 1 - iou if method == "linear" else 0, 1)
        left = left[scores[left] >= min_score]
    kept = torch.stack(selected) if selected else left
    return torch.cat([boxes[kept], scores[kept, None]], 1), kept
