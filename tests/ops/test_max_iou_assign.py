"""The assignment op against the matrix that it avoids."""

import math

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import horizontal, rotated
from tests.ops.table import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)


def test_overlaps_have_the_bits_of_box_iou_rotated(device):
    priors, boxes = (
        rotated(1500, scene=300.0, low=0.1).to(device),
        rotated(300, scene=300.0, low=0.1).to(device),
    )
    assigned, overlaps = ops.max_iou_assign(priors, boxes, 0.0, 0.0, match_low_quality=False)
    best, nearest = ops.box_iou_rotated(boxes, priors).max(0)
    assert torch.equal(overlaps, best) and torch.equal(assigned, nearest + 1)


@pytest.mark.parametrize("assign_all, expected", [(True, [0, 1, 1, 1]), (False, [0, 1, 0, 0])])
def test_every_prior_around_a_small_box_ties(device, assign_all, expected):
    priors = torch.tensor([[x, 50.0, 32, 32, 0] for x in (10, 42, 50, 58)], device=device)
    box = priors.new_tensor([[51.3, 47.1, 9.7, 4.1, 0.6]])
    assert ops.max_iou_assign(priors, box, 0.5, 0.4, gt_max_assign_all=assign_all)[0].tolist() == expected


@pytest.mark.parametrize("make", [horizontal, rotated])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_bad_boxes_match_nothing_and_disturb_nothing(device, make, value):
    priors, boxes = make(90).to(device), make(20).to(device)
    options = dict(pos_iou_thr=0.5, neg_iou_thr=0.3, min_pos_iou=0.1, ignore_iof_thr=0.5)
    expected, overlaps = ops.max_iou_assign(priors[4:], boxes[:16], **options)
    priors[:4, :4].fill_diagonal_(value)
    boxes[16:, :4].fill_diagonal_(value)
    actual = ops.max_iou_assign(priors, boxes, ignored=boxes[16:], **options)
    assert (
        actual[0].tolist() == [0] * 4 + expected.tolist()
        and actual[1].tolist() == [0] * 4 + overlaps.tolist()
    )
