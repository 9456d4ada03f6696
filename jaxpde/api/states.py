"""The hidden states that an experiment shows at the best fit, and its inputs."""

from collections.abc import Mapping

import numpy as np

from jaxpde.api.evaluating import evaluation_of, name_of_times, solved
from jaxpde.errors import InputError, located
from jaxpde.inference.estimate import Estimate
from jaxpde.numerics.grid import Grid
from jaxpde.problem.assembly import label_of
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.fields import State


def states_of(estimate: Estimate, index: int) -> list[State]:
    """An experiment without `states` shows nothing."""
    problem, experiment = estimate.problem, estimate.problem.experiments[index]
    if experiment.states is None:
        return []
    with located(label_of(experiment, index)):
        evaluation, shapes = evaluation_of(problem, index, experiment.states)
        if not isinstance(shapes, Mapping) or not all(isinstance(name, str) for name in shapes):
            raise InputError('states must return a dict of arrays by name, such as {"free": u["free"]}.')
    arrays = solved(evaluation, problem.layout.natural(estimate.x))
    inputs = {name: array for name, array in experiment.inputs.items() if array.dtype.kind in "fiu"}
    # The states' own times go before those of the data.
    times = [named.pop(name) for named in (arrays, inputs) if (name := name_of_times(named))]
    if experiment.image and experiment.image.times is not None:
        times.append(experiment.image.times)
    states = [_state(experiment, name, False, array, evaluation.grid, times) for name, array in arrays.items()]
    for name, array in inputs.items():
        grids = (grid for grid in (experiment.pixels, experiment.given_grid) if grid and grid.holds(array))
        state = _state(experiment, name, True, array, next(grids, None), times)
        is_axis = state.positions is not None and np.array_equal(array.ravel(), state.positions)
        if not is_axis and any(each is not None for each in (state.spacing, state.times, state.positions)):
            states.append(state)
    return [state for state in states if state.values.size]


def _state(
    experiment: Experiment,
    name: str,
    is_input: bool,
    array: np.ndarray,
    grid: Grid | None,
    times: list[np.ndarray],
) -> State:
    values = np.asarray(array, float)
    spacing = grid.spacing if grid and grid.holds(values) else None
    if values.ndim == (0 if spacing is None else len(spacing)):
        return State(name, is_input, values, spacing)
    own = next((np.ravel(each).astype(float) for each in times if np.size(each) == len(values)), None)
    positions = experiment.positions
    if own is None and positions is not None and positions.shape == (len(values), 1):
        return State(name, is_input, values, spacing, positions=positions[:, 0])
    return State(name, is_input, values, spacing, own)
