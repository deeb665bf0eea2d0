"""Merges the detections of a scene's tiles, so that an object on a seam comes out once and whole."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial import KDTree

from .. import ops
from ..datasets.tiling import Window
from .angles import box_around
from .detections import Detections

DUPLICATE_IOU = 0.3
_SAME_OBJECT = 0.5  # how much of what two tiles both see of two boxes must coincide
_APART = 0.25  # below this share, they are two objects
_WITHIN = 0.7
_WEAKEST_LINK = 0.2  # of the best piece's score; a mere guess must not stretch or bridge sure boxes


def merge_tiles(
    tiles: Sequence[Detections],
    windows: Sequence[Window],
    margin: float,
    across_classes: bool = False,
    angle_version: str | None = "le90",
) -> Detections:
    """Merge detections that are already in the scene's pixels. The result is sorted by falling score.

    A box within `margin` pixels of a seam counts as cut. It is dropped if the next tile sees past both of its
    ends. Otherwise its object is longer than the overlap, and its pieces are joined, in `angle_version`.
    """
    found = Detections.join(tiles)
    frames = np.array(windows, np.float64)
    tile_of = np.repeat(np.arange(len(tiles)), [len(tile) for tile in tiles])
    if len(tiles) > 1:
        cut, seen_better = _at_seams(found.corners, frames, tile_of, margin)
        kept = ~seen_better
        found = _join_pieces(found[kept], cut[kept], tile_of[kept], frames, across_classes, angle_version)
    elif not across_classes:
        return found[np.argsort(-found.scores, kind="stable")]
    return without_duplicates(found, across_classes)


def without_duplicates(found: Detections, across_classes: bool) -> Detections:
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
    found: Detections,
    cut: np.ndarray,
    tile_of: np.ndarray,
    frames: np.ndarray,
    across_classes: bool,
    angle_version: str | None,
) -> Detections:
    """Replace the pieces of each object by the box around them, unless some tile saw all of it."""
    if not cut.any():
        return found
    piece, other, agreement = _same_objects(found.boxes, cut, tile_of, frames)
    alike = across_classes | (found.labels[piece] == found.labels[other])

    # A weak whole box is more likely a part of the object, mistaken for all of it, than the object.
    kept = np.ones(len(found), bool)
    kept[piece[alike & ~cut[other] & (found.scores[other] > found.scores[piece] / 2)]] = False
    linked = alike & cut[other] & kept[piece] & kept[other] & (piece < other)
    links = np.column_stack([piece, other])[linked]
    links = links[np.argsort(-found.scores[links].min(axis=1) * agreement[linked], kind="stable")]

    boxes, corners, joined_into = found.boxes.copy(), found.corners, np.arange(len(found))
    for members in _groups(links, found, frames[tile_of]):
        best = max(members, key=found.scores.__getitem__)
        kept[members], joined_into[members] = False, best
        kept[best], boxes[best] = True, box_around(corners[members], angle_version)

    # A piece that was left out, and lies within the better box that it was linked to, adds nothing.
    stray, partner = joined_into[np.concatenate([links, links[:, ::-1]])].T
    within = _intersection(boxes[stray], boxes[partner]) > _WITHIN * boxes[stray, 2:4].prod(axis=1)
    kept[stray[within & (found.scores[stray] < found.scores[partner])]] = False
    return replace(found, boxes=boxes)[kept]


def _groups(links: np.ndarray, found: Detections, frames: np.ndarray) -> Iterable[list[int]]:
    """Follow the links, surest first, as long as each group can be one object. `frames` has a row per box."""
    group_of: dict[int, list[int]] = {}
    for pair in links.tolist():
        first, second = (group_of.get(piece, [piece]) for piece in pair)
        members = first + second
        if first is second or found.scores[pair].min() < _WEAKEST_LINK * found.scores[members].max():
            continue
        if len(members) == 2 or not _contradict(first, second, found.boxes, frames):
            group_of.update(dict.fromkeys(members, members))
    return {id(members): members for members in group_of.values()}.values()


def _contradict(first: list[int], second: list[int], boxes: np.ndarray, frames: np.ndarray) -> bool:
    """Whether one tile tells a piece of each group apart, or two tiles see them apart on common ground."""
    a, b = np.array(list(itertools.product(first, second))).T
    if (frames[a] == frames[b]).all(axis=1).any():
        return True
    ground = _common_ground(frames[a], frames[b])
    visible = np.minimum(_intersection(boxes[a], ground), _intersection(boxes[b], ground))
    substantial = visible > 0.1 * np.minimum(boxes[a, 2:4].prod(axis=1), boxes[b, 2:4].prod(axis=1))
    return bool((substantial & (_intersection(boxes[a], boxes[b]) < _APART * visible)).any())


def _same_objects(
    boxes: np.ndarray, cut: np.ndarray, tile_of: np.ndarray, frames: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a cut box and another tile's box that agree where both tiles can see, and by what share."""
    firsts = np.searchsorted(tile_of, np.arange(len(frames) + 1))
    tiles = np.unique(tile_of[cut])
    places = frames[:, :2] / (frames[:, 2:] - frames[:, :2])  # The tiles are of one size.
    pairs = []
    for tile, near in zip(tiles, KDTree(places).query_ball_point(places[tiles], 1, p=np.inf), strict=True):
        pieces = firsts[tile] + np.flatnonzero(cut[firsts[tile] : firsts[tile + 1]])
        others = np.concatenate([np.arange(firsts[i], firsts[i + 1]) for i in near])
        overlaps = ops.box_iou_rotated(torch.from_numpy(boxes[pieces]), torch.from_numpy(boxes[others]))
        rows, columns = np.nonzero(overlaps.numpy())
        pairs.append(np.stack([pieces[rows], others[columns]]))

    piece, other = np.concatenate(pairs, axis=1)
    ground = _common_ground(frames[tile_of[piece]], frames[tile_of[other]])
    visible = np.maximum(_intersection(boxes[piece], ground), _intersection(boxes[other], ground))
    common = _intersection(boxes[piece], boxes[other])
    same = (tile_of[piece] != tile_of[other]) & (visible > 0) & (common > _SAME_OBJECT * visible)
    return piece[same], other[same], np.minimum(common[same] / visible[same], 1)


def _common_ground(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The box that each pair of tiles shares."""
    starts, ends = np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])
    return np.column_stack([(starts + ends) / 2, (ends - starts).clip(0), np.zeros(len(starts))])


def _intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    share = ops.box_iou_rotated(torch.from_numpy(first), torch.from_numpy(second), "iof", aligned=True)
    return share.numpy() * first[:, 2] * first[:, 3]
