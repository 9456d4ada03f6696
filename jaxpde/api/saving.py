"""Putting a fit and its analyses in a run folder."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxpde.api.result import write_report
from jaxpde.io.atomic import spare_inputs, write_text
from jaxpde.io.circuit.file import circuit_file_of
from jaxpde.io.field_files import MAPS, band_paths, map_paths, write_fields
from jaxpde.io.kept_inputs import keep_inputs
from jaxpde.io.provenance import problem_hash
from jaxpde.io.result_file import write_arrays
from jaxpde.io.run_folder import (
    BEST_CIRCUIT,
    REPORT,
    RESULT,
    SAMPLES,
    locked,
    refuse_other_problem,
    staged,
)
from jaxpde.io.summary import SUMMARY, read_run, to_json
from jaxpde.optimize.descent import Descent
from jaxpde.problem.problem import Problem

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
        "probes": [value if math.isfinite(value) else None for value in values],
    }


@contextmanager
def writing_to(folder: Path, problem: Problem, origin: Mapping[str, Any]) -> Iterator[None]:
    """Lock a folder, unless it is another problem's or a result would replace an input."""
    for path in [*_fit_files(folder, problem), folder / SAMPLES, folder / REPORT]:
        spare_inputs(path, problem.files)
    for index, experiment in enumerate(problem.experiments):
        for path in band_paths(folder, experiment, index):
            spare_inputs(path, problem.files)
    refuse_other_problem(folder, origin)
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
    with writing_to(folder, fit.requested, fit.origin):
        stored = read_run(folder) if (folder / SUMMARY).exists() else {}
        is_new = not stored or not _holds(stored, fit, is_analysed=bool(tables))
        is_whole = not is_new and all(path.exists() for path in _fit_files(folder, fit.problem))
        if tables or not is_whole:
            summary = {**fit.summary(), **fit.origin, "inputs": _inputs(fit, folder)} if is_new else stored
            summary |= {key: {**summary.get(key, {}), **table} for key, table in tables.items()}
            with staged(folder, is_new_fit=is_new) as stage:
                if not is_whole:
                    _write_fit(stage, fit)
                write_more(stage)
                write_text(stage / SUMMARY, to_json(summary) + "\n")
        if tables or not (folder / REPORT).exists():
            write_report(folder)


def _holds(stored: Mapping[str, Any], fit: "FitResult", *, is_analysed: bool) -> bool:
    """Whether the stored fit is this one. Profiles may have added a better start to it since."""
    theirs, ours = (
        [start["objective"] for start in stored["starts"]],
        [start.objective for start in fit.starts],
    )
    theirs = theirs if is_analysed else theirs[: len(ours)]
    return (
        to_json(stored["settings"]) == to_json(fit.settings)
        and len(theirs) == len(ours)
        and np.allclose(np.array(theirs, float), np.array(ours, float), rtol=1e-12, atol=0, equal_nan=True)
    )


def _inputs(fit: "FitResult", folder: Path) -> Mapping[str, Any] | None:
    kept = fit.origin.get("inputs")
    return kept if kept and (folder / kept["folder"]).is_dir() else keep_inputs(folder, fit.requested.files)


def _fit_files(folder: Path, problem: Problem) -> list[Path]:
    maps = [path for index, each in enumerate(problem.experiments) for path in map_paths(folder, each, index)]
    own = maps if problem.source is None else [folder / BEST_CIRCUIT]
    return [folder / SUMMARY, folder / RESULT, *own]


def _write_fit(folder: Path, fit: "FitResult") -> None:
    write_arrays(folder / RESULT, fit.fields, fit.convergence)
    if (file := circuit_file_of(fit.problem.source)) is not None:
        file.with_parameters(fit.parameters).write(folder / BEST_CIRCUIT)
        return
    for index, (experiment, fields) in enumerate(zip(fit.problem.experiments, fit.fields, strict=True)):
        write_fields(
            map_paths(folder, experiment, index), experiment, {name: getattr(fields, name) for name in MAPS}
        )
