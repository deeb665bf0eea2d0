"""What the plan changes in a config, and what it leaves to the user."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from mmengine import DefaultScope
from mmengine.registry import DATASETS

from mmrot_ops import config_files
from mmrot_ops.config_files import nodes, type_of
from mmrot_ops.engine.plan import plan_test, plan_training
from mmrot_ops.errors import InputError
from tests.datasets.test_dota_folder import VAN, add

RETINANET = "mmrotate::rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"
RTMDET = "mmrotate::rotated_rtmdet/rotated_rtmdet_l-100e-aug-dota.py"
H2RBOX = "mmrotate::h2rbox/dotav2/h2rbox-le90_r50_fpn_adamw-1x_dotav2.py"
LOAD = dict(type="mmrot_ops.LoadTile")
LABELS = dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type="qbox")
RESIZE = dict(type="mmdet.Resize", scale=(128, 128), keep_ratio=True)
PACK = dict(type="mmdet.PackDetInputs", meta_keys=("img_shape",))


@pytest.fixture(autouse=True)
def _scope():
    with DefaultScope.overwrite_default_scope("mmrotate"):
        yield


def folder_of(*classes):
    for split in ("train", "val"):
        add(Path("data", split), "a.png", "".join(VAN.replace("van", name) for name in classes))
    return Path("data")


def planned(name, data, options=None):
    return plan_training(config_files.load(name, options), data, Path("w"))


def own(root, *pipeline, **more):
    return dict(type="mmrot_ops.DOTAFolderDataset", data_root=str(root), pipeline=list(pipeline), **more)


def with_own_datasets(train, val, name=RETINANET, **more):
    cfg = config_files.load(name, more)
    cfg.train_dataloader.dataset, cfg.val_dataloader.dataset = train, val
    return cfg


def values(part, key):
    return [node[key] for node in nodes(part) if key in node]


def steps(pipeline):
    return list(map(type_of, pipeline))


def test_a_stock_config_gets_tiles_of_its_resize_and_the_log_says_so(data):
    given = config_files.load("mmrotate::r3det/r3det-oc_r50_fpn_1x_dota.py")
    before = given.to_dict()
    plan = plan_training(given, data, Path("w"))
    assert given.to_dict() == before
    assert plan.cfg.tiling == dict(size=1024, overlap=200, scale=1)
    pipeline = plan.cfg.train_dataloader.dataset.pipeline
    assert steps(pipeline) == ["LoadTile", "LoadAnnotations", "ConvertBoxType", "RandomFlip", "PackDetInputs"]
    assert values(plan.cfg.model, "num_classes") == [2, 2]
    for change in (
        "train_dataloader.dataset.pipeline: removed LoadImageFromFile, Resize; added LoadTile",
        "model.bbox_head_refine.0: num_classes=2 (was 15)",
        "val_evaluator: type='mmrot_ops.RotatedAPMetric' (was 'DOTAMetric'); removed metric",
    ):
        assert change in plan.changes
    with pytest.raises(InputError, match=r"tiling\.overlap must be from 0 to 768"):
        planned(RETINANET, data, {"tiling.overlap": 1024})


def test_class_numbers_are_carried_over_by_name():
    data = folder_of("Storage_Tank", "airport", "car", "roundabout")
    cfg = planned(RTMDET, data).cfg
    assert values([cfg.train_dataloader, cfg.custom_hooks], "rect_obj_labels") == [[0, 3], [0, 3]]
    head = planned(H2RBOX, data).cfg.model.bbox_head
    assert head.square_classes == head.rotation_agnostic_classes == [0, 3, 1]

    listed = {"train_dataloader.dataset.metainfo.classes": ["car", "roundabout", "airport", "Storage_Tank"]}
    assert planned(H2RBOX, data, listed).cfg.model.bbox_head.square_classes == [3, 1, 2]
    mine = {**listed, "model.bbox_head.square_classes": [2]}
    assert planned(H2RBOX, data, mine).cfg.model.bbox_head.square_classes == [2]
    with pytest.raises(InputError, match=r"square_classes=\[40\] of H2RBoxHead"):
        planned(H2RBOX, data, {"model.bbox_head.square_classes": [40]})


def test_no_class_inherits_the_number_of_another():
    cfg = planned(H2RBOX, folder_of(*"abcdefghijklmnopq")).cfg
    assert cfg.model.bbox_head.square_classes == []
    assert cfg.model.bbox_head.rotation_agnostic_classes == []


def test_class_weights_follow_their_classes():
    name, key = "oriented-rcnn-le90_r50_fpn_1x_dota", "model.roi_head.bbox_head.loss_cls.class_weight"
    data = folder_of("car", "plane", "ship")
    weights = [[*range(2, 17), 0.5], [4, 3, 2, 1]]
    found = [values(planned(name, data, {key: given}).cfg.model, "class_weight")[0] for given in weights]
    assert found == [[1, 2, 8, 0.5], [4, 3, 2, 1]]
    with pytest.raises(InputError, match="class_weight of CrossEntropyLoss has 2 values"):
        planned(name, data, {key: [1, 2]})


@pytest.mark.parametrize(("filtered", "images"), [(True, 1), (False, 2)])
def test_a_stock_datasets_filter_is_kept(filtered, images):
    add(folder_of("van") / "train", "background.png", "")
    cfg = planned(
        RETINANET, Path("data"), {"train_dataloader.dataset.filter_cfg.filter_empty_gt": filtered}
    ).cfg
    assert len(DATASETS.build(cfg.train_dataloader.dataset)) == images


def test_one_class_may_lack_its_comma():
    cfg = planned(RETINANET, folder_of("car"), {"train_dataloader.dataset.metainfo.classes": "car"}).cfg
    assert cfg.model.bbox_head.num_classes == 1
    assert DATASETS.build(cfg.val_dataloader.dataset).metainfo["classes"] == ("car",)


def test_without_data_a_datasets_tiling_and_the_metric_stay(data):
    tiling = dict(size=64, overlap=0, scale=1)
    given = with_own_datasets(own(data / "train", LOAD, LABELS, PACK, tiling=tiling), own(data / "val"))
    cfg = plan_training(given, None, Path("w")).cfg
    assert cfg.tiling == cfg.val_cfg.tiling == tiling and cfg.val_evaluator == given.val_evaluator
    assert DATASETS.build(cfg.train_dataloader.dataset)[0]["inputs"].shape == (3, 64, 64)


@pytest.mark.parametrize(
    ("tiling", "seen"),
    [({}, None), (dict(tiling=dict(size=64, overlap=8)), dict(size=256, overlap=32, scale=4))],
)
def test_without_data_a_resize_stays_and_validation_follows_it(data, tiling, seen):
    resize = {**RESIZE, "scale": (256, 256)}
    given = with_own_datasets(own(data / "train", LOAD, LABELS, resize, PACK, **tiling), own(data / "val"))
    cfg = plan_training(given, None, Path("w")).cfg
    assert DATASETS.build(cfg.train_dataloader.dataset)[0]["inputs"].shape == (3, 256, 256)
    assert cfg.get("tiling") == cfg.val_cfg.tiling == seen
    side = 512 if seen else 256
    assert DATASETS.build(cfg.val_dataloader.dataset)[0]["inputs"].shape == (3, side, side)


def test_every_member_of_a_concat_dataset_is_trained_on(data):
    add(Path("more/extra"), "a.png")
    members = [own(root, LOAD, LABELS, PACK) for root in (data / "train", "more/extra")]
    repeated = dict(type="RepeatDataset", times=2, dataset=dict(type="ConcatDataset", datasets=members))
    given = with_own_datasets(repeated, own(data / "val"))
    cfg = plan_training(given, None, Path("w")).cfg
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    assert len(dataset) == 10 and dataset.metainfo["classes"] == ("boat", "car", "van")
    assert dataset.get_data_info(4)["instances"][0]["bbox_label"] == 2
    assert cfg.val_dataloader.dataset.metainfo.classes == ("boat", "car", "van")
    assert len(DATASETS.build(plan_training(given, data, Path("w")).cfg.train_dataloader.dataset)) == 8


def test_splits_that_lie_apart_number_their_classes_alike():
    add(Path("here/train2017"), "a.png", VAN + VAN.replace("van", "bus"))
    add(Path("there/val2017"), "b.png")
    given = with_own_datasets(own("here/train2017", LOAD, LABELS, PACK), own("there/val2017"))
    assert DATASETS.build(plan_training(given, None, Path("w")).cfg.val_dataloader.dataset).get_cat_ids(
        0
    ) == [1]

    given.train_dataloader.dataset.metainfo = dict(classes=("van", "bus"))
    given.val_dataloader.dataset.metainfo = dict(classes=("bus", "van"))
    with pytest.raises(InputError, match="A dataset of val_dataloader lists the classes"):
        plan_training(given, None, Path("w"))


def test_a_wrappers_mosaic_keeps_the_scale():
    given = config_files.load(RETINANET, {"tiling.size": 256})
    mosaic = dict(type="mmdet.Mosaic", img_scale=(1024, 1024))
    inner = dict(given.train_dataloader.dataset, pipeline=[dict(type="mmdet.LoadImageFromFile"), LABELS])
    given.train_dataloader.dataset = dict(type="mmdet.MultiImageMixDataset", dataset=inner, pipeline=[mosaic])
    np.random.seed(0)
    item = DATASETS.build(plan_training(given, folder_of("van"), Path("w")).cfg.train_dataloader.dataset)[0]
    assert item["img"].shape[:2] == (512, 512) and set(item["gt_bboxes"].areas.tolist()) == {800}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"custom_hooks.2.switch_pipeline.0.type": "MyLoader"},
            "switch_pipeline of PipelineSwitchHook starts",
        ),
        ({"train_dataloader.dataset.pipeline.1.box_type": "hbox"}, "train_dataloader expects other labels"),
        ({"default_hooks.checkpoint.save_best": "dota/recall"}, "save_best='dota/recall' names no score"),
    ],
)
def test_what_cannot_be_adapted_is_refused_by_name(data, options, message):
    with pytest.raises(InputError, match=message):
        planned(RTMDET, data, options)


@pytest.mark.parametrize(
    ("thresholds", "watched", "ours"),
    [
        (None, "dota/mAP", "AP50"),
        ([0.5, 0.75], "dota/mAP", "mAP"),
        ([0.5, 0.75], ["dota/AP50", "dota/AP75"], ["AP50", "AP75"]),
        (None, "mAP", "mAP"),
    ],
)
def test_a_watched_score_keeps_its_meaning(data, thresholds, watched, ours):
    options = {"default_hooks.checkpoint.save_best": watched, "val_evaluator.iou_thrs": thresholds}
    hook = planned(RETINANET, data, options).cfg.default_hooks.checkpoint
    assert (hook.save_best, hook.rule) == (ours, "greater")


@pytest.mark.parametrize("name", [RTMDET, H2RBOX, "quickstart"])
def test_the_saved_config_plans_to_itself_and_follows_a_new_tiling(name, data):
    first = planned(name, data, {"tiling.size": 256}).cfg
    Path("saved.py").write_text(first.pretty_text)
    assert planned("saved.py", None).changes == planned("saved.py", data).changes == ()

    Path("larger.py").write_text("_base_ = 'saved.py'\ntiling = dict(size=512, overlap=100)")
    larger, direct = planned("larger.py", None).cfg, planned(name, data, {"tiling.size": 512}).cfg
    assert larger.train_dataloader.dataset.tiling.size == larger.val_cfg.tiling.size == 512
    assert larger.train_dataloader.dataset.pipeline == direct.train_dataloader.dataset.pipeline
    assert larger.model == direct.model


def test_testing_keeps_the_configs_metric_until_data_is_given(data):
    shutil.copytree(data, "data")
    shutil.copytree(data / "train", "data/test")
    given = config_files.load(RETINANET, {"tiling": None})
    given.test_dataloader.dataset = own("data/val")
    plan = plan_test(given, ["car", "boat"], split="test")
    assert [len(split.scenes) for split in plan.splits] == [
        4
    ] and plan.cfg.test_evaluator.type == "DOTAMetric"
    assert plan.cfg.test_dataloader.dataset.metainfo.classes == ("car", "boat")
    assert type_of(plan_test(given, ["car", "boat"], data).cfg.test_evaluator) == "RotatedAPMetric"
    with pytest.raises(InputError, match=r"(?s)'boat' is not among the classes of training.*`--classes"):
        plan_test(given, ["car"], data)
