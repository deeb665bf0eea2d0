"""What is particular to deformable attention."""

import math

import pytest
import torch

from mmrot_ops import ops, reference
from tests.ops.table import DEVICES, EMULATED
from tests.ops.table.attention import ROWS
from tests.support.compare import assert_same, evaluate, exact

(ROW,) = ROWS
pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.mark.parametrize("wild", [math.nan, math.inf, -math.inf, 3e38, -7.5, 2.0**31])
def test_a_wild_location_samples_nothing(device, wild):
    arguments = ROW.arguments(device=device)
    arguments["sampling_locations"][:, 0, ..., 0] = wild
    arguments["sampling_locations"][:, 1, :, 0, 0, 1] = wild
    found = evaluate(ROW.op, ROW, arguments)
    assert_same(found, exact(ROW, arguments), ROW.tolerance)
    assert not any(found[index][:, 0].any() for index in (0, 2, 3))


@pytest.mark.parametrize(
    "shape, start", [((3, 3), 35), ((3, 2), 36), ((3, 2), -1), ((-3, -2), 35), ((2**32, 2**32), 0)]
)
def test_a_level_outside_the_keys_is_never_read(device, shape, start):
    arguments = ROW.arguments(device=device)
    arguments["spatial_shapes"][1], arguments["level_start_index"][1] = torch.tensor(shape), start
    assert reference.ms_deform_attn(**arguments).isnan().all()
    if device == "cpu" and not EMULATED:
        with pytest.raises(RuntimeError, match="level 1 outside the 41 keys"):
            ops.ms_deform_attn(**arguments)
    else:
        assert ops.ms_deform_attn(**arguments).isnan().all()


def test_a_value_that_starts_off_a_16_byte_boundary(device):
    arguments = ROW.arguments("detr", device)
    value = arguments["value"]
    arguments["value"] = torch.cat([value.new_zeros(1), value.flatten()])[1:].view_as(value)
    assert_same(evaluate(ROW.op, ROW, arguments), exact(ROW, arguments), ROW.tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_deterministic_gradients_are_right(device, dtype):
    arguments = ROW.arguments("detr", device)
    arguments["value"] = arguments["value"].to(dtype)
    torch.use_deterministic_algorithms(True)
    try:
        found = evaluate(ROW.op, ROW, arguments)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same(found, exact(ROW, arguments), max(ROW.tolerance, 2 * torch.finfo(dtype).eps))
