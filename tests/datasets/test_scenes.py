"""Classes, scale and tiles of a folder, where they must agree across splits, steps and sizes."""

import numpy as np
import pytest
from mmengine import DefaultScope
from mmengine.dataset import Compose

from mmrot_ops.datasets import DOTAFolderDataset, Tiling, dota_folder
from mmrot_ops.datasets.geometry import corners_of
from mmrot_ops.datasets.tiling import choose_scale, cut_objects, objects_by_window
from mmrot_ops.errors import InputError

from .test_dota_folder import VAN, add, items


def test_splits_of_any_name_number_their_classes_alike(tmp_path):
    add(tmp_path / "train2017", "a.png", VAN + VAN.replace("van", "bus"))
    add(tmp_path / "val2017", "b.png")
    val = DOTAFolderDataset(tmp_path / "val2017")
    assert val.metainfo["classes"] == ("bus", "van") and val.get_cat_ids(0) == [1]


def test_a_string_is_one_class_or_a_file_of_them(tmp_path):
    add(tmp_path / "train", "a.png")
    (tmp_path / "names.txt").write_text("\ufeffbus\r\nvan \n\n")
    for given, classes in (("van", ("van",)), (str(tmp_path / "names.txt"), ("bus", "van"))):
        assert (
            DOTAFolderDataset(tmp_path / "train", metainfo=dict(classes=given)).metainfo["classes"] == classes
        )
    with pytest.raises(InputError, match="lists van more than once"):
        DOTAFolderDataset(tmp_path / "train", metainfo=dict(classes=["van", "bus", "van"]))


def test_tiles_refuse_a_loader_of_whole_images(tmp_path):
    add(tmp_path / "train", "a.png")
    with pytest.raises(InputError, match=r"must load with mmrot_ops\.LoadTile"):
        DOTAFolderDataset(tmp_path / "train", tiling={}, pipeline=[dict(type="mmdet.LoadImageFromFile")])


@pytest.mark.parametrize(("car", "scale"), [(14, 1), (16, 0.5), (40, 0.25), (100, 0.125)])
def test_the_automatic_scale_keeps_the_smaller_class(car, scale):
    boxes = np.array([[0, 0, 200, 100, 0]] * 55 + [[0, 0, 2.3 * car, car, 0]] * 45)
    assert choose_scale(corners_of(boxes), ["ship"] * 55 + ["car"] * 45) == scale


@pytest.mark.parametrize("box_type", ["qbox", "rbox", "hbox"])
def test_rolling_moves_boxes_that_are_loaded_already(box_type):
    steps = [dict(type="mmdet.LoadAnnotations", box_type="qbox")]
    if box_type != "qbox":
        steps.append(dict(type="ConvertBoxType", box_type_mapping=dict(gt_bboxes=box_type)))
    steps += [dict(type="mmdet.RandomFlip", prob=1.0), dict(type="mmrot_ops.RandomRoll", prob=1)]
    with DefaultScope.overwrite_default_scope("mmrotate"):
        pipeline = Compose(steps)
    image, instances = np.zeros((40, 60, 3), np.uint8), []
    for shade, (x, y) in enumerate([(1, 2), (25, 14), (43, 28)], start=1):
        image[y : y + 10, x : x + 16] = shade
        corners = [x, y, x + 16, y, x + 16, y + 10, x, y + 10]
        instances.append(dict(bbox=corners, bbox_label=shade, ignore_flag=0))
    for seed in range(5):
        np.random.seed(seed)
        rolled = pipeline(dict(img=image, img_shape=(40, 60), instances=instances))
        assert not np.array_equal(rolled["img"], image[:, ::-1])
        for shade, centre in enumerate(rolled["gt_bboxes"].centers.tolist(), start=1):
            rows, columns = np.nonzero(rolled["img"][..., 0] == shade)
            assert centre == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=1e-3)
    assert len(pipeline(dict(img=image, img_shape=(40, 60), instances=[]))["gt_bboxes"]) == 0


@pytest.mark.parametrize("shape", [(300, 500), (40, 500), (300, 40)])
def test_a_window_gets_the_objects_that_a_search_of_all_finds(shape):
    rng = np.random.default_rng(0)
    boxes = rng.uniform((-20, -20, 4, 4, 0), (*shape[::-1], 200, 30, 3), (150, 5)).round()
    corners, windows = corners_of(boxes), Tiling(64, 40).windows(*shape)
    for window, near in zip(windows, objects_by_window(corners, windows), strict=True):
        shown = [near[i] for i, _, _ in cut_objects(corners[near], window)]
        assert shown == [i for i, _, _ in cut_objects(corners, window)]


def test_cutting_looks_at_each_label_a_few_times(tmp_path, monkeypatch):
    centres = np.mgrid[10:1000:20, 10:1000:20].reshape(2, -1).T
    corners = corners_of(np.column_stack([centres, np.tile([8, 4, 0], (len(centres), 1))]))
    rows = "".join(" ".join(map(str, quad.ravel())) + " van\n" for quad in corners)
    add(tmp_path / "train", "scene.png", rows, np.zeros((1000, 1000), np.uint8))
    looked_at = []
    monkeypatch.setattr(
        dota_folder,
        "cut_objects",
        lambda near, window: looked_at.append(len(near)) or cut_objects(near, window),
    )
    tiles = items(DOTAFolderDataset(tmp_path / "train", tiling=dict(size=100, overlap=20)))
    assert len(tiles) == 169 and len(corners) < sum(looked_at) < 2.5 * len(corners)
