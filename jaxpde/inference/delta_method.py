"""Bands by the delta method: the fit's covariance, carried to a prediction by that prediction's derivatives."""

import math
from typing import NamedTuple

import numpy as np

from jaxpde.inference.estimate import Estimate
from jaxpde.inference.uncertainty import LOADED, Uncertainty, student_quantile
from jaxpde.problem.noise import Expected
from jaxpde.problem.noise_models import LeastSquares, LogNormal, Normal

_ROUNDING = 1e-12  # of the largest derivative
_MOST_DIRECTIONS = 128  # whose degrees of freedom are computed; any other takes those of the nearest
_CHUNK = 2**16  # values
_LEVELS, _DRAWS = 33, 20_000  # of the table of a noise model's quantiles


class Spread(NamedTuple):
    """A prediction's standard deviation, the multiple of it that its band spans, and its standard error.

    With few values to spare, a standard error is widened as that of a parameter is.
    """

    deviation: np.ndarray
    quantile: np.ndarray
    standard_error: np.ndarray


def spread_of(
    uncertainty: Uncertainty, slopes: np.ndarray, places: np.ndarray, level: float, *, adjust: bool
) -> Spread:
    """`slopes` has, along its first axis, the derivatives by the entries `places` of the search vector."""
    spectrum, shape, spare = uncertainty.spectrum, slopes.shape[1:], uncertainty.spare
    directions = slopes.reshape(len(places), math.prod(shape)).T
    is_finite = np.isfinite(directions).all(axis=1)
    directions = np.where(is_finite[:, None], directions, 0)
    # The covariance may span 24 orders of magnitude, so it is only ever applied in factors.
    whitened = directions @ spectrum.whitener[places]
    weighted = whitened @ uncertainty.whitened_covariance if adjust else whitened
    deviation = np.sqrt(np.maximum(np.sum(weighted * whitened, axis=1), 0))
    sizes = np.linalg.norm(directions / spectrum.scale[places], axis=1)
    open_part = np.linalg.norm(directions @ spectrum.null[places], axis=1)
    is_open = open_part > np.maximum(LOADED * sizes, _ROUNDING * sizes.max())
    deviation = np.where(is_finite, np.where(is_open | (spare < 1), np.inf, deviation), np.nan)
    quantile, widening = np.full(deviation.shape, student_quantile(level)), 1.0
    if adjust and spare >= 1:
        quantile[:] = _quantiles(uncertainty, directions, whitened, places, level)
        widening = max(student_quantile(0.95, spare) / 2, 1.0)
    return Spread(*(each.reshape(shape) for each in (deviation, quantile, deviation * widening)))


def _quantiles(
    uncertainty: Uncertainty, directions: np.ndarray, whitened: np.ndarray, places: np.ndarray, level: float
) -> np.ndarray | float:
    """Student's. Its degrees of freedom differ between directions if they rest on blocks or on experiments."""
    lengths = np.linalg.norm(whitened, axis=1)
    moving = np.flatnonzero(lengths > 0)
    if not moving.size or not (uncertainty.is_correlated or uncertainty.scatter):
        return student_quantile(level, uncertainty.spare)
    chosen = np.random.default_rng(0).permutation(moving)[:_MOST_DIRECTIONS]
    full = np.zeros((chosen.size, len(uncertainty.gradient)))
    full[:, places] = directions[chosen] / lengths[chosen, None]
    quantiles = np.array([student_quantile(level, uncertainty.degrees(direction)) for direction in full])
    units = whitened[chosen] / lengths[chosen, None]
    chunks = np.array_split(whitened, math.ceil(len(whitened) / _CHUNK))
    return quantiles[np.concatenate([np.abs(chunk @ units.T).argmax(axis=1) for chunk in chunks])]


def noise_reach(
    estimate: Estimate, index: int, value: np.ndarray, weights: np.ndarray, level: float, *, adjust: bool
) -> tuple[np.ndarray, np.ndarray]:
    """How far a new measurement falls below and above the predicted `value`, on its noise's scale."""
    noise, p = estimate.problem.experiments[index].noise, estimate.noise_values(index)
    uncertainty = estimate.uncertainty
    location = np.log(np.maximum(value, np.finfo(float).tiny)) if noise.log else value
    # A fitted noise level is too low by the share that the fit absorbs, and is itself uncertain.
    widening = 1.0
    if adjust and p:
        widening = (
            math.sqrt(uncertainty.absorbed)
            * student_quantile(level, max(uncertainty.spare, 1))
            / student_quantile(level)
        )
    if isinstance(noise, Normal | LogNormal | LeastSquares):
        sigma = p["sigma"] if isinstance(noise, LeastSquares) else np.asarray(noise.sigma_at(location, p))
        reach = widening * student_quantile(level) * sigma / weights
        return reach, reach
    # Any other noise model can only draw. It does so at a few levels of the prediction.
    levels = np.unique(np.quantile(location[np.isfinite(location)], np.linspace(0, 1, _LEVELS)))
    typical, weight = estimate.problem.terms[index].observations.typical, np.nanmedian(weights)
    ends = []
    for own in levels:
        expected = Expected(*(np.full(_DRAWS, each) for each in (own, weight, own - typical)))
        drawn = noise.draw(expected, p, np.random.default_rng(0))
        ends.append(np.abs(np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2]) - own))
    below, above = (
        widening * np.interp(location, levels, end) * weight / weights for end in np.transpose(ends)
    )
    return below, above


def band_around(
    value: np.ndarray, spread: Spread, noise: tuple[np.ndarray, np.ndarray] | None, *, is_log: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and the upper end. The `noise`'s reach adds in quadrature, which is exact for normal noise."""
    reach = spread.quantile * spread.deviation
    with np.errstate(all="ignore"):
        below, above = (np.hypot(reach / value if is_log else reach, end) for end in noise or (0.0, 0.0))
        if not is_log:
            return value - below, value + above
        # A value of zero has no logarithm.
        return np.where(value <= 0, 0, value * np.exp(-below)), np.where(
            value <= 0, reach, value * np.exp(above)
        )
