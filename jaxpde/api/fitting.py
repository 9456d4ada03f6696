"""The verb `fit`."""

import time
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.api.result import FitResult, Seconds
from jaxpde.api.scoring import Given, Source, as_problem, naming, values_of
from jaxpde.errors import InputError, SolveError, unknown
from jaxpde.io.run_folder import claim, fingerprint
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.multistart import Multistart, Run
from jaxpde.optimize.newton import BoundedNewton, Status
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.problem.problem import Problem
from jaxpde.report.progress import progress_bar

_METHODS = ("multistart",)
_MAX_STARTS = 100_000
_DECISIVE = 10.0  # the difference in BIC that Hross et al. call substantial

# Makes the search of a problem from some points. The word names it on the progress bar.
_Searcher = Callable[[Problem, np.ndarray, str], Multistart]


def fit(
    source: Source,
    *,
    starts: int = 20,
    seed: int = 0,
    method: str = "multistart",
    tolerance: float = 1e-5,
    initial: Given = None,
    local: BoundedNewton | None = None,
    width: int | None = None,
    progress: bool = True,
    out: str | PathLike[str] | None = None,
) -> FitResult:
    """Fit a problem, or the one in a problem or circuit file, from Latin hypercube starts.

    - `seed`: the same one gives the same result.
    - `tolerance`: the solver's, during the search. What is reported is recomputed at a tight one.
    - `initial`: named values to take the first start's place, or `"eqparms"` or `"input"` for those in a
      circuit file. Values outside the bounds are moved onto them.
    - `local`: the local method, if not the default `BoundedNewton()`.
    - `width`: how many starts are vmapped together.
    - `out`: a folder to save the result in.
    """
    _check_options(starts, seed, method, tolerance, width)
    problem = as_problem(source)
    with naming(source):
        if not problem.n_parameters:
            raise InputError("every parameter is fixed, so there is nothing to fit. Free one, or use score.")
        first = None if initial is None else values_of(problem, initial)
    if out is not None:
        claim(Path(out), problem, fingerprint(problem))
    began = time.perf_counter()
    lanes, searches = Lanes(width), []

    def starting_points(problem: Problem) -> np.ndarray:
        points = latin_hypercube(problem.layout, starts, seed)
        if first is not None:
            points[0] = problem.layout.nearest(first, otherwise=points[0])
        return points

    with progress_bar(progress) as show:

        def searcher(problem: Problem, points: np.ndarray, word: str) -> Multistart:
            searches.append(
                Multistart(
                    problem,
                    points,
                    method=local or BoundedNewton(),
                    tolerance=tolerance,
                    lanes=lanes,
                    progress=lambda stage, *counts: show(stage + word, *counts),
                )
            )
            return searches[-1]

        search = _better_noise(problem, searcher, starting_points)
        runs = search.finish(range(starts))
    if all(run.status == Status.FAILED for run in runs):
        raise SolveError(
            f"all {starts} starts failed: the objective or its gradient was not finite. "
            "Check the model at a start, or narrow the parameters' ranges."
        )
    seconds = Seconds(time.perf_counter() - began, lanes.compile_seconds)
    result = FitResult(search.problem, problem, tuple(runs), seed, sum(each.evaluations for each in searches), seconds)
    if out is not None:
        result.save(out)
    return result


def _better_noise(problem: Problem, searcher: _Searcher, starting_points: Callable[[Problem], np.ndarray]) -> Multistart:
    """The search of `problem`, or of its rival without outliers if that has the better BIC."""
    search, rival = searcher(problem, starting_points(problem), ""), problem.without_outliers()
    if rival is None:
        return search
    best = search.best_explored()
    if problem.coarse and rival.coarse:
        # Outliers that pay for their parameters on a sample of the pixels do so on all of them.
        state = search.explored[best]
        nearby = rival.layout.nearest(problem.layout.named(problem.layout.natural(state.x)), otherwise=0.0)
        plain_state = searcher(rival, nearby[None], " without outliers").explored[0]
        if problem.bic(state.value, level=problem.coarse) + _DECISIVE < rival.bic(plain_state.value, level=rival.coarse):
            return search
    plain = searcher(rival, starting_points(rival), " without outliers")
    return min((plain, search), key=lambda each: _bic(each.problem, *each.finish([each.best_explored()])))


def _bic(problem: Problem, run: Run) -> float:
    return np.inf if run.status == Status.FAILED else problem.bic(run.loss)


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
