"""Each upstream fault, through the upstream call that shows it."""

import importlib.util
import math
import multiprocessing
import sys
from pathlib import Path

import mmcv.ops
import mmrotate
import numpy as np
import pytest
import torch
from mmdet.models import RPNHead, SingleRoIExtractor
from mmengine import Config, ConfigDict, DefaultScope
from mmengine.optim import AmpOptimWrapper
from mmengine.structures import InstanceData
from mmengine.visualization import Visualizer
from mmrotate.evaluation import eval_rbbox_map
from mmrotate.models import BCConvexGIoULoss, RotatedIoULoss, RotatedSingleRoIExtractor, SASAssigner
from mmrotate.structures import QuadriBoxes, qbox2rbox

from mmrot_ops.bridge.cures import CURES

SQUARE = torch.tensor([[0.0, 0, 8, 0, 8, 8, 0, 8]])


def nine_points(x, y, reach):
    steps = torch.tensor([-reach, 0.0, reach])
    return (torch.cartesian_prod(steps, steps) + torch.tensor([x, y])).reshape(1, 18)


@pytest.mark.parametrize("cure", CURES, ids=lambda cure: cure.patch.__name__)
def test_each_cure_finds_its_fault_in_the_releases_that_we_pin(cure):
    assert importlib.util.find_spec(cure.module)
    assert cure.applies()


def test_scoring_starts_no_process(monkeypatch):
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    truth = {
        "bboxes": np.array([[20, 20, 10, 6, 0.3], [50, 50, 10, 6, 0.3]], np.float32),
        "labels": np.zeros(2, np.int64),
        "bboxes_ignore": np.zeros((0, 5), np.float32),
        "labels_ignore": np.zeros(0, np.int64),
    }
    found = [np.array([[20, 20, 10, 6, 0.3, 0.9]], np.float32)]
    assert eval_rbbox_map([found], [truth], use_07_metric=False, logger="silent")[0] == pytest.approx(0.5)


@pytest.mark.filterwarnings("ignore:.*out of bounds")
def test_a_shape_over_the_edge_leaves_the_picture_in_place():
    image = np.zeros((64, 64, 3), np.uint8)
    image[:16, :16] = 255
    visualizer = Visualizer(image=image)
    visualizer.draw_polygons(np.array([[50, 50], [150, 50], [150, 150], [50, 150]]))
    assert np.array_equal(visualizer.get_image()[:40, :40], image[:40, :40])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the fault needs a machine without a GPU")
@pytest.mark.filterwarnings("error")
def test_amp_trains_on_a_cpu():
    model = torch.nn.Linear(2, 1)
    wrapper = AmpOptimWrapper(optimizer=torch.optim.SGD(model.parameters(), lr=1), loss_scale=512.0)
    before = model.bias.item()
    with wrapper.optim_context(model):
        output = model(torch.ones(1, 2))
    wrapper.update_params(output.sum())
    wrapper.load_state_dict(wrapper.state_dict())
    assert output.dtype == torch.bfloat16
    assert model.bias.item() == pytest.approx(before - 1)


def test_convnext_names_its_extra(monkeypatch):
    for name in ("mmcls", "mmcls.models"):
        monkeypatch.setitem(sys.modules, name, None)
    (config,) = Path(mmrotate.__file__).parent.glob(".mim/configs/convnext/*.py")
    with pytest.raises(
        ImportError, match=r"mmcls is missing.*pip install --no-build-isolation \S+\[convnext\]"
    ):
        Config.fromfile(config)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_corners_of_any_dtype_become_a_rotated_box(dtype):
    assert qbox2rbox(SQUARE.to(dtype))[0, :4].tolist() == [4, 4, 8, 8]
    assert QuadriBoxes(SQUARE.to(dtype)).convert_to("rbox").tensor[0, :4].tolist() == [4, 4, 8, 8]


def test_points_in_polygons_stays_on_the_cpu():
    inside = mmcv.ops.points_in_polygons(torch.tensor([[4.0, 4], [9, 4]]), SQUARE)
    torch.testing.assert_close(inside, torch.tensor([[1.0], [0.0]]))


