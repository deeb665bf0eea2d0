import numpy as np
import pytest
import torch

from mmrot_ops import ops
from mmrot_ops.datasets import Tiling
from mmrot_ops.datasets.geometry import boxes_of, corners_of
from mmrot_ops.datasets.tiling import cut_objects
from mmrot_ops.engine import Detections
from mmrot_ops.inference.merging import merge_tiles

WINDOWS = Tiling(200, 60).windows(900, 1000)


def detect_in_tiles(boxes, labels, rng, windows=WINDOWS):
    """What a good model reports: the visible part of each object, a little off, at any score."""
    tiles = []
    for window in windows:
        shown = cut_objects(corners_of(boxes), window)
        seen = boxes_of([quad for _, quad, _ in shown]) + rng.normal(0, 1, (len(shown), 5)) * [
            0.4,
            0.4,
            0,
            0,
            0,
        ]
        rows = np.array([i for i, _, _ in shown], int)
        tiles.append(Detections(seen, rng.uniform(0.6, 1, len(shown)), labels[rows], ("a", "b")))
    return tiles


def assert_once_and_whole(found, boxes, least_iou):
    assert len(found) == len(boxes)
    iou = ops.box_iou_rotated(torch.from_numpy(boxes), torch.from_numpy(found.boxes))
    assert iou.max(dim=1).values.min() > least_iou


@pytest.mark.parametrize("seed", range(5))
def test_objects_on_seams_come_out_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    centres = np.mgrid[60:950:90, 60:850:90].reshape(2, -1).T + rng.uniform(-10, 10, (90, 2))
    boxes = np.column_stack([centres, rng.uniform((25, 18, 0), (66, 24, np.pi), (90, 3))])
    found = merge_tiles(detect_in_tiles(boxes, rng.integers(0, 2, 90), rng), WINDOWS, margin=4)
    assert_once_and_whole(found, boxes, 0.75)
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("angle", [0, 0.2, 0.8, 1.57, 2.5])
@pytest.mark.parametrize("length", [120, 250, 700])
def test_long_neighbours_are_joined_but_not_to_each_other(angle, length):
    aside = 34 * np.array([-np.sin(angle), np.cos(angle)])
    boxes = np.array([[*((480, 430) + side * aside), length, 30, angle] for side in (-1, 0, 1)])
    tiles = detect_in_tiles(boxes, np.zeros(3, int), np.random.default_rng(0))
    assert_once_and_whole(merge_tiles(tiles, WINDOWS, margin=4), boxes, 0.85)


@pytest.mark.parametrize("windows", [WINDOWS, WINDOWS[:1]], ids=["scene", "one tile"])
def test_classes_are_merged_only_on_request(windows):
    boxes = np.array([[165.0, 100, 40, 20, 0.5]] * 2)
    tiles = detect_in_tiles(boxes, np.arange(2), np.random.default_rng(0), windows)
    assert sorted(merge_tiles(tiles, windows, 4).names) == ["a", "b"]
    assert len(merge_tiles(tiles, windows, 4, across_classes=True)) == 1


def test_an_empty_scene():
    tiles = detect_in_tiles(np.zeros((0, 5)), np.zeros(0, int), np.random.default_rng(0))
    assert merge_tiles(tiles, WINDOWS, 4).corners.shape == (0, 4, 2)
