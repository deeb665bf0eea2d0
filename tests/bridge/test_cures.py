"""Each fault of mmrotate, mmdet and mmengine, through the upstream call that shows it.

The last test runs those marked `needs_a_cure` again with the cures off, where each must fail.
"""

import importlib.util
import math
import multiprocessing
import pickle
import sys
from pathlib import Path

import cv2
import mmrotate
import numpy as np
import pytest
import torch
from mmcv.ops import convex_giou
from mmdet.apis import DetInferencer
from mmdet.models import RPNHead, SingleRoIExtractor
from mmengine import Config, ConfigDict, DefaultScope
from mmengine.optim import AmpOptimWrapper
from mmengine.structures import InstanceData
from mmengine.visualization import Visualizer
from mmrotate.datasets import DOTADataset
from mmrotate.evaluation import eval_rbbox_map
from mmrotate.models import BCConvexGIoULoss, RotatedIoULoss, RotatedSingleRoIExtractor, SASAssigner
from mmrotate.models.losses import ConvexGIoULoss, GDLoss, GDLoss_v1, KFLoss
from mmrotate.models.task_modules import CSLCoder, FakeRBboxOverlaps2D
from mmrotate.registry import MODELS
from mmrotate.structures import QuadriBoxes, RotatedBoxes, qbox2rbox

from mmrot_ops.bridge.cures import CURES
from tests.bridge.cures_off import assert_the_faults_show, needs_a_cure
from tests.zoo import detector
from tests.zoo.families import FAMILIES

SQUARE = torch.tensor([[0.0, 0, 8, 0, 8, 8, 0, 8]])
OF_THIS_STACK = [cure for cure in CURES if not cure.patch.__module__.endswith(("ceilings", "mmrotate0"))]


def nine_points(x, y, reach):
    steps = torch.tensor([-reach, 0.0, reach])
    return (torch.cartesian_prod(steps, steps) + torch.tensor([x, y])).reshape(1, 18)


@pytest.mark.parametrize("cure", OF_THIS_STACK, ids=lambda cure: cure.patch.__name__)
def test_each_cure_finds_its_fault_in_the_releases_that_we_pin(cure):
    assert importlib.util.find_spec(cure.module)
    assert cure.applies()


@needs_a_cure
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
@needs_a_cure
def test_a_shape_over_the_edge_leaves_the_picture_in_place():
    image = np.zeros((64, 64, 3), np.uint8)
    image[:16, :16] = 255
    visualizer = Visualizer(image=image)
    visualizer.draw_polygons(np.array([[50, 50], [150, 50], [150, 150], [50, 150]]))
    assert np.array_equal(visualizer.get_image()[:40, :40], image[:40, :40])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the fault needs a machine without a GPU")
@pytest.mark.filterwarnings("error")
@needs_a_cure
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


@needs_a_cure
def test_convnext_names_its_extra(monkeypatch):
    for name in ("mmcls", "mmcls.models"):
        monkeypatch.setitem(sys.modules, name, None)
    (config,) = Path(mmrotate.__file__).parent.glob(".mim/configs/convnext/*.py")
    with pytest.raises(
        ImportError, match=r"mmcls is missing.*pip install --no-build-isolation \S+\[convnext\]"
    ):
        Config.fromfile(config)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@needs_a_cure
def test_corners_of_any_dtype_become_a_rotated_box(dtype):
    assert qbox2rbox(SQUARE.to(dtype))[0, :4].tolist() == [4, 4, 8, 8]
    assert QuadriBoxes(SQUARE.to(dtype)).convert_to("rbox").tensor[0, :4].tolist() == [4, 4, 8, 8]


@needs_a_cure
def test_sasm_loss_runs_on_the_cpu():
    points = nine_points(4, 4, 2).requires_grad_()
    BCConvexGIoULoss()(points, SQUARE).backward()
    assert points.grad[0, 0] > 0 > points.grad[0, -1]  # descent pulls the corners outwards


@needs_a_cure
def test_sasm_assigns_on_levels_smaller_than_topk():
    priors = torch.cat([nine_points(4, 4, 4), *(nine_points(x, 40, 4) for x in (20, 40, 60))])
    truth = InstanceData(bboxes=SQUARE, labels=torch.tensor([2]))
    result = SASAssigner(topk=9).assign(InstanceData(priors=priors), [3, 1], truth)
    assert result.gt_inds.tolist() == [1, 0, 0, 0]


