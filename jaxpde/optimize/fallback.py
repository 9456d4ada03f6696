"""Falling back from the outlier mixture where it does not pay for its parameters.

On clean data the outliers can split off part of the ordinary noise, which biases the other parameters. Among
few values they can split off all but those that the model fits exactly. The mixture has two simpler rivals:
plain log-normal noise, and for few values a mixture whose outliers are held to be rare and broad.
"""

import math
from collections.abc import Mapping

import numpy as np

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Multistart, Progress, Run
from jaxpde.problem.criteria import bic
from jaxpde.problem.layout import Box
from jaxpde.problem.neighbours import find_blocks
from jaxpde.problem.noise_models import LogNormal
from jaxpde.problem.outliers import OutlierMixture
from jaxpde.problem.parameter import Parameter
from jaxpde.problem.problem import Problem
from jaxpde.runtime.evaluator import compiled_terms

# Outliers so rare and so remote that the mixture is the plain model to the last bit. So the plain fit runs in
# the mixture's compiled programs.
_NO_OUTLIERS = {
    "outlier_weight": math.exp(-70),
    "outlier_shift": 1e6,
    "outlier_sigma": 1.0,
    "outlier_additivity": 0.0,
    "outlier_halo": 0.5,
}
_AS_REPORTED = dict.fromkeys(_NO_OUTLIERS, 0.0) | {"outlier_sigma": 1.0}
_INFLATION_IN_SAMPLE = 10.0  # allowed for without measuring it, as a sample's pixels lie far apart
_DECISIVE = 10.0  # the difference in BIC that Hross et al. call substantial
_FEW = 200  # values
_FALSE_ALARMS = 0.01  # the share of clean data sets in which a rare outlier is found
_BROAD = 2.0  # the σ of rare outliers
_WIDEST_NOISE = 0.5  # the largest σ of noise that they can stand out from


def search_with_fallback(
    descent: Descent, points: np.ndarray, tolerance: float, progress: Progress
) -> tuple[Problem, list[Run]]:
    """A multistart from `points`, and the problem that its runs belong to: the given one or a rival."""
    problem, everyone = descent.problem, range(len(points))
    search = Multistart(descent, points, problem.layout.box, tolerance, progress)
    if not may_fall_back(problem):
        return problem, search.finish(everyone)
    is_outlier, count = _describes_outliers(problem), int(problem.full.count)

    def pinned_search(outliers: Mapping[str, float], label: str, points: np.ndarray) -> Multistart:
        box = _pinned_box(problem, outliers)
        return Multistart(
            descent, points, box, tolerance, lambda stage, *counts: progress(f"{stage}, {label}", *counts)
        )

    def margin(gain: float, count: int, inflation: float = 1.0) -> float:
        """By how much a `gain` in log-likelihood wins by BIC, if `inflation` values are worth one."""
        return -bic(-2 * gain, int(is_outlier.sum()), count, inflation)

    if problem.surrogates:
        # Outliers that pay for their parameters on a sample of the pixels do so on all of them.
        best = search.best_explored
        plain = pinned_search(_NO_OUTLIERS, "no outliers", np.asarray(best.x)[None]).best_explored
        if margin(plain.value - best.value, search.explored_count, _INFLATION_IN_SAMPLE) > _DECISIVE:
            return problem, search.finish(everyone)
    rival, runs = plain_rival, pinned_search(_NO_OUTLIERS, "no outliers", points).finish(everyone)
    (mixture,) = search.finish([search.best_start])
    if (
        count <= _FEW
        and _least(runs) - mixture.objective > 1
        and math.isfinite(_gain_of_false_outlier(problem))
    ):
        # From a wide noise no value stands out, so this search begins where the mixture's ended.
        ends = np.array([run.x for run in search.finish(everyone)])
        rare = pinned_search(_rare_outliers(problem), "rare outliers", ends).finish(everyone)
        if _least(runs) - _least(rare) > 1:
            rival, runs = rare_rival, rare
    gain = _least(runs) - mixture.objective
    if (
        margin(gain * _share_unexplained(problem), count) > _DECISIVE
        and margin(gain, count, _ordinary_inflation(problem, mixture.x)) > 0
    ):
        return problem, search.finish(everyone)
    return rival(problem), [run._replace(x=run.x[~is_outlier]) for run in runs]


