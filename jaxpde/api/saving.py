"""Putting a fit and its analyses in a run folder."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from jaxpde.api.reporting import write_report_of
from jaxpde.errors import InputError
from jaxpde.findings import Finding, note
from jaxpde.io.atomic import sha256_of, spare_inputs, write_text
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Run
from jaxpde.problem.fields import Fields, State
from jaxpde.problem.layout import Values
from jaxpde.problem.problem import Problem
from jaxpde.report.figures import as_png
from jaxpde.results.checks import with_analyses
from jaxpde.results.field_files import band_paths, map_paths, write_fields
from jaxpde.results.kept_inputs import keep_inputs
from jaxpde.results.kept_states import are_same, thinned
from jaxpde.results.provenance import hashes_of
from jaxpde.results.record import FORMAT_VERSION, Analyses, Identity, Inputs, Record, Settings
from jaxpde.results.result_check import read_checked
from jaxpde.results.result_file import MAPS, Arrays, Convergence, MapFiles, Picture, write_arrays
from jaxpde.results.run_folder import REPORT, RESULT, SAMPLES, in_the_way, locked, refuse_other_problem, staged
from jaxpde.results.summary import SUMMARY, read_record, read_summary, to_json
from jaxpde.results.written import is_recorded

_PROBES = 2
_STATES = "states"  # the code of a finding


class Origin(NamedTuple):
    """What a folder knows a fit's problem by, and any copy of its files that was made before the fit."""

    identity: Identity
    inputs: Inputs | None = None


class _Fit(Protocol):
    """A `FitResult`, as far as it is saved."""

    problem: Problem
    requested: Problem
    settings: Settings
    runs: list[Run]

    @property
    def origin(self) -> Origin: ...
    @property
    def record(self) -> Record: ...
    @property
    def parameters(self) -> Values: ...
    @property
    def fields(self) -> list[Fields]: ...
    @property
    def convergence(self) -> list[Convergence]: ...
    def _states_of(self, experiment: int) -> list[State]: ...


def origin_of(descent: Descent) -> Origin:
    problem = descent.problem
    points = problem.layout.quantile(
        np.random.default_rng(0).uniform(0.1, 0.9, (_PROBES, problem.n_parameters))
    )
    return Origin(
        Identity(**hashes_of(problem).as_dict(), probes=np.ravel(descent.probe(list(points))).tolist())
    )


@contextmanager
def writing_to(
    folder: Path, problem: Problem, identity: Identity, *, with_samples: bool = False
) -> Iterator[None]:
    """Lock a folder, unless it is another problem's or a result would replace a file that is not the run's."""
    wanted = [*_fit_files(folder, problem), folder / REPORT]
    if with_samples:
        wanted += _sample_files(folder, problem)
    for path in wanted:
        spare_inputs(path, problem.files)
    refuse_other_problem(folder, identity)
    own = _own_files(folder, problem)
    if foreign := [path.name for path in wanted if os.path.lexists(path) and path not in own]:
        raise in_the_way(folder, foreign)
    with locked(folder):
        refuse_other_problem(folder, identity)
        yield


def save(
    fit: _Fit,
    folder: Path,
    analyses: Analyses | None = None,
    write_more: Callable[[Path], None] = lambda _: None,
) -> None:
    """Save a fit unless the folder has it, add `analyses` to its record, and `write_more` files beside it."""
    with_samples = analyses is not None and analyses.posterior is not None
    with writing_to(folder, fit.requested, fit.origin.identity, with_samples=with_samples):
        stored = read_record(folder) if (folder / SUMMARY).exists() else None
        arrays = _intact_arrays(folder, stored, fit.problem) if stored else None
        if stored and not _holds(stored, fit, exactly=bool(analyses) or arrays is None):
            stored = arrays = None
        states, on_states = _kept_states(fit) if arrays is None or not analyses else ({}, [])
        # States are no part of the problem, so the same fit may come back with others.
        if arrays and stored and states and not are_same(states, arrays.states):
            stored, arrays = (stored if _holds(stored, fit, exactly=True) else None), None
        record = stored or fit.record.replace(**fit.origin.identity.as_dict(), inputs=_inputs(fit, folder))
        if is_changed := bool(analyses) or arrays is None:
            revises = analyses is not None and _revises(record, analyses)
            record = with_analyses(record, analyses or Analyses()).replace(format_version=FORMAT_VERSION)
            own = _own_files(folder, fit.requested)
            with staged(folder, own, is_new_fit=stored is None, revises=revises) as stage:
                if arrays is None:
                    arrays, failures = _write_fit(stage, fit, states)
                    findings = [each for each in record.findings if each.code != _STATES]
                    findings = list(dict.fromkeys([*findings, *failures, *on_states]))
                    record = record.replace(result_sha256=sha256_of(stage / RESULT), findings=findings)
                write_more(stage)
                write_text(stage / SUMMARY, to_json(record.as_dict()) + "\n")
        if is_changed or not (folder / REPORT).exists():
            write_report_of(record, arrays, folder)


