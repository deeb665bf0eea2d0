"""What is particular to the rotated filter, the chamfer distance, the focal loss and soft NMS."""

import math

import pytest
import torch

from mmrot_ops import ops, reference
from mmrot_ops.ops.samples import SAMPLES
from tests.ops.table import DEVICES, EMULATED

over_devices = pytest.mark.parametrize("device", DEVICES)


@over_devices
def test_filter_indices_name_destinations_from_one(device):
    weights = torch.tensor([10.0, 20, 30], device=device).view(1, 1, 1, 1, 3)
    indices = torch.tensor([[1, 2], [2, 3], [3, 1]], device=device).view(1, 1, 3, 2)
    assert ops.active_rotated_filter(weights, indices).flatten(1).tolist() == [[10, 20, 30], [30, 10, 20]]


@over_devices
def test_a_place_that_no_filter_index_names_is_zero_and_the_second_derivative_holds(device):
    weights = torch.tensor([10.0, 20, 30], device=device).double().view(1, 1, 1, 1, 3).requires_grad_()
    repeated, turned = torch.tensor([[3, 3, 1], [2, 3, 1]], device=device).view(2, 1, 1, 3, 1)
    assert ops.active_rotated_filter(weights, repeated).flatten().tolist()[:2] == [30, 0]
    assert torch.autograd.gradgradcheck(lambda w: ops.active_rotated_filter(w, turned).square(), weights)


@over_devices
@pytest.mark.parametrize(("entry", "clamped"), [(0, [6, 0, 7]), (4, [5, 0, 7])])
def test_filter_index_out_of_range_raises_on_a_cpu_and_is_clamped_elsewhere(entry, clamped, device):
    weights = torch.tensor([5.0, 6, 7], device=device).view(1, 1, 1, 1, 3)
    indices = torch.tensor([1, entry, 3], device=device).view(1, 1, 3, 1)
    if weights.is_cpu and not EMULATED:
        with pytest.raises(ValueError, match=f"indices must be between 1 and 3, got {entry}"):
            ops.active_rotated_filter(weights, indices)
    else:
        assert ops.active_rotated_filter(weights, indices).flatten().tolist() == clamped


@over_devices
@pytest.mark.parametrize("chamfer_distance", [ops.chamfer_distance, reference.chamfer_distance])
def test_chamfer_takes_the_first_of_equals_and_passes_over_bad_points(chamfer_distance, device):
    first = torch.tensor([[[0.0, 0], [math.inf, 0]]], device=device, requires_grad=True)
    second = torch.tensor([[[math.nan, 0], [0, 2], [2, 0]]], device=device, requires_grad=True)
    dist1, dist2, idx1, idx2 = chamfer_distance(first, second)
    assert (dist1.tolist(), idx1.tolist()) == ([[4, math.inf]], [[1, -1]])
    assert (dist2.tolist(), idx2.tolist()) == ([[math.inf, 4, 4]], [[-1, 0, 0]])
    (dist1.sum() + dist2.sum()).backward()
    assert first.grad.tolist() == [[[-4, -8], [0, 0]]]
    assert second.grad.tolist() == [[[0, 0], [0, 8], [4, 0]]]


@over_devices
def test_chamfer_against_an_empty_set(device):
    points = torch.ones(1, 2, 2, device=device, requires_grad=True)
    dist1, dist2, idx1, _ = ops.chamfer_distance(points, points[:, :0])
    assert (dist1.tolist(), idx1.tolist(), dist2.shape) == ([[math.inf] * 2], [[-1, -1]], (1, 0))
    assert not torch.autograd.grad(dist1.sum(), points)[0].any()


@over_devices
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.parametrize("dtype, error", [(torch.float32, 2e-6), (torch.float64, 1e-13)])
def test_focal_loss_keeps_its_relative_accuracy_in_the_tails(dtype, error, gamma, device):
    logits = torch.linspace(-20, 110, 521, dtype=dtype, device=device)[:, None] * torch.tensor([-1, 1]).to(
        device
    )
    target = torch.zeros(521, dtype=torch.int64, device=device)
    results = []
    for module, inputs in ((ops, logits), (reference, logits.double())):
        loss = module.sigmoid_focal_loss(inputs.requires_grad_(), target, gamma, reduction="none")
        results.append((loss.double(), torch.autograd.grad(loss.sum(), inputs)[0].double()))
    torch.testing.assert_close(*results, rtol=error, atol=0)


@over_devices
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_focal_loss_of_extreme_logits(dtype, device):
    logits = torch.tensor([[-math.inf, math.inf, 32768, math.nan]], dtype=dtype, device=device)
    loss = ops.sigmoid_focal_loss(logits.requires_grad_(), torch.tensor([4], device=device), reduction="none")
    (grad,) = torch.autograd.grad(loss.sum(), logits)
    assert loss[0, :3].tolist() == pytest.approx([0, 0.75 * torch.finfo().max, 0.75 * 32768])
    assert grad[0, :3].tolist() == [0, 0.75, 0.75]
    assert loss[0, 3].isnan() and grad[0, 3].isnan()


@pytest.mark.parametrize("form", [ops, reference])
def test_focal_gradient_of_infinite_logits(form):
    logits = torch.tensor([[math.inf, -math.inf]] * 2, requires_grad=True)
    loss = form.sigmoid_focal_loss(logits, torch.tensor([0, 1]), reduction="none")
    assert torch.autograd.grad(loss, logits, torch.ones(2, 2))[0].tolist() == [[0, 0], [0.75, -0.25]]


@over_devices
def test_focal_target_beyond_background(device):
    arguments = torch.zeros(2, 3, device=device), torch.tensor([3, 4], device=device)
    if device == "cpu" and not EMULATED:
        with pytest.raises(RuntimeError, match=r"target must be at most the number of classes, 3.*got 4"):
            ops.sigmoid_focal_loss(*arguments)
    else:
        loss = ops.sigmoid_focal_loss(*arguments, weight=torch.ones(3, device=device), reduction="none")
        assert loss.isnan().tolist() == [[False] * 3, [True] * 3]


HALF_OVERLAPPING = torch.tensor([[0.0, 0, 2, 1], [0, 0, 1, 1]])


@pytest.mark.parametrize(
    "method, scores", [("naive", [0.8]), ("linear", [0.8, 0.3]), ("gaussian", [0.8, 0.6 * math.exp(-0.5)])]
)
def test_soft_nms_acts_at_the_threshold_itself(method, scores):
    dets, _ = ops.soft_nms(HALF_OVERLAPPING, torch.tensor([0.8, 0.6]), 0.5, method=method)
    assert dets[:, 4].tolist() == pytest.approx(scores)


def test_soft_nms_exempts_only_the_first_selection_from_min_score():
    assert ops.soft_nms(HALF_OVERLAPPING, torch.tensor([0.1, 0.2]), 0.9, min_score=0.5)[1].tolist() == [1]


@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms_with_ties_and_bad_values(method):
    boxes, scores = SAMPLES["soft_nms"].make(150)["boxes"].double(), torch.randint(1, 4, (150,)).double()
    boxes[1, 0], boxes[2, 2], boxes[3], boxes[4], scores[5] = (
        math.nan,
        math.inf,
        9,
        boxes[4].roll(2),
        math.nan,
    )
    dets, kept = ops.soft_nms(boxes, scores, method=method)
    torch.testing.assert_close((dets, kept), reference.soft_nms(boxes, scores, method=method), equal_nan=True)
    assert 5 not in kept
    for i in range(1, 5):
        assert dets[kept == i, 4] == scores[i]
