"""`fuse` on configs. What the twins compute is tested beside this file."""

import copy

import pytest
import torch
from mmdet.models.dense_heads import RetinaHead
from mmengine import Config, DefaultScope
from mmengine.registry import MODELS, Registry

from mmrot_ops.config_files import nodes, type_of
from mmrot_ops.models import fuse
from tests.support.detectors import heads_only, stock_and_fused
from tests.zoo.families import FAMILIES, shipped


def ours(model_cfg):
    return [type_of(node) for node in nodes(model_cfg) if str(node.get("type")).startswith("mmrot_ops.")]


@pytest.mark.parametrize(
    "family, expected",
    [
        (
            "oriented_rcnn",
            "FusedOrientedRPNHead FusedStandardRoIHead PyramidRoIExtractor FusedMaxIoUAssigner",
        ),
        ("s2anet", "FusedS2AHead FusedS2ARefineHead OrientedAlignConv FusedMaxIoUAssigner"),
        ("r3det", "FusedR3Head FusedR3RefineHead FeatureRefineModule FusedMaxIoUAssigner"),
        ("roi_trans", "FusedRPNHead PyramidRoIExtractor FusedMaxIoUAssigner"),
    ],
)
def test_twins_are_swapped_in_and_keep_the_keys(family, expected):
    cfg = heads_only(family)
    before = copy.deepcopy(cfg.model)
    fused = fuse(cfg.model)
    assert set(ours(fused)) == set(expected.split())
    assert cfg.model == before and fuse(fused) == fused
    stock, twin = stock_and_fused(cfg)
    stock.load_state_dict(twin.state_dict())
    # A saved optimizer state goes by the order of the parameters.
    assert [name for name, _ in twin.named_parameters()] == [name for name, _ in stock.named_parameters()]


def test_the_log_says_what_was_swapped_and_what_was_left(monkeypatch):
    lines = []
    monkeypatch.setattr(
        "mmrot_ops.models.fused.swapping.print_log", lambda text, _: lines.extend(text.split("\n"))
    )
    model = Config.fromfile(FAMILIES["mask_rcnn"]).model
    model.roi_head.mask_roi_extractor.roi_layer = dict(type="RoIPool", output_size=14)
    model.train_cfg.rpn.assigner.iou_calculator = dict(type="BboxOverlaps2D", scale=512, dtype="fp16")
    model.roi_head.bbox_head.loss_bbox = dict(type="GIoULoss")
    assert ours(fuse(model)) == [
        *(
            "FusedRPNHead",
            "FusedStandardRoIHead",
            "PyramidRoIExtractor",
            "FusedGIoULoss",
            "FusedMaxIoUAssigner",
        )
    ]
    assert "  model.rpn_head: RPNHead -> FusedRPNHead" in lines
    assert lines[lines.index("Left:") + 1 :] == [
        "  model.roi_head.mask_roi_extractor: SingleRoIExtractor, because of its layer, RoIPool",
        "  model.roi_head.mask_head: FCNMaskHead, which has no twin",
        "  model.train_cfg.rpn.assigner: MaxIoUAssigner, because of its iou_calculator",
    ]


def test_classes_in_a_config_and_a_projects_own_class_of_a_stock_name(monkeypatch):
    assert fuse(dict(type=RetinaHead)).type == "mmrot_ops.FusedRetinaHead"
    own = type("RetinaHead", (torch.nn.Module,), {"__module__": "project"})
    assert fuse(dict(type=own)).type is own
    monkeypatch.setattr(MODELS, "_children", dict(MODELS.children))
    Registry("model", parent=MODELS, scope="project", locations=[__name__]).register_module(module=own)
    assert fuse(dict(type="project.RetinaHead")).type == "project.RetinaHead"
    with DefaultScope.overwrite_default_scope("project"):
        assert fuse(dict(type="RetinaHead")).type == "RetinaHead"


def test_a_tracker_keeps_its_roi_head():
    model = Config.fromfile(next(shipped("mmdet").glob("configs/qdtrack/*_base.py"))).model
    assert {"FusedRPNHead", "FusedStandardRoIHead"} & set(ours(fuse(model))) == {"FusedRPNHead"}
