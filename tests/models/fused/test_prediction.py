"""Each twin gives the stock head's detections from the same weights."""

import pytest
import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData

from mmrot_ops import ops
from mmrot_ops.benchmark.host_cost import host_cost
from mmrot_ops.models.fused.twins import FusedRetinaHead
from tests.support.detectors import feature_maps, heads_only, samples, stock_and_fused

FUSED = [
    *((family, {}) for family in ("oriented_rcnn", "rotated_retinanet", "s2anet", "r3det", "rotated_rtmdet")),
    *((family, {}) for family in ("rotated_fcos", "rotated_atss", "rotated_faster_rcnn", "kfiou", "psc")),
    ("faster_rcnn", {}),
    ("retinanet", {"model.test_cfg.min_bbox_size": 20, "model.test_cfg.nms.class_agnostic": True}),
    ("retinanet", {"model.bbox_head.loss_cls": dict(_delete_=True, type="CrossEntropyLoss")}),
    ("oriented_rcnn", {"model.test_cfg.rpn.min_bbox_size": 25, "model.test_cfg.rpn.max_per_img": 1000}),
]
LEFT = [
    ("retinanet", {"model.test_cfg.nms.type": "soft_nms"}),
    ("rotated_retinanet", {"model.test_cfg.max_per_img": -1}),
    ("s2anet", {"model.test_cfg.nms.max_num": 5}),
    ("rotated_rtmdet", {"model.test_cfg.nms_pre": -1}),
    ("faster_rcnn", {"model.test_cfg.rcnn.nms.type": "soft_nms", "model.test_cfg.rpn.nms.offset": 1}),
]


@pytest.fixture
def calls(monkeypatch):
    made, detect = [], ops.detect_boxes
    monkeypatch.setattr(ops, "detect_boxes", lambda *a, **k: made.append(k) or detect(*a, **k))
    return made


@torch.no_grad()
def detections(model, maps, batch=None, rescale=True):
    return [sample.pred_instances for sample in model.predict(maps, batch or samples(), rescale)]


def assert_same_detections(found, expected):
    for got, want in zip(found, expected, strict=True):
        assert type(got.bboxes) is type(want.bboxes) and set(got.keys()) == set(want.keys())
        torch.testing.assert_close(got.labels, want.labels)
        torch.testing.assert_close(got.scores, want.scores, atol=1e-4, rtol=0)
        torch.testing.assert_close(
            get_box_tensor(got.bboxes), get_box_tensor(want.bboxes), atol=2e-3, rtol=1e-5
        )


@pytest.mark.parametrize("family, options", FUSED + LEFT)
def test_the_same_detections(family, options, calls):
    stock, fused = stock_and_fused(heads_only(family, options))
    maps = feature_maps(stock)
    for rescale in (True, False):
        expected = detections(stock, maps, rescale=rescale)
        assert min(map(len, expected)) >= 5
        assert_same_detections(detections(fused, maps, rescale=rescale), expected)
    assert len(calls) == (0 if (family, options) in LEFT else 4 if hasattr(stock, "roi_head") else 2)


@pytest.mark.parametrize(
    "family, options",
    [
        ("rotated_retinanet", {"model.test_cfg.score_thr": 1.0}),
        ("oriented_rcnn", {"model.test_cfg.rcnn.score_thr": 1.0}),
        ("oriented_rcnn", {"model.test_cfg.rpn.min_bbox_size": 1e6}),
    ],
)
def test_no_detections(family, options):
    stock, fused = stock_and_fused(heads_only(family, options))
    for found in detections(fused, feature_maps(stock)):
        assert found.bboxes.shape == (0, 5) and found.scores.shape == found.labels.shape == (0,)


@pytest.mark.parametrize(
    "family, waits", dict(oriented_rcnn=2, rotated_retinanet=1, s2anet=1, r3det=1, rotated_rtmdet=1).items()
)
def test_a_batch_waits_for_the_device_once_for_each_stage(family, waits):
    costs = []
    for model in stock_and_fused(heads_only(family)):
        maps, batch = feature_maps(model), samples()
        detections(model, maps, batch)
        with host_cost() as cost:
            detections(model, maps, batch)
        costs.append(cost.waits)
    assert costs[0].total() > 10
    assert costs[1] == {"tolist": waits}


def test_two_refinement_stages():
    cfg = heads_only("r3det")
    cfg.model.bbox_head_refine[0].bbox_coder.use_box_type = True
    first = cfg.model.bbox_head_refine[0].copy()
    first.bbox_coder = dict(first.bbox_coder, use_box_type=False)
    cfg.model.bbox_head_refine.insert(0, first)
    cfg.model.train_cfg.refine *= 2
    stock, fused = stock_and_fused(cfg)
    maps = feature_maps(stock)
    assert_same_detections(detections(fused, maps), detections(stock, maps))


def test_proposals_from_a_dataset_and_for_a_stock_roi_head():
    stock, fused = stock_and_fused(heads_only("oriented_rcnn"))
    maps, batch = feature_maps(stock), samples()
    for sample, count in zip(batch, (7, 0), strict=True):
        sample.proposals = InstanceData(bboxes=ops.samples.rotated(count))
    expected = detections(stock, maps, batch)
    assert_same_detections(detections(fused, maps, batch), expected)
    fused.roi_head = stock.roi_head
    assert_same_detections(detections(fused, maps), detections(stock, maps))


@pytest.mark.parametrize("family", ["oriented_rcnn", "s2anet", "rotated_rtmdet"])
def test_autocast_leaves_boxes_in_float32(family):
    _, fused = stock_and_fused(heads_only(family))
    maps = feature_maps(fused)
    with torch.autocast("cpu", torch.bfloat16):
        found = detections(fused, maps)[0]
    expected = detections(fused, maps)[0]
    assert get_box_tensor(found.bboxes).dtype == found.scores.dtype == torch.float32
    torch.testing.assert_close(found.scores[:5], expected.scores[:5], atol=0.03, rtol=0)


def test_a_subclass_keeps_its_own_post_processing():
    class BestOnly(FusedRetinaHead):
        def _bbox_post_process(self, *args, **kwargs):
            return super()._bbox_post_process(*args, **kwargs)[:1]

    _, fused = stock_and_fused(heads_only("rotated_retinanet"))
    fused.bbox_head.__class__ = BestOnly
    assert list(map(len, detections(fused, feature_maps(fused)))) == [1, 1]
