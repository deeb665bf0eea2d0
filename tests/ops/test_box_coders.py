"""The CPU's coders use series for elementary functions. These hold them to the last bits, at any size."""

import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.box_coders import BoxCoder
from mmrot_ops.ops.samples import uniform
from tests.ops.table import DEVICES
from tests.ops.table.detection import MIDPOINT

pytestmark = [
    pytest.mark.parametrize("device", DEVICES),
    pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str),
]
WILD = torch.tensor([0, -1, 1e-40, 1e-33, 1e33, math.inf, math.nan])


def assert_last_bits(found, expected, absolute=0):
    eps = torch.finfo(found.dtype).eps
    torch.testing.assert_close(
        found.cpu().double(), expected, rtol=4 * eps, atol=absolute * eps, equal_nan=True
    )


def test_log_of_a_side(device, dtype):
    sides = torch.cat([uniform(-60, 60, 2000).exp(), uniform(0.5, 2, 2000), WILD]).to(dtype)
    boxes = torch.stack([0 * sides, 0 * sides, sides, sides], 1).nan_to_num(0, math.inf)
    priors = torch.tensor([0, 0, 1, 1], dtype=dtype).expand_as(boxes)
    deltas = ops.encode_boxes(priors.to(device), boxes.to(device), BoxCoder("xywh"))
    assert_last_bits(deltas[:, 2], boxes[:, 2].double().log())


def test_cosine_and_sine_of_an_angle(device, dtype):
    angles = torch.cat([uniform(-7, 7, 2000), uniform(-2e3, 2e3, 2000), WILD]).to(dtype)
    deltas = torch.cat([torch.tensor([0, 0, 2, 0]).expand(len(angles), 4), angles[:, None]], 1).to(device)
    boxes = ops.decode_boxes(deltas.new_zeros(len(angles), 2), deltas, BoxCoder("distance_angle"))
    assert_last_bits(boxes[:, :2], torch.stack([angles.double().cos(), angles.double().sin()], 1), absolute=1)


def test_an_angle_of_any_size_is_wrapped_as_in_torch(device, dtype):
    angles = torch.cat([uniform(-7, 7, 500), uniform(-2e5, 2e5, 500), WILD]).to(dtype)
    deltas = torch.cat([torch.ones(len(angles), 4), angles[:, None]], 1)
    points, coder = deltas.new_zeros(len(angles), 2), BoxCoder("distance_angle", angle_version="le90")
    boxes = ops.decode_boxes(points.to(device), deltas.to(device), coder)
    assert_last_bits(boxes[:, 4], reference.decode_boxes(points, deltas, coder)[:, 4].double(), absolute=2)


@pytest.mark.parametrize("side", [1e-20, 1, 1e20])
def test_midpoint_boxes_scale_with_their_priors(device, dtype, side):
    deltas = torch.cat([torch.zeros(500, 2), uniform(-0.7, 0.7, 500, 4)], 1).to(dtype)
    priors = torch.tensor([-1, -2, 1, 2], dtype=dtype).expand(500, 4)
    boxes = ops.decode_boxes((priors * side).to(device), deltas.to(device), MIDPOINT)
    boxes[:, :4] /= side
    assert_last_bits(boxes, reference.decode_boxes(priors.double(), deltas.double(), MIDPOINT), absolute=32)
