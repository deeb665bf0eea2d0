"""Random crops, and the scales at which long objects are learnt and found."""

import math
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine import DefaultScope
from mmengine.structures import InstanceData

from mmrot_ops import ops
from mmrot_ops.datasets import DOTAFolderDataset, Tiling
from mmrot_ops.datasets.geometry import corners_of, enclosing_box, sides_of
from mmrot_ops.datasets.tiling import Window, cut_objects
from mmrot_ops.engine.mining import FalseAlarmHook
from mmrot_ops.errors import InputError
from mmrot_ops.inference.tiled import TiledModel
from tests.datasets.test_dota_folder import add

CLASSES = ("car", "pier")
CARS = [[40 + 30 * i, 40 + 30 * j, 20, 10, 0.3 * i] for i in range(12) for j in range(8)]
PIERS = [[900, 700, 700, 60, 0.6], [250, 900, 300, 50, -0.4]]
TILING = dict(size=640, overlap=192, scale=1, halvings=2)


@pytest.fixture(autouse=True)
def _seeded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        yield


def painted(*by_class, shape=(1200, 1400)):
    """An image in which each class lights one channel, and its labels."""
    image, rows = np.zeros((*shape, 3), np.uint8), []
    for channel, boxes in enumerate(by_class):
        for quad in corners_of(np.array(boxes, float).reshape(-1, 5)):
            cv2.fillConvexPoly(image, np.round(quad - 0.5).astype(np.int32), np.eye(3)[channel] * 255)
            rows.append(f"{' '.join(map(str, quad.ravel()))} {CLASSES[channel]}\n")
    return image, "".join(rows)


def dataset_of(*scenes, tiling=TILING, **options):
    for number, (image, rows) in enumerate(scenes):
        add(Path("train"), f"{number}.bmp", rows, image)
    loader = dict(type="mmrot_ops.LoadTile", cache_dir="cache")
    return DOTAFolderDataset(
        "train", tiling=tiling, pipeline=[loader], metainfo=dict(classes=CLASSES), **options
    )


def learnt(item):
    return [instance for instance in item["instances"] if not instance["ignore_flag"]]


def pieces_of(dataset):
    return [piece for i in range(len(dataset)) for piece in dataset.get_data_info(i)["pieces"]]


def scales_around(item, quad):
    """The scale of the tile, or of the piece that holds all of a box, to the nearest power of two."""
    for piece in item.get("pieces", [dict(item, place=(0, 0, np.inf, np.inf))]):
        if (quad >= piece["place"][:2]).all() and (quad <= piece["place"][2:]).all():
            yield 2 ** round(np.log2(piece["tile_scale"]))


def showing(pieces, x, y):
    windows = np.array([piece["window"] for piece in pieces])
    return ((windows[:, :2] < (x, y)) & (windows[:, 2:] > (x, y))).all(axis=1)


@pytest.mark.parametrize("crops", [dict(size=256, count=100), None], ids=["crops", "tiles"])
def test_labels_lie_on_their_objects_at_every_scale(crops):
    dataset, seen = dataset_of(painted(CARS, PIERS), crops=crops), set()
    for item in (dataset[i] for i in range(len(dataset))):
        assert max(item["img"].shape) <= (256 if crops else 640)
        for instance in learnt(item):
            quad = np.reshape(instance["bbox"], (4, 2))
            x, y = quad.mean(axis=0).astype(int)
            assert (
                item["img"][max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3, instance["bbox_label"]].max() == 255
            )
            assert sides_of(quad)[0, 1] <= 192 * 1.35
            seen |= {(CLASSES[instance["bbox_label"]], scale) for scale in scales_around(item, quad)}
    assert seen == {("car", 1), ("pier", 0.5), ("pier", 0.25)}


@pytest.mark.parametrize("scale", [0.37, 1, 2])
@pytest.mark.parametrize("shapes", [[(400, 500)], [(400, 500), (90, 70), (60, 900)], [(75, 101)]], ids=str)
def test_a_collage_shows_its_labels_and_nothing_else(scale, shapes):
    scenes = [
        painted([car for car in CARS if car[0] < w - 15 and car[1] < h - 15], shape=(h, w)) for h, w in shapes
    ]
    dataset = dataset_of(*scenes, tiling=dict(size=640, scale=scale), crops=dict(size=192, count=30))
    # Paint reaches this far past a label, so a piece's rim may show some of an object that lies outside it.
    blur, offsets = math.ceil(1.5 * scale), []
    for item in dataset:
        labelled, covered, inner = np.zeros((3, *item["img"].shape[:2]), np.uint8)
        for instance in item["instances"]:
            quad = np.reshape(instance["bbox"], (4, 2))
            cv2.fillConvexPoly(labelled, np.round((quad - 0.5) * 16).astype(np.int32), 1, shift=4)
        for left, top, right, bottom in (piece["place"] for piece in item["pieces"]):
            covered[top:bottom, left:right] += 1
            inner[top + blur : bottom - blur, left + blur : right - blur] = 1
        assert covered.max() == 1
        assert covered.mean() > 0.55
        assert (item["img"][covered == 0] == 114).all()
        lit = (item["img"][..., 0] > 127) & (covered == 1)
        near = cv2.dilate(labelled, np.ones((3, 3)), iterations=blur)
        assert not (lit & (near == 0) & (inner == 1)).any(), np.argwhere(lit & (near == 0) & (inner == 1))
        if lit.sum() > 200 * scale**2:
            offsets.append(np.argwhere(lit).mean(axis=0) - np.argwhere(labelled & covered).mean(axis=0))
    assert np.abs(np.median(offsets, axis=0)).max() < 0.5


