import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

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


def add_guess(tile, box, score):
    guess = Detections(np.array([box], float), np.array([score]), np.zeros(1, int), tile.classes)
    return Detections.join([tile, guess])


@pytest.mark.parametrize("score", [0.02, 0.4])
def test_a_loose_box_over_two_ships_does_not_join_them(score):
    windows = Tiling(200, 60).windows(200, 340)
    ships = np.array([[170.0, 90, 200, 20, 0], [170, 110, 200, 20, 0]])
    left, right = detect_in_tiles(ships, np.zeros(2, int), np.random.default_rng(0), windows)
    found = merge_tiles([add_guess(left, [135, 100, 130, 32, 0], score), right], windows, 4)
    assert_once_and_whole(found[found.scores > 0.5], ships, 0.9)


def test_a_guess_does_not_bridge_the_water_between_two_ships():
    windows = Tiling(200, 60).windows(200, 480)
    ships = np.array([[130.0, 100, 138, 20, 0], [350, 100, 138, 20, 0]])
    nothing = Detections(np.zeros((0, 5)), np.zeros(0), np.zeros(0, int), ("a",))
    tiles = [
        add_guess(nothing, *seen)
        for seen in ((ships[0], 0.99), ([240, 100, 200, 20, 0], 0.02), (ships[1], 0.99))
    ]
    found = merge_tiles(tiles, windows, 4)
    assert_once_and_whole(found[found.scores > 0.5], ships, 0.99)


@pytest.mark.parametrize("angle", [0, 0.3, 0.8, 2])
def test_barges_side_by_side_stay_apart(angle):
    rng = np.random.default_rng(0)
    aside = 21 * np.array([-np.sin(angle), np.cos(angle)])
    barges = np.array([[*((480, 430) + place * aside), 220, 20, angle] for place in range(-13, 14)])
    tiles = detect_in_tiles(barges, np.zeros(len(barges), int), rng)
    astride = barges[:-1] + np.array([*aside / 2, 0, 10, 0])  # Each covers most of two barges.
    loose = detect_in_tiles(astride, np.zeros(len(astride), int), rng)
    tiles = [
        Detections.join([tile, replace(b, scores=b.scores * 0.3)])
        for tile, b in zip(tiles, loose, strict=True)
    ]
    found = merge_tiles(tiles, WINDOWS, 4)
    assert_once_and_whole(found[found.scores > 0.5], barges, 0.75)


@pytest.mark.parametrize(
    ("version", "angle", "expected"),
    [
        ("le90", 2.0, (400, 30, 2 - np.pi)),
        ("le90", 0.3, (400, 30, 0.3)),
        ("le135", 2.0, (400, 30, 2)),
        ("oc", 0.3, (30, 400, 0.3 - np.pi / 2)),
        ("oc", 2.0, (400, 30, 2 - np.pi)),
        (None, np.pi / 2, (30, 400, 0)),
    ],
)
def test_a_joined_box_is_in_the_models_angle_range(version, angle, expected):
    tiles = detect_in_tiles(
        np.array([[480.0, 430, 400, 30, angle]]), np.zeros(1, int), np.random.default_rng(0)
    )
    (box,) = merge_tiles(tiles, WINDOWS, 4, angle_version=version).boxes
    assert box[2:4] == pytest.approx(expected[:2], abs=3) and box[4] == pytest.approx(expected[2], abs=0.01)


def test_time_grows_with_the_number_of_objects():
    def seconds_per_object(side):
        windows = Tiling(256, 80).windows(side, side)
        boxes = np.random.default_rng(0).uniform(
            (0, 0, 20, 8, 0), (side, side, 110, 12, 3), (side**2 // 3000, 5)
        )
        seen = KDTree(boxes[:, :2]).query_ball_point(np.array(windows)[:, :2] + 128, 140, p=np.inf)
        tiles = [Detections(boxes[i], np.ones(len(i)), np.zeros(len(i), int), ("a",)) for i in seen]
        start = time.process_time()
        merge_tiles(tiles, windows, 4)
        return (time.process_time() - start) / len(boxes)

    assert seconds_per_object(20_000) < 3 * np.median([seconds_per_object(4000) for _ in range(3)])
