"""NMS on layouts that strain the search for neighbours, and its rules at the edges."""

import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import horizontal, rotated
from tests.ops.table import DEVICES, EMULATED

pytestmark = pytest.mark.parametrize("device", DEVICES)


def few_huge(count):
    boxes = rotated(count, scene=900.0)
    boxes[::50, 2:4] *= 30
    return boxes


def thin_diagonals(count):
    return rotated(count, scene=900.0) * torch.tensor([1, 1, 20, 0.1, 0.003]) + torch.tensor(
        [0, 0, 0, 0, 0.8]
    )


def class_offsets(count):
    return rotated(count, scene=100.0) + torch.randint(80, (count, 1)) * torch.tensor([4e3, 4e3, 0, 0, 0])


def outliers(count):
    boxes = rotated(count, scene=500.0)
    for start, (column, value) in enumerate(
        [(0, 1e30), (1, -1e30), (2, 1e30), (2, -1), (3, math.inf), (4, math.nan)]
    ):
        boxes[start::97, column] = value
    return boxes


LAYOUTS = {
    "scattered": lambda count: rotated(count, scene=900.0),
    "one pile": lambda count: rotated(count, scene=10.0),
    "one box": lambda count: rotated(1).repeat(count, 1),
    "few huge": few_huge,
    "thin diagonals": thin_diagonals,
    "class offsets": class_offsets,
    "outliers": outliers,
}


def greedy(boxes, scores, threshold, labels):
    """One survivor at a time, on `box_iou_rotated`."""
    waiting, kept = scores.argsort(descending=True, stable=True), []
    clash = (ops.box_iou_rotated(boxes, boxes).cpu() > threshold) & (labels[:, None] == labels)
    while len(waiting):
        kept.append(waiting[0].item())
        waiting = waiting[1:][~clash[kept[-1], waiting[1:]]]
    return kept


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("threshold, classes", [(0.1, 1), (0.6, 3)])
def test_unkind_layouts(device, layout, threshold, classes):
    count = 300 if EMULATED else 2200
    boxes, scores, labels = (
        LAYOUTS[layout](count).to(device),
        torch.rand(count),
        torch.randint(classes, (count,)),
    )
    kept = ops.nms_rotated(boxes, scores.to(device), threshold, labels.to(device) if classes > 1 else None)[1]
    assert kept.tolist() == greedy(boxes, scores, threshold, labels)


@pytest.mark.skipif(EMULATED, reason="too large to emulate")
def test_a_large_scene_equals_its_separate_parts(device):
    """Only large inputs are searched ahead by several threads. A late pile overflows their lists."""
    parts, size = 40, 1000
    boxes, scores = rotated(parts * size, scene=700.0), torch.rand(parts * size)
    boxes[:size, :2] /= 100
    scores[:size] = 0.9 + scores[:size] / 1000
    boxes[::997, 4] = math.nan
    boxes[:, 0] += 1000 * (torch.arange(parts * size) // size)
    boxes, scores = boxes.to(device), scores.to(device)
    expected = []
    for start in range(0, parts * size, size):
        expected += (
            start + ops.nms_rotated(boxes[start : start + size], scores[start : start + size], 0.2)[1]
        ).tolist()
    assert sorted(ops.nms_rotated(boxes, scores, 0.2)[1].tolist()) == sorted(expected)


@pytest.mark.parametrize("function", [ops.nms, ops.nms_rotated])
def test_a_long_chain_keeps_every_other_box(device, function):
    """Each verdict depends on the one before, across every warp and chunk."""
    count = 4200
    x = torch.arange(count, dtype=torch.float32)[:, None]
    x[0] = -9  # a lone box first, so that each warp and chunk ends on a survivor
    if function is ops.nms:
        boxes = x * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 1.5, 1])
    else:
        boxes = x * torch.tensor([1, 0, 0, 0, 0]) + torch.tensor([0, 0, 1.5, 1, 0.1])
    assert function(boxes.to(device), -x[:, 0].to(device), 0.05)[1].tolist() == [0, *range(1, count, 2)]


@pytest.mark.parametrize("step", [1, -(2**32), 2**40 + 1])
def test_labels_of_any_size_keep_boxes_apart(device, step):
    boxes, scores = horizontal(1).repeat(99, 1).to(device), torch.arange(99.0, device=device)
    labels = torch.arange(99, device=device) % 3 * step
    assert ops.nms(boxes, scores, 0.5, labels=labels)[1].tolist() == [98, 97, 96]


def test_an_iou_equal_to_the_threshold_does_not_suppress(device):
    scores = torch.tensor([0.9, 0.8, 0.7], device=device)
    corners = torch.tensor([[0.0, 0, 4, 2], [0, 0, 2, 2], [4, 0, 6, 2]], device=device)
    centred = torch.tensor([[2.0, 1, 4, 2, 0], [1, 1, 2, 2, 0], [5, 1, 2, 2, 0]], device=device)
    for function, boxes in ((ops.nms, corners), (ops.nms_rotated, centred)):
        assert function(boxes, scores, 0.5)[1].tolist() == [0, 1, 2]
        assert function(boxes, scores, 0.0)[1].tolist() == [0, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [20, 200])
def test_scores_are_ordered_as_by_a_stable_sort(device, dtype, count):
    values = torch.tensor(
        [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, -2, 1, 1 + 1e-12, 1e-40], dtype=dtype
    )
    scores = values[torch.randint(len(values), (count,))]
    kept = ops.nms(horizontal(count).to(device), scores.to(device), 1.0)[1]
    assert torch.equal(kept.cpu(), scores.argsort(descending=True, stable=True))


def test_a_negative_nan_comes_first_even_if_torch_sorts_by_bits(device):
    """CUDA's radix sort does, from 129 numbers up. The emulator needs it stood in for."""

    def argsort_by_bits(values, *, stable, dim=-1, descending=False):
        bits = values.view(torch.int32)
        return torch.where(bits < 0, bits ^ 0x7FFFFFFF, bits).sort(stable=True, descending=descending)[1]

    torch.manual_seed(0)
    scores = torch.rand(200)
    scores[[7, 90]] = torch.tensor([-math.nan, math.nan])
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("argsort.stable", argsort_by_bits, "CPU")
        assert scores.argsort(stable=True, descending=True)[-1] == 7
        kept = ops.nms(horizontal(200).to(device), scores.to(device), 1.0)[1]
    assert kept[:2].tolist() == [7, 90]


@pytest.mark.parametrize("offset", [0, 1])
def test_bad_horizontal_boxes_survive_and_suppress_nothing(device, offset):
    boxes, scores = horizontal(100).to(device), torch.rand(100, device=device)
    for start, value in enumerate([math.nan, math.inf, -math.inf]):
        boxes[4 * start : 4 * start + 4].fill_diagonal_(value)
    boxes[12] = boxes[12].roll(2)
    kept = ops.nms(boxes, scores, 0.1, offset)[1].tolist()
    assert set(kept) == {*range(13), *(13 + reference.nms(boxes[13:], scores[13:], 0.1, offset)[1]).tolist()}
