"""The entries of `bridge/entries/polygons.py`, through mmcv's own wrappers."""

import math

import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.ops.samples import pointsets, quads

mmcv_ops = pytest.importorskip("mmcv.ops")
ext = pytest.importorskip("mmcv._ext")
diff_iou = pytest.importorskip("mmcv.ops.diff_iou_rotated")


@pytest.mark.parametrize("mode, aligned", [("iou", False), ("iof", False), ("iou", True)])
def test_box_iou_quadri_ignores_a_score_column(mode, aligned):
    first, second = quads(6, 5), quads(6, 5)
    got = mmcv_ops.box_iou_quadri(torch.cat([first, torch.rand(6, 1)], 1), second, mode, aligned)
    assert got.any() and torch.equal(got, ops.box_iou_quadri(first, second, mode, aligned))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("labels, kept", [(None, [1, 2]), (torch.tensor([0, 1, 1]), [1, 0, 2])])
def test_nms_quadri_keeps_labels_apart_and_disjoint_shapes_at_threshold_zero(labels, kept, dtype):
    dets = torch.tensor([0, 0, 4, 0, 8, 4, 4, 4], dtype=dtype) + torch.tensor([[0], [1], [50]])
    assert mmcv_ops.nms_quadri(dets, dets.new_tensor([0.5, 0.9, 0.1]), 0.0, labels)[1].tolist() == kept


@pytest.mark.parametrize("count", [0, 6])
def test_point_set_ops(count):
    sets, polygons = pointsets(count, 5).requires_grad_(), quads(count, 5)
    torch.testing.assert_close(mmcv_ops.convex_iou(sets, polygons), ops.convex_iou(sets, polygons))
    torch.testing.assert_close(mmcv_ops.min_area_polygons(sets), ops.min_area_polygons(sets))
    giou, gradient = mmcv_ops.convex_giou(sets, polygons)
    torch.testing.assert_close((giou, gradient), ops.convex_giou(sets, polygons))
    assert not giou.requires_grad


def test_points_in_polygons():
    points, polygons, output = 20 * torch.rand(40, 2).double(), quads(3, 0), torch.zeros(40, 3)
    ext.points_in_polygons_forward(points, polygons, output)
    assert output.any() and torch.equal(output.double(), ops.points_in_polygons(points, polygons))


def sort(marked):
    vertices, mask = torch.zeros(1, 1, 24, 2), torch.zeros(1, 1, 24, dtype=torch.bool)
    for slot, vertex in marked.items():
        vertices[0, 0, slot], mask[0, 0, slot] = torch.tensor(vertex), True
    order = ext.diff_iou_rotated_sort_vertices_forward(vertices, mask, mask.sum(-1).int())
    assert order.dtype == torch.int32
    return order[0, 0].tolist()


def test_sort_takes_vertices_on_the_x_axis_and_pads_with_an_unmarked_crossing():
    assert sort({1: (0, -1), 3: (-1, 0), 8: (0, 1), 9: (1, 0)}) == [9, 8, 3, 1, 9, 10, 10, 10, 10]


def test_sort_merges_repeats_into_the_lowest_slot():
    assert sort({2: (1, 1), 5: (1, 1), 6: (-1, 0), 12: (0, -1), 20: (0, -1)}) == [2, 6, 12, 2, 8, 8, 8, 8, 8]


@pytest.mark.parametrize("marked", [{}, {0: (1, 0), 8: (-1, 0)}, {0: (1, 0), 1: (1, 0), 8: (-1, 0)}])
def test_sort_of_fewer_than_three_vertices_is_all_padding(marked):
    assert sort(marked) == [9 if marked else 8] * 9


def test_sort_drops_near_repeats_beyond_eight():
    angles = [0.1 + k * math.pi / 4 for k in range(8)]
    angles += [angle + 1e-6 for angle in angles[:4]]
    assert sort({slot: (math.cos(a), math.sin(a)) for slot, a in enumerate(angles)}) == [*range(8), 0]


def test_mmcvs_intersection_is_right_on_the_sort():
    scale = torch.tensor([8, 8, 10, 10, 3.0], dtype=torch.float64)
    first, second = (diff_iou.box2corners(torch.rand(1, 300, 5) * scale + 1) for _ in range(2))
    second[0, :20] = first[0, :20]
    got = diff_iou.oriented_box_intersection_2d(first, second)[0][0]
    area = (first[0, :, 0] - first[0, :, 1]).norm(dim=1) * (first[0, :, 1] - first[0, :, 2]).norm(dim=1)
    want = area * ops.box_iou_quadri(first[0].flatten(1), second[0].flatten(1), "iof", aligned=True)
    assert (want == 0).any() and (want > 0).sum() > 150
    torch.testing.assert_close(got, want, rtol=0, atol=1e-5)