def descent(loss, width):
    """The step on a set of points that is half as wide as its object, whose length is 1. And the GIoU's."""
    target = SQUARE.view(4, 2) / 8 * torch.tensor([1, width])
    points = torch.cat([target, target.mean(0).expand(5, 2)]) * torch.tensor([0.9, 0.5])
    points = (points + torch.tensor([0.05, width / 4])).view(1, 18).requires_grad_()
    loss(loss_weight=0.5)(points, target.view(1, 8), torch.tensor([2.0])).backward()
    return -points.grad, convex_giou(points.detach(), target.view(1, 8))[1]


@needs_a_cure
@pytest.mark.parametrize("loss", [ConvexGIoULoss, BCConvexGIoULoss])
def test_a_steep_giou_gradient_is_bounded_not_dropped(loss):
    step, steep = descent(loss, width=0.1)
    assert steep.max().item() == pytest.approx(4.5)  # half of an edge of 0.9, over an area of 0.1
    torch.testing.assert_close(step, 0.5 * steep / 4.5)


def test_a_gentle_giou_gradient_is_unchanged():
    step, gentle = descent(ConvexGIoULoss, width=1)
    assert gentle.max().item() == pytest.approx(0.45)
    torch.testing.assert_close(step, 0.5 * 2 * gentle)


@needs_a_cure
@pytest.mark.parametrize("family", ["rotated_reppoints", "oriented_reppoints", "cfa", "sasm_reppoints"])
def test_reppoints_assigns_by_the_points_that_it_predicts(family, monkeypatch):
    model = Config.fromfile(FAMILIES[family]).model
    narrow = dict.fromkeys(["in_channels", "feat_channels", "point_feat_channels"], 32)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        head = MODELS.build({**model.bbox_head, **narrow, "train_cfg": model.train_cfg})
    y_then_x = nine_points(0, 0, 1).view(9, 2) * torch.tensor([0.5, 3])  # in strides: wide and flat
    offsets = [y_then_x.view(1, 18, 1, 1).repeat(2, 1, 16 >> level, 16 >> level) for level in range(5)]
    scores = [torch.zeros(2, 15, *level.shape[2:]) for level in offsets]
    features = [scores] if family == "oriented_reppoints" else []
    truth = InstanceData(bboxes=torch.tensor([[16.0, 20, 64, 20, 64, 28, 16, 28]]), labels=torch.tensor([0]))
    assign, results = head.refine_assigner.assign, []
    monkeypatch.setattr(
        head.refine_assigner, "assign", lambda *args: results.append(assign(*args)) or results[-1]
    )
    head.loss_by_feat(scores, offsets, offsets, *features, [truth] * 2, [{"pad_shape": (128, 128)}] * 2)
    # The set at row 3 and column 5 is the object. Its mirror image would overlap it by 1/11.
    assert [result.max_overlaps[3 * 16 + 5].item() for result in results] == pytest.approx([1, 1])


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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("extractor", "layer", "roi"),
    [
        (SingleRoIExtractor, "RoIAlign", [0, 4097.5, 1, 4098.5, 2]),
        (RotatedSingleRoIExtractor, "RoIAlignRotated", [0, 4098, 2, 1, 1, 0.0]),
    ],
)
@needs_a_cure
def test_stock_extractors_do_not_round_rois(extractor, layer, roi, dtype):
    features = [torch.zeros(1, 1, 4, 4200, dtype=dtype) for _ in range(2)]
    features[0][..., 4097:4099] = 1
    module = extractor({"type": layer, "output_size": 1}, 1, [1, 2])
    pooled = module([level.requires_grad_() for level in features], torch.tensor([roi]))
    pooled.sum().backward()
    assert pooled.item() == 1
    assert features[0].grad[..., 4097:4099].sum() == 1


GAUSSIAN_LOSSES = {
    "GDLoss_v1": lambda pred, target: GDLoss_v1("kld", fun="log1p")(pred, target),
    "GDLoss": lambda pred, target: GDLoss("kld", reduction="none")(pred, target),
    "GDLoss jd": lambda pred, target: GDLoss("jd", reduction="none")(pred, target),
    "KFLoss": lambda pred, target: KFLoss(reduction="none")(
        pred, target, pred_decode=pred, targets_decode=target
    ),
}