def _least(runs: list[Run]) -> float:
    return min(run.objective for run in runs)


def _ordinary_parameters(problem: Problem) -> int:
    return int(np.sum(~_describes_outliers(problem)))


def _share_unexplained(problem: Problem) -> float:
    """Hurvich and Tsai's correction for a small sample, for the half of the values that a mixture may keep."""
    return max(1 - (_ordinary_parameters(problem) + 1) / (int(problem.full.count) / 2), 0.0)


def _gain_of_false_outlier(problem: Problem) -> float:
    """The log-likelihood that leaving out the worst of clean values seldom gains: Bonferroni's outlier test."""
    from scipy.special import stdtrit

    count = int(problem.full.count)
    degrees = count - _ordinary_parameters(problem)
    if degrees < 2:
        return math.inf
    return count / 2 * math.log1p(stdtrit(degrees, _FALSE_ALARMS / count / 2) ** 2 / degrees)


def _rare_outliers(problem: Problem) -> dict[str, float]:
    """Outliers so rare that calling a value one costs more than it would gain by chance."""
    weight = _BROAD / _WIDEST_NOISE * math.exp(-_gain_of_false_outlier(problem))
    return _AS_REPORTED | {"outlier_weight": weight, "outlier_sigma": _BROAD}


def _ordinary_inflation(problem: Problem, x: np.ndarray) -> float:
    """That of the noise apart from the outliers. Blurred noise has chance shapes that a mixture would fit."""
    inflations, natural = [], problem.layout.natural(x)
    for index, (experiment, term) in enumerate(zip(problem.experiments, compiled_terms(problem), strict=True)):
        prediction = term.prediction(natural, TIGHT_TOLERANCE)[0]
        ordinary = 1 - problem.outlier_probability(index, x, prediction)
        sigma = problem.noise_values(index, natural, math.nan).get("sigma")
        residuals = np.nan_to_num(experiment.expected_residuals(prediction, sigma) * ordinary)
        blocks = find_blocks(experiment, residuals)
        inflations.append(blocks.inflation(residuals) if blocks else 1.0)
    return float(np.average(inflations, weights=[each.used.sum() for each in problem.experiments]))


def has_mixture(problem: Problem) -> bool:
    return any(isinstance(each.noise, OutlierMixture) for each in problem.experiments)


def may_fall_back(problem: Problem) -> bool:
    """Whether every mixture allows it. Whoever declares the outliers' parameters has said that they exist."""
    mixtures = [each.noise for each in problem.experiments if isinstance(each.noise, OutlierMixture)]
    declared = set(problem.declared).union(*(each.parameters for each in problem.experiments))
    return bool(mixtures) and all(noise.fall_back for noise in mixtures) and declared.isdisjoint(_NO_OUTLIERS)


def _describes_outliers(problem: Problem) -> np.ndarray:
    """For each entry of the search vector."""
    return np.isin(problem.layout.free_labels(), list(_NO_OUTLIERS))


def _pinned_box(problem: Problem, outliers: Mapping[str, float]) -> Box:
    layout = problem.layout
    values = np.array([outliers.get(label, np.nan) for label in layout.free_labels()])
    np.log(values, out=values, where=layout.coordinates.is_log)
    lower, upper, unit = layout.box
    return Box(np.where(np.isnan(values), lower, values), np.where(np.isnan(values), upper, values), unit)


def rare_rival(problem: Problem) -> Problem:
    note = "The data show too few outliers to estimate their distribution, so it is held rare and broad."
    return problem.replace(
        parameters=_with_fixed(problem, _rare_outliers(problem)), notes=[*problem.findings, note]
    )


def plain_rival(problem: Problem) -> Problem:
    """The outliers' names stay, fixed, so that a result has the same keys whichever model wins."""
    experiments = [
        each.copy(noise=LogNormal()) if isinstance(each.noise, OutlierMixture) else each
        for each in problem.experiments
    ]
    return problem.replace(parameters=_with_fixed(problem, _AS_REPORTED), experiments=experiments)


def _with_fixed(problem: Problem, outliers: Mapping[str, float]) -> dict[str, Parameter]:
    fixed = {name: Parameter(value=value) for name, value in outliers.items() if name in problem.parameters}
    return problem.parameters | fixed
