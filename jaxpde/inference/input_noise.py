"""The variance that a fit owes to noise in its model's inputs, such as a measured first frame.

That noise moves the whole prediction in a smooth way, much as the parameters do, so the residuals hardly show
it. It is found by a parametric bootstrap: the model is solved at the fit for inputs that are measured again.
"""

import dataclasses

import numpy as np

from jaxpde.errors import InputError, SolveError, unknown
from jaxpde.problem.expansion import Scores
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.term import Term
from jaxpde.runtime.compiled_term import CompiledTerm
from jaxpde.runtime.model_programs import ModelPrograms

_DRAWS = 40  # a standard error is then good to about a tenth
_TOLERANCE = 1e-5


def gradient_covariance(
    experiment: Experiment, compiled: CompiledTerm, natural: np.ndarray, scores: Scores
) -> np.ndarray:
    """That of the loss's gradient by the model's varied entries. It is about zero, so it holds any bias too."""
    assert experiment.remeasure is not None
    term, random = compiled.term, np.random.default_rng(0)
    chunks = term.observations.chunks

    def locations(term: Term) -> np.ndarray:
        prediction = ModelPrograms(term, padding=compiled.model.padding).prediction(natural, _TOLERANCE)
        return np.asarray(term.noise.link(prediction.ravel()[chunks.position]))

    fitted, changes = locations(term), []
    for _ in range(_DRAWS):
        inputs = experiment.remeasure(random)
        if strangers := inputs.keys() - experiment.inputs.keys():
            raise unknown("input from remeasure:", min(strangers), experiment.inputs)
        moves = locations(_with_inputs(experiment.with_inputs(inputs), term)) - fitted
        changes.append(np.einsum("cpv,cv->p", scores.rows, np.where(chunks.counted, scores.bends * moves, 0)))
    if not np.isfinite(changes).all():
        raise SolveError("the model cannot be solved for all the inputs that remeasure gives.")
    return np.transpose(changes) @ changes / _DRAWS


def _with_inputs(experiment: Experiment, term: Term) -> Term:
    """The `term` with the inputs of another copy of its `experiment`, which are moved to its grid as its own are."""
    if term.setting.grid is None:
        return dataclasses.replace(term, setting=experiment.setting)
    shapes = {name: array.shape for name, array in term.setting.inputs.items()}
    for setting in experiment.possible_settings(term.setting.grid):
        if {name: array.shape for name, array in setting.inputs.items()} == shapes:
            return dataclasses.replace(term, setting=setting)
    raise InputError("remeasure must give inputs of the same shapes as the experiment's.")
