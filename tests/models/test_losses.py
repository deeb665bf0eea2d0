"""The loss modules, against mmdet's GIoULoss."""

import itertools

import pytest
import torch
from mmdet.models.losses import DIoULoss, GIoULoss
from mmdet.registry import MODELS

from mmrot_ops import reference
from mmrot_ops.models import FusedGIoULoss, RotatedDIoULoss, RotatedGIoULoss
from mmrot_ops.ops.samples import horizontal, rotated
from tests.support.gradients import with_mixed_gradients


def value_and_gradients(loss, pred, target, *args, **options):
    return with_mixed_gradients(
        loss, pred.clone().requires_grad_(), target.clone().requires_grad_(), *args, **options
    )


WEIGHTS = {
    "none": lambda: None,
    "per box": lambda: torch.rand(50).round() * torch.rand(50),
    "per coordinate": lambda: torch.rand(50, 4),
    "boolean": lambda: torch.rand(50) < 0.5,
    "no positives": lambda: torch.zeros(50),
    "no positives per coordinate": lambda: torch.zeros(50, 4),
}


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"avg_factor": 7},
        {"avg_factor": torch.tensor(2.5)},
        {"reduction_override": "sum"},
        {"reduction_override": "none"},
        {"reduction_override": "none", "avg_factor": 3},
    ],
    ids=str,
)
def test_fused_giou_loss_equals_mmdets(weight, options):
    inputs = horizontal(50), horizontal(50), WEIGHTS[weight]()
    torch.testing.assert_close(
        value_and_gradients(FusedGIoULoss(loss_weight=2.0), *inputs, **options),
        value_and_gradients(GIoULoss(loss_weight=2.0), *inputs, **options),
    )


@pytest.mark.parametrize("eps", [1e-6, 1.0])
def test_fused_giou_loss_equals_mmdets_on_tied_flat_and_inverted_boxes(eps):
    boxes = torch.tensor(list(itertools.product([0.0, 1.0, 2.0], repeat=4)), dtype=torch.float64)
    inputs = boxes.repeat_interleave(81, 0), boxes.repeat(81, 1)
    ours, theirs = FusedGIoULoss(eps, "none"), GIoULoss(eps, "none")
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    # The derivative of clamp at its limit depends on torch's version.
    pred, target = inputs
    shared = pred[:, 2:].minimum(target[:, 2:]) - pred[:, :2].maximum(target[:, :2])
    around = pred[:, 2:].maximum(target[:, 2:]) - pred[:, :2].minimum(target[:, :2])
    weight = (shared * around != 0).all(1)
    torch.testing.assert_close(
        value_and_gradients(ours, *inputs, weight), value_and_gradients(theirs, *inputs, weight)
    )


def test_a_batch_of_boxes_keeps_its_shape():
    inputs = horizontal(12).view(3, 4, 4), horizontal(12).view(3, 4, 4), torch.rand(3, 4, 4)
    torch.testing.assert_close(FusedGIoULoss(reduction="none")(*inputs), GIoULoss(reduction="none")(*inputs))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_a_weight_that_asks_for_a_gradient_gets_it(reduction):
    pred, target, weight = horizontal(9), horizontal(9), torch.rand(9, 4, requires_grad=True)
    ours, theirs = (
        kind(reduction=reduction)(pred, target, weight).sum() for kind in (FusedGIoULoss, GIoULoss)
    )
    torch.testing.assert_close(torch.autograd.grad(ours, weight), torch.autograd.grad(theirs, weight))


@pytest.mark.parametrize("kind, columns", [(FusedGIoULoss, 4), (RotatedGIoULoss, 5), (RotatedDIoULoss, 5)])
def test_no_boxes_give_a_zero_that_is_part_of_the_graph(kind, columns):
    pred = torch.zeros(0, columns, requires_grad=True)
    loss = MODELS.build(dict(type=f"mmrot_ops.{kind.__name__}"))(pred, pred.detach())
    loss.backward()
    assert loss == 0 and pred.grad.shape == pred.shape


def test_bad_reductions_are_refused():
    with pytest.raises(ValueError, match="reduction must be one of"):
        FusedGIoULoss(reduction="max")
    with pytest.raises(ValueError, match="avg_factor needs"):
        FusedGIoULoss(reduction="sum")(horizontal(2), horizontal(2), avg_factor=2)


@pytest.mark.parametrize("kind, mode", [(RotatedGIoULoss, "giou"), (RotatedDIoULoss, "diou")])
def test_rotated_losses_take_box_types(kind, mode):
    box_type = pytest.importorskip("mmrotate.structures").RotatedBoxes
    pred, target, weight = rotated(20).requires_grad_(), rotated(20), torch.rand(20, 5)
    loss = kind(loss_weight=3.0)(box_type(pred), box_type(target), weight, avg_factor=4)
    overlaps = reference.box_iou_rotated(pred, target, mode, aligned=True)
    expected = 3 * ((1 - overlaps) * weight.mean(1)).sum() / 4
    torch.testing.assert_close(
        (loss, torch.autograd.grad(loss, pred)), (expected, torch.autograd.grad(expected, pred))
    )


def test_rotated_diou_loss_of_upright_boxes_equals_mmdets():
    pred, target = horizontal(30), horizontal(30)
    upright = [
        torch.cat([(b[:, :2] + b[:, 2:]) / 2, b[:, 2:] - b[:, :2], b[:, :1] * 0], 1) for b in (pred, target)
    ]
    torch.testing.assert_close(
        RotatedDIoULoss(reduction="none")(*upright), DIoULoss(reduction="none")(pred, target)
    )


@pytest.mark.parametrize(
    "kind, make", [(FusedGIoULoss, horizontal), (RotatedGIoULoss, rotated), (RotatedDIoULoss, rotated)]
)
def test_one_graph_serves_every_size_and_avg_factor(fresh_compiler, kind, make):
    compiled = torch.compile(kind(), fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (9, 14):
        inputs = make(count), make(count), torch.rand(count)
        with torch.compiler.set_stance("default" if count == 9 else "fail_on_recompile"):
            actual = value_and_gradients(compiled, *inputs, avg_factor=count - 2)
        torch.testing.assert_close(actual, value_and_gradients(kind(), *inputs, avg_factor=count - 2))


@pytest.mark.parametrize("kind", [RotatedGIoULoss, RotatedDIoULoss])
def test_rotated_losses_take_the_linear_mode_and_refuse_the_others(kind):
    box, its_middle_half = torch.tensor([[9.0, 9, 8, 2, 0.3]]), torch.tensor([[9.0, 9, 4, 2, 0.3]])
    for options in ({"mode": "linear"}, {"linear": True}):
        assert kind(loss_weight=3.0, **options)(box, its_middle_half).item() == pytest.approx(1.5)
    for mode in ("log", "square"):
        with pytest.raises(ValueError, match=f"{kind.__name__} takes only mode='linear', got '{mode}'"):
            kind(mode=mode)