@needs_a_cure
@pytest.mark.parametrize("loss", GAUSSIAN_LOSSES)
def test_gaussian_losses_take_a_prediction_with_no_width(loss):
    sides = torch.tensor([[0, 5], [300, 0], [0, 0], [0.01, 300]]).repeat(100, 1)
    pred = torch.cat([torch.randn(400, 2), sides, torch.randn(400, 1)], 1).requires_grad_()
    target = torch.cat([torch.randn(400, 2), 5 + 900 * torch.rand(400, 2), torch.randn(400, 1)], 1)
    value = GAUSSIAN_LOSSES[loss](pred, target)
    value.sum().backward()
    assert value.isfinite().all() and pred.grad.isfinite().all()


@needs_a_cure
def test_kld_widens_a_box_with_no_width():
    pred, target = torch.tensor([[0.0, 0, 0, 20, 0]], requires_grad=True), torch.tensor([[0.0, 0, 8, 20, 0]])
    GAUSSIAN_LOSSES["GDLoss_v1"](pred, target).sum().backward()
    assert pred.grad[0, 2] < 0


def test_kld_is_unchanged_for_a_box_of_400_to_1():
    # Half as wide, so one variance is a quarter: 1/4 + 1 + log(4) - 2.
    pred, target = torch.tensor([[[0.0, 0, 1, 400, 0]], [[0, 0, 2, 400, 0]]])
    expected = 1 - 1 / (1 + math.log1p(math.log(4) - 0.75))
    assert GAUSSIAN_LOSSES["GDLoss_v1"](pred, target).item() == pytest.approx(expected)


def rpn_head():
    anchors = {"type": "mmdet.AnchorGenerator", "scales": [1], "ratios": [1], "strides": [6]}
    with DefaultScope.overwrite_default_scope("mmdet"):
        return RPNHead(1, feat_channels=1, anchor_generator=anchors)


def test_a_saved_stock_head_names_nothing_of_ours():
    assert b"mmrot_ops" not in pickle.dumps(rpn_head())


@pytest.mark.parametrize("way", ["the head", "its caller"])
def test_a_compiled_dense_head_gives_what_the_plain_one_does(fresh_compiler, way):
    head, features = rpn_head(), [torch.randn(1, 1, 2, 3)]
    target = head if way == "the head" else lambda features: head(features)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(
            torch.compile(target, backend="eager", fullgraph=True)(features), head(features)
        )


@needs_a_cure
def test_dense_heads_keep_anchors_exact_under_bfloat16():
    head = rpn_head()
    torch.nn.init.zeros_(head.rpn_reg.weight)
    torch.nn.init.zeros_(head.rpn_reg.bias)
    cfg = ConfigDict(nms_pre=999, max_per_img=999, min_bbox_size=0, nms={"type": "nms", "iou_threshold": 0.5})
    with torch.autocast("cpu", torch.bfloat16):
        outputs = head([torch.ones(1, 1, 1, 170)])
        (found,) = head.predict_by_feat(*outputs, batch_img_metas=[{"img_shape": (6, 1020)}], cfg=cfg)
    assert sorted(found.bboxes[:, 2].tolist()) == list(range(3, 1020, 6))


@needs_a_cure
@pytest.mark.parametrize(("version", "omega"), [("le90", 4), ("le90", 1), ("le135", 4), ("oc", 2)])
def test_a_csl_target_is_a_circular_gaussian_on_its_angle(version, omega):
    coder = CSLCoder(version, omega=omega, radius=3)
    bins = torch.tensor([0, 1, 17, coder.encode_size - 1])
    angles = ((bins + 0.5) * omega - coder.angle_offset).deg2rad()
    target = coder.encode(angles[:, None])
    torch.testing.assert_close(coder.decode(target), angles)
    for steps, value in [(0, 1.0), (1, 0.945959), (-1, 0.945959), (3, 0.606531), (-6, 0.135335)]:
        found = target[range(4), (bins + steps) % coder.encode_size]
        torch.testing.assert_close(found, torch.full((4,), value))


@needs_a_cure
@pytest.mark.parametrize(("objects", "anchors"), [(0, 3), (3, 0)])
def test_hbox_overlaps_of_a_background_image(objects, anchors):
    first, second = RotatedBoxes(torch.ones(objects, 5)), RotatedBoxes(torch.ones(anchors, 5))
    assert FakeRBboxOverlaps2D()(first, second).shape == (objects, anchors)


