"""How noisy a first frame is, at each level of the signal and at each scale."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxpde.models.invasion.smoothing import Places

_MEDIAN_SQUARE = 0.455  # of a standard normal value
_EDGE = 12.0  # variances: a larger square is taken for an edge in the signal
_DIM = 0.05  # of the contrast
_FEWEST, _MOST_BINS = 12, 4  # differences in a bin of levels, and such bins
_MOST_DIFFERENCES = 50_000  # of one frame
_BY_CHANCE = 6.0  # over √n, in the logarithm of a variance from n overlapping differences
_PLENTY = 2000  # differences, with which a frame needs no others
_FEWEST_FOR_SCALE = 50  # independent values
_SCALES_AMONG_CELLS, _MOST_AMONG_CELLS = 3, 1000.0  # beyond those, an inflation may be the signal's
_CLUTTER_SHARE, _CLUTTER_MARGIN = 0.995, 1.5


class NoiseLevel(NamedTuple):
    """The `variances` between neighbours at some `levels`.

    `inflations` say how much more each scale holds, as it does where optics or compression have blurred it.
    `floor` is the mean of any region that is known to be empty, and `clutter` how far that rises above it.
    """

    levels: np.ndarray
    variances: np.ndarray
    inflations: np.ndarray
    floor: float | None = None
    clutter: float = 0.0

    def variance_at(self, level: np.ndarray | float) -> np.ndarray:
        return np.interp(level, self.levels, self.variances)

    def as_white(self) -> "NoiseLevel":
        """White noise that is as strong at large scales."""
        return self._replace(
            variances=self.variances * self.inflations[-1], inflations=np.ones(self.inflations.size)
        )


def noise_level(
    places: Places, first: np.ndarray, later: Iterable[tuple[Places, np.ndarray]], empty: np.ndarray
) -> NoiseLevel:
    """A profile has few values, so the `later` frames help, as far as the `first` one agrees with them.

    `empty` marks any places that are known to have no cells.
    """
    samples = [_thinned(*places.roughness(first))]
    if samples[0][0].size < _PLENTY:
        samples += [_thinned(*own.roughness(values)) for own, values in later]
    differences, levels = map(np.concatenate, zip(*samples, strict=True))
    white = np.ones(places.widths.size)
    if not differences.size:
        return NoiseLevel(np.zeros(1), np.zeros(1), white)
    bins = _bins(levels)
    variances = np.array([_variance(differences[each]) for each in bins])
    # The levels in between may all lie on a sharp edge.
    variances = np.minimum(variances, 2 * variances[[0, -1]].max())
    noise = NoiseLevel(np.array([levels[each].mean() for each in bins]), variances, white)
    own, expected = samples[0][0], noise.variance_at(samples[0][1])
    is_noisy = expected > 0
    if is_noisy.sum() >= _FEWEST:
        ratio = _variance(own[is_noisy] / np.sqrt(expected[is_noisy]))
        if not np.exp(-_BY_CHANCE / is_noisy.sum() ** 0.5) < ratio < np.exp(_BY_CHANCE / is_noisy.sum() ** 0.5):
            noise = noise._replace(variances=ratio * noise.variances)
    noise = noise._replace(inflations=_inflations(places, first, noise, empty))
    if not empty.any():
        return noise
    floor = float(first[empty].mean())
    smooth = places.blurred(np.where(empty, first - floor, 0), places.widths[min(1, white.size - 1)])
    return noise._replace(
        floor=floor, clutter=_CLUTTER_MARGIN * max(np.quantile(smooth[empty], _CLUTTER_SHARE), 0)
    )


def _thinned(differences: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stride = 1 + differences.size // _MOST_DIFFERENCES
    return differences[::stride], levels[::stride]


def _bins(levels: np.ndarray) -> list[np.ndarray]:
    """The indices of the dimmest levels, and of equal shares of the rest."""
    order = np.argsort(levels, kind="stable")
    low, high = np.quantile(levels, [0.02, 0.98])
    dim = max(int(np.sum(levels <= low + _DIM * (high - low))), _FEWEST)
    count = min((levels.size - dim) // (2 * _FEWEST), _MOST_BINS)
    return [order[:dim], *np.array_split(order[dim:], count)] if count > 0 else [order]


def _variance(differences: np.ndarray) -> float:
    squares = differences**2
    variance = np.median(squares) / _MEDIAN_SQUARE
    for _ in range(3):
        variance = squares[squares <= _EDGE * variance].mean()
    return float(variance)


def _inflations(places: Places, first: np.ndarray, noise: NoiseLevel, empty: np.ndarray) -> np.ndarray:
    """Without a noisy `empty` region, a median at the fine scales sees the noise and not the fronts."""
    is_among_cells = empty.sum() < _FEWEST_FOR_SCALE * 4**first.ndim or not np.ptp(first[empty])
    region, most = (places.is_known, _MOST_AMONG_CELLS) if is_among_cells else (empty, np.inf)
    inflations, finer = np.ones(places.widths.size), first
    for scale in range(inflations.size)[: _SCALES_AMONG_CELLS if is_among_cells else None]:
        smooth = places.smoothed(first, scale)
        expected = noise.variance_at(smooth) * places.noise_shares(scale)[1]
        is_telling = region & (expected > 0)
        independent = is_telling.sum() / 2 ** (scale * first.ndim)
        if independent < _FEWEST_FOR_SCALE:
            break
        ratio = np.median((finer - smooth)[is_telling] ** 2 / expected[is_telling]) / _MEDIAN_SQUARE
        if ratio > np.exp(_BY_CHANCE / independent**0.5):
            inflations[scale:] = np.clip(ratio, inflations[scale], most)
        finer = smooth
    return inflations
