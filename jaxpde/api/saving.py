"""Putting a fit and its analyses in a run folder."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpde.api.result import StoredResult, write_report
from jaxpde.errors import InputError
from jaxpde.io.atomic import sha256_of, spare_inputs, write_text
from jaxpde.models.circuit.files.file import circuit_file_of
from jaxpde.optimize.descent import Descent
from jaxpde.problem.problem import Problem
from jaxpde.results.field_files import MAPS, band_paths, map_paths, write_fields
from jaxpde.results.kept_inputs import keep_inputs
from jaxpde.results.provenance import problem_hash, ranges_hash
from jaxpde.results.result_file import write_arrays
from jaxpde.results.run_folder import (
    BEST_CIRCUIT,
    REPORT,
    RESULT,
    SAMPLES,
    in_the_way,
    locked,
    refuse_other_problem,
    staged,
)
from jaxpde.results.summary import SUMMARY, plain, read_run, read_summary, to_json
from jaxpde.results.written import is_recorded

if TYPE_CHECKING:
    from jaxpde.api.fit_result import FitResult

_PROBES = 2


def identity_of(descent: Descent) -> dict[str, Any]:
    """What a folder knows its problem by. Code cannot be hashed, so the objective is probed at a few points."""
    problem = descent.problem
    points = problem.layout.quantile(
        np.random.default_rng(0).uniform(0.1, 0.9, (_PROBES, problem.n_parameters))
    )
    values = np.ravel(descent.probe(list(points))).tolist()
    return {
        "problem_sha256": problem_hash(problem),
        "ranges_sha256": ranges_hash(problem),
        "probes": [value if math.isfinite(value) else None for value in values],
    }


@contextmanager
def writing_to(
    folder: Path, problem: Problem, origin: Mapping[str, Any], *, with_samples: bool = False
) -> Iterator[None]:
    """Lock a folder, unless it is another problem's or a result would replace a file that is not the run's."""
    wanted = [*_fit_files(folder, problem), folder / REPORT]
    if with_samples:
        wanted += _sample_files(folder, problem)
    for path in wanted:
        spare_inputs(path, problem.files)
    refuse_other_problem(folder, origin)
    own = _own_files(folder, problem)
    if foreign := [path.name for path in wanted if os.path.lexists(path) and path not in own]:
        raise in_the_way(folder, foreign)
    with locked(folder):
        refuse_other_problem(folder, origin)
        yield


def save(
    fit: "FitResult",
    folder: Path,
    tables: Mapping[str, Mapping[str, Any]] = {},
    write_more: Callable[[Path], None] = lambda _: None,
) -> None:
    """Save a fit unless the folder has it, update `tables` in its summary, and `write_more` files beside it."""
    with writing_to(folder, fit.requested, fit.origin, with_samples="posterior" in tables):
        stored = read_run(folder) if (folder / SUMMARY).exists() else {}
        is_intact = bool(stored) and _is_intact(folder, fit.problem)
        is_new = not stored or not _holds(stored, fit, exactly=bool(tables) or not is_intact)
        if tables or is_new or not is_intact:
            summary = {**fit.summary(), **fit.origin, "inputs": _inputs(fit, folder)} if is_new else stored
            revises = any(_revises(summary.get(key, {}), table) for key, table in tables.items())
            summary |= {key: {**summary.get(key, {}), **table} for key, table in tables.items()}
            own = _own_files(folder, fit.requested)
            with staged(folder, own, is_new_fit=is_new, revises=revises) as stage:
                if is_new or not is_intact:
                    _write_fit(stage, fit)
                    summary["result_sha256"] = sha256_of(stage / RESULT)
                write_more(stage)
                write_text(stage / SUMMARY, to_json(summary) + "\n")
        if tables or not (folder / REPORT).exists():
            write_report(folder)


def _holds(stored: Mapping[str, Any], fit: "FitResult", *, exactly: bool) -> bool:
    """Whether the stored fit is this one. Unless `exactly`, profiles may have added a better start to it."""
    theirs, ours = (
        [start["objective"] for start in stored["starts"]],
        [start.objective for start in fit.starts],
    )
    theirs = theirs if exactly else theirs[: len(ours)]
    return (
        to_json(stored["settings"]) == to_json(fit.settings)
        and len(theirs) == len(ours)
        and np.allclose(np.array(theirs, float), np.array(ours, float), rtol=1e-12, atol=0, equal_nan=True)
    )


def _is_intact(folder: Path, problem: Problem) -> bool:
    try:
        return bool(StoredResult(folder).fields) and all(path.exists() for path in _fit_files(folder, problem))
    except InputError:
        return False


def _revises(stored: Mapping[str, Any], table: Mapping[str, Any]) -> bool:
    return any(name in stored and stored[name] != plain(value) for name, value in table.items())


def _own_files(folder: Path, problem: Problem) -> list[Path]:
    """The results in this problem's folder: those that its summary implies, and any of an interrupted save."""
    fitted, sampled = [*_fit_files(folder, problem), folder / REPORT], _sample_files(folder, problem)
    implied = []
    if (folder / SUMMARY).exists():
        implied = [*fitted, *sampled] if "posterior" in read_summary(folder) else fitted
    return [path for path in [*fitted, *sampled] if path.is_file() and (path in implied or is_recorded(path))]


def _inputs(fit: "FitResult", folder: Path) -> Mapping[str, Any] | None:
    kept = fit.origin.get("inputs")
    return kept if kept and (folder / kept["folder"]).is_dir() else keep_inputs(folder, fit.requested.files)


def _fit_files(folder: Path, problem: Problem) -> list[Path]:
    maps = [path for index, each in enumerate(problem.experiments) for path in map_paths(folder, each, index)]
    own = maps if circuit_file_of(problem.source) is None else [folder / BEST_CIRCUIT]
    return [folder / SUMMARY, folder / RESULT, *own]


def _sample_files(folder: Path, problem: Problem) -> list[Path]:
    bands = [path for index, each in enumerate(problem.experiments) for path in band_paths(folder, each, index)]
    return [folder / SAMPLES, *bands]


def _write_fit(folder: Path, fit: "FitResult") -> None:
    write_arrays(folder / RESULT, fit.fields, fit.convergence)
    if (file := circuit_file_of(fit.problem.source)) is not None:
        file.with_parameters(fit.parameters).write(folder / BEST_CIRCUIT)
        return
    for index, (experiment, fields) in enumerate(zip(fit.problem.experiments, fit.fields, strict=True)):
        write_fields(
            map_paths(folder, experiment, index), experiment, {name: getattr(fields, name) for name in MAPS}
        )
