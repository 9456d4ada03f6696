"""The verb `fit`."""

import time
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.api.result import FitResult, Seconds
from jaxpde.api.scoring import Given, Source, as_problem, naming, values_of
from jaxpde.errors import InputError, SolveError, unknown
from jaxpde.io.run_folder import claim, fingerprint
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import search_with_fallback
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.newton import BoundedNewton, Status
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.report.progress import progress_bar

_METHODS = ("multistart",)
_MAX_STARTS = 100_000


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
    points = latin_hypercube(problem.layout, starts, seed)
    if first is not None:
        with naming(source):
            points[0] = problem.layout.nearest(first, otherwise=points[0])
    with progress_bar(progress) as show:
        show("exploring", 0, starts, np.inf)
        descent = Descent(problem, local or BoundedNewton(), Lanes(width))
        fitted, runs = search_with_fallback(descent, points, tolerance, show)
    if all(run.status == Status.FAILED for run in runs):
        raise SolveError(
            f"all {starts} starts failed: the objective or its gradient was not finite. "
            "Check the model at a start, or narrow the parameters' ranges."
        )
    seconds = Seconds(time.perf_counter() - began, descent.lanes.compile_seconds)
    result = FitResult(fitted, problem, tuple(runs), seed, descent.evaluations, seconds)
    if out is not None:
        result.save(out)
    return result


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
