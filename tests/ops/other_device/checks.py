"""Every op on a device with no kernels. `test_other_devices.py` runs this file in a process of its own."""

import gc
import math
import re
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from mmrot_ops import ops
from mmrot_ops.ops import samples
from mmrot_ops.reference import loops
from tests.ops.other_device.backend import DEVICE, Memory
from tests.ops.table import sampling
from tests.ops.test_table import ROWS, RecordOurOps
from tests.support.compare import assert_same, channels_last, evaluate, map_tensors

# Some CPU kernels work in float64 inside, which this device cannot.
FLOAT32 = 1e-5

over_rows = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def moved(arguments):
    return map_tensors(arguments, lambda tensor: tensor.to(DEVICE))


def assert_as_on_the_cpu(row, arguments, tolerance=FLOAT32):
    actual = evaluate(row.op, row, moved(arguments))
    assert all(tensor.device == DEVICE for tensor in actual)
    expected = evaluate(row.op, row, arguments)
    assert [tensor.dtype for tensor in actual] == [tensor.dtype for tensor in expected]
    assert_same(actual, expected, max(row.tolerance, tolerance))


@pytest.mark.parametrize("row, case", [pytest.param(r, c, id=f"{r.name}-{c}") for r in ROWS for c in r.cases])
def test_values_and_gradients(row, case):
    assert_as_on_the_cpu(row, row.arguments(case))


@over_rows
def test_small_pieces_give_the_same(row, monkeypatch):
    monkeypatch.setattr(loops, "PIECE", 500 if row.features else 5000)
    assert_as_on_the_cpu(row, row.arguments())


@pytest.mark.slow
@over_rows
def test_half_precision(row):
    assert_as_on_the_cpu(row, row.arguments(dtype=torch.float16), 2 * torch.finfo(torch.float16).eps)


@pytest.mark.slow
@over_rows
def test_inference_mode(row):
    with torch.inference_mode():
        arguments = row.arguments()
        assert_same(tree_leaves(row.op(**moved(arguments))), tree_leaves(row.op(**arguments)), FLOAT32)


@over_rows
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_each_op_can_stand_in_for_its_kernel(row, layout):
    """The compiler trusts the layouts, and a vendor may pair a native forward with our backward."""
    with RecordOurOps() as record:
        evaluate(row.op, row, row.arguments(), layout)
    for op, (args, _) in record.calls.items():
        args = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        actual = tree_leaves(op(*tree_map_only(torch.Tensor, lambda tensor: tensor.to(DEVICE), args)))
        expected = tree_leaves(op(*args))
        assert_same(actual, expected, FLOAT32)
        for got, want in zip(actual, expected, strict=True):
            assert (got.dtype, got.is_contiguous()) == (want.dtype, want.is_contiguous())


@pytest.mark.slow
@over_rows
@pytest.mark.parametrize("value", [math.nan, math.inf, -1e30, -3.0])
def test_a_bad_value_gives_what_it_does_on_the_cpu(row, value):
    arguments = row.arguments()
    tensors = [v for name, v in arguments.items() if isinstance(v, torch.Tensor) and name not in row.features]
    for tensor in tensors[:1]:
        if tensor.is_floating_point():
            tensor.view(-1)[3] = value
    actual, expected = evaluate(row.op, row, moved(arguments)), evaluate(row.op, row, arguments)
    for got, want in zip(actual, expected, strict=True):
        scale = max(1, want.nan_to_num(0, 0, 0).abs().max().item()) if want.is_floating_point() else 0
        torch.testing.assert_close(got.cpu(), want, rtol=0, atol=FLOAT32 * scale, equal_nan=True)


def test_autocast_does_not_reach_inside_an_op():
    arguments = moved(row_of("deform_conv2d").arguments(dtype=torch.float16))
    expected = ops.deform_conv2d(**arguments)
    with (
        torch.library._scoped_library("aten", "IMPL") as aten,
        torch.library._scoped_library("_", "IMPL") as rest,
    ):
        if not torch._C._dispatch_has_backend_fallback(torch.DispatchKey.AutocastPrivateUse1):
            rest.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
        aten.impl(
            "matmul", lambda *_: pytest.fail("autocast was asked to lower a product"), "AutocastPrivateUse1"
        )
        with torch.autocast(DEVICE.type, torch.float16):
            assert_same([ops.deform_conv2d(**arguments)], [expected], 0)


