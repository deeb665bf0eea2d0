"""Spoiled arguments through mmcv's wrappers end in a result or a fitting error, and do no lasting harm."""

import inspect
import math

import mmcv.ops
import pytest
import torch

from tests.ops import hostile
from tests.ops.table import all_rows

ROWS = [row for row in all_rows() if hasattr(mmcv.ops, row.name)]
OURS_ONLY = {"box_order", "labels"}


def through_mmcv(row, source=mmcv.ops):
    """Most of mmcv's functions take no keywords, and its defaults are ours."""
    parameters = inspect.signature(row.op).parameters

    def call(**arguments):
        values = [arguments.get(name, p.default) for name, p in parameters.items() if name not in OURS_ONLY]
        return getattr(source, row.name)(*values[: 3 if row.name == "nms_rotated" else None])

    return call


def typical(row):
    arguments = row.arguments()
    if row.name == "deform_roi_pool":
        arguments = row.arguments("horizontal")
    if row.name == "sigmoid_focal_loss":
        arguments["target"].clamp_(min=0)
    return arguments


def allowed_errors(error, spoiled, clean):
    kinds = [TypeError, ValueError, RuntimeError]
    if hostile.raised_in(error).parent.match("mmcv/ops"):
        kinds += [AssertionError, IndexError]
    # As in mmcv, a tensor is sliced, and a count goes through `int`, before either is checked.
    if any(torch.is_tensor(value) and value.dim() != clean[name].dim() for name, value in spoiled.items()):
        kinds.append(IndexError)
    if any(isinstance(value, float) and math.isinf(value) for value in spoiled.values()):
        kinds.append(OverflowError)
    return tuple(kinds)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_spoiled_arguments(row):
    call = through_mmcv(row)
    expected = hostile.run_with_backward(call, typical(row), row.differentiable)
    for rng in hostile.rounds(row.name):
        arguments = hostile.spoil(typical(row), rng)
        # The wrappers allocate the output before we see the size.
        if 2**31 not in [value for value in arguments.values() if isinstance(value, int)]:
            try:
                hostile.run_with_backward(call, arguments, row.differentiable)
            except Exception as error:
                hostile.assert_allowed(error, allowed_errors(error, arguments, typical(row)))
    torch.testing.assert_close(hostile.run_with_backward(call, typical(row), row.differentiable), expected)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if "rois" in row.cases["empty"]()], ids=lambda row: row.name
)
def test_a_roi_that_is_not_finite_pools_zeros(row):
    for rng in hostile.rounds(row.name):
        arguments = typical(row)
        arguments["rois"][0, 1:] = hostile.poison(arguments["rois"][0, 1:], rng, hostile.NOT_FINITE)
        (output,) = hostile.run_with_backward(through_mmcv(row), arguments, row.differentiable)
        assert not output[0].any() and output.isfinite().all()
