"""Overlap and NMS through mmcv's own wrappers."""

import mmcv.ops
import pytest
import torch

from mmrot_ops import reference
from mmrot_ops.ops.samples import horizontal, rotated


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("clockwise", [False, True])
def test_box_iou_rotated(mode, aligned, clockwise):
    arguments = rotated(9).requires_grad_(), rotated(9), mode, aligned, clockwise
    ious = mmcv.ops.box_iou_rotated(*arguments)
    assert not ious.requires_grad
    torch.testing.assert_close(ious, reference.box_iou_rotated(*arguments))


def test_box_iou_rotated_ignores_a_score_column():
    boxes, others = rotated(5), rotated(7)
    scored = torch.cat([boxes, torch.rand(5, 1)], dim=1)
    torch.testing.assert_close(
        mmcv.ops.box_iou_rotated(scored, others), reference.box_iou_rotated(boxes, others)
    )


def test_box_iou_rotated_takes_empty_lists_and_refuses_unequal_aligned_ones():
    assert mmcv.ops.box_iou_rotated(torch.zeros(0), rotated(3)).shape == (0, 3)
    with pytest.raises(ValueError, match="boxes2 must have shape"):
        mmcv.ops.box_iou_rotated(rotated(2), rotated(3), aligned=True)


@pytest.mark.parametrize("options", [{}, {"offset": 1, "score_threshold": 0.3, "max_num": 5}], ids=str)
def test_nms(options):
    arguments = horizontal(80), torch.rand(80), 0.3
    torch.testing.assert_close(mmcv.ops.nms(*arguments, **options), reference.nms(*arguments, **options))


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("clockwise", [False, True])
def test_nms_rotated(labelled, clockwise):
    # Float64 column slices, as mmrotate's metric passes them, with tied scores.
    dets = torch.cat([rotated(80), torch.randint(5, (80, 1))], dim=1).double()
    arguments = dets[:, :5], dets[:, 5], 0.2, torch.randint(3, (80,)) if labelled else None, clockwise
    torch.testing.assert_close(mmcv.ops.nms_rotated(*arguments), reference.nms_rotated(*arguments))
