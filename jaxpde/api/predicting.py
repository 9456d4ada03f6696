"""A fit's prediction at other times, positions and inputs, with a band by the delta method."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpde.api.evaluating import Evaluation, Function, evaluation_of, name_of_times, solved
from jaxpde.errors import InputError, SolveError, check_level, located, unknown
from jaxpde.inference.delta_method import band_around, noise_reach, spread_of
from jaxpde.inference.estimate import Estimate
from jaxpde.numerics.grid import Grid
from jaxpde.problem.assembly import label_of
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.limits import check_memory
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.report.prediction import Prediction
from jaxpde.text import listed

_STEP = 1e-4  # of finite differences, in natural units: it balances the solvers' error against the curvature
_ROUNDING = 1e-8  # of the largest value
_MOST_AT_ONCE = 2**24  # values, over all tangents


class Query(NamedTuple):
    """What to predict, as `FitResult.predict` takes it."""

    function: Function | None
    inputs: dict[str, Any]
    times: Any
    positions: Any
    grid: Grid | None

    @property
    def is_empty(self) -> bool:
        """Whether it asks for the experiment as it was measured."""
        return not self.inputs and all(
            each is None for each in (self.function, self.times, self.positions, self.grid)
        )


class BandOptions(NamedTuple):
    """Which band to give, as `FitResult.predict` takes it."""

    level: float
    noise: bool
    weights: Any
    adjust: bool


def predict(
    estimate: Estimate, which: int | str, query: Query, band: BandOptions
) -> Prediction | dict[str, Prediction]:
    check_level(band.level)
    if not (query.function is None or callable(query.function)):
        raise InputError("the first argument must be a function of (p, setting). Give times or inputs by name.")
    if not isinstance(query.grid, Grid | None):
        raise InputError(f"grid must be a Grid; got {query.grid!r}.")
    problem, index = estimate.problem, index_of(estimate.problem, which)
    experiment = problem.experiments[index]
    with located(label_of(experiment, index)):
        inputs, points = _new_inputs(experiment, query)
        following = problem.model.inputs_following(experiment.inputs, inputs)
        evaluation, shapes = _evaluation(problem, index, query, {**following, **inputs})
        size = sum(each.size for each in jax.tree.leaves(shapes))
        check_memory(size)
        grid = evaluation.grid if points is None else None
        if points is not None:
            points = _within_grid(experiment, evaluation, shapes, points, query)
        values, slopes = _linearised(estimate, index, dataclasses.replace(evaluation, points=points), size)

        def prediction(value: np.ndarray, slope: np.ndarray) -> Prediction:
            arrays = _with_band(estimate, index, value, slope, query, band)
            spacing = grid.spacing if grid and grid.holds(value) else None
            if spacing is not None and query.grid is None and value.ndim == len(experiment.data.shape):
                arrays = [experiment.placed(each) for each in arrays]
            value, lower, upper, error = arrays
            axes = _axes(experiment, inputs, query, value.shape, spacing)
            symmetry = grid.symmetry if grid and spacing is not None else None
            return Prediction(value, lower, upper, error, band.level, spacing, axes, symmetry)

        if isinstance(values, Mapping):
            return {name: prediction(values[name], slopes[name]) for name in values}
        return prediction(values, slopes)


def _evaluation(problem: Problem, index: int, query: Query, inputs: dict[str, Any]) -> tuple[Evaluation, Any]:
    experiment = problem.experiments[index]
    try:
        return evaluation_of(problem, index, query.function or experiment.predict, inputs, query.grid)
    except InputError as error:
        own = {name: array.shape[:1] for name, array in experiment.inputs.items() if array.ndim}
        lengths = {own[name] for name in own.keys() & inputs.keys() if inputs[name].shape[:1] != own[name]}
        if not (left := [name for name in own if name not in inputs and own[name] in lengths]):
            raise
        raise InputError(
            f"{error} If {listed(left)} must be as long as the inputs that changed, give that anew too."
        ) from error


def _with_band(
    estimate: Estimate, index: int, value: np.ndarray, slopes: np.ndarray, query: Query, band: BandOptions
) -> list[np.ndarray]:
    """The value, the two ends of its band, and its standard error."""
    if not np.isfinite(value).any():
        raise SolveError("the prediction is not finite anywhere. Check the times, positions and inputs.")
    experiment, places, reach = estimate.problem.experiments[index], _places(estimate.problem, index), None
    spread = spread_of(estimate.uncertainty, slopes, places, band.level, adjust=band.adjust)
    if band.noise:
        weights = _weights(experiment, band.weights, value.shape, is_as_measured=query.is_empty)
        reach = noise_reach(estimate, index, value, weights, band.level, adjust=band.adjust)
    # A solver leaves values a little below zero, but another function may be negative in earnest.
    is_log = experiment.noise.log and np.nanmin(value) >= -_ROUNDING * np.nanmax(value)
    return [value, *band_around(value, spread, reach, is_log=is_log), spread.standard_error]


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


def _linearised(estimate: Estimate, index: int, evaluation: Evaluation, size: int) -> tuple[Any, Any]:
    """The `size` values, and along a new first axis their derivatives by the entries `_places`."""
    layout, places = estimate.problem.layout, _places(estimate.problem, index)
    natural = layout.natural(estimate.x)
    tangents = np.zeros((places.size, natural.size))
    rates = np.where(layout.coordinates.is_log, natural[layout.is_free], 1)
    tangents[np.arange(places.size), layout.coordinates.free[places]] = rates[places]
    try:
        return solved(
            evaluation, (natural, tangents), _at_once if size * places.size <= _MOST_AT_ONCE else _in_turn
        )
    except NO_SUCH_MODE:  # a model that has reverse mode only

        def slope(tangent: np.ndarray, step: float) -> Any:
            ends = (solved(evaluation, natural + sign * step * tangent) for sign in (1, -1))
            return jax.tree.map(lambda above, below: (above - below) / (2 * step), *ends)

        rows = map(slope, tangents, _STEP * layout.box.unit[places])
        return solved(evaluation, natural), jax.tree.map(lambda *own: np.stack(own), *rows)


def _push(evaluation: Evaluation, natural: Any, tangent: Any) -> Any:
    return jax.jvp(evaluation, (natural,), (tangent,))


def _at_once(evaluation: Evaluation, lane: tuple[Any, Any]) -> Any:
    return jax.vmap(partial(_push, evaluation, lane[0]), out_axes=(None, 0))(lane[1])


def _in_turn(evaluation: Evaluation, lane: tuple[Any, Any]) -> Any:
    values, slopes = lax.map(partial(_push, evaluation, lane[0]), lane[1])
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
    times, holder = name_of_times(every), _input_of_positions(experiment)
    if times and holder and shape[:free] == (every[holder].size, every[times].size):
        return {0: (holder, every[holder].ravel()), 1: (times, every[times].ravel())}
    for name in filter(None, [times, *inputs, holder]):
        if free and 0 not in axes and every[name].ndim and every[name].size == shape[0]:
            axes[0] = name, every[name].ravel()
    return axes
