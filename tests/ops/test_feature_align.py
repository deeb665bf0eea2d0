import math

import pytest
import torch
from torch.testing import assert_close

from mmrot_ops import ops
from tests.ops.table import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("box_order, sampled", [("xy", 2 * 5 + 3), ("yx", 3 * 5 + 2)])
def test_box_order(device, box_order, sampled):
    features = torch.arange(25.0, device=device).view(1, 1, 5, 5)
    boxes = torch.tensor([24.0, 16, 8, 8, 0], device=device).expand(1, 5, 5, 5)
    assert_close(ops.rotated_feature_align(features, boxes, box_order=box_order), features + sampled)


def test_boxes_may_be_flattened(device):
    features, boxes = torch.randn(2, 8, 3, 4, device=device), 30 * torch.rand(2, 3, 4, 5, device=device)
    expected = ops.rotated_feature_align(features, boxes)
    assert torch.equal(ops.rotated_feature_align(features, boxes.view(2, 12, 5)), expected)
    assert torch.equal(ops.rotated_feature_align(features, boxes.view(24, 5)), expected)


@pytest.mark.parametrize("points", [1, 5])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_box_that_is_not_finite_adds_nothing(device, points, value):
    boxes = torch.full((5, 5), 1.0, device=device).fill_diagonal_(value)
    features = torch.randn(1, 8, 1, 5, device=device, requires_grad=True)
    output = ops.rotated_feature_align(features, boxes, points=points)
    assert torch.equal(output, features)
    assert_close(torch.autograd.grad(output.sum(), features)[0], torch.ones_like(features))
