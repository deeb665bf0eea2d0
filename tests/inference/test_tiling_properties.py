"""Cutting a scene into tiles, and merging what a perfect model finds in them, gives the scene back."""

import numpy as np
import torch
from hypothesis import example

from mmrot_ops import ops
from mmrot_ops.datasets import Tiling
from mmrot_ops.datasets.geometry import boxes_of, corners_of
from mmrot_ops.datasets.tiling import Window, cut_objects, objects_by_window
from mmrot_ops.inference.detections import Detections
from mmrot_ops.inference.merging import merge_tiles
from tests.support.properties import given, st

MARGIN = 4
sides = st.integers(1, 700)


@st.composite
def tilings(draw, least_overlap=0, scales=(0.25, 0.3, 1.0, 1.5)):
    size = draw(st.integers(96, 256))
    return Tiling(size, draw(st.integers(least_overlap, size // 2)), draw(st.sampled_from(scales)))


@st.composite
def scenes(draw, longest):
    """A size, and boxes within it whose surroundings do not meet."""
    width, height = draw(st.integers(300, 600)), draw(st.integers(300, 600))
    boxes = []
    for _ in range(draw(st.integers(1, 8))):
        size = draw(st.floats(12, longest)), draw(st.floats(8, 12))
        angle = draw(st.sampled_from([0, np.pi / 2]) | st.floats(0, np.pi))
        reach = corners_of(np.array([[0, 0, *size, angle]]))[0].max(axis=0)
        centre = [draw(st.floats(r, side - r)) for r, side in zip(reach, (width, height), strict=True)]
        grown = torch.tensor([*boxes, [*centre, *size, angle]]) + torch.tensor([0, 0, 4, 4, 0])
        if not ops.box_iou_rotated(grown[:-1], grown[-1:]).any():
            boxes.append([*centre, *size, angle])
    return height, width, np.array(boxes)


@given(tilings(), sides, sides)
def test_tiles_of_one_size_cover_the_scene_and_overlap_enough(tiling, height, width):
    windows = np.array(tiling.windows(height, width))
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(windows[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert set(ends - starts) == {min(length, round(tiling.size / tiling.scale))}
        assert (ends[:-1] - starts[1:] >= int(tiling.overlap / tiling.scale)).all()
    assert len(windows) == len(set(windows[:, 0])) * len(set(windows[:, 1]))


@given(tilings(), scenes(longest=280))
def test_the_index_of_objects_misses_none_that_a_tile_shows(tiling, scene):
    height, width, boxes = scene
    corners, windows = corners_of(boxes), tiling.windows(height, width)
    for window, near in zip(windows, objects_by_window(corners, windows), strict=True):
        assert {index for index, _, _ in cut_objects(corners, window)} <= set(near)


@given(st.floats(10, 80), st.integers(2, 9), st.integers(0, 3))
@example(26.51900642, 7, 0)
def test_an_object_on_the_scenes_border_is_cut_to_its_visible_part(width, shown, turns):
    def turned_upright(bottom):
        corners = np.array([[0, 96 - shown], [width, 96 - shown], [width, bottom], [0, bottom]])
        return (corners - 48) @ np.linalg.matrix_power([[0, 1], [-1, 0]], turns) + 48

    ((_, visible, _),) = cut_objects(turned_upright(97)[None], Window(0, 0, 96, 96))
    np.testing.assert_allclose(np.sort(visible, axis=0), np.sort(turned_upright(96), axis=0), atol=1e-3)


def assert_the_scene_comes_back(tiling, scene, seed, least_iou):
    height, width, boxes = scene
    windows, rng, tiles = tiling.windows(height, width), np.random.default_rng(seed), []
    for window in windows:
        seen = boxes_of([quad for _, quad, _ in cut_objects(corners_of(boxes), window)])
        tiles.append(Detections(seen, rng.uniform(0.6, 1, len(seen)), np.zeros(len(seen), np.int64), ("a",)))
    found = merge_tiles(tiles, windows, MARGIN)
    assert len(found) == len(boxes)
    iou = ops.box_iou_rotated(torch.from_numpy(boxes), torch.from_numpy(found.boxes))
    assert iou.amax(1).min() > least_iou


@given(tilings(least_overlap=48, scales=[1.0]), scenes(longest=36), st.integers(0, 99))
def test_objects_shorter_than_the_overlap_come_back_exactly(tiling, scene, seed):
    assert_the_scene_comes_back(tiling, scene, seed, 0.999)


@given(tilings(least_overlap=24, scales=[1.0]), scenes(longest=280), st.integers(0, 99))
def test_objects_longer_than_a_tile_come_back_once_and_whole(tiling, scene, seed):
    assert_the_scene_comes_back(tiling, scene, seed, 0.9)
