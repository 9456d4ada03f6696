"""Checking a solver's grid against a finer one, and refining it until the prediction stops changing."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxpde.findings import Finding, doubt, note
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.problem.assembly import label_of, regridded_term, solves
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.problem import Problem
from jaxpde.problem.term import Term
from jaxpde.runtime.compiled_term import CompiledTerm
from jaxpde.runtime.evaluator import compiled_terms
from jaxpde.runtime.model_programs import ModelPrograms

# Of the prediction's standard deviation. A grid that has to be refined anyway is refined well.
_ALLOWED, _WANTED = 0.01, 0.003
_MOST_HALVINGS = 4
_MOST_CELLS = 2**24  # over all frames
_TOLERANCE = 1e-5
# Halving the cells divides the error by 4 at second order. Ratios between these count as that.
_LEAST_RATIO, _MOST_RATIO = 3, 5.5


class _Verdict(NamedTuple):
    """Any finer `grid` to go on with, and whether errors were seen to fall at second order on the way to it."""

    grid: Grid | None = None
    finding: Finding | None = None
    is_second_order: bool = False


class GridCheck:
    """The check of one problem, which a fit repeats after each refinement."""

    def __init__(self, *, is_fitted: bool = False):
        self._is_fitted = is_fitted
        self._second_order: set[int] = set()  # the places of such experiments

    def resolved(self, problem: Problem, natural: np.ndarray) -> Problem:
        """The problem on grids that are fine enough at these values, with a finding on each that was not."""
        experiments, findings = [], []
        compiled = compiled_terms(problem) if self._is_fitted else [None] * len(problem.terms)
        for index, (experiment, term) in enumerate(zip(problem.experiments, problem.terms, strict=True)):
            verdict = _Verdict()
            if depends_on_grid(experiment, term):
                predict = partial(_prediction, compiled[index], term, natural)
                verdict = _search(experiment, term, predict, index in self._second_order)
            if verdict.is_second_order:
                self._second_order.add(index)
            experiments.append(experiment.copy(grid=verdict.grid))
            if verdict.finding:
                findings.append(verdict.finding.about(label_of(experiment, index)))
        if not findings:
            return problem
        return problem.replace(experiments=experiments, notes=[*problem.findings, *findings])


def resolved(problem: Problem, natural: np.ndarray) -> Problem:
    """`GridCheck.resolved`, for values that no fit has found."""
    return GridCheck().resolved(problem, natural)


def _prediction(fitted: CompiledTerm | None, term: Term, natural: np.ndarray, moved: Term) -> np.ndarray:
    """That of `term` when it is `moved` to any grid. What a fit has compiled or padded serves again."""
    if fitted and moved is term:
        return fitted.prediction(natural, TIGHT_TOLERANCE)[0]  # as just scored
    padding = fitted.model.padding.refined(term, moved) if fitted and fitted.model.padding else None
    return ModelPrograms(moved, padding=padding).prediction(natural, _TOLERANCE)


def depends_on_grid(experiment: Experiment, term: Term) -> bool:
    return term.setting.grid is not None and not experiment.pointwise and solves(term)


def _search(
    experiment: Experiment, term: Term, predict: Callable[[Term], np.ndarray], is_second_order: bool
) -> _Verdict:
    grid = term.setting.cells
    frames = math.prod(experiment.data.shape[: -grid.ndim]) if experiment.pixels else 1

    def on(other: Grid) -> np.ndarray | None:
        moved = term if other is grid else regridded_term(experiment, term, other)
        if moved is None:
            return None
        values = predict(moved)[experiment.used]
        return np.log(np.maximum(values, np.finfo(float).tiny)) if experiment.noise.log else values

    def change(first: np.ndarray, second: np.ndarray) -> float:
        contrast = max(second.std(), 1e-3 * np.abs(second).mean(), np.finfo(float).tiny)
        return float(np.sqrt(np.mean((first - second) ** 2)) / contrast)

    current, errors = on(grid), list[float]()
    assert current is not None
    if not np.isfinite(current).all():
        return _Verdict()
    # While errors fall, a finer grid would change less than this, and take several times as long.
    coarser = on(grid.coarsened(2)) if is_second_order else None
    if coarser is not None and change(coarser, current) <= _ALLOWED:
        return _Verdict()
    while (
        len(errors) <= _MOST_HALVINGS
        and math.prod((finer := grid.refined(2 ** (len(errors) + 1))).shape) * frames <= _MOST_CELLS
    ):
        if _falls_at_second_order(errors) and (expected := _next_error(errors)) <= _WANTED:
            # Even at first order from here on, the last grid's error would be within what is allowed.
            errors.append(expected)
            break
        if (following := on(finer)) is None:
            text = "the grid is not checked, as the model does not follow setting.grid."
            return _Verdict(finding=note("grid", text))
        # At second order, halving the cells removes three quarters of the error.
        errors.append(4 / 3 * change(current, following))
        current = following
        if not errors[-1] > (_WANTED if len(errors) > 1 else _ALLOWED):
            break
    if not errors:
        coarser = on(grid.coarsened(2))
        errors.append(np.nan if coarser is None else change(coarser, current) / 3)
    return _verdict(grid, errors)


def _falls_at_second_order(errors: list[float]) -> bool:
    return len(errors) > 1 and _LEAST_RATIO * errors[-1] <= errors[-2] <= _MOST_RATIO * errors[-1]


def _next_error(errors: list[float]) -> float:
    return errors[-1] / min(errors[-2] / errors[-1], 4)


def _verdict(grid: Grid, errors: list[float]) -> _Verdict:
    """`errors` are those of the grid, and of each halving of it."""
    if errors[0] <= _ALLOWED:
        return _Verdict()
    if np.isnan(errors[-1]):
        text = "the grid is not checked, as the model could not be solved on another."
        return _Verdict(finding=doubt("grid", text))
    if len(errors) == 1 or not errors[-1] < max(_ALLOWED, 0.7 * errors[-2]):
        cause = "a finer one would be too large" if len(errors) == 1 else "finer ones do not converge"
        text = f"the grid's error is about {errors[0]:.1%} of the contrast, and {cause}."
        return _Verdict(finding=doubt("grid", text))
    factor = 2 ** (len(errors) - 1)
    text = (
        f"the grid was too coarse, and is refined {factor} times. "
        f"That took its error from {errors[0]:.1%} of the contrast to {errors[-1]:.2%}."
    )
    # After one halving it is the finer grid's program that is at hand, and not the coarser one's.
    return _Verdict(grid.refined(factor), note("grid", text), factor > 2 and _falls_at_second_order(errors))
