"""A stored fit with its problem built again, for analyses that need the model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.api.fit_result import FitResult, Seconds
from jaxpde.api.result import Result, StoredResult
from jaxpde.api.saving import writing_to
from jaxpde.api.scoring import Source, as_problem
from jaxpde.errors import InputError, located
from jaxpde.io.checkpoints import CheckpointFolder
from jaxpde.io.kept_inputs import problem_files
from jaxpde.io.problem_file import read_relocated
from jaxpde.io.provenance import data_hash
from jaxpde.io.run_folder import EARLIER, locked
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import plain_rival
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.local import Status
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.remote import connected
from jaxpde.problem.problem import Problem

Fit = Result | str | PathLike[str]

_SAME_OBJECTIVE = 0.01  # in units of log-likelihood


def rebuilt(stored: StoredResult, problem: Source | None) -> FitResult:
    inputs, folder, faults = stored.summary()["inputs"], stored.folder, []
    with located(folder):
        if problem is not None:
            return _restored(stored, as_problem(problem))
        if not inputs:
            raise InputError(
                "the problem was built in Python. There, use read_result(folder).rebuild(problem)."
            )
        top = folder.absolute().parents[1] if folder.absolute().parent.name == EARLIER else folder
        for path, relocation in problem_files(folder if (folder / inputs["folder"]).is_dir() else top, inputs):
            try:
                return _restored(stored, read_relocated(path, relocation))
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
            stack.enter_context(writing_to(folder, fit.requested, fit.origin))
        lanes = Lanes(
            width,
            footprint=fit.problem.full.footprint,
            executor=stack.enter_context(connected(executor)),
            checkpoints=CheckpointFolder(folder, command) if folder else None,
        )
        yield fit, folder, lanes


def _restored(stored: StoredResult, requested: Problem) -> FitResult:
    summary = stored.summary()
    other = InputError(
        "the problem is not the one that was fitted. If that was built or changed in Python, "
        "give the same one to rebuild."
    )
    problem = plain_rival(requested) if summary["mixture_fell_back"] else requested
    if (
        [data_hash(each) for each in problem.experiments]
        != [each["data_sha256"] for each in summary["experiments"]]
        or problem.layout.names != list(summary["parameters"])
        or problem.n_parameters != summary["n_parameters"]
    ):
        raise other
    if [own and list(own) for own in problem.grids] != summary["grids"] or list(problem.notes) != summary[
        "notes"
    ]:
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
        _origin={key: summary[key] for key in ("problem_sha256", "probes", "inputs")},
        _stored=stored,
    )
    (scores,) = Descent(problem, None, Lanes()).score([result.x])
    if not abs(sum(scores) - result.objective) <= _SAME_OBJECTIVE * problem.full.nat(result.objective) + 1e-12:
        raise other
    return result


def _run(problem: Problem, start: Mapping[str, Any]) -> Run:
    objective, penalty = (np.nan if start[key] is None else start[key] for key in ("objective", "penalty"))
    status = Status[start["status"].upper().replace(" ", "_")]
    x = problem.layout.nearest(start["parameters"], otherwise=0.0)
    return Run(x, objective - penalty, penalty, status, start["iterations"])


def _regridded(problem: Problem, summary: Mapping[str, Any]) -> Problem:
    experiments = [
        each.copy(grid=each.setting.cells.refined(shape[0] // own[0]) if own and own != tuple(shape) else None)
        for each, own, shape in zip(problem.experiments, problem.grids, summary["grids"], strict=True)
    ]
    return problem.replace(experiments=experiments, notes=summary["notes"])