def _holds(stored: Record, fit: _Fit, *, exactly: bool) -> bool:
    """Whether the stored fit is this one. Unless `exactly`, profiles may have added a better start to it."""
    theirs = np.array([np.inf if start.objective is None else start.objective for start in stored.starts])
    ours = np.array([run.objective for run in fit.runs])
    theirs = theirs if exactly else theirs[: len(ours)]
    return (
        stored.settings == fit.settings
        and len(theirs) == len(ours)
        and np.allclose(theirs, ours, rtol=1e-12, atol=0)
    )


def _intact_arrays(folder: Path, stored: Record, problem: Problem) -> Arrays | None:
    if not all(path.exists() for path in _fit_files(folder, problem)):
        return None
    try:
        return read_checked(folder / RESULT, stored)
    except InputError:
        return None


def _revises(stored: Analyses, added: Analyses) -> bool:
    """Whether any stored figure would be replaced."""
    if added.posterior and stored.posterior and added.posterior != stored.posterior:
        return True
    tables = (stored.intervals, added.intervals), (stored.profiles, added.profiles)
    return any(old[label] != new[label] for old, new in tables for label in old.keys() & new.keys())


def _own_files(folder: Path, problem: Problem) -> list[Path]:
    """The results in this problem's folder: those that its summary implies, and any of an interrupted save."""
    fitted, sampled = [*_fit_files(folder, problem), folder / REPORT], _sample_files(folder, problem)
    implied = []
    if (folder / SUMMARY).exists():
        implied = [*fitted, *sampled] if "posterior" in read_summary(folder) else fitted
    return [path for path in [*fitted, *sampled] if path.is_file() and (path in implied or is_recorded(path))]


def _inputs(fit: _Fit, folder: Path) -> Inputs | None:
    kept = fit.origin.inputs
    return kept if kept and (folder / kept.folder).is_dir() else keep_inputs(folder, fit.requested.files)


def _fit_files(folder: Path, problem: Problem) -> list[Path]:
    if problem.model.result_file:
        exports = [folder / problem.model.result_file]
    else:
        exports = [
            path for index, each in enumerate(problem.experiments) for path in map_paths(folder, each, index)
        ]
    return [folder / SUMMARY, folder / RESULT, *exports]


def _sample_files(folder: Path, problem: Problem) -> list[Path]:
    bands = [path for index, each in enumerate(problem.experiments) for path in band_paths(folder, each, index)]
    return [folder / SAMPLES, *bands]


def _write_fit(folder: Path, fit: _Fit, states: Mapping[int, Sequence[State]]) -> tuple[Arrays, list[Finding]]:
    """It gives what was written, and a note on each of the model's plots that could not be drawn."""
    model, maps = fit.problem.model, {}
    if model.result_file:
        model.write_result(folder / model.result_file, fit.record.arrays(fit.record.parameters))
    else:
        for index, (experiment, fields) in enumerate(zip(fit.problem.experiments, fit.fields, strict=True)):
            maps[index] = MapFiles(
                map_paths(folder, experiment, index), experiment.noise.log, experiment.weights is not None
            )
            write_fields(maps[index].paths, fit.problem, index, {name: getattr(fields, name) for name in MAPS})
    # A built-in model's plots are drawn again from its details.
    pictures, failures = ([], []) if model.name else _pictures(fit)
    write_arrays(folder / RESULT, arrays := Arrays(fit.fields, fit.convergence, pictures, states), maps)
    return arrays, failures


def _kept_states(fit: _Fit) -> tuple[dict[int, list[State]], list[Finding]]:
    showing = [index for index, each in enumerate(fit.problem.experiments) if each.states is not None]
    kept, notes = {}, []
    for index in showing:
        try:
            kept[index] = thinned(fit._states_of(index), experiments=len(showing))
        except Exception as error:  # A fault in a user's function must not cost them the fit.
            notes.append(note(_STATES, f"The model's states failed: {error}"))
    return {index: states for index, states in kept.items() if states}, notes[:1]


def _pictures(fit: _Fit) -> tuple[Sequence[Picture], list[Finding]]:
    pictures: list[Picture] = []
    try:
        for name, plot in fit.problem.model.plots(fit.parameters, fit.fields).items():
            pictures.append(Picture(name, plot.title, plot.caption, as_png(plot.draw)))
    except Exception as error:  # A fault in a user's plot must not cost them the fit.
        return pictures, [note("model_plot", f"The model's own plots failed: {type(error).__name__}: {error}")]
    return pictures, []
