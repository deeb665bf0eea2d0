"""Brings pixels of any type to 8 bits, by one linear map for a whole scene."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

_DEPTHS = (8, 10, 12, 14, 16)  # the bits that sensors fill
_SAMPLES = 2**19
_TAIL = 0.005  # the share of values at each end that says nothing about the bulk
_FEW = 0.0002  # the share of values that can be put down to faulty pixels
_GRAINS = 16  # a range of so many typical differences between neighbours is little more than noise


@dataclass(frozen=True)
class Stretch:
    """The values that become 0 and 255."""

    black: float
    white: float

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        gain = 255 / (self.white - self.black)
        if pixels.dtype == np.uint16:
            pixels = np.maximum(pixels, np.uint16(self.black))
            return cv2.convertScaleAbs(pixels, alpha=gain, beta=-self.black * gain).reshape(pixels.shape)
        # `fmax` turns NaN into black.
        levels = np.fmin(np.fmax(pixels, self.black, dtype=np.float64), self.white)
        levels -= self.black
        levels *= gain
        return np.rint(levels, out=levels).astype(np.uint8)

    @classmethod
    def fit(cls, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Stretch":
        """Choose the map for a scene, given in H×W×C pieces, each with the mask of its valid values."""
        values, differences, least, greatest = _survey(pieces)
        if not len(values):
            return cls(0, 255)
        spread = _Spread.of(values, differences, least, greatest)
        first, last = spread.whole

        # Absolute brightness stays if it fills most of the range, or if it loses no level.
        whites = [1] * bool(spread.step % 1 or last % 1) + [2**bits - 1 for bits in _DEPTHS]
        white = next((white for white in whites if last <= white), None)
        if white is not None and first >= 0:
            full = last - first >= white * 2 / 3 and last >= white * 3 / 4
            lit = spread.median >= white / 5 or spread.bulk[1] >= white / 2
            lossless = last - first >= white / 8 and spread.step >= 0.99 * white / 255
            if (full and lit) or lossless or first == last:
                return cls(0, white)
        if first == last:
            return cls(0, 255)
        # The tails hold a sparse scene's objects, but also the glints that darken a satellite scene.
        centred = 1 / 5 <= (spread.median - first) / (last - first) <= 4 / 5
        return (
            cls(first, last)
            if centred or np.ptp(spread.bulk) >= (last - first) * 3 / 4
            else cls(*spread.bulk)
        )


@dataclass(frozen=True)
class _Spread:
    """Where a scene's values lie."""

    median: float
    bulk: tuple[float, float]  # nearly all of them
    whole: tuple[float, float]  # all but those of faulty pixels and of a fill
    step: float  # the least difference between two

    @classmethod
    def of(cls, values: np.ndarray, differences: np.ndarray, least: float, greatest: float) -> "_Spread":
        levels = np.unique(np.append(values, (least, greatest)))
        step = np.diff(levels).min() if len(levels) > 1 else 0
        # A border or a cloud can be most of a scene, and is an extreme value even if no tag says so.
        inner = (values > least) & (values < greatest)
        if not inner.any():
            return cls(least, (least, greatest), (least, greatest), step)
        values, differences = values[inner], differences[inner]
        low, median, high = np.quantile(values, (_TAIL, 0.5, 1 - _TAIL), method="nearest")

        # Unlike a faulty pixel, a pixel of a rare object has a neighbour like it.
        beyond = np.maximum(low - values, values - high)
        objects = values[(beyond > (high - low) / 4) & (differences < beyond / 2)]
        if len(objects) and high - low < _GRAINS * np.median(differences):  # as on open water
            darker, brighter = np.quantile(objects, (0.1, 0.9), method="nearest")
            low, high = min(low, darker), max(high, brighter)

        # Nothing is gained by cutting values off while all the steps of the data fit into 8 bits.
        reach = max((high - low) / 4, 255 * step - (high - low))
        low, high = levels[(levels >= low - reach) & (levels <= high + reach)][[0, -1]]
        # The tails go on over the objects, and then up to the first wide gap.
        gaps = np.flatnonzero(np.diff(levels) > reach)
        starts, ends = levels[np.append(0, gaps + 1)], levels[np.append(gaps, -1)]
        first, last = (
            starts[starts <= objects.min(initial=low)][-1],
            ends[ends >= objects.max(initial=high)][0],
        )
        if np.mean((values < first) | (values > last)) > _FEW:  # They thin out, and have no clear end.
            first, last = low, high
        return cls(median, (float(low), float(high)), (float(first), float(last)), step)


def _survey(pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, float, float]:
    """Return a sample of the valid values, their distances to the next pixel, and the exact extremes."""
    rng = np.random.default_rng(0)
    sample, share, least, greatest = np.empty((2, 0)), 1.0, np.inf, -np.inf
    for pixels, valid in pieces:
        values = pixels[valid]
        if not len(values):
            continue
        least, greatest = min(least, float(values.min())), max(greatest, float(values.max()))
        while sample.shape[1] + len(values) * share > _SAMPLES:
            sample, share = sample[:, rng.random(sample.shape[1]) < 0.5], share / 2
        picks = (
            rng.integers(len(values), size=round(len(values) * share)) if share < 1 else range(len(values))
        )
        places = np.asarray(picks, np.intp)
        picked = values[places].astype(np.float64)
        beside = values.take(places + pixels.shape[2], mode="wrap")
        sample = np.hstack([sample, [picked, np.abs(beside - picked)]])
    return sample[0], sample[1], least, greatest
