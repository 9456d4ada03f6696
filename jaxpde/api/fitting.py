"""The verb `fit`."""

import time
from os import PathLike
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np

from jaxpde.api.result import FitResult, Seconds
from jaxpde.api.scoring import Given, Source, as_problem, naming, values_of
from jaxpde.errors import InputError, SolveError, unknown
from jaxpde.io.run_folder import claim, fingerprint
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import search_with_fallback
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.libraries import as_local_method
from jaxpde.optimize.local import LocalMethod, Status
from jaxpde.optimize.multistart import Multistart, Progress, Run
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.problem.problem import Problem
from jaxpde.problem.resolution import resolved
from jaxpde.report.progress import progress_bar

_METHODS = ("multistart",)
_MAX_STARTS = 100_000
_MOST_REFITS = 3
_MOST_FOR_NEWTON = 300  # parameters of one experiment, each of which costs a solve in every iteration


def fit(
    source: Source,
    *,
    starts: int = 20,
    seed: int = 0,
    method: str = "multistart",
    tolerance: float = 1e-5,
    initial: Given = None,
    local: Any = None,
    iterations: int | None = None,
    refine: bool = True,
    width: int | None = None,
    progress: bool = True,
    out: str | PathLike[str] | None = None,
) -> FitResult:
    """Fit a problem, or the one in a problem or circuit file, from Latin hypercube starts.

    - `seed`: the same one gives the same result.
    - `tolerance`: the solver's, during the search. What is reported is recomputed at a tight one.
    - `initial`: named values to take the first start's place, or `"eqparms"` or `"input"` for those in a
      circuit file. Values outside the bounds are moved onto them.
    - `local`: the local method, as an optax optimiser, an optimistix minimiser, a `BoundedNewton`, or
      one of "newton", "lbfgs", "adam", "bfgs" and "nelder-mead". By default "newton", or for hundreds of
      parameters in one experiment, "lbfgs".
    - `iterations`: the most that one local search may take, if not the method's own limit.
    - `refine`: whether to check the solver's grid at the best fit, and go on on a finer one if need be.
    - `width`: how many starts are vmapped together.
    - `out`: a folder to save the result in.
    """
    _check_options(starts, seed, method, tolerance, width)
    problem = as_problem(source)
    with naming(source):
        if not problem.n_parameters:
            raise InputError("every parameter is fixed, so there is nothing to fit. Free one, or use score.")
        first = None if initial is None else values_of(problem, initial)
    local = _local_method(problem, local, iterations)
    if out is not None:
        claim(Path(out), problem, fingerprint(problem))
    began = time.perf_counter()
    points = latin_hypercube(problem.layout, starts, seed)
    if first is not None:
        with naming(source):
            points[0] = problem.layout.nearest(first, otherwise=points[0])
    with progress_bar(progress) as show:
        show("exploring", 0, starts, np.inf)
        descents = [Descent(problem, local, lanes := Lanes(width))]
        fitted, runs = search_with_fallback(descents[0], points, tolerance, show)
        fell_back = fitted is not problem
        if refine:
            fitted, runs = _refined(fitted, runs, descents, tolerance, show)
    if all(run.status == Status.FAILED for run in runs):
        raise SolveError(
            f"all {starts} starts failed: the objective or its gradient was not finite. "
            "Check the model at a start, or narrow the parameters' ranges."
        )
    seconds = Seconds(time.perf_counter() - began, lanes.compile_seconds)
    evaluations = sum(descent.evaluations for descent in descents)
    result = FitResult(fitted, problem, tuple(runs), seed, evaluations, seconds, fell_back)
    if out is not None:
        result.save(out)
    return result


def _refined(
    problem: Problem, runs: list[Run], descents: list[Descent], tolerance: float, progress: Progress
) -> tuple[Problem, list[Run]]:
    """Move every start to finer grids, until those are fine enough for the best."""
    for _ in range(_MOST_REFITS):
        best = min(runs, key=lambda run: run.objective)
        checked = resolved(problem, problem.layout.named(problem.layout.natural(best.x)))
        if checked.grids == problem.grids:
            return checked, runs
        problem = checked
        descents.append(Descent(problem, descents[0].method, descents[0].lanes, stand_ins=False))
        points = np.array([run.x for run in runs])
        search = Multistart(
            descents[-1],
            points,
            problem.layout.box,
            tolerance,
            lambda _, *counts: progress("refining", *counts),
        )
        runs = [
            new._replace(iterations=new.iterations + old.iterations)
            for old, new in zip(runs, search.finish(range(len(runs))), strict=True)
        ]
    return problem, runs


def _local_method(problem: Problem, given: Any, iterations: int | None) -> LocalMethod:
    if given is None:
        layout = problem.layout
        widest = max(
            sum(layout.is_free[slots].sum() for slots in term.slots.values()) for term in problem.terms
        )
        given = "newton" if widest <= _MOST_FOR_NEWTON else "lbfgs"
    method = as_local_method(given)
    if iterations is None:
        return method
    method = eqx.tree_at(lambda method: method.max_iterations, method, np.asarray(iterations, int))
    method.__check_init__()
    return method


def _check_options(starts: int, seed: int, method: str, tolerance: float, width: int | None) -> None:
    if method not in _METHODS:
        raise unknown("method", method, _METHODS)
    if not 1 <= starts <= _MAX_STARTS:
        raise InputError(f"the number of starts must be 1 to {_MAX_STARTS:,}; got {starts}.")
    if seed < 0:
        raise InputError(f"the seed must not be negative; got {seed}.")
    if not TIGHT_TOLERANCE <= tolerance <= 0.1:
        raise InputError(f"the tolerance must lie between {TIGHT_TOLERANCE:g} and 0.1; got {tolerance:g}.")
    if width is not None and width < 1:
        raise InputError(f"the width must be at least 1; got {width}.")
