"""Bilinear sampling has a kink at each whole pixel, where the offset's gradient jumps.

A sample that float32 rounds on to or across a kink gets the other side's gradient, however far that is from
float64's. With random offsets it happens to about one sample in a million; here they are aimed at the kinks.
"""

import pytest
import torch

from mmrot_ops import ops, reference
from tests.ops.table import DEVICES
from tests.support.gradients import with_mixed_gradients

pytestmark = pytest.mark.parametrize("device", DEVICES)

SIDE = 40
ROUNDING = 2e-5  # pixels: five float32 steps at 40


def convolution(source, features, offset):
    return source.deform_conv2d(features, offset, features.new_ones(1, 2, 1, 1))


def pooling(source, features, offset):
    """One sample on each pixel, which an offset of 1 moves by one pixel."""
    roi = features.new_tensor([[0, 0, 0, SIDE, SIDE]])
    return source.deform_roi_pool(features, roi, offset, SIDE, 1.0, 1, 1 / SIDE)


def offset_gradient(function, source, features, offset):
    offset = offset.to(features, copy=True).requires_grad_()
    return with_mixed_gradients(function, source, features, offset)[1].cpu().double()


@pytest.mark.parametrize("function", [convolution, pooling])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("distance", [-1e-4, -1e-6, -2e-7, 2e-7, 1e-6, 1e-4])
def test_beside_a_kink_the_gradient_is_that_of_one_side(device, function, axis, distance):
    features, offset = torch.randn(1, 2, SIDE, SIDE), torch.full((1, 2, SIDE, SIDE), 0.3)
    step = torch.eye(2)[axis].view(1, 2, 1, 1)
    offset[:, axis] = torch.randint(-2, 3, (SIDE, SIDE)) + distance
    found = offset_gradient(function, ops, features.to(device), offset)[:, axis]
    before, after = (
        offset_gradient(function, reference, features.double(), offset.double() + shift * step)[:, axis]
        for shift in (-ROUNDING, ROUNDING)
    )
    # Within rounding of the kink the two are its two sides. Further off they are the one right gradient.
    assert ((before - after).abs().median() > 0.1) == (abs(distance) < ROUNDING)
    assert torch.minimum((found - before).abs(), (found - after).abs()).max() < 1e-4