def far(rows, columns):
    rows[:, columns] += 20_000
    return rows


def thin(count):
    made = samples.rotated(count, scene=10.0)
    return far(made * torch.tensor([1, 1, 10, 0.2, 1]), [0, 1])


EVERY = slice(None)
SCENES = {
    "box_iou_rotated": lambda: dict(boxes1=thin(60), boxes2=thin(70)),
    "box_iou_quadri": lambda: dict(
        bboxes1=far(samples.quads(40), EVERY), bboxes2=far(samples.quads(30), EVERY)
    ),
    "convex_giou": lambda: dict(
        pointsets=far(samples.pointsets(200, 8), EVERY), polygons=far(samples.quads(200, 8), EVERY)
    ),
}


def row_of(name):
    return next(row for row in ROWS if row.name == name)


@pytest.mark.parametrize("name", SCENES)
def test_scene_coordinates_cost_no_accuracy(name):
    torch.manual_seed(0)
    assert_as_on_the_cpu(row_of(name), SCENES[name]())


def pooling(rois, **options):
    return dict(input=torch.randn(2, 32, 24, 24), rois=rois, output_size=2, **options)


def one_huge_roi():
    return torch.cat([samples.rois(50, True), torch.tensor([[0, 9, 9, 500, 400, 0.3]])])


# In one piece, each needs more than the limit.
LARGE = {
    "box_iou_rotated": lambda: dict(boxes1=samples.rotated(200), boxes2=samples.rotated(200)),
    "rotated_iou_loss": lambda: dict(pred=samples.rotated(8000), target=samples.rotated(8000)),
    "box_giou": lambda: dict(boxes1=samples.horizontal(550), boxes2=samples.horizontal(550)),
    "nms_rotated": lambda: row_of("nms_rotated").sample.make(count=1000, iou_threshold=0.1, scene=100.0),
    "max_iou_assign": lambda: dict(
        priors=samples.horizontal(6000), boxes=samples.horizontal(300), pos_iou_thr=0.5, neg_iou_thr=0.4
    ),
    "convex_iou": lambda: dict(pointsets=samples.pointsets(80), polygons=samples.quads(80)),
    "chamfer_distance": lambda: dict(xyz1=torch.rand(1, 2000, 2), xyz2=torch.rand(1, 2000, 2)),
    "roi_align": lambda: pooling(samples.rois(300, False), sampling_ratio=6),
    "roi_align_rotated": lambda: pooling(one_huge_roi()),
    "deform_conv2d": sampling.convolving(False, channels=64, size=(44, 44), padding=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_memory_is_bounded(name, monkeypatch):
    monkeypatch.setattr(loops, "PIECE", 1 << 18)
    torch.manual_seed(0)
    arguments = LARGE[name]()
    gc.collect()
    Memory.peak = before = Memory.used
    assert_as_on_the_cpu(row_of(name), arguments, 1e-4)
    assert 0 < Memory.peak - before < 24 << 20


def test_the_vendor_recipe_replaces_one_op():
    page = (Path(__file__).parents[3] / "docs/devices.md").read_text()
    calls = []

    class vendor_kernels:
        @staticmethod
        def box_iou_rotated(boxes1, boxes2, iof):
            calls.append(iof)
            return boxes1.new_full((len(boxes1), len(boxes2)), 7)

    scope = dict(vendor_kernels=vendor_kernels)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    try:
        rows = samples.rotated(3)
        assert ops.box_iou_rotated(rows.to(DEVICE), rows.to(DEVICE), "iof").tolist() == [[7] * 3] * 3
        assert ops.box_iou_rotated(rows.to(DEVICE), rows.to(DEVICE), aligned=True).tolist() == pytest.approx(
            [1] * 3
        )
        assert ops.box_iou_rotated(rows, rows).max() <= 1
        assert calls == [True]
    finally:
        scope["library"]._destroy()
