"""A stored fit with its problem built again, for analyses that need the model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.api.fit_result import FitResult, Seconds
from jaxpde.api.result import Result, StoredResult
from jaxpde.api.saving import identity_of, writing_to
from jaxpde.api.scoring import Source, as_problem
from jaxpde.errors import InputError, located
from jaxpde.models.document import Relocation
from jaxpde.models.problem_file import read_relocated
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import may_fall_back, plain_rival, rare_rival
from jaxpde.optimize.local import Status
from jaxpde.optimize.multistart import Run
from jaxpde.problem.problem import Problem
from jaxpde.results.checkpoints import CheckpointFolder
from jaxpde.results.kept_inputs import problem_files
from jaxpde.results.provenance import data_hash
from jaxpde.results.run_folder import have_same_probes, locked
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.remote import connected

Fit = Result | str | PathLike[str]

_SAME_OBJECTIVE = 0.01  # in units of log-likelihood
_SAME_PROBE = 1e-4  # relative; it allows for another solver of the same equations
_ORIGIN = ("problem_sha256", "ranges_sha256", "probes", "inputs")


def rebuilt(stored: StoredResult, problem: Source | None) -> FitResult:
    """Refused unless the problem is still the one that was fitted, as a default or a reader may change."""
    stored.fields  # noqa: B018  (a damaged result.h5 is refused before any work)
    with located(stored.folder):
        if problem is not None:
            return _restored(stored, as_problem(problem))
        if not (inputs := stored.summary()["inputs"]):
            raise InputError(
                "the problem was built in Python. There, use read_result(folder).rebuild(problem)."
            )
        # A run under earlier/N shares the inputs of the run that holds it.
        holders = [stored.folder, *stored.folder.absolute().parents[1::2]]
        holder = next((each for each in holders if (each / inputs["folder"]).is_dir()), stored.folder)
        faults = []
        for path, relocation in problem_files(holder, inputs):
            try:
                return _restored(stored, _read_again(path, relocation))
            except InputError as fault:
                faults.append(fault)
        raise faults[0]


@contextmanager
def analysing(
    fit: Fit, command: str, out: str | PathLike[str] | None, width: int | None, executor: Any
) -> Iterator[tuple[FitResult, Path | None, Lanes]]:
    """A fit, the locked folder for what is learnt of it, and lanes that keep their checkpoints there.

    The folder is by default the one that the fit came from.
    """
    folder = None if out is None else Path(out)
    with ExitStack() as stack:
        if not isinstance(fit, FitResult):
            stored = fit if isinstance(fit, StoredResult) else StoredResult(fit)  # type: ignore[arg-type]
            if folder is None:
                stack.enter_context(locked(folder := stored.folder))
            fit = StoredResult(stored.folder).rebuild()
        if folder is not None:
            stack.enter_context(writing_to(folder, fit.requested, fit.origin, with_samples=command == "sample"))
        lanes = Lanes(
            width,
            footprint=fit.problem.full.footprint,
            executor=stack.enter_context(connected(executor)),
            checkpoints=CheckpointFolder(folder, command) if folder else None,
        )
        yield fit, folder, lanes


def _read_again(path: Path, relocation: Relocation | None) -> Problem:
    try:
        return read_relocated(path, relocation)
    except InputError as fault:
        raise InputError(
            f"the problem cannot be built as it was, so it must be fitted again, in a new folder. {fault}"
        ) from fault


def _restored(stored: StoredResult, requested: Problem) -> FitResult:
    summary = stored.summary()
    problem = requested
    if summary["mixture_fell_back"]:
        problem = plain_rival(requested)
    elif may_fall_back(requested) and summary["n_parameters"] < requested.n_parameters:
        problem = rare_rival(requested)
    _check_structure(problem, stored)
    problem = _regridded(problem, summary)
    result = FitResult(
        problem=problem,
        requested=requested,
        runs=[_run(problem, start) for start in summary["starts"]],
        evolved=[],
        settings=summary["settings"],
        evaluations=summary["evaluations"],
        seconds=Seconds(**summary["seconds"]),
        mixture_fell_back=summary["mixture_fell_back"],
        _origin={key: summary[key] for key in _ORIGIN if key in summary},
        _stored=stored,
    )
    _check_objective(result, summary)
    return result


def _check_structure(problem: Problem, stored: StoredResult) -> None:
    summary, layout = stored.summary(), problem.layout
    if changed := set(layout.names) ^ set(summary["parameters"]):
        raise _changed(f"only one of them has {', '.join(sorted(changed))}")
    if problem.n_parameters != summary["n_parameters"]:
        raise _changed(f"it has {problem.n_parameters} free parameters, and had {summary['n_parameters']}")
    if [data_hash(each) for each in problem.experiments] != [
        each["data_sha256"] for each in summary["experiments"]
    ]:
        raise _changed("its data differ")
    if [type(each.noise).__name__ for each in problem.experiments] != [
        each["noise"] for each in summary["experiments"]
    ]:
        raise _changed("its noise model differs")
    try:
        estimate = layout.flatten(stored.parameters)
    except InputError:
        raise _changed("its parameters have other shapes") from None
    nearest = layout.natural(layout.nearest(stored.parameters, otherwise=0.0))
    if not np.allclose(nearest, estimate, rtol=1e-6, atol=0, equal_nan=True):
        raise _changed("its bounds or fixed values differ")


def _check_objective(result: FitResult, summary: Mapping[str, Any]) -> None:
    """At the estimate, and far from it too: a bound or a penalty that is idle there still shapes a profile."""
    problem = result.problem
    descent = Descent(problem, None, Lanes())
    (scores,) = descent.score([result.x])
    if (
        not abs(sum(scores) - result.objective)
        <= _SAME_OBJECTIVE * problem.full.likelihood_unit(result.objective) + 1e-12
    ):
        raise _changed(f"its objective at the estimate is {sum(scores):.8g}, and was {result.objective:.8g}")
    identity = identity_of(descent if problem is result.requested else Descent(result.requested, None, Lanes()))
    # The hash of the whole problem covers the ranges too. But it changes with a comment in a model's file.
    key = "ranges_sha256" if summary.get("ranges_sha256") else "problem_sha256"
    if summary[key] != identity[key]:
        raise _changed("its bounds, fixed values or inputs differ")
    if not have_same_probes(identity, summary, _SAME_PROBE):
        raise _changed("its ranges differ, or its objective does away from the estimate")


def _changed(difference: str) -> InputError:
    return InputError(
        f"the problem is not the one that was fitted: {difference}. If a default of jaxpde or a file has "
        "changed since, it must be fitted again, in a new folder. A problem that was built or changed in "
        "Python can be given to rebuild."
    )


def _run(problem: Problem, start: Mapping[str, Any]) -> Run:
    objective, penalty = (np.nan if start[key] is None else start[key] for key in ("objective", "penalty"))
    status = Status[start["status"].upper().replace(" ", "_")]
    x = problem.layout.nearest(start["parameters"], otherwise=0.0)
    return Run(x, objective - penalty, penalty, status, start["iterations"])


def _regridded(problem: Problem, summary: Mapping[str, Any]) -> Problem:
    """The problem on the grids that the fit ended on, and with its notes."""
    grids = [shape and tuple(shape) for shape in summary["grids"]]
    if problem.grids == grids and list(problem.notes) == summary["notes"]:
        return problem
    experiments = []
    for each, own, final in zip(problem.experiments, problem.grids, grids, strict=True):
        factor = final[0] // own[0] if own and final else 1
        experiments.append(each.copy(grid=each.setting.cells.refined(factor)) if factor > 1 else each)
    return problem.replace(experiments=experiments, notes=summary["notes"])
