"""Runs an op on a row's arguments, and compares the results."""

import torch
from torch.utils._pytree import tree_leaves

from tests.support.gradients import mixed_gradients


def map_tensors(value, change):
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(item, change) for item in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def evaluate(function, row, arguments, prepare=lambda t: t):
    """The outputs, followed by the gradients of a fixed random mix of them."""
    arguments = map_tensors(arguments, lambda t: prepare(t.detach()))
    inputs = [tensor.requires_grad_() for tensor in row.sample.leaves(arguments)]
    outputs = tree_leaves(function(**arguments))
    if not (inputs and any(output.requires_grad for output in outputs)):
        return outputs
    return [*(output.detach() for output in outputs), *mixed_gradients(outputs, inputs, prepare)]


def exact(row, arguments):
    widened = map_tensors(arguments, lambda t: t.cpu().double() if t.is_floating_point() else t.cpu())
    return evaluate(row.reference, row, widened)


def assert_same(actual, expected, tolerance):
    """`tolerance` is a share of each expected tensor's own largest finite value."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        got, want = got.cpu(), want.cpu()
        if want.is_floating_point():
            scale = want.nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0
            torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=tolerance * scale)
        else:
            torch.testing.assert_close(got, want)
