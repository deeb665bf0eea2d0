"""Each way into deformable attention, against mmcv's own torch form."""

import pytest
import torch
from mmcv.ops import multi_scale_deform_attn as module

from tests.ops.table.attention import ROWS
from tests.ops.test_table import RecordOurOps
from tests.support.compare import assert_same, evaluate

(ROW,) = ROWS
FUNCTION = module.MultiScaleDeformableAttnFunction
TORCH_FORM = module.multi_scale_deformable_attn_pytorch.__wrapped__


def without_starts(function):
    return lambda level_start_index, **arguments: function(*arguments.values())


ROUTES = {
    "gpu": lambda **arguments: FUNCTION.apply(*arguments.values(), 64),
    "_ext": lambda **arguments: super(FUNCTION, FUNCTION).apply(*arguments.values(), 64),
    "cpu": without_starts(module.multi_scale_deformable_attn_pytorch),
}


@pytest.mark.parametrize("route", ROUTES)
def test_values_and_gradients_come_from_our_kernels(route):
    arguments = ROW.arguments("detr", dtype=torch.float64)
    with RecordOurOps() as record:
        found = evaluate(ROUTES[route], ROW, arguments)
    assert len(record.calls) == 2
    assert_same(found, evaluate(without_starts(TORCH_FORM), ROW, arguments), 1e-12)


def test_half_precision_values_leave_the_locations_unrounded():
    arguments = ROW.arguments(dtype=torch.float32)
    arguments["value"] = arguments["value"].bfloat16()
    assert torch.equal(ROUTES["gpu"](**arguments), ROW.op(**arguments))
    assert not torch.equal(ROUTES["_ext"](**arguments), ROW.op(**arguments))


def test_the_layer_uses_the_kernel_on_the_cpu_but_not_in_a_trace():
    layer = module.MultiScaleDeformableAttention(16, 2, 2, 3, batch_first=True).eval().requires_grad_(False)
    levels = {name: ROW.arguments()[name] for name in ("spatial_shapes", "level_start_index")}
    inputs = torch.randn(2, 41, 16), torch.rand(2, 41, 2, 2)

    def attend(query, points):
        return layer(query, reference_points=points, **levels)

    with RecordOurOps() as record:
        found = attend(*inputs)
    traced = torch.jit.trace(attend, inputs, check_trace=False)
    assert record.calls and "grid_sampler" in str(traced.graph)
    torch.testing.assert_close(found, traced(*inputs))
