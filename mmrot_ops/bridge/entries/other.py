"""The rotated filter, the chamfer distance, the focal loss and soft NMS."""

import torch
from torch import Tensor

from ... import ops
from ...ops.active_rotated_filter import rotate
from ...ops.checks import coordinate_dtype
from ...ops.soft_nms import METHODS

__all__ = [
    "active_rotated_filter_backward",
    "active_rotated_filter_forward",
    "chamfer_distance_backward",
    "chamfer_distance_forward",
    "sigmoid_focal_loss_backward",
    "sigmoid_focal_loss_forward",
    "softnms",
]


def active_rotated_filter_forward(input: Tensor, indices: Tensor, output: Tensor) -> None:
    output.copy_(ops.active_rotated_filter(input, indices))


def active_rotated_filter_backward(grad_out: Tensor, indices: Tensor, grad_in: Tensor) -> None:
    copies = grad_out.reshape(len(grad_out), *grad_in.flatten(2).shape[1:])
    grad_in.copy_(rotate(copies, indices.flatten(0, 2), True).view(grad_in.shape))


def chamfer_distance_forward(
    xyz1: Tensor, xyz2: Tensor, dist1: Tensor, dist2: Tensor, idx1: Tensor, idx2: Tensor
) -> None:
    for buffer, result in zip((dist1, dist2, idx1, idx2), ops.chamfer_distance(xyz1, xyz2), strict=True):
        buffer.copy_(result)


def chamfer_distance_backward(
    xyz1: Tensor,
    xyz2: Tensor,
    idx1: Tensor,
    idx2: Tensor,
    grad_dist1: Tensor,
    grad_dist2: Tensor,
    grad_xyz1: Tensor,
    grad_xyz2: Tensor,
) -> None:
    dtype = coordinate_dtype(xyz1, xyz2)
    floats = [tensor.to(dtype) for tensor in (grad_dist1, grad_dist2, xyz1, xyz2)]
    grad1, grad2 = torch.ops.mmrot_ops.chamfer_distance_backward(*floats, idx1, idx2)
    grad_xyz1.copy_(grad1)
    grad_xyz2.copy_(grad2)


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(
        ops.sigmoid_focal_loss(input, target, gamma, alpha, weight if weight.numel() else None, "none")
    )


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Only the local derivative: the caller multiplies by the incoming gradient."""
    dtype = coordinate_dtype(input)
    ones = input.new_ones((), dtype=dtype).expand_as(input)
    weights = weight.to(dtype) if weight.numel() else None
    grad_input.copy_(
        torch.ops.mmrot_ops.sigmoid_focal_loss_backward(ones, input, target, weights, gamma, alpha)
    )


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    selected, kept = ops.soft_nms(boxes, scores, iou_threshold, sigma, min_score, METHODS[method], offset)
    dets[: len(kept)] = selected
    return kept
