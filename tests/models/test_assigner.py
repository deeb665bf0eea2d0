"""FusedMaxIoUAssigner against mmdet's MaxIoUAssigner: every result equal to the bit."""

import itertools

import pytest
import torch
from mmdet.models.task_modules.assigners import MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import convert_box_type
from mmengine import DefaultScope
from mmengine.structures import InstanceData

from mmrot_ops.models import FusedMaxIoUAssigner
from mmrot_ops.ops.samples import rotated

RotatedBoxes = pytest.importorskip("mmrotate.structures").RotatedBoxes

# The box types of the ground truth and of the priors.
CALCULATORS = {
    "mmdet.BboxOverlaps2D": ("hbox", "hbox"),
    "mmrotate.RBboxOverlaps2D": ("rbox", "rbox"),
    "mmrotate.FakeRBboxOverlaps2D": ("rbox", "rbox"),
    "mmrotate.RBbox2HBboxOverlaps2D": ("rbox", "hbox"),
    "mmrotate.QBbox2HBboxOverlaps2D": ("qbox", "hbox"),
}


def scene(truth_type="rbox", prior_type="rbox"):
    """A grid of anchors, so that there are ties, and boxes that are repeated, flat, tiny and out of reach."""
    torch.manual_seed(0)
    steps = torch.arange(0.0, 160, 8)
    shapes = torch.tensor([[32.0, 32, 0], [48, 16, 0], [16, 48, 0]])
    priors = torch.cat([torch.cartesian_prod(steps, steps).repeat_interleave(3, 0), shapes.repeat(400, 1)], 1)
    truth = rotated(90, scene=160.0, low=4.0, high=50.0)
    truth[:30] = truth[:30].round() * torch.tensor([1, 1, 1, 1, 0])
    truth[40:45] = truth[:5]
    truth[50, :2], truth[51, 2], truth[52, 2:4] = 900, 0, 1e-4
    regions = rotated(4, scene=160.0, low=20.0, high=70.0)
    return (
        InstanceData(priors=RotatedBoxes(priors).convert_to(prior_type)),
        InstanceData(bboxes=RotatedBoxes(truth).convert_to(truth_type), labels=torch.arange(90) % 7),
        InstanceData(bboxes=RotatedBoxes(regions).convert_to(truth_type)),
    )


def assert_same_assignment(ours, theirs):
    assert ours.num_gts == theirs.num_gts
    for name in ("gt_inds", "max_overlaps", "labels"):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name), rtol=0, atol=0, msg=name)


def check(instances, calculator, **options):
    options = dict(pos_iou_thr=0.5, neg_iou_thr=0.3, iou_calculator=dict(type=calculator)) | options
    ours = TASK_UTILS.build(dict(type="mmrot_ops.FusedMaxIoUAssigner", **options))
    assert_same_assignment(ours.assign(*instances), MaxIoUAssigner(**options).assign(*instances))


@pytest.mark.parametrize("calculator", CALCULATORS)
def test_every_option(calculator):
    instances = scene(*CALCULATORS[calculator])
    choices = dict(
        min_pos_iou=[0.0, 0.3],
        gt_max_assign_all=[True, False],
        ignore_iof_thr=[-1, 0.4],
        # The stock calculators for mixed types cannot take the priors first.
        ignore_wrt_candidates=[False, True] if len(set(CALCULATORS[calculator])) == 1 else [False],
    )
    for values in itertools.product(*choices.values()):
        check(instances, calculator, **dict(zip(choices, values, strict=True)))
    check(instances, calculator, match_low_quality=False, neg_iou_thr=(0.1, 0.4))
    check(instances, calculator, pos_iou_thr=0.0, neg_iou_thr=0.0, min_pos_iou=0.9)


@pytest.mark.parametrize("calculator", [c for c in CALCULATORS if "Fake" not in c])  # that one raises on them
def test_no_boxes_and_no_priors(calculator):
    priors, truth, regions = scene(*CALCULATORS[calculator])
    nothing = torch.arange(0)
    for instances in (
        (priors, truth[nothing], regions),
        (priors[nothing], truth),
        (priors, truth, regions[nothing]),
    ):
        check(instances, calculator, ignore_iof_thr=0.4, ignore_wrt_candidates=False)


@pytest.mark.parametrize("assign_all", [True, False])
@pytest.mark.parametrize("min_pos_iou", [0.0, -1.0])
def test_every_prior_ignored(assign_all, min_pos_iou):
    priors, truth, _ = scene()
    everywhere = InstanceData(bboxes=RotatedBoxes(torch.tensor([[80.0, 80, 900, 900, 0.2]])))
    options = dict(ignore_iof_thr=0.5, gt_max_assign_all=assign_all, min_pos_iou=min_pos_iou)
    check((priors, truth, everywhere), "mmrotate.RBboxOverlaps2D", **options)


def test_plain_tensors_may_carry_scores():
    priors, truth, _ = scene("hbox", "hbox")
    priors = InstanceData(priors=torch.cat([priors.priors.tensor, torch.rand(len(priors), 1)], dim=1))
    check((priors, InstanceData(bboxes=truth.bboxes.tensor, labels=truth.labels)), "mmdet.BboxOverlaps2D")


def test_rotated_boxes_are_not_read_as_corners_with_a_score():
    stock = MaxIoUAssigner(0.5, 0.3, iou_calculator=dict(type="mmrotate.RBboxOverlaps2D"))
    with DefaultScope.overwrite_default_scope("mmrotate"):
        assigner = FusedMaxIoUAssigner(0.5, 0.3)
    assert_same_assignment(assigner.assign(*scene()), stock.assign(*scene()))


def test_boxes_of_another_kind_are_refused():
    priors, truth, _ = scene("rbox", "hbox")
    truth.bboxes = convert_box_type(truth.bboxes, dst_type="qbox")
    with pytest.raises(ValueError, match="needs boxes of 4 columns"):
        FusedMaxIoUAssigner(0.5, 0.3).assign(priors, truth)


def test_an_unknown_calculator_is_refused():
    with pytest.raises(ValueError, match="iou_calculator must be one of"):
        FusedMaxIoUAssigner(0.5, 0.3, iou_calculator=dict(type=object))
