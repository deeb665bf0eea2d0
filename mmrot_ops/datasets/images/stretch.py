"""Brings pixels of any type to 8 bits, by one linear map for a whole scene."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

_DEPTHS = (8, 10, 12, 14, 16)  # the bits that sensors fill
_SAMPLES = 2**19
_TAIL = 0.005  # the share of values at each end that says nothing about the bulk
_FEW = 0.0002  # the share of values that can be put down to faulty pixels
_GREATEST_GRAIN = 8  # grey levels between neighbouring pixels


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
        levels = np.unique(np.append(values, (least, greatest)))
        step = np.diff(levels).min() if len(levels) > 1 else 0
        # A border or a cloud can be most of a scene, and is an extreme value even if no tag says so.
        inner = (values > least) & (values < greatest)
        values, differences = values[inner], differences[inner]
        bulk, reach = _bulk(values, differences, step) if len(values) else (levels[[0, -1]], 0)
        low, high = levels[(levels >= bulk[0] - reach) & (levels <= bulk[1] + reach)][[0, -1]].tolist()
        first, last = _without_strays(levels, low, high, reach)
        strays = np.count_nonzero((values < first) | (values > last))

        # Absolute brightness stays if it fills most of the range and is not dark, or if it loses no level.
        whites = [1] * bool(step % 1 or last % 1) + [2**bits - 1 for bits in _DEPTHS]
        white = next((white for white in whites if last <= white), None)
        if white is not None and first >= 0:
            full = last - first >= white * 2 / 3 and last >= white * 3 / 4 and high >= white / 2
            lossless = last - first >= white / 8 and step >= 0.99 * white / 255
            if full or lossless or first == last:
                return cls(0, white)
        if first == last:
            return cls(0, 255)
        # The tails hold the warm objects of a thermal frame, but also a satellite scene's glints.
        short_tails = high - low >= (last - first) / 2 and strays <= _FEW * len(values)
        return cls(first, last) if short_tails else cls(low, high)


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


def _bulk(values: np.ndarray, differences: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    """Return the range that holds nearly all values, and how far beyond it a value still belongs to it."""
    bulk = np.quantile(values, (_TAIL, 1 - _TAIL), method="nearest")
    # On open water the bulk is only noise, and the rare values are the objects. So cut none off in order to
    # magnify the grain, or to spread one step of the data over several grey levels.
    least_span = 255 * max(step, np.median(differences) / _GREATEST_GRAIN)
    return bulk, max(np.ptp(bulk) / 4, least_span - np.ptp(bulk))


def _without_strays(levels: np.ndarray, low: float, high: float, gap: float) -> tuple[float, float]:
    """Widen a range over the sorted `levels`, at each end up to the first gap that is longer than `gap`."""
    breaks = np.flatnonzero(np.diff(levels) > gap)
    starts, ends = levels[np.append(0, breaks + 1)], levels[np.append(breaks, -1)]
    return float(starts[starts <= low][-1]), float(ends[ends >= high][0])
