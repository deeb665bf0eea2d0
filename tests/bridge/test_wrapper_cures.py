"""Each fault of mmcv's Python wrappers. These need mmcv alone, of any release."""

import math

import mmcv.ops
import pytest
import torch

from tests.bridge.cures_off import needs_a_cure

SQUARE = torch.tensor([[0.0, 0, 8, 0, 8, 8, 0, 8]])


@needs_a_cure
def test_points_in_polygons_stays_on_the_cpu():
    inside = mmcv.ops.points_in_polygons(torch.tensor([[4.0, 4], [9, 4]]), SQUARE)
    torch.testing.assert_close(inside, torch.tensor([[1.0], [0.0]]))


@needs_a_cure
def test_identical_boxes_overlap_wholly():
    low, high = torch.tensor([0, 0, 4, 4, -1.6]), torch.tensor([1024, 1024, 200, 200, 1.6])
    boxes = low + (high - low) * torch.rand(1, 200, 5, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(mmcv.ops.diff_iou_rotated_2d(boxes, boxes), torch.ones(1, 200))


def test_deform_conv_takes_a_batch_of_33():
    layer = mmcv.ops.DeformConv2dPack(2, 2, 3, padding=1)
    images = torch.randn(33, 2, 4, 4)
    torch.testing.assert_close(layer(images), torch.nn.functional.conv2d(images, layer.weight, padding=1))


@pytest.mark.parametrize(("name", "columns"), [("nms_rotated", 5), ("nms_quadri", 8)])
@needs_a_cure
def test_nms_of_no_boxes(name, columns):
    dets, kept = getattr(mmcv.ops, name)(torch.zeros(0, columns), torch.zeros(0), 0.5)
    assert (dets.shape, kept.shape, kept.dtype) == ((0, columns + 1), (0,), torch.int64)


def upright(kind, corners):
    x1, y1, x2, y2 = torch.tensor(corners).float().unbind(1)
    rotated = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, torch.zeros_like(x1)]
    forms = {"nms_rotated": rotated, "nms_quadri": [x1, y1, x2, y1, x2, y2, x1, y2]}
    return torch.stack(forms.get(kind, [x1, y1, x2, y2]), 1)


@pytest.mark.parametrize("kind", ["nms", "nms_rotated", "nms_quadri", "soft_nms"])
class TestBatchedNms:
    def kept(self, kind, corners, labels, **options):
        boxes, scores = upright(kind, corners), torch.linspace(0.9, 0.5, len(labels))
        options |= {"type": kind, "iou_threshold": 0.3} | ({"method": "naive"} if kind == "soft_nms" else {})
        dets, kept = mmcv.ops.batched_nms(boxes, scores, torch.tensor(labels), options)
        torch.testing.assert_close(dets, torch.cat([boxes, scores[:, None]], 1)[kept], equal_nan=True)
        return kept.tolist()

    @needs_a_cure
    def test_no_boxes(self, kind):
        boxes = upright(kind, [[0, 0, 1, 1]])[:0]
        dets, kept = mmcv.ops.batched_nms(
            boxes, torch.zeros(0), torch.zeros(0), {"type": kind, "iou_threshold": 0}
        )
        assert (dets.shape, kept.shape, kept.dtype) == ((0, boxes.shape[1] + 1), (0,), torch.int64)

    @needs_a_cure
    def test_negative_coordinates_do_not_mix_classes(self, kind):
        shift = 16 if kind == "nms_rotated" else 11  # what mmcv adds to class 1
        assert self.kept(kind, [[0, 0, 10, 10], [-shift, -shift, 10 - shift, 10 - shift]], [0, 1]) == [0, 1]

    @pytest.mark.parametrize("far", [1e30, math.nan])
    def test_one_wild_box_changes_no_other(self, kind, far):
        corners = [[0, 0, 10, 10], [1, 0, 11, 10], [30, 0, 40, 10], [far] * 4]
        assert self.kept(kind, corners, [1, 1, 1, 0]) == [0, 2, 3]

    def test_options(self, kind):
        corners = [[0, 0, 10, 10], [1, 0, 11, 10], [30, 0, 40, 10]]
        assert self.kept(kind, corners, [0, 1, 1], class_agnostic=True) == [0, 2]
        assert self.kept(kind, corners, [0, 1, 1], max_num=2, split_thr=2) == [0, 1]


def test_batched_nms_moves_cpu_labels_to_the_boxes(monkeypatch):
    # NMS itself needs values, which the only other device of every machine does not hold.
    monkeypatch.setattr("mmrot_ops.ops.nms", lambda boxes, scores, labels, **options: (boxes, labels))
    boxes = torch.zeros(3, 4, device="meta")
    _, labels = mmcv.ops.batched_nms(boxes, boxes[:, 0], torch.ones(3), {"iou_threshold": 0.5})
    assert (labels.device, labels.dtype) == (boxes.device, torch.int64)
