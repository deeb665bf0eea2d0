"""Rotated boxes in exact rational arithmetic, and the kinds of pairs that break floating-point geometry."""

import math
import random
from fractions import Fraction

import torch


def _corners(box):
    x, y, w, h = map(Fraction, box[:4])
    cos, sin = Fraction(math.cos(box[4])), Fraction(math.sin(box[4]))
    halves = [(-w / 2, -h / 2), (w / 2, -h / 2), (w / 2, h / 2), (-w / 2, h / 2)]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in halves]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _turn(a, b, p):
    return (b[0] - a[0]) * (p[1] - a[1]) - (b[1] - a[1]) * (p[0] - a[0])


def _area(polygon):
    return sum(_turn(polygon[0], p, q) for p, q in _edges(polygon)) / 2 if polygon else 0


def _intersection(polygon, window):
    for a, b in _edges(window):
        kept = []
        for (p, side), (q, next_side) in _edges([(p, _turn(a, b, p)) for p in polygon]):
            if side >= 0:
                kept.append(p)
            if side * next_side < 0:
                share = side / (side - next_side)
                kept.append((p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1])))
        polygon = kept
    return polygon


def _hull(points):
    outline = []
    for ordered in (sorted(points), sorted(points, reverse=True)):
        chain = []
        for point in ordered:
            while len(chain) > 1 and _turn(chain[-2], chain[-1], point) <= 0:
                chain.pop()
            chain.append(point)
        outline += chain[:-1]
    return outline


def exact_overlaps(a, b):
    """IoU, IoF and GIoU of two boxes, each given as five floats."""
    first, second = _corners(a), _corners(b)
    shared = _area(_intersection(first, second)) if min(*a[2:4], *b[2:4]) > 0 else 0
    union, hull = _area(first) + _area(second) - shared, _area(_hull(first + second))
    iou = shared / union if shared else 0
    return dict(
        iou=float(iou),
        iof=float(shared / _area(first)) if shared else 0.0,
        giou=float(iou - (hull - union) / hull) if hull else 0.0,
    )


def _changed(box, u=0.0, v=0.0, wider=1.0, taller=1.0, turn=0.0):
    """Moved by (u, v) of its own sides, then resized and turned."""
    x, y, w, h, angle = box
    cos, sin = math.cos(angle), math.sin(angle)
    return [x + u * w * cos - v * h * sin, y + u * w * sin + v * h * cos, w * wider, h * taller, angle + turn]


def _log_uniform(rng, low, high):
    return low * (high / low) ** rng.random()


def _box(rng, reach=1000.0, low=4.0, high=300.0):
    sides = [_log_uniform(rng, low, high) for _ in range(2)]
    return [rng.uniform(-reach, reach), rng.uniform(-reach, reach), *sides, rng.uniform(-4, 4)]


def _nearby(rng, box, turn=1.0):
    moves = [rng.uniform(-0.7, 0.7), rng.uniform(-0.7, 0.7), rng.uniform(0.5, 2), rng.uniform(0.5, 2)]
    return box, _changed(box, *moves, rng.uniform(-turn, turn))


def _one_ulp_apart(rng, box):
    values = torch.tensor(box)
    return box, values.nextafter(values + torch.tensor(rng.choices([-1, 0, 1], k=5))).tolist()


def _nested(rng, box):
    share = rng.uniform(0.05, 0.95)
    return box, _changed(box, u=(1 - share) / 2, wider=share, taller=rng.choice([1, share]))


def _thin(rng, box):
    aspect = _log_uniform(rng, 10, 1e5)
    return _nearby(rng, [*box[:3], box[2] / aspect, box[4]], turn=rng.choice([3 / aspect, 1]))


def _speck_on_an_edge(rng, box):
    x, y, *_ = _changed(box, u=0.5, v=rng.uniform(-0.5, 0.5))
    return [x, y, *_box(rng, low=1e-3, high=10.0)[2:]], box


def _on_the_pixel_grid(rng):
    return [*(rng.randint(1, 8) for _ in range(4)), rng.randint(-2, 2) * math.pi / 2]


KINDS = {
    "ordinary": _nearby,
    "identical": lambda rng, box: (box, box),
    "one ulp apart": _one_ulp_apart,
    "sides swapped": lambda rng, box: (box, [*box[:2], box[3], box[2], box[4] + math.pi / 2]),
    "half turn": lambda rng, box: (box, _changed(box, turn=math.pi)),
    "slid along an edge": lambda rng, box: (box, _changed(box, u=rng.uniform(-1.2, 1.2))),
    "touching": lambda rng, box: (box, _changed(box, u=rng.choice([0, 1, rng.random()]), v=1)),
    "nested with a shared edge": _nested,
    "nearly parallel": lambda rng, box: (box, _changed(box, turn=_log_uniform(rng, 1e-7, 1e-2))),
    "thin": _thin,
    "tiny": lambda rng, box: _nearby(rng, _box(rng, rng.choice([1, 100]), 5e-4, 2e-3)),
    "speck on an edge": _speck_on_an_edge,
    "far from the origin": lambda rng, box: _nearby(rng, _box(rng, reach=3e4)),
    "area beyond float32": lambda rng, box: _nearby(rng, _box(rng, 1e30, 1e29, 1e30)),
    "area below float32": lambda rng, box: _nearby(rng, _box(rng, 1e-30, 1e-30, 1e-29)),
    "whole pixels": lambda rng, box: (_on_the_pixel_grid(rng), _on_the_pixel_grid(rng)),
    "a zero side": lambda rng, box: (box, _changed(box, taller=0, turn=rng.choice([0, 1]))),
}


def hard_pairs(kind, count, seed=0):
    """Two (count, 5) float32 tensors. Either box of a kind may come first."""
    rng = random.Random(seed)
    pairs = [rng.sample(KINDS[kind](rng, _box(rng)), 2) for _ in range(count)]
    return torch.tensor(pairs, dtype=torch.float32).unbind(1)
