"""Falling back from the outlier mixture to plain log-normal noise where it does not pay for its parameters.

On clean data the outliers can split off part of the ordinary noise, which biases the other parameters.
"""

import numpy as np

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Multistart, Progress, Run
from jaxpde.problem.criteria import bic
from jaxpde.problem.layout import Box
from jaxpde.problem.neighbours import find_blocks
from jaxpde.problem.noise import LogNormal
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem

# On the search scale: outliers so rare and so remote that the mixture is the plain model to the last bit.
# So the plain fit runs in the mixture's compiled programs.
_NO_OUTLIERS = {
    "outlier_weight": -70.0,
    "outlier_shift": 1e6,
    "outlier_sigma": 0.0,
    "outlier_additivity": 0.0,
    "outlier_halo": 0.5,
}
_AS_REPORTED = dict.fromkeys(_NO_OUTLIERS, 0.0) | {"outlier_sigma": 1.0}
_INFLATION_IN_SAMPLE = 10.0  # allowed for without measuring it, as a sample's pixels lie far apart
_DECISIVE = 10.0  # the difference in BIC that Hross et al. call substantial


def search_with_fallback(
    descent: Descent, points: np.ndarray, tolerance: float, progress: Progress
) -> tuple[Problem, list[Run]]:
    """A multistart from `points`, and the problem that its runs belong to: the given one or its rival."""
    problem, everyone = descent.problem, range(len(points))
    search = Multistart(descent, points, problem.layout.box, tolerance, progress)
    if not _may_fall_back(problem):
        return problem, search.finish(everyone)
    pinned, plain_box = _pin_outliers(problem)

    def plain_search(points: np.ndarray) -> Multistart:
        return Multistart(
            descent,
            points,
            plain_box,
            tolerance,
            lambda stage, *counts: progress(f"{stage}, no outliers", *counts),
        )

    def margin(with_outliers: float, plain: float, count: int, inflation: float = 1.0) -> float:
        """By how much the mixture wins by BIC, if `inflation` values are worth one independent value."""
        return -bic(2 * (with_outliers - plain), int(pinned.sum()), count, inflation)

    if problem.stand_ins:
        # Outliers that pay for their parameters on a sample of the pixels do so on all of them.
        best = search.best_explored
        rival = plain_search(np.asarray(best.x)[None]).best_explored
        if margin(best.value, rival.value, search.explored_count, _INFLATION_IN_SAMPLE) > _DECISIVE:
            return problem, search.finish(everyone)
    plain_runs = plain_search(points).finish(everyone)
    (best_mixture,) = search.finish([search.best_start])
    rivals = best_mixture.objective, min(run.objective for run in plain_runs), problem.full.count
    if margin(*rivals) > 0 and margin(*rivals, _ordinary_inflation(problem, best_mixture.x)) > 0:
        return problem, search.finish(everyone)
    return plain_rival(problem), [run._replace(x=run.x[~pinned]) for run in plain_runs]


def _ordinary_inflation(problem: Problem, x: np.ndarray) -> float:
    """That of the noise apart from the outliers. Blurred noise has chance shapes that a mixture would fit."""
    inflations = []
    for index, experiment in enumerate(problem.experiments):
        prediction = np.asarray(problem.predict_term(problem.terms[index], x, TIGHT_TOLERANCE))
        ordinary = 1 - problem.outlier_probability(index, x, prediction)
        residuals = np.nan_to_num(experiment.residuals(prediction) * ordinary)
        blocks = find_blocks(experiment, residuals)
        inflations.append(blocks.inflation(residuals) if blocks else 1.0)
    return float(np.average(inflations, weights=[each.used.sum() for each in problem.experiments]))


def _may_fall_back(problem: Problem) -> bool:
    """Whether every mixture allows it. Whoever declares the outliers' parameters has said that they exist."""
    mixtures = [each.noise for each in problem.experiments if isinstance(each.noise, OutlierMixture)]
    declared = set(problem.declared).union(*(each.parameters for each in problem.experiments))
    return bool(mixtures) and all(noise.fall_back for noise in mixtures) and declared.isdisjoint(_NO_OUTLIERS)


def _pin_outliers(problem: Problem) -> tuple[np.ndarray, Box]:
    """Which entries of the search vector describe outliers, and the box that switches those off."""
    layout = problem.layout
    values = np.array([_NO_OUTLIERS.get(label, np.nan) for label in layout.labels()])[layout.is_free]
    pinned = ~np.isnan(values)
    lower, upper, unit = layout.box
    return pinned, Box(np.where(pinned, values, lower), np.where(pinned, values, upper), unit)


def plain_rival(problem: Problem) -> Problem:
    """The outliers' names stay, fixed, so that a result has the same keys whichever model wins."""
    experiments = [
        each.copy(noise=LogNormal()) if isinstance(each.noise, OutlierMixture) else each
        for each in problem.experiments
    ]
    absent = {
        name: Parameter(value=value) for name, value in _AS_REPORTED.items() if name in problem.parameters
    }
    return problem.replace(parameters=problem.parameters | absent, experiments=experiments)
