"""The twins of RTMDet's assigner and of ATSS against the stock ones."""

import math

import pytest
import torch
from mmdet.models.task_modules import MlvlPointGenerator
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmengine import DefaultScope
from mmengine.structures import InstanceData
from mmrotate.registry import TASK_UTILS
from mmrotate.structures import RotatedBoxes

from mmrot_ops import ops
from mmrot_ops.models import FusedDynamicSoftLabelAssigner
from mmrot_ops.ops.samples import rotated, uniform
from tests.ops.test_table import RecordOurOps

ROTATED = dict(iou_calculator=dict(type="RBboxOverlaps2D"))


def levels(height, width, strides):
    sizes = [(math.ceil(height / s), math.ceil(width / s)) for s in strides]
    return MlvlPointGenerator(strides, offset=0).grid_priors(sizes, device="cpu", with_stride=True)


def objects(count, scene=200.0, low=3.0, high=70.0):
    return InstanceData(bboxes=RotatedBoxes(rotated(count, scene, low, high)), labels=torch.arange(count) % 5)


def predictions(truth, trained, height=200, width=264):
    """A trained head predicts the nearest object, and is sure of its class."""
    priors = torch.cat(levels(height, width, [8, 16, 32]))
    count, boxes = len(priors), truth.bboxes.tensor
    scores = uniform(-6, -2, count, 5)
    guesses = torch.cat([priors[:, :2], priors[:, 2:] * uniform(1, 3, count, 2), uniform(-2, 2, count, 1)], 1)
    if trained and len(boxes):
        nearest = torch.cdist(priors[:, :2], boxes[:, :2]).argmin(1)
        guesses = boxes[nearest] + torch.randn(count, 5) * torch.tensor([2, 2, 3, 3, 0.1])
        scores[torch.arange(count), truth.labels[nearest]] += 7
    return InstanceData(priors=priors, scores=scores, bboxes=guesses)


def anchors(height=200, width=264):
    points = levels(height, width, [8, 16, 32, 64, 128])
    cells = torch.cat(points)
    boxes = torch.cat([cells[:, :2], 4 * cells[:, 2:], torch.zeros(len(cells), 1)], 1)
    return InstanceData(priors=RotatedBoxes(boxes)), [len(level) for level in points]


def compare(kind, options, *arguments, fused=True):
    with DefaultScope.overwrite_default_scope("mmrotate"):
        stock = TASK_UTILS.build(dict(type=kind, **options))
        twin = TASK_UTILS.build(dict(type=f"mmrot_ops.Fused{type(stock).__name__}", **options))
    expected = stock.assign(*arguments)
    with RecordOurOps() as record:
        actual = twin.assign(*arguments)
    assert any("_assign" in op.name() for op in record.calls) == fused
    assert actual.num_gts == expected.num_gts
    for name in ("gt_inds", "labels", "max_overlaps"):
        torch.testing.assert_close(getattr(actual, name), getattr(expected, name), rtol=0, atol=2e-6)
    return actual


def soft_label(options, *arguments, **keywords):
    return compare("mmdet.DynamicSoftLabelAssigner", options, *arguments, **keywords)


def atss(options, *arguments, **keywords):
    return compare("RotatedATSSAssigner", dict(topk=9) | ROTATED | options, *arguments, **keywords)


def changed(instances, **fields):
    return InstanceData(**dict(instances.items()) | fields)


def upright(instances):
    return changed(instances, bboxes=RotatedBoxes(get_box_tensor(instances.bboxes)).convert_to("hbox").tensor)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("count", [1, 20, 300])
@pytest.mark.parametrize("options", [{}, dict(topk=5, soft_center_radius=1.0, iou_weight=0.5)])
def test_soft_labels(count, trained, options):
    truth = objects(count, low=3.0 if count > 1 else 30.0)
    guesses = predictions(truth, trained)
    assert soft_label(ROTATED | options, guesses, truth).gt_inds.any()
    horizontal = dict(iou_calculator=dict(type="mmdet.BboxOverlaps2D"))
    assert soft_label(horizontal | options, upright(guesses), upright(truth)).gt_inds.any()


def test_soft_labels_for_predictions_with_negative_sides():
    truth = objects(20)
    guesses = predictions(truth, False)
    guesses.bboxes[:, 2:4] = torch.randn(len(guesses), 2) * 4
    soft_label(ROTATED, guesses, truth)


