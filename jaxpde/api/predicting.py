"""A fit's prediction at other times, positions and inputs, with a band by the delta method."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpde.api.evaluating import Evaluation, Function, evaluate, evaluation_of, name_of_times
from jaxpde.errors import InputError, SolveError, located, unknown
from jaxpde.inference.delta_method import band_around, noise_reach, spread_of
from jaxpde.inference.estimate import Estimate
from jaxpde.numerics.arrays import split_static
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.observation import interpolate
from jaxpde.problem.assembly import label_of
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.limits import check_memory
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.report.prediction import Prediction

_STEP = 1e-4  # of finite differences, in natural units: it balances the solvers' error against the curvature
_MOST_AT_ONCE = 2**24  # values, over all tangents


class Query(NamedTuple):
    """What to predict, as `FitResult.predict` takes it."""

    function: Function | None
    inputs: dict[str, Any]
    times: Any
    positions: Any
    grid: Grid | None


def predict(
    estimate: Estimate, which: int | str, query: Query, *, level: float, noise: bool, weights: Any, adjust: bool
) -> Prediction | dict[str, Prediction]:
    if not 0 < level < 1:
        raise InputError(f"the level must lie between 0 and 1, as 0.95 does; got {level:g}.")
    if not (query.function is None or callable(query.function)):
        raise InputError("the first argument must be a function of (p, setting). Give times or inputs by name.")
    if not isinstance(query.grid, Grid | None):
        raise InputError(f"grid must be a Grid; got {query.grid!r}.")
    problem, index = estimate.problem, index_of(estimate.problem, which)
    experiment = problem.experiments[index]
    with located(label_of(experiment, index)):
        inputs, points = _new_inputs(experiment, query)
        evaluation, shapes = evaluation_of(
            problem, index, query.function or experiment.predict, inputs, query.grid
        )
        sampled = None if points is None else _within_grid(experiment, evaluation, shapes, points, query)
        check_memory(sum(each.size for each in jax.tree.leaves(shapes)))
        values, slopes = _linearised(estimate, index, evaluation, shapes, sampled)
        is_as_measured = not inputs and points is None and query.grid is None and query.function is None

        def prediction(value: np.ndarray, slope: np.ndarray) -> Prediction:
            if not np.isfinite(value).any():
                raise SolveError(
                    "the prediction is not finite anywhere. Check the times, positions and inputs."
                )
            spread = spread_of(estimate.uncertainty, slope, _places(problem, index), level, adjust=adjust)
            reach = None
            if noise:
                own = _weights(experiment, weights, value.shape, is_as_measured=is_as_measured)
                reach = noise_reach(estimate, index, value, own, level, adjust=adjust)
            is_log = experiment.noise.log and not np.any(value < 0)
            arrays = value, *band_around(value, spread, reach, is_log=is_log), spread.standard_error
            is_field = points is None and evaluation.grid is not None and evaluation.grid.holds(value)
            if is_field and query.grid is None and value.ndim == np.ndim(experiment.data):
                arrays = tuple(map(experiment.placed, arrays))
            spacing = evaluation.grid.spacing if is_field else None
            return Prediction(*arrays, level, spacing, _axes(experiment, inputs, query, value.shape, spacing))

        if isinstance(values, Mapping):
            return {name: prediction(values[name], slopes[name]) for name in values}
        return prediction(values, slopes)


def index_of(problem: Problem, which: int | str) -> int:
    """The index of the experiment with this index or name."""
    labels = [label_of(experiment, index) for index, experiment in enumerate(problem.experiments)]
    if isinstance(which, str):
        if which not in labels:
            raise unknown("experiment", which, labels)
        return labels.index(which)
    if which not in range(len(labels)):
        raise InputError(f"the experiment must be a name, or 0 to {len(labels) - 1}; got {which!r}.")
    return int(which)


def _new_inputs(experiment: Experiment, query: Query) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The inputs to replace, and any positions that are none of them, but points in a field."""
    given, own, points = dict(query.inputs), experiment.inputs, None
    if query.function is None and (strangers := given.keys() - own.keys()):
        raise unknown("input", min(strangers), own)
    if query.times is not None:
        name = name_of_times([*own, *given]) or (query.function and "times")
        if not name:
            raise InputError(
                'the model has no input called "times", "time" or "t". Name its input in inputs={...}, or '
                "give a function of (p, setting) that predicts at the new times."
            )
        given[name] = query.times
    if query.positions is not None:
        if holder := _input_of_positions(experiment):
            given[holder] = query.positions
        else:
            points = _numbers("positions", query.positions, None)
    return {name: _numbers(name, values, own.get(name)) for name, values in given.items()}, points


def _input_of_positions(experiment: Experiment) -> str | None:
    for name, array in experiment.inputs.items():
        is_named = name.lower() in ("position", "positions")
        if is_named or (
            experiment.positions is not None and np.array_equal(array.ravel(), experiment.positions.ravel())
        ):
            return name
    return None


def _numbers(name: str, given: Any, old: np.ndarray | None) -> np.ndarray:
    """An array of the type and the form of the `old` one, so that a list can stand for a column."""
    try:
        array = np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of one length.") from None
    if not array.size or (not np.isfinite(array).all() and (old is None or np.isfinite(old).all())):
        raise InputError(f"{name} must have at least one number, and all must be finite.")
    if old is None:
        return array
    if old.dtype.kind in "iu" and np.all(array == np.round(array)):
        array = array.astype(old.dtype)
    if array.size == 1 and old.ndim == 0:
        return array.reshape(())
    is_column = old.ndim > array.ndim and old.size == len(old)
    return array.reshape(-1, *old.shape[1:]) if is_column else array


