"""How far each answer could move because of what the model misses, or because of extreme values."""

from typing import NamedTuple

import numpy as np

from jaxpde.inference.lack_of_fit import OwnFit, Test
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.problem.problem import Problem

_CHANCE = 0.03  # of finding misfit where there is none, shared among the answers
_FEWEST_SHARES = 3
_MOST_ANSWERS = 16  # of one experiment
_CURVATURE = 0.25  # a prediction's second-order change over its first-order one, for a step of a whole size
_SMALLEST_SIZE = 0.25  # of the change of a linear parameter that moves the prediction by its own spread
_FLAT = 1e-3


class Move(NamedTuple):
    """For the `entry` of the search vector. Numbers are shares of its size, which is mostly its value.

    - `by_misfit`: how far a richer model could move it, or 0 if noise explains what that gains.
    - `visibility`: the share of the residuals' sum of squares that the richer model explains.
    - `experiment`: the one that adds most to that.
    - `by_extremes`: how far it moves if values far out in the tails count less.
    - `error`: its standard error.
    """

    entry: int
    is_significant: bool
    by_misfit: float
    visibility: float
    experiment: int
    by_extremes: float
    error: float


class _Share(NamedTuple):
    """An experiment's test of an answer, and its part of the answer's textbook variance."""

    experiment: int
    test: Test
    variance: float


def moves_of(problem: Problem, x: np.ndarray, uncertainty: Uncertainty, fits: list[OwnFit]) -> list[Move]:
    """Those of the model's parameters that the data determine. `fits` has each experiment's."""
    places = [place for place, _ in uncertainty.cells]
    sizes, axes, inverse = _sizes(problem, x, places, fits), np.eye(x.size), uncertainty.spectrum.inverse
    array_sizes = np.concatenate([[each.free.size] * each.free.sum() for each in problem.layout.parameters])
    is_answer = (sizes > 0) & ~problem.layout.is_weight
    shares: dict[int, list[_Share]] = {}
    extremes = np.zeros(x.size)
    for index, (place, fit) in enumerate(zip(places, fits, strict=True)):
        cells = fit.cells
        # Single numbers come before the entries of arrays.
        answers = (each for each in place[np.argsort(array_sizes[place], kind="stable")] if is_answer[each])
        # What a first-order step leaves of a large difference from the other experiments is no misfit.
        step = min(np.max(np.abs(fit.step) / sizes[place].clip(1e-300), initial=0), 1) if len(fits) > 1 else 0
        allowance = _CURVATURE * step * np.sqrt(fit.gain)
        for entry in [each for each in answers if uncertainty.determines(axes[each])][:_MOST_ANSWERS]:
            influence = cells.rows @ inverse[place, entry]
            extremes[entry] += influence @ cells.extremes
            if fit.can_be_tested:
                chance, excess = fit.test(influence)
                if excess > 0:
                    excess = max(np.sqrt(excess) - allowance, 0) ** 2
                share = _Share(index, Test(chance, excess), float(cells.bends @ influence**2))
                shares.setdefault(int(entry), []).append(share)
    moves = []
    for entry, own in shares.items():
        chance, distance, experiment = _combined(own)
        residuals = sum(fits[each.experiment].residuals() for each in own)
        is_significant = distance > 0 and chance < _CHANCE / max(len(shares), _FEWEST_SHARES)
        moves.append(
            Move(
                entry=entry,
                is_significant=is_significant,
                by_misfit=distance / sizes[entry] if is_significant else 0.0,
                visibility=sum(each.test.excess for each in own) / max(residuals, 1e-300),
                experiment=experiment,
                by_extremes=abs(extremes[entry]) / sizes[entry],
                error=uncertainty.standard_error(axes[entry]) / sizes[entry],
            )
        )
    return moves


def _combined(shares: list[_Share]) -> tuple[float, float, int]:
    """The chance of all the tests by Fisher's method, how far the answer could move, and who moves it most.

    A model absorbs about as much of a fault as it leaves in the residuals. Absorbing a deviance d moves an
    answer by up to √d of its textbook errors.
    """
    from scipy.special import chdtrc

    chances, excesses = np.transpose([share.test for share in shares])
    variances = np.array([share.variance for share in shares])
    singly = np.sqrt(variances * np.maximum(excesses, 0))
    # Noise adds to the first sum, and one bad experiment among many inflates the second.
    distance = min(singly.sum(), np.sqrt(variances.sum() * max(excesses.sum(), 0)))
    chance = chdtrc(2 * len(shares), -2 * np.log(np.maximum(chances, 1e-300)).sum())
    return float(chance), float(distance), shares[singly.argmax()].experiment


def _sizes(problem: Problem, x: np.ndarray, places: list[np.ndarray], fits: list[OwnFit]) -> np.ndarray:
    """What a move of each entry is measured against, on the search scale.

    That is its value, unless zero is an ordinary value for it. A background is measured against the signal
    above it, and any other linear parameter at least against a change that shows in the prediction.
    """
    is_log, natural = problem.layout.coordinates.is_log, np.abs(x)
    sizes, effects, signals = np.where(is_log, 1.0, natural), np.zeros(x.size), np.zeros(x.size)
    for experiment, place, fit in zip(problem.experiments, places, fits, strict=True):
        cells = fit.cells
        if not cells.bends.any():
            continue
        effects[place] += cells.bends @ cells.rows**2
        signals[place] += fit.signal()
        light = np.exp(cells.levels) if experiment.noise.log else cells.levels
        rows = cells.rows * light[:, None] if experiment.noise.log else cells.rows
        steepness = np.abs(np.median(rows, axis=0))
        is_offset = np.quantile(np.abs(np.abs(rows) - steepness), 0.75, axis=0) < _FLAT * steepness
        sizes[place[is_offset]] = np.maximum(sizes[place[is_offset]], np.ptp(light) / steepness[is_offset])
    visible = _SMALLEST_SIZE * np.sqrt(signals / np.maximum(effects, 1e-300))
    return np.where(is_log, sizes, np.maximum(sizes, np.minimum(visible, problem.layout.box.unit)))
