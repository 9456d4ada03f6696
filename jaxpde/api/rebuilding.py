"""A stored fit with its problem built again, for analyses that need the model."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxpde.api.fit_result import FitResult
from jaxpde.api.saving import Origin, origin_of
from jaxpde.api.scoring import Source, as_problem
from jaxpde.errors import InputError, located
from jaxpde.models.problem_file import read_again
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import may_fall_back, plain_rival, rare_rival
from jaxpde.optimize.local import Status
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.search import Evolved, Outcome
from jaxpde.problem.problem import Problem
from jaxpde.results.kept_inputs import Relocation, problem_files
from jaxpde.results.provenance import data_hash
from jaxpde.results.record import FileOptions, Record, StartRecord
from jaxpde.results.result_file import Convergence
from jaxpde.results.run_folder import has_same_hash, have_same_probes
from jaxpde.runtime.lanes import Lanes

_SAME_OBJECTIVE = 0.01  # in units of log-likelihood
_SAME_PROBE = 1e-4  # relative; it allows for another solver of the same equations
_OF_THE_SEARCH = ("grid", "strategy")  # the codes of findings that building the problem does not bring back


def rebuilt(folder: Path, record: Record, curves: Sequence[Convergence], problem: Source | None) -> FitResult:
    """Refused unless the problem is still the one that was fitted, as a default or a reader may change."""
    with located(folder):
        if problem is not None:
            return _restored(record, curves, as_problem(problem))
        if not (inputs := record.inputs):
            raise InputError(
                "the problem was built in Python. There, use read_result(folder).rebuild(problem)."
            )
        # A run under earlier/N shares the inputs of the run that holds it.
        holders = [folder, *folder.absolute().parents[1::2]]
        holder = next((each for each in holders if (each / inputs.folder).is_dir()), folder)
        faults = []
        for path, relocation in problem_files(holder, inputs):
            try:
                return _restored(record, curves, _read_again(path, relocation, record.resolved))
            except InputError as fault:
                faults.append(fault)
        raise faults[0]


def _read_again(path: Path, relocation: Relocation | None, resolved: FileOptions | None) -> Problem:
    try:
        return read_again(path, relocation, resolved)
    except InputError as fault:
        raise InputError(
            f"the problem cannot be built as it was, so it must be fitted again, in a new folder. {fault}"
        ) from fault


def _restored(record: Record, curves: Sequence[Convergence], requested: Problem) -> FitResult:
    problem = requested
    if record.mixture_fell_back:
        problem = plain_rival(requested)
    elif may_fall_back(requested) and record.n_parameters < requested.n_parameters:
        problem = rare_rival(requested)
    _check_structure(problem, record)
    problem = _as_the_search_left_it(problem, record)
    runs = [_run(problem, start) for start in record.starts]
    # Of a strategy's best individual before its local search, only the objective is stored.
    evolved = [
        Evolved(
            Run(np.full_like(run.x, np.nan), _number(start.unpolished), 0.0, Status.UNPOLISHED, 0),
            curve.values,
            int(curve.evaluations[0]),
        )
        for run, start, curve in zip(runs, record.starts, curves, strict=False)
    ]
    outcome = Outcome(problem, runs, evolved, record.evaluations, record.mixture_fell_back)
    result = FitResult(
        outcome, requested, record.settings, record.seconds, Origin(record.identity, record.inputs)
    )
    _check_objective(result, record)
    return result


def _check_structure(problem: Problem, record: Record) -> None:
    layout, experiments = problem.layout, problem.experiments
    if changed := set(layout.names) ^ set(record.parameters):
        raise _changed(f"only one of them has {', '.join(sorted(changed))}")
    if problem.n_parameters != record.n_parameters:
        raise _changed(f"it has {problem.n_parameters} free parameters, and had {record.n_parameters}")
    if [data_hash(each) for each in experiments] != [each.data_sha256 for each in record.experiments]:
        raise _changed("its data differ")
    if [type(each.noise).__name__ for each in experiments] != [each.noise for each in record.experiments]:
        raise _changed("its noise model differs")
    if [each.symmetry for each in experiments] != [each.symmetry for each in record.experiments]:
        raise _changed("its symmetry differs")
    values = record.arrays(record.parameters)
    try:
        estimate = layout.flatten(values)
    except InputError:
        raise _changed("its parameters have other shapes") from None
    nearest = layout.natural(layout.nearest(values, otherwise=0.0))
    if not np.allclose(nearest, estimate, rtol=1e-6, atol=0, equal_nan=True):
        raise _changed("its bounds or fixed values differ")


def _check_objective(result: FitResult, record: Record) -> None:
    """At the estimate, and far from it too: a bound or a penalty that is idle there still shapes a profile."""
    problem = result.problem
    descent = Descent(problem, None, Lanes())
    (scores,) = descent.score([result.x])
    allowed = _SAME_OBJECTIVE * problem.full.likelihood_unit(result.objective) + 1e-12
    if not abs(sum(scores) - result.objective) <= allowed:
        raise _changed(f"its objective at the estimate is {sum(scores):.8g}, and was {result.objective:.8g}")
    identity, _ = origin_of(
        descent if problem is result.requested else Descent(result.requested, None, Lanes())
    )
    # The hash of the whole problem covers the ranges too. But it changes with a comment in a model's file.
    if record.ranges_sha256:
        is_same = record.ranges_sha256 == identity.ranges_sha256
    else:
        is_same = has_same_hash(record, identity)
    if not is_same:
        raise _changed("its bounds, fixed values or inputs differ")
    if not have_same_probes(identity, record, _SAME_PROBE):
        raise _changed("its ranges differ, or its objective does away from the estimate")


def _changed(difference: str) -> InputError:
    return InputError(
        f"the problem is not the one that was fitted: {difference}. If a default of jaxpde or a file has "
        "changed since, it must be fitted again, in a new folder. A problem that was built or changed in "
        "Python can be given to rebuild."
    )


def _run(problem: Problem, start: StartRecord) -> Run:
    objective, penalty = _number(start.objective), _number(start.penalty)
    status = Status[start.status.upper().replace(" ", "_")]
    x = problem.layout.nearest(start.parameters, otherwise=0.0)
    return Run(x, objective - penalty, penalty, status, start.iterations)


def _number(stored: float | None) -> float:
    return math.nan if stored is None else stored


def _as_the_search_left_it(problem: Problem, record: Record) -> Problem:
    """The problem on the grids that the fit ended on, and with the search's findings."""
    grids = [shape and tuple(shape) for shape in record.grids]
    findings = [finding for finding in record.findings if finding.code in _OF_THE_SEARCH]
    if problem.grids == grids and not findings:
        return problem
    experiments = []
    for each, own, final in zip(problem.experiments, problem.grids, grids, strict=True):
        factor = final[0] // own[0] if own and final else 1
        experiments.append(each.copy(grid=each.setting.cells.refined(factor)) if factor > 1 else each)
    return problem.replace(experiments=experiments, notes=[*problem.findings, *findings])
