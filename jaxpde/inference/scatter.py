"""The variance that shared parameters owe to differences between experiments, beyond their noise.

Specimens differ, so a shared parameter is the typical value of a population, of which the experiments are a
small sample. The jackknife over experiments measures its whole variance. What that exceeds its expectation
under noise alone is the scatter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxpde.inference.spectrum import Spectrum, at_least

_SIGNIFICANCE = 0.05
# Where one experiment holds nearly all the information, leaving it out would measure only the others' noise.
_LEAST_LEFT = 0.1
_NEGLIGIBLE = 1e-6  # of a variance


class Contribution(NamedTuple):
    """An experiment's gradient, curvature, and the covariance that noise gives its gradient.

    They are in units of log-likelihood, and in the entries `place` of the search vector.
    """

    place: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    covariance: np.ndarray


class Scatter(NamedTuple):
    """`covariance` adds to that of the gradient, in the entries `place` of the search vector.

    `by_noise` has what each experiment's noise is expected to add to the jackknife, and `degrees` are the
    degrees of freedom over all directions.
    """

    place: np.ndarray
    covariance: np.ndarray
    by_noise: np.ndarray
    degrees: float

    def degrees_along(self, influence: np.ndarray) -> float:
        """Those of a quantity that moves by `influence` times the gradient."""
        own = influence[self.place]
        return _degrees(self.by_noise @ own @ own)


def scatter_between(contributions: Sequence[Contribution], is_noise: np.ndarray) -> Scatter | None:
    """`None` if the experiments share none of the model's parameters, or agree on them within their noise."""
    users = np.bincount(np.concatenate([each.place for each in contributions]), minlength=is_noise.size)
    is_shared = (users > 1) & ~is_noise
    if not is_shared.any():
        return None
    reduced = [_on_shared(each, is_shared, is_noise) for each in contributions if is_shared[each.place].any()]
    gradients, curvatures, covariances, diagonals = map(np.array, zip(*reduced, strict=True))
    total = Spectrum.of(curvatures.sum(axis=0), diagonals.sum(axis=0))
    jackknife, by_noise = _jackknife(
        gradients @ total.whitener, total.whitened(curvatures), total.whitened(covariances)
    )
    expected = by_noise.sum(axis=0)
    variances, directions = np.linalg.eigh(expected)
    is_tested = variances > _NEGLIGIBLE
    if not is_tested.any():
        return None

    # One test of all directions together, and one of each parameter, lest it be lost among many that agree.
    standard = directions[:, is_tested] / np.sqrt(variances[is_tested])
    degrees = _degrees(np.trace(standard.T @ by_noise @ standard, axis1=1, axis2=2))
    overall = _chance(np.diag(standard.T @ jackknife @ standard).mean(), degrees * is_tested.sum())
    singly = [
        _chance((axis @ jackknife @ axis) / (axis @ expected @ axis), _degrees(by_noise @ axis @ axis))
        for axis in total.whitener
        if axis @ expected @ axis > _NEGLIGIBLE * (axis @ axis)
    ]
    if min([overall, *(chance * len(singly) for chance in singly)]) > _SIGNIFICANCE:
        return None
    excess = at_least(jackknife - expected, 0.0)
    return Scatter(np.flatnonzero(is_shared), total.unwhitened(excess), total.unwhitened(by_noise), degrees)


def _on_shared(
    contribution: Contribution, is_shared: np.ndarray, is_noise: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The gradient, curvature and covariance in the shared parameters, once the experiment's own have followed.

    The last is the curvature's diagonal before that, which tells what is left from rounding errors.
    """
    place, gradient, curvature, covariance = contribution
    is_own = ~is_shared[place] & ~is_noise[place]
    select = (np.flatnonzero(is_shared)[:, None] == place).astype(float)
    eliminate = select.copy()
    eliminate[:, is_own] -= (
        select @ curvature[:, is_own] @ Spectrum.of(curvature[np.ix_(is_own, is_own)]).inverse
    )
    diagonal = select @ np.abs(np.diag(curvature))
    spectrum = Spectrum.of(eliminate @ curvature @ eliminate.T, diagonal)
    # A chance shortfall in the measured noise must not pass for a disagreement.
    noise = at_least(spectrum.whitened(eliminate @ covariance @ eliminate.T), 1.0)
    return eliminate @ gradient, spectrum.root @ spectrum.root.T, spectrum.unwhitened(noise), diagonal


def _jackknife(
    gradients: np.ndarray, leverages: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The jackknife's covariance, and each experiment's share of its expectation under noise alone.

    The coordinates are those in which the experiments' curvatures, `leverages`, add up to the identity.
    """
    count, size = gradients.shape
    # A bound or a penalty keeps the total gradient off zero, and that is no disagreement.
    centred = gradients - leverages @ gradients.sum(axis=0)
    cross = leverages @ covariances
    noise = covariances - cross - cross.transpose(0, 2, 1) + leverages @ covariances.sum(axis=0) @ leverages
    without = np.array([np.linalg.inv(at_least(np.eye(size) - each, _LEAST_LEFT)) for each in leverages])
    moves = np.einsum("eij,ej->ei", without, centred)
    factor = (count - 1) / count
    return factor * moves.T @ moves, factor * without @ noise @ without


def _degrees(shares: np.ndarray) -> float:
    """One fewer than the number of equal experiments that would be as informative, and at least 1."""
    return max(float(shares.sum() ** 2 / max(shares @ shares, 1e-300)) - 1, 1.0)


def _chance(ratio: float, degrees: float) -> float:
    """That a variance with these degrees of freedom exceeds its expectation by such a ratio."""
    from scipy.special import chdtrc

    return float(chdtrc(degrees, max(ratio, 0) * degrees))
