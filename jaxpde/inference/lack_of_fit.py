"""A test of one experiment for lack of fit: does a slightly richer model fit better than noise can explain?

The richer model lets the prediction and each parameter vary smoothly with position, time and predicted level.
It is linearised, so fitting it is a regression on the experiment's cells. Noise is what it leaves, and may be
shared within a small part of the data. So chance is measured on the sums over such parts, as in a sandwich.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxpde.inference.cells import Cells
from jaxpde.inference.spectrum import Spectrum

_ADDED_TERMS = (1, 2, 4, 8, 16)  # the sizes of the richer models
_PARTS_PER_TERM = 3  # more terms would follow shared noise, and leave too little of it to measure
_SLABS, _TILES = 14, 7  # the parts of a curve, and those along each side of an image
_FEWEST_SLABS = 6
_MOST_VARIED = 5  # directions of the parameters that vary in the richer model
_NEGLIGIBLE = 1e-8  # of a sum of squares: single precision leaves no more


class LackOfFit(NamedTuple):
    """Sums of squares are weighted by the cells' bends, so each is twice a loss.

    - `chance`: that noise alone lets a richer model gain so much.
    - `excess`: the sum of squares that it gains beyond that of noise.
    - `signal`: that of the prediction about its mean.
    - `correction`: what it adds to each cell's prediction.
    - `step`: how the parameters move if the experiment is fitted alone, and `step_squares` what that gains.
    - `inflation`: how many values count as one in what the richest model leaves.
    """

    chance: float
    excess: float
    signal: float
    correction: np.ndarray
    step: np.ndarray
    step_squares: float
    inflation: float


class _Noise(NamedTuple):
    """The mean variance of the added terms, its degrees of freedom, and how many terms it is spread over."""

    variance: float
    degrees: float
    terms: float


def lack_of_fit(cells: Cells) -> LackOfFit | None:
    """`None` if the values are too few to leave a richer model anything to miss."""
    from scipy.special import fdtrc

    whitener = _whitener(cells.rows, cells.bends)
    model = cells.rows @ whitener
    added, partitions = _added_terms(cells, model), _partitions(cells)
    spare = np.count_nonzero(cells.bends) - model.shape[1]
    parts = max(len(np.unique(each)) for each in partitions)
    most = min(added.shape[1], spare // 2, max(parts // _PARTS_PER_TERM, 1))
    if most < 1:
        return None
    tests = []
    for size in sorted({min(size, most) for size in _ADDED_TERMS}):
        terms, richer = added[:, :size], np.column_stack([model, added[:, :size]])
        left = cells.slopes - cells.bends * (richer @ (cells.slopes @ richer))
        noise = max(_noise(terms, richer, cells.bends, left, each) for each in partitions)
        gain = float(np.sum((cells.slopes @ terms) ** 2))
        ratio = gain / max(size * noise.variance, np.finfo(float).tiny)
        tests.append((float(fdtrc(noise.terms, noise.degrees, ratio)), gain - size * noise.variance))
    chances, excesses = zip(*tests, strict=True)
    own = cells.slopes @ model
    mean = np.average(cells.levels, weights=cells.bends)
    return LackOfFit(
        chance=min(min(chances) * len(tests), 1.0),
        excess=max(*excesses, 0.0),
        signal=float(cells.bends @ (cells.levels - mean) ** 2),
        correction=-terms @ (cells.slopes @ terms),
        step=-whitener @ own,
        step_squares=float(own @ own),
        inflation=1.0,
    )


def _whitener(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What makes the columns orthonormal under the weights. The direction that most of them share is first."""
    return Spectrum.of((columns.T * weights) @ columns).whitener[:, ::-1]


def _added_terms(cells: Cells, model: np.ndarray) -> np.ndarray:
    """Orthonormal smooth changes of the prediction that the model cannot make, the most typical first."""
    weights = cells.bends
    places = [_centred(each) for each in (*(axis.ranks for axis in (cells.axes if len(cells.axes)==1 else cells.axes[:-2])), cells.levels)]
    shapes = np.column_stack([np.ones_like(weights), model[:, :_MOST_VARIED]])
    candidates = np.column_stack(
        [
            *(shapes * place[:, None] ** power for place in places for power in (1, 2)),
            *(shapes[:, first:] * shapes[:, first, None] for first in range(shapes.shape[1])),
            *(place**power for place in places for power in (3, 4)),
        ]
    )
    whole = weights @ candidates**2
    candidates -= model @ ((model.T * weights) @ candidates)
    sizes = weights @ candidates**2
    is_new = sizes > _NEGLIGIBLE * whole
    candidates = candidates[:, is_new] / np.sqrt(sizes[is_new])
    values, vectors = np.linalg.eigh((candidates.T * weights) @ candidates)
    kept = np.flatnonzero(values > math.sqrt(_NEGLIGIBLE))[::-1][: max(_ADDED_TERMS)]
    return candidates @ (vectors[:, kept] / np.sqrt(values[kept]))


def _centred(values: np.ndarray) -> np.ndarray:
    """From −1 to 1."""
    return (2 * values - values.min() - values.max()) / (np.ptp(values) or 1)


def _partitions(cells: Cells) -> list[np.ndarray]:
    """Ways to cut the data into parts, within which values may share their noise. Each has the cells' parts.

    Tiles run through all frames, and so hold a fixed texture. Slabs hold the flicker of a frame or a row.
    """
    slabs = [axis.pieces(_SLABS) for axis in cells.axes]
    partitions = [each for each in slabs if each.max() + 1 >= _FEWEST_SLABS]
    if len(cells.axes) > 1:
        rows, columns = (axis.pieces(_TILES) for axis in cells.axes[-2:])
        if len(np.unique(tiles := rows * _TILES + columns)) >= _FEWEST_SLABS:
            partitions.append(tiles)
    return partitions or [np.arange(cells.slopes.size) % _SLABS]


def _noise(
    terms: np.ndarray, richer: np.ndarray, bends: np.ndarray, left: np.ndarray, parts: np.ndarray
) -> _Noise:
    """From the slopes that the `richer` model has `left`. Its last columns are the added `terms`.

    The fit's own share is put back, and the degrees of freedom are Satterthwaite's, as by Bell and McCaffrey.
    """
    size = terms.shape[1]
    members = np.split(np.argsort(parts, kind="stable"), np.cumsum(np.bincount(parts))[:-1])
    sums = np.array([left[each] @ terms[each] for each in members])
    overlaps = np.array([(richer[each].T * bends[each]) @ terms[each] for each in members])
    own, absorbed = overlaps[:, -size:], overlaps.transpose(0, 2, 1) @ overlaps
    across = np.einsum("pik,pjk->ij", overlaps, overlaps)
    expected = max(size - np.trace(across), _NEGLIGIBLE)
    spread = max(np.sum(own**2) - 2 * np.sum(own * absorbed) + np.sum(across**2), _NEGLIGIBLE**2)
    covariance = sums.T @ sums
    shares = covariance / max(np.trace(covariance), np.finfo(float).tiny)
    return _Noise(np.trace(covariance) / expected, max(expected**2 / spread, 1), 1 / max(np.sum(shares**2), 1 / size))