@needs_a_cure
def test_flat_boxes_are_scored_but_not_trained_on(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr("mmengine.logging.MMLogger.log", lambda self, level, text: notes.append(text))
    thin, upright_line, point = "0 0 9 0 9 0.5 0 0.5", "9 1 9 1 9 44 9 44", "5 5 5 5 5 5 5 5"
    slanted_line = "900.1 700.3 900.2 700.6 903.1 709.3 902.1 706.3"
    for name, rows in {"a": [upright_line, thin, slanted_line], "b": [point]}.items():
        (tmp_path / f"{name}.txt").write_text("".join(f"{row} ship 0\n" for row in rows))
    options = dict(ann_file=str(tmp_path), filter_cfg={"filter_empty_gt": True})
    (image,) = DOTADataset(**options)
    assert [instance["bbox"] for instance in image["instances"]] == [[0, 0, 9, 0, 9, 0.5, 0, 0.5]]
    assert "no width are not trained on: 3, the first in" in notes[0]
    assert sum(len(image["instances"]) for image in DOTADataset(**options, test_mode=True)) == 4


@needs_a_cure
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"scope": "mmrotate"}])
def test_det_inferencer_runs_a_rotated_config(tmp_path, options):
    cfg = detector.load_config(FAMILIES["rotated_retinanet"])
    cfg.model.backbone.update(depth=18, base_channels=4, stem_channels=4)
    cfg.model.neck.update(in_channels=[4, 8, 16, 32], out_channels=4)
    cfg.model.bbox_head.update(in_channels=4, feat_channels=4)
    cfg.model.test_cfg.max_per_img = 3
    cfg.test_dataloader.dataset.pipeline[1].scale = (64, 64)
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((64, 64, 3), np.uint8))
    with DefaultScope.overwrite_default_scope("mmdet"):
        infer = DetInferencer(cfg, device="cpu", show_progress=False, **options)
        (found,) = infer(str(tmp_path / "a.png"), out_dir=str(tmp_path), pred_score_thr=0)["predictions"]
    assert np.shape(found["bboxes"]) == (3, 5)
    assert cv2.imread(str(tmp_path / "vis/a.png")).any()


@needs_a_cure
def test_gliding_vertex_rescales_rotated_boxes():
    config = FAMILIES["gliding_vertex"].with_name("gliding-vertex-rbox_r50_fpn_1x_dota.py")
    model = Config.fromfile(config).model
    with DefaultScope.overwrite_default_scope("mmrotate"):
        head = MODELS.build({**model.roi_head.bbox_head, "in_channels": 1, "num_classes": 1})
    rois, scores = torch.tensor([[0.0, 10, 20, 50, 40]]), torch.tensor([[9.0, 0]])
    outputs = [scores], [torch.zeros(1, 4)], [torch.zeros(1, 4)], [torch.ones(1, 1)]
    about = {"img_shape": (64, 64), "scale_factor": (2, 2)}
    (found,) = head.predict_by_feat([rois], *outputs, [about], model.test_cfg.rcnn, rescale=True)
    assert RotatedBoxes(found.bboxes).convert_to("hbox").tensor[0].tolist() == pytest.approx([5, 10, 25, 20])


@needs_a_cure
def test_h2rbox_predicts_with_no_square_class():
    model = Config.fromfile(FAMILIES["h2rbox"]).model
    changes = dict(num_classes=1, strides=[8], square_classes=None, stacked_convs=0, test_cfg=model.test_cfg)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        head = MODELS.build({**model.bbox_head, **changes})
    scores, sides, angles = (
        torch.tensor([[[[1.0, 2]]]]),
        torch.full((1, 4, 1, 2), 20.0),
        torch.ones(1, 1, 1, 2),
    )
    (found,) = head.predict_by_feat([scores], [sides], [angles], [scores], [{"img_shape": (64, 64)}])
    assert found.bboxes.tensor.tolist() == [pytest.approx([12, 4, 40, 40, 1])]


@pytest.mark.slow
def test_the_faults_show_with_the_cures_off():
    assert_the_faults_show(__file__, Path(__file__).with_name("test_wrapper_cures.py"))
