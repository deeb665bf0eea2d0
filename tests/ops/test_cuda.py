"""What only a GPU can show: streams, graphs, devices and very large launches."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from mmrot_ops import ops
from tests.ops.table import all_rows
from tests.support.compare import assert_same, evaluate, map_tensors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ROWS = [row for row in all_rows() if "cuda" in row.devices]
FIXED_SIZE = [row for row in ROWS if not row.selects]


def over(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.name)


def on_device_only(row, arguments):
    """Forward and backward with no copy to or from the host."""
    arguments = map_tensors(arguments, torch.Tensor.detach)
    inputs = [tensor.requires_grad_() for tensor in row.sample.leaves(arguments)]
    outputs = tree_leaves(row.op(**arguments))
    tracked = [output for output in outputs if output.requires_grad]
    if not tracked:
        return outputs
    mix = [torch.ones_like(output) for output in tracked]
    return [o.detach() for o in outputs] + list(
        torch.autograd.grad(tracked, inputs, mix, materialize_grads=True)
    )


def need_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 1e9:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


@over(ROWS)
def test_kernels_run_on_the_current_stream(row):
    arguments = row.arguments(device="cuda")
    expected = on_device_only(row, arguments)
    late = map_tensors(arguments, torch.zeros_like)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would start during the sleep, and read zeros.
        torch.cuda._sleep(100_000_000)
        for blank, value in zip(tree_leaves(late), tree_leaves(arguments), strict=True):
            if isinstance(blank, torch.Tensor):
                blank.copy_(value)
        actual = on_device_only(row, late)
    torch.cuda.synchronize()
    assert_same(actual, expected, row.tolerance)


@over(FIXED_SIZE)
def test_the_host_never_waits(row):
    arguments = row.arguments(device="cuda")
    expected = on_device_only(row, arguments)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = on_device_only(row, arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(actual, expected, row.tolerance)


@over(FIXED_SIZE)
def test_a_graph_replays_on_new_values(row):
    arguments = row.arguments(device="cuda")
    expected = on_device_only(row, arguments)
    static = map_tensors(arguments, torch.zeros_like)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = on_device_only(row, static)
    for blank, value in zip(tree_leaves(static), tree_leaves(arguments), strict=True):
        if isinstance(blank, torch.Tensor):
            blank.copy_(value)
    graph.replay()
    graph.replay()  # A sum that is not cleared inside the graph would now be doubled.
    assert_same(actual, expected, row.tolerance)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@over(ROWS)
def test_kernels_run_on_their_tensors_device(row):
    actual = evaluate(row.op, row, row.arguments(device="cuda:1"))
    assert {result.device.index for result in actual} == {1}
    assert torch.cuda.current_device() == 0
    assert_same(actual, evaluate(row.op, row, row.arguments(device="cuda:0")), row.tolerance)


def random_boxes(count):
    torch.manual_seed(0)
    return torch.rand(count, 5, device="cuda") * torch.tensor([24, 24, 8, 8, 3], device="cuda") + 1


@pytest.mark.parametrize("op, columns", [(ops.box_iou_rotated, 5), (ops.box_giou, 4)])
def test_a_matrix_past_2_to_the_31(op, columns):
    need_memory(12)
    boxes = random_boxes(47_000)[:, :columns].contiguous()
    if columns == 4:
        boxes[:, 2:] += boxes[:, :2]
    matrix = op(boxes, boxes)
    for rows in (slice(0, 50), slice(-50, None)):
        torch.testing.assert_close(matrix[rows].cpu(), op(boxes[rows].cpu(), boxes.cpu()), rtol=0, atol=1e-5)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooling_past_65535_blocks_and_2_to_the_31_outputs(layout):
    need_memory(40)
    features = torch.rand(1, 256, 32, 32, device="cuda").contiguous(memory_format=layout).requires_grad_()
    rois = torch.nn.functional.pad(random_boxes(180_000), (1, 0))
    pooled, tail = (ops.roi_align_rotated(features, part, 7, 1.0, 1) for part in (rois, rois[-9:]))
    assert pooled.numel() > 2**31
    torch.testing.assert_close(pooled[-9:], tail)
    (actual,), (expected,) = (torch.autograd.grad(part.sum(), features) for part in (pooled[-9:], tail))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_map_past_2_to_the_31(layout):
    need_memory(40)
    images = 2**31 // (256 * 64 * 64) + 1
    features = torch.empty(images, 256, 64, 64, dtype=torch.float16, device="cuda", memory_format=layout)
    last = features.uniform_()[-1:].clone().requires_grad_()
    boxes = random_boxes(64 * 64).view(1, 64, 64, 5)
    rois = torch.nn.functional.pad(random_boxes(9), (1, 0))
    moved = torch.nn.functional.pad(rois[:, 1:], (1, 0), value=images - 1)
    features.requires_grad_()
    for whole, alone in [
        (lambda: ops.roi_align_rotated(features, moved, 7), ops.roi_align_rotated(last, rois, 7)),
        (
            lambda: ops.rotated_feature_align(features, boxes.expand(images, -1, -1, -1), 1.0)[-1:],
            ops.rotated_feature_align(last, boxes, 1.0),
        ),
    ]:
        output = whole()
        actual = [output.detach(), torch.autograd.grad(output.sum(), features)[0][-1:]]
        assert_same(actual, [alone.detach(), *torch.autograd.grad(alone.sum(), last)], 2e-3)
        del output, actual


def test_nms_of_a_million_boxes_needs_no_square_mask():
    boxes = random_boxes(1_000_000)
    boxes[:, :2] *= 300
    scores = torch.rand(len(boxes), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = ops.nms_rotated(boxes.double(), scores, 0.1)[1]
    assert torch.cuda.max_memory_allocated() - before < 1000 * len(boxes)
    assert torch.equal(kept.cpu(), ops.nms_rotated(boxes.double().cpu(), scores.cpu(), 0.1)[1])
