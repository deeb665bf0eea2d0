"""The differentiable IoU of rotated boxes, in batches."""

import torch
from torch import Tensor

from .box_iou_rotated import box_iou_rotated
from .checks import check_tensor
from .samples import Arguments, sample


def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    """The aligned `box_iou_rotated` of (B, N, 5) and (B, N, 5), as (B, N). It is differentiable in both.

    >>> diff_iou_rotated_2d(torch.tensor([[[0, 0, 52, 9, 1.1]]]), torch.tensor([[[0, 0, 26, 9, 1.1]]]))
    tensor([[0.5000]])
    """
    check_tensor("box1", box1, ("B", "N", 5))
    check_tensor("box2", box2, box1.shape, like=box1)
    return box_iou_rotated(box1.flatten(0, 1), box2.flatten(0, 1), aligned=True).view(box1.shape[:2])


@sample(diff_iou_rotated_2d, "box1", "box2", large=dict(count=2000))
def _(count: int = 5, batch: int = 2) -> Arguments:
    scale = torch.tensor([8, 8, 20, 10, 6])
    return {name: 2 + scale * torch.rand(batch, count, 5) for name in ("box1", "box2")}
