"""The variance that a fit owes to noise in its model's inputs, such as a measured first frame.

That noise moves the whole prediction in a smooth way, much as the parameters do, so the residuals hardly show
it. It is found by a parametric bootstrap: the model is solved at the fit for inputs that are measured again.
"""

import dataclasses

import numpy as np

from jaxpde.errors import SolveError
from jaxpde.numerics.setting import Setting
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
        again = experiment.with_inputs(experiment.remeasure(random))
        moves = locations(dataclasses.replace(term, setting=_setting_like(term, again))) - fitted
        changes.append(np.einsum("cpv,cv->p", scores.rows, np.where(chunks.counted, scores.bends * moves, 0)))
    if not np.isfinite(changes).all():
        raise SolveError("the model cannot be solved for all the inputs that remeasure gives.")
    return np.transpose(changes) @ changes / _DRAWS


def _setting_like(term: Term, experiment: Experiment) -> Setting:
    """The `experiment`'s setting, with those inputs moved to the `term`'s grid that are fields there."""
    if term.setting.grid is None:
        return experiment.setting
    return next(
        setting
        for setting in experiment.possible_settings(term.setting.grid)
        if all(array.shape == term.setting.inputs[name].shape for name, array in setting.inputs.items())
    )