def test_small_objects_share_a_crop():
    dataset = dataset_of(painted(CARS), tiling=dict(size=640), crops=dict(size=192, count=50))
    places = np.array([piece["place"] for piece in pieces_of(dataset)])
    assert len(places) >= 4 * 50
    assert (places[:, 2:] - places[:, :2]).prod(axis=1).sum() == 50 * 192**2


def test_a_rare_class_and_the_background_get_their_share():
    crops = dict(size=192, count=200)
    crowd = [[20 + 18 * i, 20 + 18 * j, 16, 8, 0] for i in range(20) for j in range(20)]
    scenes = painted(crowd, []), painted([], [[700, 600, 30, 10, 1]]), painted()
    dataset = dataset_of(*scenes, tiling=dict(size=640), crops=crops)
    pieces = pieces_of(dataset)
    names = np.array([Path(piece["img_path"]).stem for piece in pieces])
    # The cars fill 16 pieces, so they weigh 4 to the pier's 1. A third of the free 40% show the third scene.
    assert len(dataset) == 200
    assert 0.09 < np.mean((names == "1") & showing(pieces, 700, 600)) < 0.16
    assert 0.09 < np.mean(names == "2") < 0.17
    dataset = dataset_of(tiling=dict(size=640), crops=crops, filter_cfg=dict(filter_empty_gt=True))
    assert {Path(piece["img_path"]).stem for piece in pieces_of(dataset)} == {"0", "1"}


def test_a_piece_holds_the_whole_of_its_object_and_moves_about():
    dataset = dataset_of(
        painted([], [[700, 600, 90, 20, 0]]),
        tiling=dict(size=640),
        crops=dict(size=128, count=50),
        filter_cfg=dict(filter_empty_gt=True),
    )
    boxes = np.array([np.divide(i["instances"][0]["bbox"], i["pieces"][0]["tile_scale"]) for i in dataset])
    np.testing.assert_allclose(sides_of(boxes), [[20, 90]] * 50, atol=1e-3)
    assert np.ptp(boxes[:, 1]) > 40


def test_a_long_edge_of_an_object_is_a_sliver_in_a_small_piece():
    car, piece = corners_of(np.array([[32, 80, 60, 40, 0.0]])), Window(0, 0, 64, 64)
    assert [sliver for *_, sliver in cut_objects(car, piece, 192)] == [True]
    assert [sliver for *_, sliver in cut_objects(car, piece)] == [False]


@pytest.mark.parametrize("crops", [dict(size=128), dict(size=128, count=0), dict(size="big", count=1), 128])
def test_bad_crops_are_named(crops):
    with pytest.raises(InputError, match="crops"):
        dataset_of(painted(CARS[:1], shape=(64, 64)), crops=crops)


class Perfect(torch.nn.Linear):
    """Boxes each patch of light of up to 260 pixels. A pier must be half of that."""

    def test_step(self, batch):
        return [self.detect(image.numpy()) for image in batch["inputs"]]

    def detect(self, image):
        boxes, labels = [], []
        for label, channel in enumerate(image[:2]):
            count, patches = cv2.connectedComponents((channel > 127).astype(np.uint8))
            for patch in range(1, count):
                box = enclosing_box(np.argwhere(patches == patch)[:, ::-1] + 0.5) + np.array([0, 0, 1, 1, 0])
                if box[2:4].max() <= 260 and (label == 0 or box[2:4].max() > 130):
                    boxes.append(box)
                    labels.append(label)
        found = InstanceData(
            bboxes=torch.tensor(np.reshape(boxes, (-1, 5))),
            scores=torch.ones(len(boxes)),
            labels=torch.tensor(labels, dtype=torch.long),
        )
        return DetDataSample(pred_instances=found)


def test_each_object_is_found_once_at_the_scale_that_suits_it():
    cars = [*CARS, [1200, 150, 192, 90, 0.2]]  # The last is on the border of two scales.
    image, _ = painted(cars, PIERS)
    found = TiledModel(Perfect(1, 1), CLASSES, [], TILING)(image)
    overlaps = ops.box_iou_rotated(torch.tensor([*cars, *PIERS]).double(), torch.from_numpy(found.boxes))
    assert len(found) == len(cars) + 2
    assert overlaps.amax(1).min() > 0.7
    assert len(TiledModel(Perfect(1, 1), CLASSES, [], dict(TILING, halvings=0))(image)) < len(found)


def test_crops_go_back_to_false_alarms_and_not_to_hits():
    image, _ = painted([*CARS[:3], [1000, 1000, 30, 14, 1]])
    dataset = dataset_of(
        (image, painted(CARS[:3])[1]), tiling=dict(size=640), crops=dict(size=128, count=200)
    )

    def showing_the_unlabelled():
        return showing(pieces_of(dataset), 1000, 1000).sum()

    runner = Mock(model=Perfect(1, 1), epoch=2, world_size=1)
    runner.train_dataloader.dataset, runner.optim_wrapper.optim_context = dataset, nullcontext
    assert showing_the_unlabelled() < 4
    FalseAlarmHook(share=2).before_train_epoch(runner)
    assert 15 < showing_the_unlabelled() < 150
    alarms = np.array([alarm.corners.mean(axis=0) for alarm in dataset.crops._alarms])
    np.testing.assert_allclose(alarms, np.full_like(alarms, 1000), atol=1.5)


def test_every_length_is_reported_at_its_own_scale():
    tiling, lengths = Tiling(scale=0.75, halvings=3), np.geomspace(1, 9000, 500)
    reported = np.array([tiling.reports(lengths, halving) for halving in range(4)])
    assert reported[tiling.halving_of(lengths), np.arange(500)].all()
    assert set(reported.sum(axis=0)) == {1, 2}
