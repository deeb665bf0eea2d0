import numpy as np

from mmrot_ops.inference.detections import Detections, DetectionsByTile


def test_each_tile_gets_its_own_detections_back_and_a_skipped_one_none():
    found = Detections(np.arange(15).reshape(3, 5) / 7, np.array([0.9, 0.5, 0.7]), np.array([1, 0, 1]), "ab")
    tiles = DetectionsByTile(range(5), found.classes)
    assert [len(tile) for tile in tiles.each()] == [0] * 5
    tiles.add(1, found[:2])
    tiles.add(3, found[2:])
    assert [len(tile) for tile in tiles.each()] == [0, 2, 0, 1, 0]
    joined = Detections.join(tiles.each())
    assert np.array_equal(joined.boxes, found.boxes) and np.array_equal(joined.scores, found.scores)
    assert joined.names == ["b", "a", "b"]
