"""Following a posterior's ridges outwards, to find what a normal approximation at the fit would miss.

Each entry is walked both ways while the others follow, as for a rough profile. The normal approximations along
the way make a mixture that covers curved ridges, and plateaus that reach to a bound.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpde.inference.mixture import Mixture, normalised
from jaxpde.problem.expansion import Quadratic

_DEPTH = 14.0  # in log-density below the peak, where a walk ends
_STRIDE = 1.5  # in local standard deviations
_MOST_STEPS, _MOST_CORRECTIONS = 60, 4
# In log-density: what the other entries may gain after a step, if it is to be doubled, and to be kept.
_STRAIGHT, _ASTRAY = 0.3, 2.0
_SETTLED = 0.1
_POWER = 0.5  # on each component's mass, so that faint ones are tried too

# From a point to a model of the negative log-density there, whose curvature is positive.
Expand = Callable[[np.ndarray], Quadratic]


class _Station(NamedTuple):
    point: np.ndarray
    value: float
    curvature: np.ndarray


def mixture_along_ridges(expand: Expand, start: np.ndarray) -> Mixture | None:
    """It is `None` if a ridge is too long and thin to follow."""
    first, stations = expand(start), []
    if not np.isfinite(first.value):
        return None
    for entry, side in itertools.product(range(start.size), (-1, 1)):
        if (own := _walk(expand, start, first, entry, side)) is None:
            return None
        stations += own
    points, values, curvatures = map(np.array, zip(*stations, strict=True))
    log_masses = -values - np.linalg.slogdet(curvatures)[1] / 2
    shares = np.maximum(normalised(_POWER * log_masses), 1e-100)
    return Mixture(shares, points, np.linalg.cholesky(np.linalg.inv(curvatures)))


def _walk(expand: Expand, point: np.ndarray, model: Quadratic, entry: int, side: int) -> list[_Station] | None:
    stations, least, length = (
        [_Station(point, float(model.value), np.asarray(model.curvature))],
        model.value,
        np.inf,
    )
    for _ in range(_MOST_STEPS):
        tangent = np.linalg.inv(model.curvature)[entry]
        length = min(length, _STRIDE * tangent[entry] ** 0.5)
        guess = point + side * length * tangent / tangent[entry]
        guessed = expand(guess)
        if not np.isfinite(guessed.value):
            return stations
        settled, found = _settled(expand, guess, guessed, entry)
        if (gain := guessed.value - found.value) > _ASTRAY:
            # The step was too long, or the last point had not settled.
            (point, model), length = _settled(expand, point, model, entry), length / 2
            continue
        point, model, least = settled, found, min(least, found.value)
        # A component holds only as far along the ridge as the step did.
        curvature = np.array(model.curvature)
        curvature[entry, entry] += length**-2
        stations.append(_Station(point, float(model.value), curvature))
        if model.value - least > _DEPTH:
            return stations
        if gain < _STRAIGHT:
            length *= 2
    return None


def _settled(expand: Expand, point: np.ndarray, model: Quadratic, entry: int) -> tuple[np.ndarray, Quadratic]:
    """After Newton steps in all entries but one."""
    others, damping = np.arange(point.size) != entry, 1.0
    for _ in range(_MOST_CORRECTIONS):
        move = np.zeros(point.size)
        move[others] = -np.linalg.solve(model.curvature[np.ix_(others, others)], model.gradient[others])
        if -move @ model.gradient / 2 < _SETTLED:
            break
        if (trial := expand(point + damping * move)).value < model.value:
            point, model = point + damping * move, trial
        else:
            damping /= 3
    return point, model
