"""Turning experiments into an objective, on the full data or on a coarse sample of them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpde.errors import InputError, located, unknown
from jaxpde.numerics.grid import Grid, sample_cells
from jaxpde.problem.experiment import Experiment
from jaxpde.problem.layout import Layout
from jaxpde.problem.objective import Objective, Penalty, Priors
from jaxpde.problem.observations import Bounds, Observations
from jaxpde.problem.sensitivity import plan_passes
from jaxpde.problem.term import Term

_COARSE_CELLS = 6000  # enough to tell basins apart, and few enough to stay in the cache
_FEWEST_COARSE_VALUES = 1500


def full_term(experiment: Experiment, slots: dict[str, np.ndarray]) -> Term:
    observations = Observations(experiment.bounds(), experiment.weights, experiment.noise)
    noise_names = tuple(experiment.noise.parameters(1.0))
    for name in noise_names:
        if slots[name].ndim:
            raise InputError(f"the noise's {name} must be one number. For noise that varies, give weights.")
    return Term(experiment.predict, experiment.noise, experiment.setting, observations, slots, noise_names)


def coarse_term(experiment: Experiment, term: Term) -> Term | None:
    """The term on a coarser grid with a sample of its pixels, if it is large and its model can follow."""
    grid = _coarse_grid(experiment)
    if grid is None:
        return None
    bounds = Bounds(*(sample_cells(edges, grid) for edges in experiment.bounds()))
    if np.count_nonzero(~np.isnan(bounds.low)) < _FEWEST_COARSE_VALUES / 4:
        return None
    weights = None if experiment.weights is None else sample_cells(experiment.weights, grid)
    coarse = dataclasses.replace(
        term, setting=term.setting.on(grid), observations=Observations(bounds, weights, term.noise)
    )
    try:
        follows = trace(coarse)[1].shape == bounds.low.shape
    except Exception:  # The model ran on the full grid, so any error means that it cannot leave it.
        follows = False
    return coarse if follows else None


def check_prediction(experiment: Experiment, term: Term) -> None:
    """Refuse a model that asks for an unknown name or predicts the wrong shape, before anything compiles."""
    try:
        shape = trace(term)[1].shape
    except KeyError as error:
        raise unknown("parameter or input", error.args[0], [*term.slots, *term.setting.inputs]) from error
    if shape != experiment.data.shape:
        raise InputError(f"the model predicts the shape {shape}, but the data have {experiment.data.shape}.")


def assemble(terms: Sequence[Term], layout: Layout, penalties: Sequence[Penalty]) -> Objective:
    groups: dict[Any, list[Term]] = {}
    for term in terms:
        groups.setdefault(_structure(term), []).append(term)
    stacks = tuple(_stack(group, layout) for group in groups.values())
    return Objective(layout.coordinates, stacks, tuple(penalties), _priors(layout))


def name_of(experiment: Experiment, index: int) -> Any:
    """A context that names the experiment in errors."""
    return located(experiment.name or f"experiment {index + 1}")


def trace(term: Term) -> tuple[Any, jax.ShapeDtypeStruct]:
    """The jaxpr of a term's prediction, whose first inputs are the parameters, and the shape of its result."""
    p = {name: np.zeros(slots.shape) for name, slots in term.slots.items()}
    arrays, static = eqx.partition((term.predict, term.setting), eqx.is_array)
    leaves, tree = jax.tree.flatten(static)
    traced = _predict.trace(p, arrays, (tuple(leaves), tree))
    return traced.jaxpr.jaxpr, traced.out_info


def _run_model(p: dict[str, Any], arrays: Any, static: Any) -> Any:
    predict, setting = eqx.combine(arrays, static[1].unflatten(static[0]))
    return jax.numpy.asarray(predict(p, setting))


# Under jit a model is traced once for each structure, however many experiments share it.
_predict = jax.jit(_run_model, static_argnums=2)


def _coarse_grid(experiment: Experiment) -> Grid | None:
    grid = experiment.setting.grid
    if grid is None:
        return None
    shrink = min(math.prod(grid.shape) / _COARSE_CELLS, experiment.used.sum() / _FEWEST_COARSE_VALUES)
    long_axes = sum(cells > 1 for cells in grid.shape) or 1
    # Whole factors keep the coarse shape the same for most masks, and so the compiled program too.
    factor = round(shrink ** (1 / long_axes))
    return grid.coarsened(factor) if factor**long_axes >= 4 else None


def _structure(term: Term) -> Any:
    leaves, tree = jax.tree.flatten(term)
    return tree, tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves)


def _stack(terms: list[Term], layout: Layout) -> Term:
    def join(*leaves: Any) -> Any:
        if not eqx.is_array(leaves[0]):
            return leaves[0]
        return np.stack(leaves) if len(leaves) > 1 else np.asarray(leaves[0])[None]

    stack = jax.tree.map(join, *terms)
    free = {name: np.any(layout.is_free[slots], axis=0) for name, slots in stack.slots.items()}
    return dataclasses.replace(stack, passes=plan_passes(trace(terms[0])[0], free))


def _priors(layout: Layout) -> Priors:
    place = np.cumsum(layout.is_free) - 1
    columns = [(np.zeros(0, int), np.zeros(0), np.zeros(0))]
    for _, _, parameter, slots in layout.blocks:
        if parameter.prior is not None:
            columns.append((place[slots[parameter.free]], *parameter.moments(parameter.prior)))
    return Priors(*map(np.concatenate, zip(*columns, strict=True)))
