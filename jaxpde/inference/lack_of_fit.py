"""A test of one experiment for lack of fit: do its parts give different values for an answer?

A slightly richer model lets the answer vary smoothly with position, time and predicted level. It is
linearised, so fitting it is a regression on the experiment's cells. What it leaves is noise, which values may
share within a small part of the data. So chance is measured on the sums over such parts, as in a sandwich.

Sums of squares are weighted by the cells' bends, so each is a deviance.
"""

from typing import NamedTuple

import numpy as np

from jaxpde.inference.cells import Cells, boxes, pieces
from jaxpde.inference.spectrum import Spectrum

_STRETCHES, _TILES = 14, 25  # the parts of a curve, and of an image
_SHORT_STRETCHES = 40
_BOXES = 100  # between which the patterns of an image or of frames are measured
_FEWEST_PARTS = 6
_PARTS_PER_TERM = 3  # more terms would follow shared noise, and leave too little of it to measure
_MOST_LEVERAGE = 0.8  # a cell's residual shows next to nothing of its noise beyond that
_FEWEST_SPARE = 3  # values beyond the parameters
# Misfit is gross if large patterns hold this much of the residuals' sum of squares, and of the signal's.
_OF_RESIDUALS, _OF_SIGNAL = 0.3, 0.25
_NEGLIGIBLE = 1e-6  # of a sum of squares
_TINY = 1e-300


class Test(NamedTuple):
    """A richer model gains `excess` more than noise would let it, and noise gives so much by this `chance`."""

    chance: float
    excess: float


class _Noise(NamedTuple):
    """The mean variance of some terms, its degrees of freedom, and over how many terms it is spread."""

    variance: float
    degrees: float
    terms: float


