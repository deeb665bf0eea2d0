"""The entries of `bridge/entries/other.py`, through mmcv's own wrappers."""

import pytest
import torch

from mmrot_ops import reference

mmcv_ops = pytest.importorskip("mmcv.ops")


def test_active_rotated_filter():
    torch.manual_seed(0)
    weight = torch.randn(3, 2, 4, 3, 3, requires_grad=True)
    indices = (torch.rand(36, 8).argsort(0).int() + 1).reshape(4, 3, 3, 8)
    got = mmcv_ops.active_rotated_filter(weight, indices)
    want = reference.active_rotated_filter(weight, indices)
    torch.testing.assert_close(got, want)
    grad = torch.randn_like(want).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        torch.autograd.grad(got, weight, grad), torch.autograd.grad(want, weight, grad)
    )
