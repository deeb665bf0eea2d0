"""The rotated filter."""

from torch import Tensor

from ... import ops

__all__ = ["active_rotated_filter_backward", "active_rotated_filter_forward"]


def active_rotated_filter_forward(input: Tensor, indices: Tensor, output: Tensor) -> None:
    output.copy_(ops.active_rotated_filter(input, indices))


def active_rotated_filter_backward(grad_out: Tensor, indices: Tensor, grad_in: Tensor) -> None:
    size, rotations = grad_in.shape[2:].numel(), indices.shape[3]
    grads = grad_out.reshape(grad_in.shape[0], rotations, grad_in.shape[1], size)
    destinations = (indices.clamp(1, size).long() - 1).flatten(0, 2).T[:, None].expand_as(grads)
    grad_in.copy_(grads.gather(3, destinations).sum(1).view(grad_in.shape))