def test_an_object_between_the_priors_takes_one_only_if_another_object_holds_it():
    boxes = torch.tensor([[20.0, 20, 3, 3, 0], [41, 29, 30, 12, 0.2]])
    truth = InstanceData(bboxes=RotatedBoxes(boxes), labels=torch.tensor([0, 1]))
    guesses = predictions(truth, False)
    assert not soft_label(ROTATED, guesses, truth[:1]).gt_inds.any()
    assert soft_label(ROTATED, guesses, truth).gt_inds.unique().tolist() == [0, 1, 2]


def test_a_contested_prior_goes_to_its_cheapest_object_even_if_that_did_not_claim_it():
    # The first two hold no prior, and claim the nearer one. The third claims the other, which fits exactly.
    priors = torch.tensor([[10.0, 10, 8], [18, 10, 8]])
    guesses = torch.tensor([[[6.0, 6, 16, 14], [6, 6, 22, 14]]])
    boxes = torch.tensor([[0.0, 0, 1, 1], [0, 2, 1, 3], [6, 6, 22, 14]])
    given = torch.zeros(1, 2, 1), guesses, priors, boxes, torch.zeros(3, dtype=torch.long), [3]
    assigned, ious = ops.soft_label_assign(*given)
    assert (assigned.tolist(), ious.tolist()) == ([[3, 3]], [[0.625, 1.0]])


@pytest.mark.parametrize("label", [-1, 5])
def test_a_label_that_is_no_class_is_refused(label):
    truth = objects(3)
    truth.labels[1] = label
    twin = FusedDynamicSoftLabelAssigner(iou_calculator=dict(type="mmrotate.RBboxOverlaps2D"))
    with pytest.raises(RuntimeError, match="not one of the head's 5 classes"):
        twin.assign(predictions(truth, False), truth)


def test_other_soft_label_options_run_the_stock_code():
    truth = objects(10)
    guesses = predictions(truth, True)
    soft_label(ROTATED | dict(topk=40), guesses, truth, fused=False)
    soft_label(ROTATED, guesses, truth[:0], fused=False)
    guesses, truth = upright(guesses), upright(truth)
    horizontal = dict(iou_calculator=dict(type="mmdet.BboxOverlaps2D"))
    soft_label(horizontal, guesses, changed(truth, masks=torch.rand(10, 200, 264) < 0.1), fused=False)
    soft_label(horizontal, guesses, changed(truth, bboxes=HorizontalBoxes(truth.bboxes)), fused=False)


@pytest.mark.parametrize("count", [1, 20, 300])
@pytest.mark.parametrize("topk", [1, 9, 32])
def test_atss(count, topk):
    result = atss(dict(topk=topk), *anchors(), objects(count, low=20.0, high=150.0))
    assert result.gt_inds.any()


def test_atss_with_small_objects_with_none_and_with_an_empty_level():
    priors, sizes = anchors()
    assert atss({}, priors, sizes, objects(200, high=20.0)).gt_inds.any()
    atss({}, priors, sizes, objects(0))
    atss({}, priors[: sum(sizes[:-1])], [*sizes[:-1], 0], objects(20))


def test_atss_takes_the_first_of_priors_at_one_distance():
    # The third candidate lies to the left or to the right. With the left one the middle prior stands out.
    priors = torch.tensor([[-2.0, 0, 1, 1, 0], [0, 0, 8, 8, 0], [1, 0, 1, 1, 0], [2, 0, 12, 8, 0]])
    boxes = torch.tensor([[0.0, 0, 8, 8, 0]])
    assert ops.atss_assign(priors, [4], boxes, [1], topk=3)[0].tolist() == [[0, 1, 0, 0]]
    assert not ops.atss_assign(priors.flip(0), [4], boxes, [1], topk=3)[0].any()


def test_other_atss_options_run_the_stock_code():
    (priors, sizes), truth, regions = anchors(), objects(20), objects(3, low=60.0)
    atss({}, priors, sizes, truth, regions)
    assert atss(dict(ignore_iof_thr=0.5), priors, sizes, truth, regions, fused=False).gt_inds.min() == -1
    atss(dict(topk=33), priors, sizes, truth, fused=False)
    atss(dict(iou_calculator=dict(type="FakeRBboxOverlaps2D")), priors, sizes, truth, fused=False)
    guesses = changed(priors, scores=torch.randn(len(priors), 5), bboxes=priors.priors)
    atss(dict(alpha=0.8), guesses, sizes, truth, fused=False)
