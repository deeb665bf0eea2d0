"""What is particular to horizontal GIoU and its loss."""

import itertools
import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import horizontal
from tests.ops.table import DEVICES
from tests.support.gradients import with_sum_gradients

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_known_values_at_any_scale(device, size):
    first, second = size * torch.tensor([[[0.0, 0, 2, 2]], [[1, 1, 3, 3]]], device=device)
    assert ops.box_giou(first, second).item() == pytest.approx(1 / 7 - 2 / 9, abs=1e-6)
    assert ops.box_giou(first, second, mode="iof").item() == pytest.approx(1 / 4 - 2 / 9, abs=1e-6)


def test_centred_boxes_far_from_the_origin_keep_their_precision(device):
    boxes = (torch.rand(30, 4) + torch.tensor([3e4, 3e4, 0.1, 0.1])).to(device)
    expected = reference.box_giou(boxes.double(), boxes.double(), "cxcywh")
    torch.testing.assert_close(ops.box_giou(boxes, boxes, "cxcywh").double(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywh"])
@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_tied_flat_and_inverted_boxes_are_finite(device, fmt, mode, dtype):
    boxes = torch.tensor(list(itertools.product([0, 1, 2], repeat=4)), dtype=dtype, device=device)
    actual = with_sum_gradients(ops.box_giou, boxes, boxes, leading=2, fmt=fmt, mode=mode)
    assert all(tensor.isfinite().all() for tensor in actual)
    if dtype == torch.float64:
        torch.testing.assert_close(
            actual, with_sum_gradients(reference.box_giou, boxes, boxes, leading=2, fmt=fmt, mode=mode)
        )


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("aligned", [False, True])
def test_a_box_that_is_not_finite_gives_minus_one_and_no_gradient(device, value, mode, aligned):
    first, second = horizontal(20).to(device), horizontal(20).to(device)
    first[:4].fill_diagonal_(value)
    second[4:8].fill_diagonal_(value)
    actual = with_sum_gradients(ops.box_giou, first, second, leading=2, mode=mode, aligned=aligned)
    assert (actual[0][:4] == -1).all() and not actual[1][:4].any() and not actual[2][4:8].any()
    torch.testing.assert_close(
        actual, with_sum_gradients(reference.box_giou, first, second, leading=2, mode=mode, aligned=aligned)
    )


@pytest.mark.parametrize("function", [ops.box_giou, ops.giou_loss])
@pytest.mark.parametrize("side", [0, 1])
def test_either_gradient_alone(device, function, side):
    pair = [horizontal(30).to(device), horizontal(30).to(device)]
    expected = with_sum_gradients(function, *pair, leading=2)[1 + side]
    pair[side].requires_grad_()
    function(*pair).sum().backward()
    assert torch.equal(pair[side].grad, expected)
