"""What given parameters imply without a fit: their score, their prediction, and their identifiability."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.errors import InputError, SolveError, located
from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.identifiability import identify
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.io.atomic import spare_inputs
from jaxpde.models.circuit.files.file import circuit_file_of, read_circuit
from jaxpde.models.circuit.fitting import simulate_circuit
from jaxpde.models.problem_file import is_problem_file, read_problem
from jaxpde.problem.problem import Problem
from jaxpde.problem.resolution import resolved
from jaxpde.results.field_files import write_fields, write_levels

Source = Problem | str | PathLike[str]
Given = Mapping[str, Any] | str | None

_UNSOLVED = "the model could not be solved with these parameters. Look for extreme values among them."


def as_problem(source: Source) -> Problem:
    return source if isinstance(source, Problem) else read_problem(Path(source))


def naming(source: Source) -> AbstractContextManager[None]:
    """A context that names the file, if there is one, in errors."""
    return nullcontext() if isinstance(source, Problem) else located(Path(source))


def values_of(problem: Problem, given: Given) -> Mapping[str, Any]:
    """Named values as they are, or those stored in a section of the problem's circuit file.

    `None` stands for $eqparms in a circuit, and for the fixed values in any other problem.
    """
    if isinstance(given, Mapping):
        return given
    file = circuit_file_of(problem.source)
    if file is not None:
        return file.parameters(given or "eqparms")
    if given is not None:
        raise InputError(f"only a circuit file has the section ${given}.")
    return {}


def score(source: Source, parameters: Given = None) -> dict[str, float]:
    """The objective of given parameters, at the tight tolerance, on a grid that is fine enough for them.

    `source` is a problem, or the path of a problem or circuit file. `parameters` are named values, or
    `"eqparms"` or `"input"` for those in a circuit file. Least squares also gives `sse`, `weighted_sse`,
    `penalty` and `rms`.
    """
    problem = as_problem(source)
    with naming(source):
        values = values_of(problem, parameters)
        problem = resolved(problem, values)
        loss, penalty = map(float, problem.parts(values))
        if not np.isfinite(loss):
            raise SolveError(_UNSOLVED)
    return scores(problem, values, loss, penalty)


def scores(problem: Problem, values: Mapping[str, Any], loss: float, penalty: float) -> dict[str, float]:
    figures = {"objective": loss + penalty, "n_data": problem.n_data}
    if problem.is_likelihood and problem.source is None:
        return figures
    sse = weighted_sse = loss
    if problem.is_likelihood or any(experiment.weights is not None for experiment in problem.experiments):
        sse = weighted_sse = 0.0
        for experiment, prediction in zip(problem.experiments, problem.predict(values), strict=True):
            squares = (experiment.values() - np.asarray(prediction))[experiment.present] ** 2
            sse += squares.sum()
            weighted_sse += (
                squares.sum()
                if experiment.weights is None
                else squares @ experiment.weights[experiment.present] ** 2
            )
    return figures | {
        "sse": sse,
        "weighted_sse": weighted_sse,
        "penalty": penalty,
        "rms": np.sqrt(sse / problem.n_data),
    }


def simulate(
    source: Source, parameters: Given = None, *, out: str | PathLike[str] | None = None
) -> list[np.ndarray]:
    """The noise-free prediction for each experiment or genotype. The arguments are those of `score`.

    With `out`, images are written as TIFF, and circuits and points as CSV. Several files are numbered.
    """
    with naming(source):
        if isinstance(source, Problem) or is_problem_file(Path(source)):
            problem = as_problem(source)
            file, inputs = circuit_file_of(problem.source), problem.files
            predictions = _predictions(problem, values_of(problem, parameters))
        else:
            # A circuit needs neither limits nor a penalty to be simulated, so no problem is built.
            file, inputs = read_circuit(source), (Path(source),)
            values = parameters if isinstance(parameters, Mapping) else file.parameters(parameters or "eqparms")
            predictions = [table.values for table in simulate_circuit(file.circuit, values)]
    if out is not None and file is not None:
        write_levels(spare_inputs(Path(out), inputs), file.circuit, predictions)
    elif out is not None:
        _write_predictions(problem, predictions, Path(out))
    return predictions


def _predictions(problem: Problem, values: Mapping[str, Any]) -> list[np.ndarray]:
    pairs = list(zip(problem.experiments, resolved(problem, values).predict(values), strict=True))
    if not all(np.isfinite(np.asarray(field)[experiment.used]).all() for experiment, field in pairs):
        raise SolveError(_UNSOLVED)
    return [experiment.placed(field) for experiment, field in pairs]


def _write_predictions(problem: Problem, predictions: list[np.ndarray], out: Path) -> None:
    for experiment in problem.experiments:
        if experiment.image and out.suffix.lower() not in (".tif", ".tiff"):
            raise InputError(f"{out}: an image is written as TIFF. End its name in .tif.")
        if not experiment.image and out.suffix.lower() != ".csv":
            raise InputError(f"{out}: points are written as CSV. End its name in .csv.")
    for number, (experiment, field) in enumerate(zip(problem.experiments, predictions, strict=True), start=1):
        path = spare_inputs(
            out if len(predictions) == 1 else out.with_stem(f"{out.stem}_{number}"), problem.files
        )
        write_fields(
            [path], experiment, {"prediction": field + (experiment.image.offset if experiment.image else 0)}
        )


def identifiability(source: Source, parameters: Given = None) -> Identifiability:
    """What the data determine near given parameters, without a fit. The arguments are those of `score`."""
    problem = as_problem(source)
    with naming(source):
        x = np.asarray(problem.pack(values_of(problem, parameters)))
        return identify(problem, x, Uncertainty(problem, x, float(problem.parts(x)[0])))
