"""A function of `(p, setting)`, set up as a fitted experiment's model is, but free to give any shape."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import join_static, split_static
from jaxpde.numerics.failures import errors_as_nan
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.observation import interpolate, resample
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.mistakes import pointing_at_mistakes
from jaxpde.problem.problem import Problem
from jaxpde.problem.revisions import revision_of
from jaxpde.problem.trees import WithTrees
from jaxpde.runtime.programs import Batching, Job, Program
from jaxpde.text import listed

Function = Callable[[dict[str, Any], Setting], Any]

_TIMES = ("times", "time", "t")


class Evaluation(eqx.Module):
    """From the natural values of all entries to the function's array, or its dict of arrays.

    Fields on the setting's grid are moved to any `pixels`, and then interpolated at any `points`.
    """

    function: Function
    slots: dict[str, np.ndarray]
    setting: Setting
    pixels: Grid | None
    revision: str = eqx.field(static=True)
    points: np.ndarray | None = None

    def __call__(self, natural: Any) -> Any:
        return _traced_once(*split_static(self), natural)

    def compute(self, natural: Any) -> Any:
        with errors_as_nan():
            given = self.function({name: natural[slots] for name, slots in self.slots.items()}, self.setting)
        if not isinstance(given, Mapping):
            return self._moved(given)
        # Unlike a plain dict, it keeps its order under JAX.
        return OrderedDict((name, self._moved(array)) for name, array in given.items())

    @property
    def grid(self) -> Grid | None:
        """That of the fields that it gives."""
        return self.pixels or self.setting.grid

    def _moved(self, given: Any) -> Any:
        array = jnp.asarray(given, dtype=float)
        if self.pixels is not None and self.setting.cells.holds(array):
            array = resample(array, self.pixels.shape)
        if self.points is None:
            return array
        return interpolate(array, self.points, self.pixels or self.setting.cells)


def evaluation_of(
    problem: Problem, index: int, function: Function, inputs: Mapping[str, Any] = {}, grid: Grid | None = None
) -> tuple[Evaluation, Any]:
    """With some `inputs` replaced, and on the fit's grid or another. It comes with its result's shapes."""
    term, experiment = problem.terms[index], problem.experiments[index].with_inputs(inputs)
    with_trees = WithTrees(function, problem.layout.trees_of(index))
    pixels = None if grid or experiment.is_on_given_grid else experiment.pixels
    # On a line, which inputs are fields can only be told by trying.
    wants_field = function is experiment.predict and experiment.pixels is not None
    settings, found, errors = _settings(experiment, grid, inputs), [], []
    for setting in settings:
        evaluation = Evaluation(with_trees, term.slots, setting, pixels, revision_of(function))
        try:
            with pointing_at_mistakes(function, [*term.slots, *setting.inputs]):
                shapes = jax.eval_shape(partial(_lightened(evaluation)), problem.layout.coordinates.fixed)
        except InputError as error:
            errors.append(error)
            continue
        found.append((evaluation, shapes))
        if not wants_field or (evaluation.pixels or setting.cells).holds(shapes):
            return found[-1]
    if not found:
        raise errors[-1]
    return found[0]


def _settings(experiment: Experiment, grid: Grid | None, inputs: Mapping[str, Any]) -> Iterable[Setting]:
    own = experiment.setting.grid
    if grid is None:
        if experiment.is_on_given_grid:
            return [experiment.setting]
        return experiment.possible_settings(experiment.setting.cells)
    if own is None:
        raise InputError("the experiment has no grid, so its model cannot be moved to another.")
    if own.ndim == grid.ndim and np.allclose(own.extent, grid.extent, rtol=1e-6, atol=0):
        return experiment.possible_settings(grid)
    given = experiment.pixels or experiment.given_grid or own
    # Times on a line may be as many as its cells by chance.
    fields = [
        name for name, array in experiment.inputs.items() if given.holds(array) and name.lower() not in _TIMES
    ]
    if stale := [name for name in fields if name not in inputs]:
        raise InputError(
            f"the grid spans {grid.extent.tolist()}, and the experiment's {own.extent.tolist()}. "
            f"So give {listed(stale)} anew in inputs, on that grid."
        )
    return [Setting(experiment.inheriting(grid), experiment.inputs)]


@partial(jax.jit, static_argnums=1)
def _traced_once(arrays: list[Any], static: Any, natural: Any) -> Any:
    return join_static(arrays, static).compute(natural)


def solved(evaluation: Evaluation, lane: Any, program: Callable[..., Any] = Evaluation.__call__) -> Any:
    """`program(evaluation, lane)` on the host. As in a fit, the solvers' light methods are tried first."""

    def attempt(evaluation: Evaluation) -> Any:
        return Program(Job(program, evaluation, lane), Batching())([lane])[0]

    found = attempt(_lightened(evaluation))
    return found if all(np.isfinite(each).all() for each in jax.tree.leaves(found)) else attempt(evaluation)


def _lightened(evaluation: Evaluation) -> Evaluation:
    return dataclasses.replace(evaluation, setting=evaluation.setting.lightened())


def name_of_times(names: Iterable[str]) -> str | None:
    """The name under which a model keeps its times, by convention."""
    by_lower_case = {name.lower(): name for name in names}
    return next((by_lower_case[name] for name in _TIMES if name in by_lower_case), None)