def _within_grid(
    experiment: Experiment, evaluation: Evaluation, shapes: Any, points: np.ndarray, query: Query
) -> np.ndarray:
    """The `points` as rows of coordinates from the corner of the grid, which may be a window in an image."""
    grid = evaluation.grid
    if grid is None or not all(map(grid.holds, jax.tree.leaves(shapes))):
        raise InputError(
            "the model gives no field on its grid, and no input holds its positions. Name its input in "
            "inputs={...}, or give a function of (p, setting)."
        )
    points = points.reshape(-1, 1) if grid.ndim == 1 and points.ndim < 2 else np.atleast_2d(points)
    if points.shape[1:] != (grid.ndim,):
        raise InputError(f"positions need the shape (points, {grid.ndim}); got {points.shape}.")
    corner = experiment.corner if query.grid is None else np.zeros(grid.ndim)
    if np.any((points < corner) | (points > (corner + grid.extent) * (1 + 1e-9))):
        raise InputError(
            f"the positions must lie between {corner.tolist()} and {(corner + grid.extent).tolist()}, "
            "where the model is solved."
        )
    return points - corner


def _places(problem: Problem, index: int) -> np.ndarray:
    """The entries of the search vector that an experiment sees."""
    slots = np.concatenate([own.ravel() for own in problem.terms[index].slots.values()])
    return np.flatnonzero(np.isin(problem.layout.coordinates.free, slots))


def _linearised(
    estimate: Estimate, index: int, evaluation: Evaluation, shapes: Any, points: np.ndarray | None
) -> tuple[Any, Any]:
    """The values, and along a new first axis their derivatives by the entries that the experiment sees."""
    layout, x = estimate.problem.layout, estimate.x
    places, natural = _places(estimate.problem, index), layout.natural(x)
    tangents = np.zeros((places.size, natural.size))
    rates = np.where(layout.coordinates.is_log, natural[layout.is_free], 1)
    tangents[np.arange(places.size), layout.coordinates.free[places]] = rates[places]
    arguments = *split_static(evaluation), evaluation.grid, points
    size = max(sum(each.size for each in jax.tree.leaves(shapes)), 1)
    try:
        return jax.device_get(_with_slopes(*arguments, natural, tangents, max(_MOST_AT_ONCE // size, 1)))
    except NO_SUCH_MODE:  # a model that has reverse mode only
        value = jax.device_get(_values(*arguments, natural))

        def slope(tangent: np.ndarray, step: float) -> Any:
            ends = (jax.device_get(_values(*arguments, natural + sign * step * tangent)) for sign in (1, -1))
            return jax.tree.map(lambda above, below: (above - below) / (2 * step), *ends)

        rows = map(slope, tangents, _STEP * layout.box.unit[places])
        return value, jax.tree.map(lambda *own: np.stack(own), *rows)


@partial(jax.jit, static_argnums=1)
def _values(arrays: list[Any], static: Any, grid: Grid | None, points: Any, natural: Any) -> Any:
    fields = evaluate(arrays, static, natural)
    return fields if points is None else jax.tree.map(lambda field: interpolate(field, points, grid), fields)


@partial(jax.jit, static_argnums=(1, 6))
def _with_slopes(
    arrays: list[Any], static: Any, grid: Grid | None, points: Any, natural: Any, tangents: Any, at_once: int
) -> Any:
    def push(tangent: Any) -> Any:
        return jax.jvp(partial(_values, arrays, static, grid, points), (natural,), (tangent,))

    if len(tangents) <= at_once:
        return jax.vmap(push, out_axes=(None, 0))(tangents)
    values, slopes = lax.map(push, tangents)
    return jax.tree.map(lambda each: each[0], values), slopes


def _weights(experiment: Experiment, given: Any, shape: tuple[int, ...], *, is_as_measured: bool) -> np.ndarray:
    """Those of new measurements: as `given`, or as the data's if that has a meaning."""
    if given is None and experiment.weights is not None:
        used = experiment.weights[experiment.used]
        if is_as_measured and np.ptp(used):
            return np.where(experiment.used, experiment.weights, np.nan)
        if np.ptp(used):
            raise InputError(
                "the noise differs from value to value, so that of a new measurement is not known. "
                "Give its weights, which for a known sigma are 1 / sigma."
            )
        given = used[0]
    weights = _numbers("weights", 1.0 if given is None else given, None)
    if np.any(weights <= 0):
        raise InputError("the weights must be positive.")
    try:
        return np.broadcast_to(weights, shape)
    except ValueError:
        raise InputError(f"the weights have the shape {weights.shape}, but the prediction {shape}.") from None


def _axes(
    experiment: Experiment, inputs: Mapping[str, np.ndarray], query: Query, shape: tuple[int, ...], spacing: Any
) -> dict[int, tuple[str, np.ndarray]]:
    """The name and the coordinates of those of a prediction's axes that are known to have them."""
    axes, free = {}, len(shape) - (0 if spacing is None else len(spacing))
    every = {**experiment.inputs, **inputs}
    if query.positions is not None and free and np.size(query.positions) in (shape[0], shape[-1]):
        is_sampled = _input_of_positions(experiment) is None
        place = free - 1 if is_sampled or np.size(query.positions) != shape[0] else 0
        if np.size(query.positions) == shape[place]:
            axes[place] = "position", np.ravel(query.positions).astype(float)
    for name in filter(None, [name_of_times(every), *inputs, _input_of_positions(experiment)]):
        if free and 0 not in axes and every[name].ndim and every[name].size == shape[0]:
            axes[0] = name, every[name].ravel()
    return axes
