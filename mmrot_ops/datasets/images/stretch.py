"""Brings pixels of any type to 8 bits, by a linear map that holds for a whole scene."""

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


def fit_stretches(pieces: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> list[Stretch]:
    """Choose one map for a scene, or one for each band.

    Args:
        pieces: H×W×C pixels, each with the mask of their valid values unless all are valid.
    """
    (values, differences, bands), extremes = _survey(pieces)
    if not len(values):
        return [Stretch(0, 255)]
    spread = _Spread.of(values, differences, extremes[np.isfinite(extremes)])
    if (stretch := spread.absolute()) is not None:
        return [stretch]
    if len(np.unique(bands)) == 3:
        each = [_Spread.of(values[bands == i], differences[bands == i], extremes[i]) for i in range(3)]
        firsts, lasts = zip(*(band.whole for band in each), strict=True)
        # Shadows and roofs span every band of a colour picture. Haze gives each band a black of its own.
        span, shared = max(lasts) - min(firsts), min(lasts) - max(firsts)
        apart = shared < span / 2 and np.ptp(firsts) > span / 8
        if apart and all(band.has_contrast for band in each):
            return [band.relative() for band in each]
    return [spread.relative()]


@dataclass(frozen=True)
class _Spread:
    """Where a scene's values lie."""

    median: float
    bulk: tuple[float, float]  # nearly all of them
    whole: tuple[float, float]  # all but those of faulty pixels and of a fill
    step: float  # the least difference between two
    has_contrast: bool = False  # whether the bulk is more than noise

    @classmethod
    def of(cls, values: np.ndarray, differences: np.ndarray, extremes: np.ndarray) -> "_Spread":
        levels = np.unique(np.append(values, extremes))
        least, greatest = float(levels[0]), float(levels[-1])
        step = np.diff(levels).min() if len(levels) > 1 else 0
        # A border or a cloud can be most of a scene, even if no tag says so.
        inner = (values > least) & (values < greatest) & ~np.isin(values, _fills(levels, values))
        if not inner.any():
            return cls(least, (least, greatest), (least, greatest), step)
        values, differences = values[inner], differences[inner]
        low, median, high = np.quantile(values, (_TAIL, 0.5, 1 - _TAIL), method="nearest")

        # Unlike a faulty pixel, a pixel of a rare object has a neighbour like it.
        beyond = np.maximum(low - values, values - high)
        objects = values[(beyond > (high - low) / 4) & (differences < beyond / 2)]
        has_contrast = bool(high - low > _GRAINS * np.median(differences))
        if len(objects) and not has_contrast:  # as on open water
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
        return cls(median, (float(low), float(high)), (float(first), float(last)), step, has_contrast)

    def absolute(self) -> Stretch | None:
        """Absolute brightness stays if it fills most of the range, or if it loses no level."""
        first, last = self.whole
        whites = [1] * bool(self.step % 1 or last % 1) + [2**bits - 1 for bits in _DEPTHS]
        white = next((white for white in whites if last <= white), None)
        if white is None or first < 0:
            return Stretch(0, 255) if first == last else None
        full = last - first >= white * 2 / 3 and last >= white * 3 / 4
        lit = self.median >= white / 5 or self.bulk[1] >= white / 2
        lossless = last - first >= white / 8 and self.step >= 0.99 * white / 255
        return Stretch(0, white) if (full and lit) or lossless or first == last else None

    def relative(self) -> Stretch:
        """The tails hold a sparse scene's objects, but also the glints that darken a satellite scene."""
        first, last = self.whole
        centred = 1 / 5 <= (self.median - first) / (last - first) <= 4 / 5
        return Stretch(*(self.whole if centred or np.ptp(self.bulk) >= (last - first) * 3 / 4 else self.bulk))


def _fills(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values that are common, and far from any other."""
    found, counts = np.unique(values, return_counts=True)
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
    lone = levels[np.minimum(gaps[:-1], gaps[1:]) > _GRAINS * np.median(gaps)]
    return np.intersect1d(found[counts > _TAIL * len(values)], lone)


def _survey(pieces: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of the valid values, and each band's exact least and greatest.

    The sample's rows are the values, their distances to the next pixel, and their bands.
    """
    rng = np.random.default_rng(0)
    sample, share, extremes = np.empty((3, 0)), 1.0, np.tile([np.inf, -np.inf], (3, 1))
    for pixels, valid in pieces:
        for band in range(pixels.shape[2]):
            values = pixels[..., band].ravel() if valid is None else pixels[..., band][valid[..., band]]
            if not len(values):
                continue
            extremes[band] = min(extremes[band, 0], values.min()), max(extremes[band, 1], values.max())
            while sample.shape[1] + len(values) * share > _SAMPLES:
                sample, share = sample[:, rng.random(sample.shape[1]) < 0.5], share / 2
            count = round(len(values) * share)
            places = rng.integers(len(values), size=count) if share < 1 else np.arange(count)
            picked = values[places].astype(np.float64)
            differences = np.abs(values.take(places + 1, mode="wrap") - picked)
            sample = np.hstack([sample, [picked, differences, np.full(count, band)]])
    return sample, extremes
