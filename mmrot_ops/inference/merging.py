"""Merges the detections of a scene's tiles, so that an object on a seam comes out once and whole."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .. import ops
from ..datasets.geometry import enclosing_box
from ..datasets.tiling import Window
from .detections import Detections

DUPLICATE_IOU = 0.3
_SAME_OBJECT = 0.5  # how much of what two tiles both see of two boxes must coincide


def merge_tiles(
    tiles: Sequence[Detections], windows: Sequence[Window], margin: float, across_classes: bool = False
) -> Detections:
    """Merge detections that are already in the scene's pixels. The result is sorted by falling score.

    A box within `margin` pixels of a seam counts as cut. It is dropped if the next tile sees past both of its
    ends. Otherwise its object is longer than the overlap, and its pieces are joined.
    """
    found = Detections.join(tiles)
    frames = np.array(windows, np.float64)
    tile_of = np.repeat(np.arange(len(tiles)), [len(tile) for tile in tiles])
    if len(tiles) > 1:
        cut, seen_better = _at_seams(found.corners, frames, tile_of, margin)
        kept = ~seen_better
        found = _join_pieces(found[kept], cut[kept], tile_of[kept], frames, across_classes)
    elif not across_classes:
        return found[np.argsort(-found.scores, kind="stable")]
    labels = None if across_classes else torch.from_numpy(found.labels)
    _, best = ops.nms_rotated(
        torch.from_numpy(found.boxes), torch.from_numpy(found.scores), DUPLICATE_IOU, labels
    )
    return found[best.numpy()]


def _at_seams(
    corners: np.ndarray, frames: np.ndarray, tile_of: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes touch an inner edge of their tile, and which of those lie within the neighbour there."""
    cut, seen_better = np.zeros((2, len(corners)), bool)
    for axis in (0, 1):
        low, high = corners[..., axis].min(axis=1), corners[..., axis].max(axis=1)
        starts, ends = np.unique(frames[:, axis]), np.unique(frames[:, axis + 2])
        step = np.searchsorted(starts, frames[tile_of, axis])
        cut_low = (step > 0) & (low < starts[step] + margin)
        cut_high = (step < len(starts) - 1) & (high > ends[step] - margin)
        cut |= cut_low | cut_high
        seen_better |= cut_low & (high < ends[step - 1] - 2 * margin)
        seen_better |= cut_high & (low > starts[(step + 1) % len(starts)] + 2 * margin)
    return cut, seen_better


def _join_pieces(
    found: Detections, cut: np.ndarray, tile_of: np.ndarray, frames: np.ndarray, across_classes: bool
) -> Detections:
    """Replace the pieces of each object by the box around them, unless some tile saw all of it."""
    if not cut.any():
        return found
    pairs = [_same_objects(found, cut, tile_of, frames, tile) for tile in np.unique(tile_of[cut])]
    piece, other = np.concatenate(pairs, axis=1)
    if not across_classes:
        alike = found.labels[piece] == found.labels[other]
        piece, other = piece[alike], other[alike]

    # A weak whole box is more likely a part of the object, mistaken for all of it, than the object.
    covered = np.zeros(len(found), bool)
    covered[piece[~cut[other] & (found.scores[other] > found.scores[piece] / 2)]] = True
    linked = cut[other] & ~covered[piece] & ~covered[other]
    graph = coo_array((np.ones(linked.sum()), (piece[linked], other[linked])), shape=(len(found), len(found)))
    component = connected_components(graph, directed=False)[1]

    kept, boxes, corners = ~covered, found.boxes.copy(), found.corners
    for number in np.flatnonzero(np.bincount(component) > 1):
        members = np.flatnonzero(component == number)
        best = members[found.scores[members].argmax()]
        kept[members] = members == best
        boxes[best] = enclosing_box(corners[members])
    return Detections(boxes, found.scores, found.labels, found.classes)[kept]


def _same_objects(
    found: Detections, cut: np.ndarray, tile_of: np.ndarray, frames: np.ndarray, tile: int
) -> np.ndarray:
    """2×K indices: a cut box of this tile, and another tile's box that agrees with it where both can see."""
    starts, ends = np.maximum(frames[:, :2], frames[tile, :2]), np.minimum(frames[:, 2:], frames[tile, 2:])
    shared = np.column_stack([(starts + ends) / 2, ends - starts, np.zeros(len(frames))])
    pieces = np.flatnonzero(cut & (tile_of == tile))
    others = np.flatnonzero((ends > starts).all(axis=1)[tile_of] & (tile_of != tile))

    common = _intersection(found.boxes[pieces], found.boxes[others], aligned=False)
    rows, columns = np.nonzero(common)
    pair = np.stack([pieces[rows], others[columns]])
    visible = [_intersection(found.boxes[side], shared[tile_of[pair[1]]], aligned=True) for side in pair]
    return pair[:, common[rows, columns] > _SAME_OBJECT * np.maximum(*visible)]


def _intersection(first: np.ndarray, second: np.ndarray, aligned: bool) -> np.ndarray:
    share = ops.box_iou_rotated(torch.from_numpy(first), torch.from_numpy(second), "iof", aligned).numpy()
    area = first[:, 2] * first[:, 3]
    return share * (area if aligned else area[:, None])
