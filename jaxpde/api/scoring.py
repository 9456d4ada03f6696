"""What given parameters imply without a fit: their score, their prediction, and their identifiability."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxpde.errors import InputError, SolveError, located
from jaxpde.inference.beside_trees import identify_beside_trees
from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.io.atomic import spare_inputs
from jaxpde.models.problem_file import is_problem_file, read_problem
from jaxpde.models.registry import reader_of_other_files
from jaxpde.optimize.resolution import resolved
from jaxpde.problem.problem import Problem
from jaxpde.results.field_files import write_fields

Source = Problem | str | PathLike[str]
ParameterValues = Mapping[str, Any] | str | None

_UNSOLVED = "the model could not be solved with these parameters. Look for extreme values among them."


def as_problem(source: Source) -> Problem:
    return source if isinstance(source, Problem) else read_problem(Path(source))


def naming(source: Source) -> AbstractContextManager[None]:
    """A context that names the file, if there is one, in errors."""
    return nullcontext() if isinstance(source, Problem) else located(Path(source))


def values_of(problem: Problem, given: ParameterValues) -> Mapping[str, Any]:
    """Named values, with any trees by path, or those that a section of the model's own file stores.

    `None` stands for the fitted ones in such a file, and for the fixed values in any other problem.
    """
    return problem.layout.by_path(given) if isinstance(given, Mapping) else problem.model.stored_values(given)


def score(source: Source, parameters: ParameterValues = None) -> dict[str, float]:
    """The objective of given parameters, at the tight tolerance, on a grid that is fine enough for them.

    `source` is a problem, or the path of a problem file or a model's own file. `parameters` are named
    values, or a section of such a file, as `"eqparms"` or `"input"`. Least squares also gives `sse`,
    `weighted_sse`, `penalty` and `rms`.
    """
    problem = as_problem(source)
    with naming(source):
        values = values_of(problem, parameters)
        problem = resolved(problem, np.asarray(problem.natural_for_prediction(values)))
        loss, penalty = map(float, problem.parts(values))
        if not np.isfinite(loss):
            raise SolveError(_UNSOLVED)
    return scores(problem, values, loss, penalty)


def scores(problem: Problem, values: Mapping[str, Any], loss: float, penalty: float) -> dict[str, float]:
    figures = {"objective": loss + penalty, "n_data": problem.n_data}
    if problem.is_likelihood and not problem.model.reports_rms:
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
    source: Source, parameters: ParameterValues = None, *, out: str | PathLike[str] | None = None
) -> list[np.ndarray]:
    """The noise-free prediction for each experiment. `source` and `parameters` are as in `score`.

    With `out`, images are written as TIFF, and all else as CSV. Several files are numbered.
    """
    with naming(source):
        if isinstance(source, Problem) or is_problem_file(Path(source)):
            problem = as_problem(source)
            model, inputs = problem.model, problem.files
            predictions = _predictions(problem, values_of(problem, parameters))
        else:
            model, predictions = reader_of_other_files().simulate_own_file(Path(source), parameters)
            inputs = (Path(source),)
    if out is not None and model.result_file:
        model.write_predictions(spare_inputs(Path(out), inputs), predictions)
    elif out is not None:
        _write_predictions(problem, predictions, Path(out))
    return predictions


def _predictions(problem: Problem, values: Mapping[str, Any]) -> list[np.ndarray]:
    fine = resolved(problem, problem.natural_for_prediction(values))
    pairs = list(zip(problem.experiments, fine.predict(values), strict=True))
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
        offset = experiment.image.offset if experiment.image else 0
        write_fields([path], problem, number - 1, {"prediction": field + offset})


def identifiability(source: Source, parameters: ParameterValues = None) -> Identifiability:
    """What the data determine near a point, without a fit. `source` and `parameters` are as in `score`."""
    problem = as_problem(source)
    with naming(source):
        x = np.asarray(problem.pack(values_of(problem, parameters)))
        return identify_beside_trees(problem, x, Uncertainty(problem, x, float(problem.parts(x)[0])))
