"""Checking a solver's grid against a finer one, and refining it until the prediction stops changing."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxpde.findings import Finding, doubt, note
from jaxpde.numerics.grid import Grid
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


def resolved(problem: Problem, natural: np.ndarray, *, is_fitted: bool = False) -> Problem:
    """The problem on grids that are fine enough at these values, with a finding on each that was not."""
    experiments, findings, compiled = [], [], compiled_terms(problem) if is_fitted else []
    for index, (experiment, term) in enumerate(zip(problem.experiments, problem.terms, strict=True)):
        predict = partial(_prediction, compiled[index] if is_fitted else None, term, natural)
        grid, finding = (
            _search(experiment, term, predict) if depends_on_grid(experiment, term) else (None, None)
        )
        experiments.append(experiment.copy(grid=grid))
        if finding:
            findings.append(finding.about(label_of(experiment, index)))
    return (
        problem.replace(experiments=experiments, notes=[*problem.findings, *findings]) if findings else problem
    )


def _prediction(fitted: CompiledTerm | None, term: Term, natural: np.ndarray, moved: Term) -> np.ndarray:
    """That of `term` when it is `moved` to any grid. What a fit has compiled or padded serves again."""
    if fitted and moved is term:
        return fitted.prediction(natural, _TOLERANCE)[0]
    padding = fitted.model.padding.refined(term, moved) if fitted and fitted.model.padding else None
    return ModelPrograms(moved, padding=padding).prediction(natural, _TOLERANCE)


def depends_on_grid(experiment: Experiment, term: Term) -> bool:
    return term.setting.grid is not None and not experiment.pointwise and solves(term)


def _search(
    experiment: Experiment, term: Term, predict: Callable[[Term], np.ndarray]
) -> tuple[Grid | None, Finding | None]:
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
        return None, None
    while (
        len(errors) <= _MOST_HALVINGS
        and math.prod((finer := grid.refined(2 ** (len(errors) + 1))).shape) * frames <= _MOST_CELLS
    ):
        if (following := on(finer)) is None:
            return None, note("grid", "the grid is not checked, as the model does not follow setting.grid.")
        # At second order, halving the cells removes three quarters of the error.
        errors.append(4 / 3 * change(current, following))
        current = following
        if not errors[-1] > (_WANTED if len(errors) > 1 else _ALLOWED):
            break
    if not errors:
        coarser = on(grid.coarsened(2))
        errors.append(np.nan if coarser is None else change(coarser, current) / 3)
    return _verdict(grid, errors)


def _verdict(grid: Grid, errors: list[float]) -> tuple[Grid | None, Finding | None]:
    """`errors` are those of the grid, and of each halving of it."""
    if errors[0] <= _ALLOWED:
        return None, None
    if np.isnan(errors[-1]):
        return None, doubt("grid", "the grid is not checked, as the model could not be solved on another.")
    if len(errors) == 1 or not errors[-1] < max(_ALLOWED, 0.7 * errors[-2]):
        cause = "a finer one would be too large" if len(errors) == 1 else "finer ones do not converge"
        return None, doubt("grid", f"the grid's error is about {errors[0]:.1%} of the contrast, and {cause}.")
    factor = 2 ** (len(errors) - 1)
    return grid.refined(factor), note(
        "grid",
        f"the grid was too coarse, and is refined {factor} times. "
        f"That took its error from {errors[0]:.1%} of the contrast to {errors[-1]:.2%}.",
    )
