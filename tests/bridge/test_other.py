"""The entries of `bridge/entries/other.py`, through mmcv's own wrappers."""

import pytest
import torch

from mmrot_ops import reference
from mmrot_ops.ops.samples import SAMPLES

mmcv_ops = pytest.importorskip("mmcv.ops")


def test_active_rotated_filter():
    weight = torch.randn(3, 2, 4, 3, 3, requires_grad=True)
    indices = (torch.rand(36, 8).argsort(0).int() + 1).reshape(4, 3, 3, 8)
    got = mmcv_ops.active_rotated_filter(weight, indices)
    want = reference.active_rotated_filter(weight, indices)
    torch.testing.assert_close(got, want)
    grad = torch.randn_like(want).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        torch.autograd.grad(got, weight, grad), torch.autograd.grad(want, weight, grad)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_chamfer_distance_of_sets_of_different_odd_sizes(dtype):
    sets = [torch.rand(2, size, 2, dtype=dtype, requires_grad=True) for size in (5, 9)]
    got, want = mmcv_ops.chamfer_distance(*sets), reference.chamfer_distance(*sets)
    torch.testing.assert_close(got, want, check_dtype=False, rtol=0, atol=1e-6)
    grads = [torch.autograd.grad(dist1.sum() + 3 * dist2.sum(), sets) for dist1, dist2, *_ in (got, want)]
    torch.testing.assert_close(*grads, rtol=0, atol=1e-5)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 2.0, 3.0])])
def test_sigmoid_focal_loss(weight, reduction):
    logits = torch.randn(4, 3, requires_grad=True)
    arguments = (logits, torch.tensor([2, 3, 0, 1]), 1.5, 0.3, weight, reduction)
    got, want = mmcv_ops.sigmoid_focal_loss(*arguments), reference.sigmoid_focal_loss(*arguments)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(loss.square().sum(), logits) for loss in (got, want)))


@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms(method):
    arguments = SAMPLES["soft_nms"].make(50, method=method, min_score=0.1, offset=1)
    torch.testing.assert_close(mmcv_ops.soft_nms(**arguments), reference.soft_nms(**arguments))