class OwnFit:
    """An experiment fitted alone, to first order. How it differs from other experiments is then no misfit.

    `step` is how its parameters move, `gain` what that gains, and `slopes` what is left of the cells' slopes.
    """

    def __init__(self, cells: Cells):
        whitener = Spectrum.of((cells.rows.T * cells.bends) @ cells.rows).whitener
        self.cells, self._model = cells, cells.rows @ whitener
        own = cells.slopes @ self._model
        self.step, self.gain = -whitener @ own, float(own @ own)
        self.slopes = cells.slopes - cells.bends * (self._model @ own)
        self._spare = np.count_nonzero(cells.bends) - own.size
        self._parts = _members(_parts_of(cells.ranks))
        self._order = np.argsort(cells.ranks[0], kind="stable") if len(cells.ranks) == 1 else None
        # A whole frame may flicker, or a whole row.
        slabs = [_members(pieces(each, _STRETCHES)) for each in cells.ranks] if len(cells.ranks) > 1 else []
        self._slabs = [each for each in slabs if len(each) >= _FEWEST_PARTS]

    @property
    def can_be_tested(self) -> bool:
        return self._spare >= _FEWEST_SPARE

    def signal(self) -> float:
        """The sum of squares of the prediction about its mean."""
        levels, bends = self.cells.levels, self.cells.bends
        return float(bends @ (levels - np.average(levels, weights=bends)) ** 2)

    def residuals(self) -> float:
        """Their sum of squares."""
        return float(self.cells.n_values * self.cells.squares.sum() / self.cells.bends.sum())

    def pattern(self) -> float:
        """The residuals' sum of squares between large boxes, less twice what independent values would give."""
        labels = boxes(self.cells.ranks, _STRETCHES if len(self.cells.ranks) == 1 else _BOXES)
        slopes, bends, squares = (
            np.bincount(labels, each) for each in (self.slopes, self.cells.bends, self.cells.squares)
        )
        return float(np.sum((slopes**2 - 2 * squares)[bends > 0] / bends[bends > 0]))

    def test(self, influence: np.ndarray) -> Test:
        """For the answer that moves by `influence` times the cells' slopes."""
        most = min(self._spare // 2, max(len(self._parts) // _PARTS_PER_TERM, 1))
        groups = [self._new_terms(each)[:, :most] for each in _variations(self.cells, influence)]
        tests = [self._test(terms) for terms in groups if terms.size]
        if not tests:
            return Test(1.0, 0.0)
        chance, excess = min(tests)
        return Test(min(chance * len(tests), 1.0), excess)

    def _new_terms(self, changes: np.ndarray) -> np.ndarray:
        """Orthonormal terms for the part of the changes that the model cannot make, the most typical first."""
        bends = self.cells.bends
        new = changes - self._model @ (self._model.T @ (changes * bends[:, None]))
        sizes = bends @ new**2
        is_new = sizes > _NEGLIGIBLE * (bends @ changes**2)
        new = new[:, is_new] / np.sqrt(sizes[is_new])
        values, vectors = np.linalg.eigh((new.T * bends) @ new)
        kept = np.flatnonzero(values > _NEGLIGIBLE)[::-1]
        return new @ (vectors[:, kept] / np.sqrt(values[kept]))

    def _test(self, terms: np.ndarray) -> Test:
        from scipy.special import fdtrc

        bends, found = self.cells.bends, self.slopes @ terms
        left, richer = self.slopes - bends * (terms @ found), np.column_stack([self._model, terms])
        parts = self._shorter_parts(left) or self._parts
        noise = max(
            [
                _noise(terms, richer, bends, left, parts),
                *(_noise(terms, richer, bends, _flicker(left, bends, each), each) for each in self._slabs),
            ]
        )
        # A chance shortfall in the parts must not promise more than independent cells would.
        leverages = np.minimum(bends * np.sum(richer**2, axis=1), _MOST_LEVERAGE)
        singly = (left / (1 - leverages)) ** 2 @ np.sum(terms**2, axis=1)
        gain, by_noise = float(found @ found), max(found.size * noise.variance, singly)
        return Test(float(fdtrc(noise.terms, noise.degrees, gain / max(by_noise, _TINY))), gain - by_noise)

    def _shorter_parts(self, left: np.ndarray) -> list[np.ndarray]:
        """More parts measure the noise better. A curve may have them if neighbours are plainly independent."""
        if self._order is None or left.size < _SHORT_STRETCHES:
            return []
        ordered = left[self._order]
        products = ordered[1:] * ordered[:-1]
        is_independent = products.sum() < np.linalg.norm(products)
        return np.array_split(self._order, _SHORT_STRETCHES) if is_independent else []


def is_gross(fits: list[OwnFit]) -> bool:
    """Whether the model misses patterns nearly as large as those that it explains, whatever their form."""
    tested = [fit for fit in fits if fit.can_be_tested]
    residuals = sum(fit.residuals() for fit in tested)
    signal = sum(fit.signal() for fit in tested)
    return sum(fit.pattern() for fit in tested) > max(_OF_RESIDUALS * residuals, _OF_SIGNAL * signal)


def _variations(cells: Cells, influence: np.ndarray) -> list[np.ndarray]:
    """Groups of changes of the prediction, in which the answer varies along the axes and with the signal.

    Frames have several groups, lest a change in time be lost among the many in space.
    """

    def varied(*ways: np.ndarray) -> np.ndarray:
        return influence[:, None] * np.column_stack(ways)

    information = cells.bends * influence**2
    places = [_quantiles(each, information) for each in cells.ranks]
    by_signal = [_quantiles(each, information) for each in (cells.levels, influence)]
    in_space = [each**power for each in places[-2:] for power in (1, 2)]
    # An even ramp also reaches the far end, which holds little information.
    ramp = _quantiles(cells.ranks[0], np.ones(influence.size))
    if len(places) == 1:
        return [varied(*in_space, ramp, ramp**2, *by_signal)]
    if len(places) == 2:
        return [varied(*in_space, *by_signal)]
    # A part of the pattern may stay as it is, as molecules do that are bound.
    pixel = np.unique(boxes(cells.ranks[-2:], influence.size**2), return_inverse=True)[1]
    lasting = (np.bincount(pixel, influence) / np.bincount(pixel))[pixel]
    in_time = varied(*places[:-2], ramp, *by_signal)
    return [in_time, varied(*in_space), np.column_stack([lasting, lasting * ramp])]


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each value's place among the others, from −1 to 1."""
    index = np.unique(values, return_inverse=True)[1]
    shares = np.bincount(index, weights) / max(weights.sum(), _TINY)
    return (2 * np.cumsum(shares) - shares - 1)[index]


def _parts_of(ranks: list[np.ndarray]) -> np.ndarray:
    """Each cell's part. Tiles run through all frames, so that they hold any fixed texture."""
    if sum(np.ptp(each) > 0 for each in ranks[-2:]) == 2:
        tiles = boxes(ranks[-2:], _TILES)
        if len(np.unique(tiles)) >= _FEWEST_PARTS:
            return tiles
    longest = max(ranks, key=np.ptp)
    return pieces(np.argsort(np.argsort(longest, kind="stable")), _STRETCHES)


def _members(labels: np.ndarray) -> list[np.ndarray]:
    groups = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [each for each in groups if each.size]


def _flicker(slopes: np.ndarray, bends: np.ndarray, slabs: list[np.ndarray]) -> np.ndarray:
    """The part of the slopes that comes from one offset in each slab."""
    flicker = np.zeros_like(slopes)
    for slab in slabs:
        flicker[slab] = bends[slab] * slopes[slab].sum() / max(bends[slab].sum(), _TINY)
    return flicker


def _noise(
    terms: np.ndarray, richer: np.ndarray, bends: np.ndarray, left: np.ndarray, parts: list[np.ndarray]
) -> _Noise:
    """From the slopes that the `richer` model has `left`. Its last columns are the added `terms`.

    What the fit has absorbed is put back, and the degrees of freedom are Satterthwaite's.
    """
    size, weighted = terms.shape[1], terms * bends[:, None]
    sums = np.array([left[part] @ terms[part] for part in parts])
    overlaps = np.array([richer[part].T @ weighted[part] for part in parts])
    own, absorbed = overlaps[:, -size:], overlaps.transpose(0, 2, 1) @ overlaps
    across = np.tensordot(overlaps, overlaps, ((0, 2), (0, 2)))
    expected = max(size - np.trace(across), _NEGLIGIBLE)
    spread = max(np.sum(own**2) - 2 * np.sum(own * absorbed) + np.sum(across**2), _NEGLIGIBLE**2)
    covariance = sums.T @ sums
    shares = covariance / max(np.trace(covariance), _TINY)
    return _Noise(
        np.trace(covariance) / expected, max(expected**2 / spread, 1), 1 / max(np.sum(shares**2), 1 / size)
    )
