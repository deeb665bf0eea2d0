"""Where we supply `_ext`, mmcv's functions and layers reach our ops with no zero fill and no copy."""

import pickle

import mmcv.ops
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mmrot_ops.bridge.cures.direct import FUNCTIONS
from mmrot_ops.ops.samples import SAMPLES, rois
from tests.bridge.by_ext import BY_EXT
from tests.bridge.test_hostile import ROWS, through_mmcv, typical
from tests.ops.table.sampling import convolving
from tests.support.compare import assert_same, channels_last, evaluate, map_tensors

# mmcv's masked_conv2d has no gradients to compare. It is in test_masked_conv.py.
DIRECT = [row for row in ROWS if row.name in FUNCTIONS and row.name not in ("masked_conv2d", "nms_match")]
over_functions = pytest.mark.parametrize("row", DIRECT, ids=lambda row: row.name)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op.overloadpacket.__name__)
        return op(*args, **(kwargs or {}))


def copies_made(call):
    with Operators() as seen:
        call()
    return seen.names & {"copy_", "new_zeros", "zeros_like", "sort"}


@over_functions
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_results_and_their_dtypes_are_those_of_mmcvs_own_function(row, dtype):
    arguments = map_tensors(typical(row), lambda t: t.to(dtype) if t.is_floating_point() else t)
    ours, theirs = (evaluate(through_mmcv(row, source), row, arguments) for source in (mmcv.ops, BY_EXT))
    assert [result.dtype for result in ours] == [result.dtype for result in theirs]
    assert_same(ours, theirs, max(row.tolerance, 2 * torch.finfo(dtype).eps))


@over_functions
def test_nothing_is_zeroed_or_copied(row):
    arguments = typical(row)
    assert copies_made(lambda: evaluate(through_mmcv(row, BY_EXT), row, arguments))
    assert not copies_made(lambda: evaluate(through_mmcv(row), row, arguments))


@pytest.mark.parametrize(
    "name, settings, rotated",
    [
        ("RoIAlign", (3, 0.25, 2), False),
        ("RoIAlignRotated", (3, 0.25, 2, True, True), True),
        ("RiRoIAlignRotated", (3, 0.25, 2, 4, True), True),
    ],
)
def test_layers_go_direct_and_keep_channels_last(name, settings, rotated):
    layer, features, boxes = getattr(mmcv.ops, name)(*settings), torch.randn(2, 8, 10, 10), rois(5, rotated)
    function = next(f for f, (_, autograd_class) in FUNCTIONS.items() if autograd_class == f"{name}Function")
    assert not copies_made(lambda: layer(features, boxes))
    pooled = layer(channels_last(features), rois=boxes)
    assert pooled.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(pooled, getattr(BY_EXT, function)(features, boxes, *settings))


@pytest.mark.parametrize("name", ["DeformRoIPoolPack", "ModulatedDeformRoIPoolPack"])
def test_layers_that_view_a_pooled_result_take_channels_last_features(name):
    layer, features, boxes = getattr(mmcv.ops, name)(3, 8, 16), torch.randn(2, 8, 40, 40), rois(5, False)
    torch.testing.assert_close(layer(channels_last(features), boxes), layer(features, boxes))


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_under_autocast_a_convolution_has_the_offsets_dtype_and_can_be_changed_in_place(layout):
    made = convolving(False, padding=1)()
    for dtype in (torch.float32, torch.bfloat16):
        arguments = layout(made["input"]).requires_grad_(), made["offset"].to(dtype), made["weight"], 1, 1
        with torch.autocast("cpu", torch.bfloat16):
            output = mmcv.ops.deform_conv2d(*arguments)
        assert output.dtype == dtype
        output.relu_().sum().backward()


@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy], ids=["tensor", "array"])
def test_nms_match_gives_mmcvs_groups_in_mmcvs_form(form, count):
    dets = form(SAMPLES["nms_match"].make(count=count)["dets"])
    ours, theirs = (
        [(g.dtype, g.tolist()) for g in source.nms_match(dets, 0.3)] for source in (mmcv.ops, BY_EXT)
    )
    assert ours == theirs
    assert sum(len(group) for _, group in ours) == count


def test_a_trace_still_meets_mmcvs_autograd_class():
    traced = torch.jit.trace(mmcv.ops.RoIAlignRotated(2, 0.5), (torch.ones(2, 1, 8, 8), rois(3, True)))
    assert "RoIAlignRotatedFunction" in str(traced.graph)


def test_the_functions_can_be_pickled():
    assert pickle.loads(pickle.dumps(mmcv.ops.box_iou_rotated)) is mmcv.ops.box_iou_rotated