def test_sasm_loss_runs_on_the_cpu():
    points = nine_points(4, 4, 2).requires_grad_()
    BCConvexGIoULoss()(points, SQUARE).backward()
    assert points.grad[0, 0] > 0 > points.grad[0, -1]  # descent pulls the corners outwards


def test_sasm_assigns_on_levels_smaller_than_topk():
    priors = torch.cat([nine_points(4, 4, 4), *(nine_points(x, 40, 4) for x in (20, 40, 60))])
    truth = InstanceData(bboxes=SQUARE, labels=torch.tensor([2]))
    result = SASAssigner(topk=9).assign(InstanceData(priors=priors), [3, 1], truth)
    assert result.gt_inds.tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("angle", [0, 0.4, 1.1, math.pi / 2])
def test_rotated_iou_loss_on_identical_and_collinear_boxes(angle):
    boxes = torch.tensor([[300.0, 200, 52, 9, angle]] * 3, requires_grad=True)
    targets = torch.tensor(
        [[300, 200, 52, 9, angle], [300, 200, 26, 9, angle], [300, 200, 9, 52, angle + math.pi / 2]]
    )
    loss = RotatedIoULoss(mode="linear", reduction="none")(boxes, targets)
    loss.sum().backward()
    torch.testing.assert_close(loss, torch.tensor([0, 0.5, 0]))
    assert boxes.grad.isfinite().all()
    assert boxes.grad[1, 2] > 0


def test_deform_conv_takes_a_batch_of_33():
    layer = mmcv.ops.DeformConv2dPack(2, 2, 3, padding=1)
    images = torch.randn(33, 2, 4, 4)
    torch.testing.assert_close(layer(images), torch.nn.functional.conv2d(images, layer.weight, padding=1))


@pytest.mark.parametrize(("name", "columns"), [("nms_rotated", 5), ("nms_quadri", 8)])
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

    def test_no_boxes(self, kind):
        boxes = upright(kind, [[0, 0, 1, 1]])[:0]
        dets, kept = mmcv.ops.batched_nms(
            boxes, torch.zeros(0), torch.zeros(0), {"type": kind, "iou_threshold": 0}
        )
        assert (dets.shape, kept.shape, kept.dtype) == ((0, boxes.shape[1] + 1), (0,), torch.int64)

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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("extractor", "layer", "roi"),
    [
        (SingleRoIExtractor, "RoIAlign", [0, 4097.5, 1, 4098.5, 2]),
        (RotatedSingleRoIExtractor, "RoIAlignRotated", [0, 4098, 2, 1, 1, 0.0]),
    ],
)
def test_stock_extractors_do_not_round_rois(extractor, layer, roi, dtype):
    features = [torch.zeros(1, 1, 4, 4200, dtype=dtype) for _ in range(2)]
    features[0][..., 4097:4099] = 1
    module = extractor({"type": layer, "output_size": 1}, 1, [1, 2])
    pooled = module([level.requires_grad_() for level in features], torch.tensor([roi]))
    pooled.sum().backward()
    assert pooled.item() == 1
    assert features[0].grad[..., 4097:4099].sum() == 1


def test_dense_heads_keep_anchors_exact_under_bfloat16():
    anchors = {"type": "mmdet.AnchorGenerator", "scales": [1], "ratios": [1], "strides": [6]}
    with DefaultScope.overwrite_default_scope("mmdet"):
        head = RPNHead(1, feat_channels=1, anchor_generator=anchors)
    torch.nn.init.zeros_(head.rpn_reg.weight)
    torch.nn.init.zeros_(head.rpn_reg.bias)
    cfg = ConfigDict(nms_pre=999, max_per_img=999, min_bbox_size=0, nms={"type": "nms", "iou_threshold": 0.5})
    with torch.autocast("cpu", torch.bfloat16):
        outputs = head([torch.ones(1, 1, 1, 170)])
        (found,) = head.predict_by_feat(*outputs, batch_img_metas=[{"img_shape": (6, 1020)}], cfg=cfg)
    assert sorted(found.bboxes[:, 2].tolist()) == list(range(3, 1020, 6))
