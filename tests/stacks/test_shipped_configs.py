"""No config that mmdet 3.3.0 or mmrotate ships needs an op that the bridge lacks."""

import json
import sys
from pathlib import Path

import pytest

from mmrot_ops.bridge.entries import collect_entries
from tests.support.environments import mmdet_environment, packages_of, run_in
from tests.zoo.families import assert_trains_and_predicts, shipped

SUPPLIED = set(collect_entries())
RESNET_18 = dict(backbone=dict(depth=18, init_cfg=None), neck=dict(in_channels=[64, 128, 256, 512]))
SHALLOW = dict(encoder=dict(num_layers=1), decoder=dict(num_layers=1), neck=dict(in_channels=[128, 256, 512]))
TWO_CLASSES = dict(roi_head=dict(bbox_head=dict(num_classes=2)))  # PISA groups only boxes that score 0.05.
# Name: a stock config, what makes its model small, and the function of ours that it must call.
STEPS = {
    "attention": (
        "deformable_detr/deformable-detr_r50_16xb2-50e_coco",
        RESNET_18 | SHALLOW,
        "ops/ms_deform_attn.py:ms_deform_attn",
    ),
    "carafe": ("carafe/mask-rcnn_r50_fpn-carafe_1x_coco", RESNET_18, "ops/carafe.py:carafe"),
    "masked_conv": (
        "guided_anchoring/ga-retinanet_r50_fpn_1x_coco",
        RESNET_18,
        "ops/masked_conv.py:masked_conv2d",
    ),
    "nms_match": (
        "pisa/faster-rcnn_r50_fpn_pisa_1x_coco",
        RESNET_18 | TWO_CLASSES,
        "ops/nms_match.py:nms_match",
    ),
    "sync_bn": (
        "strong_baselines/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_lsj-100e_coco",
        RESNET_18,
        "bridge/sync_bn.py:__init__",
    ),
}
PIPELINE = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_mask=True),
    dict(type="Resize", scale=(128, 128)),
    dict(type="PackDetInputs"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mmdet_environment(tmp_path_factory.mktemp("mmdet"))


def results_of(module, *arguments, folder, python=None):
    done = run_in(folder, "-m", f"tests.stacks.{module}", "results.json", *arguments, python=python)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


def lacking(reached):
    return {
        path: set(entries) - SUPPLIED for path, entries in reached.items() if set(entries or ()) - SUPPLIED
    }


def without_a_base(reached):
    return [Path(path) for path, entries in reached.items() if entries is None]


@pytest.fixture(scope="module")
def of_mmdet(folder):
    """One config of ours, which needs RoIPool, is walked along with mmdet's."""
    mmdet, own = packages_of(folder) / "mmdet", folder / "own"
    own.mkdir()
    (own / "roi_pool.py").write_text(
        "_base_ = 'mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py'\n"
        "model = dict(roi_head=dict(bbox_roi_extractor=dict(roi_layer=dict(type='RoIPool'))))\n"
    )
    return results_of("reach", "mmdet", mmdet / ".mim/configs", own, folder=folder)


def test_of_mmdets_configs_none_reaches_a_missing_entry(of_mmdet, folder):
    assert lacking(of_mmdet) == {str(folder / "own/roi_pool.py"): {"roi_pool_forward", "roi_pool_backward"}}
    assert len(of_mmdet) == 823 + 1
    assert [path.parent.name for path in without_a_base(of_mmdet)] == ["bytetrack", "sort", "sort", "sort"]


@pytest.mark.parametrize(
    "config, entry",
    [
        ("dino/dino-4scale_r50_8xb2-12e_coco", "ms_deform_attn_backward"),  # only on a GPU
        ("mask2former/mask2former_r50_8xb2-lsj-50e_coco", "ms_deform_attn_forward"),
        ("retinanet/retinanet_r50_fpn_1x_coco", "sigmoid_focal_loss_forward"),  # only on a GPU
        ("guided_anchoring/ga-rpn_r50_fpn_1x_coco", "masked_im2col_forward"),  # only in prediction
        ("carafe/faster-rcnn_r50_fpn-carafe_1x_coco", "carafe_backward"),
        ("pisa/faster-rcnn_r50_fpn_pisa_1x_coco", "nms_match"),
        ("dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco", "modulated_deform_conv_forward"),
    ],
)
def test_the_walk_finds_what_a_config_is_known_to_need(of_mmdet, folder, config, entry):
    assert entry in of_mmdet[str(packages_of(folder) / f"mmdet/.mim/configs/{config}.py")]


def test_of_mmrotates_configs_none_reaches_a_missing_entry(tmp_path):
    configs = shipped("mmrotate") / "configs"
    reached = results_of("reach", "mmrotate", configs, folder=tmp_path, python=sys.executable)
    assert lacking(reached) == {}
    assert "riroi_align_rotated_forward" in reached[str(configs / "redet/redet-le90_re50_refpn_1x_dota.py")]
    assert [path.parent.name for path in without_a_base(reached)] == ["gwd"]


@pytest.fixture(scope="module")
def steps(folder):
    loader = dict(dataset=dict(_delete_=True, pipeline=PIPELINE))
    for name, (stock, model, _) in STEPS.items():
        text = f"_base_ = 'mmdet::{stock}.py'\nmodel = {model}\ntrain_dataloader = {loader}\n"
        (folder / f"{name}.py").write_text(text)
    return results_of("step", *(folder / f"{name}.py" for name in STEPS), folder=folder)


@pytest.mark.parametrize("name", STEPS)
def test_a_config_trains_and_predicts_with_the_op(steps, name):
    assert_trains_and_predicts(steps[name])
    assert STEPS[name][2] in steps[name]["called"]
