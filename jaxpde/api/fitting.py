"""The verb `fit`."""

import dataclasses
import math
import time
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from jaxpde.api.failed_starts import explain_failure
from jaxpde.api.fit_result import FitResult
from jaxpde.api.saving import origin_of, writing_to
from jaxpde.api.scoring import ParameterValues, Source, as_problem, naming, values_of
from jaxpde.errors import InputError, SolveError
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.arguments import LocalLike, MethodLike
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.optimize.local import Status
from jaxpde.optimize.search import Search, local_method
from jaxpde.problem.problem import Problem
from jaxpde.report.progress import progress_bar
from jaxpde.results.checkpoints import CheckpointFolder
from jaxpde.results.kept_inputs import keep_inputs
from jaxpde.results.provenance import hashes_of
from jaxpde.results.record import Seconds, Settings
from jaxpde.results.run_folder import claim
from jaxpde.results.summary import SUMMARY
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.remote import ExecutorLike, connected

_MAX_STARTS = 100_000


def fit(
    source: Source,
    *,
    starts: int | None = None,
    seed: int = 0,
    method: MethodLike = "multistart",
    generations: int | None = None,
    polish: bool = True,
    tolerance: float | None = None,
    initial: ParameterValues = None,
    local: LocalLike | None = None,
    iterations: int | None = None,
    refine: bool = True,
    width: int | None = None,
    executor: ExecutorLike | None = None,
    progress: bool = True,
    out: str | PathLike[str] | None = None,
) -> FitResult:
    """Fit a problem.

        result = jp.fit("problem.toml", starts=10, out="run")
        print(result, result.trusted)

    - `source`: a `Problem`, or the path of a problem file or a model's own file.
    - `starts`: the independent runs of the method. By default 20 of a multistart, or 4 of a strategy.
    - `seed`: the same one gives the same result.
    - `method`: `"multistart"`, a `Strategy`, or any algorithm that one takes: `"es"`, `"islands"`,
      `"hybrid"`, or one of evosax.
    - `generations`, `polish`: a strategy's length, and whether a local search follows it.
    - `tolerance`: the solver's, during the search. By default 1e-5, and at first 1e-3 in a strategy. What is
      reported is recomputed at a tight one.
    - `initial`: named values to take the first start's place, or a section of the model's own file, as
      `"eqparms"` or `"input"`. Values outside the bounds are moved onto them.
    - `local`: the local method, as an optax optimiser, an optimistix minimiser, a `BoundedNewton`, or one of
      "newton", "lbfgs", "adam", "bfgs" and "simplex". By default "newton"; "lbfgs" for hundreds of
      parameters in one experiment; and "simplex" after "es" and "islands".
    - `iterations`: the most that one local search may take, if not the method's own limit.
    - `refine`: whether to check the solver's grid at the best fit, and go on on a finer one if need be.
    - `width`: how many runs are vmapped together.
    - `executor`: where they run, if not on this machine's cores or GPUs: any `concurrent.futures.Executor`,
      a Dask client, or a Dask scheduler's address.
    - `progress`: whether to show a progress bar.
    - `out`: a run folder. Work is saved there as it comes, so the same call resumes or extends it.
    """
    strategy = as_strategy(method, generations)
    if strategy is None and (generations is not None or not polish):
        raise InputError(
            "a multistart has no generations, and nothing but its local search. Choose a strategy."
        )
    starts = (20 if strategy is None else 4) if starts is None else starts
    check_options(starts, seed, tolerance, width)
    problem = with_free_parameters(source)
    with naming(source):
        first = None if initial is None else values_of(problem, initial)
        if first is not None:
            problem.layout.nearest(first, otherwise=0.0)
    if strategy and local is None:
        local = strategy.local
    search = Search(
        strategy, local_method(problem, local, iterations) if polish else None, starts, seed, tolerance, refine
    )
    began, folder = time.perf_counter(), None if out is None else Path(out)
    with ExitStack() as stack:
        checkpoints = CheckpointFolder(folder, "fit") if folder else None
        lanes = Lanes(
            width,
            footprint=problem.full.footprint,
            executor=stack.enter_context(connected(executor)),
            checkpoints=checkpoints,
        )
        settings, origin = Settings(**search.settings(), initial=first, width=lanes.width), None
        if folder is not None:
            stack.enter_context(writing_to(folder, problem, hashes_of(problem)))
        with progress_bar(progress) as show:
            show("compiling", 0, 1, math.nan)
            descent = Descent(problem, search.local, lanes)
            show("compiling", 1, 1, math.nan)
            if folder is not None:
                origin = origin_of(descent)
                claim(folder, origin.identity, settings)
                # Now, as they may be edited during a long fit.
                origin = origin._replace(inputs=keep_inputs(folder, problem.files))
            outcome = search.run(descent, first, show)
            del descent  # its copy of the data
        if all(run.status == Status.FAILED for run in outcome.runs):
            if folder and checkpoints and not (folder / SUMMARY).exists():
                checkpoints.clear()  # so that the mended problem can have the folder
            causes = explain_failure(outcome.problem, [run.x for run in outcome.runs])
            raise SolveError(f"all {starts} starts failed. {causes}")
        seconds = Seconds(total=time.perf_counter() - began, compile=lanes.compile_seconds)
        result = FitResult(outcome, problem, settings, seconds, origin)
        if folder is not None:
            result.save(folder)
    return result


def as_strategy(method: MethodLike, generations: int | None) -> Strategy | None:
    """`None` stands for a multistart."""
    if isinstance(method, str) and method.strip().lower() == "multistart":
        return None
    strategy = method if isinstance(method, Strategy) else Strategy(method)
    return strategy if generations is None else dataclasses.replace(strategy, generations=generations)


def with_free_parameters(source: Source) -> Problem:
    problem = as_problem(source)
    if not problem.n_parameters:
        with naming(source):
            raise InputError("every parameter is fixed, so there is nothing to fit. Free one, or use score.")
    return problem


def check_options(starts: int, seed: int, tolerance: float | None, width: int | None) -> None:
    if not 1 <= starts <= _MAX_STARTS:
        raise InputError(f"the number of starts must be 1 to {_MAX_STARTS:,}; got {starts}.")
    if seed < 0:
        raise InputError(f"the seed must not be negative; got {seed}.")
    if tolerance is not None and not TIGHT_TOLERANCE <= tolerance <= 0.1:
        raise InputError(f"the tolerance must lie between {TIGHT_TOLERANCE:g} and 0.1; got {tolerance:g}.")
    if width is not None and width < 1:
        raise InputError(f"the width must be at least 1; got {width}.")
