"""Opening a stored fit, and adding to it."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.api.result import FitResult, Seconds
from jaxpde.api.scoring import Source, as_problem
from jaxpde.errors import InputError, located
from jaxpde.io.kept_inputs import problem_files
from jaxpde.io.problem_file import read_relocated
from jaxpde.io.run_folder import data_hash, write_text
from jaxpde.io.summary import SUMMARY, read_run, to_json
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.fallback import plain_rival
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.local import Status
from jaxpde.optimize.multistart import Run
from jaxpde.problem.problem import Problem

Fit = FitResult | str | PathLike[str]

_SAME_OBJECTIVE = 0.01  # in units of log-likelihood


def read_result(folder: str | PathLike[str], problem: Source | None = None) -> FitResult:
    """The fit in a run folder. Its problem is built again, which runs the model's Python file if it has one.

    A problem that was built or changed in Python is not stored, and must be given.
    """
    summary, faults = read_run(folder), []
    folder = _folder_of(folder)
    with located(folder):
        if problem is not None:
            return _restored(summary, as_problem(problem))
        if not summary["inputs"]:
            raise InputError(
                "the problem was built in Python. Open the fit there, with read_result(folder, problem)."
            )
        for path, relocation in problem_files(folder, summary["inputs"]):
            try:
                return _restored(summary, read_relocated(path, relocation))
            except InputError as fault:
                faults.append(fault)
        raise faults[0]


def as_result(fit: Fit, out: str | PathLike[str] | None) -> tuple[FitResult, Path | None]:
    """A fit, and the folder for what is learnt of it: by default the one that it came from."""
    if isinstance(fit, FitResult):
        return fit, None if out is None else Path(out)
    return read_result(fit), Path(out or _folder_of(fit))


def add_to_run(folder: Path, fit: FitResult, additions: Mapping[str, Mapping[str, Any]]) -> None:
    """Update tables in the folder's summary. The fit is saved first, unless it is already there."""
    summary = read_run(folder) if (folder / SUMMARY).exists() else {}
    is_there = summary.get("problem_sha256") == fit.fingerprint
    if not (is_there and math.isclose(summary["objective"], fit.objective, rel_tol=1e-12)):
        fit.save(folder)
        summary = read_run(folder)
    tables = {key: {**summary.get(key, {}), **table} for key, table in additions.items()}
    write_text(folder / SUMMARY, to_json(summary | tables) + "\n")


def _folder_of(run: str | PathLike[str]) -> Path:
    """A run is named by its folder, or by the summary in it."""
    return Path(run) if Path(run).is_dir() else Path(run).parent


def _restored(summary: Mapping[str, Any], requested: Problem) -> FitResult:
    other = InputError(
        "the problem is not the one that was fitted. If that was built or changed in Python, "
        "give the same one to read_result."
    )
    problem = plain_rival(requested) if summary["mixture_fell_back"] else requested
    if (
        [data_hash(each) for each in problem.experiments]
        != [each["data_sha256"] for each in summary["experiments"]]
        or problem.layout.names != list(summary["parameters"])
        or problem.n_parameters != summary["n_parameters"]
    ):
        raise other
    experiments = [
        each.copy(grid=each.setting.cells.refined(shape[0] // own[0]) if own and own != tuple(shape) else None)
        for each, own, shape in zip(problem.experiments, problem.grids, summary["grids"], strict=True)
    ]
    problem = problem.replace(experiments=experiments, notes=summary["notes"])
    result = FitResult(
        problem=problem,
        requested=requested,
        runs=[_run(problem, start) for start in summary["starts"]],
        evolved=[],
        seed=summary["seed"],
        evaluations=summary["evaluations"],
        seconds=Seconds(**summary["seconds"]),
        mixture_fell_back=summary["mixture_fell_back"],
        stored=summary,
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
