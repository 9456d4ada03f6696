"""Turning experiments into an objective, on the full data or on samples of them."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxpde.errors import InputError, located
from jaxpde.numerics.grid import Grid, sample_cells
from jaxpde.numerics.observation import resample
from jaxpde.numerics.setting import Setting
from jaxpde.problem.experiment import Experiment, Predict
from jaxpde.problem.layout import Layout
from jaxpde.problem.mistakes import pointing_at_mistakes
from jaxpde.problem.objective import Objective, Penalty, Priors
from jaxpde.problem.observations import Bounds, Observations
from jaxpde.problem.revisions import revision_of
from jaxpde.problem.sensitivity import Passes, has_own_reverse_rule, is_costly, plan_passes, varied_entries
from jaxpde.problem.term import Revisions, Term
from jaxpde.problem.trees import Trees, WithTrees

# Enough to tell basins apart, and few enough to stay in the cache.
_COARSE_CELLS, _COARSE_VALUES = 6000, 24_000
_FEWEST_COARSE_CELLS = 1500
_LEAST_EXCESS = 2.25  # over those sizes, at which a plane is first halved
_MIDDLE_VALUES = 200_000
# A level must have this many times fewer cells than the next to pay for its compiling.
_LEAST_COARSE_SAVING, _LEAST_MIDDLE_SAVING = 4, 8


class OnPixels(eqx.Module):
    """A model whose prediction is moved from the solver's grid to an image's pixels."""

    predict: Predict
    pixels: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, p: dict[str, Any], setting: Setting) -> Any:
        field = jax.numpy.asarray(self.predict(p, setting))
        return resample(field, self.pixels) if setting.cells.holds(field) else field


def full_term(experiment: Experiment, slots: dict[str, np.ndarray], trees: Trees = ()) -> Term:
    observations = Observations(experiment.bounds(), experiment.weights, experiment.noise)
    noise_names = tuple(experiment.noise.parameters(1.0))
    for name in noise_names:
        if slots[name].ndim:
            raise InputError(f"the noise's {name} must be one number. For noise that varies, give weights.")
    predict = _predictor(experiment, experiment.setting, experiment.pixels, trees)
    revisions = Revisions(revision_of(experiment.predict), revision_of(experiment.noise))
    term = Term(
        predict, experiment.noise, experiment.setting, observations, slots, noise_names, revisions=revisions
    )
    if experiment.is_on_given_grid:
        return term
    return regridded_term(experiment, term, experiment.setting.cells) or term


def surrogate_terms(experiment: Experiment, term: Term) -> list[Term]:
    """The term on samples of its pixels, from the smallest up, if it is large and its model can follow."""
    terms, whole = [], cache(experiment.bounds)
    for pixels in _sample_grids(experiment):
        bounds = Bounds(*(sample_cells(edges, pixels.shape) for edges in whole()))
        weights = None if experiment.weights is None else sample_cells(experiment.weights, pixels.shape)
        if np.count_nonzero(~np.isnan(bounds.low)) >= _FEWEST_COARSE_CELLS / 4:
            sampled = dataclasses.replace(term, observations=Observations(bounds, weights, term.noise))
            grid = min(pixels, term.setting.cells, key=lambda grid: math.prod(grid.shape))
            terms.append(_following(experiment, sampled, grid, pixels, bounds.low.shape))
    return [term for term in terms if term is not None]


def regridded_term(experiment: Experiment, term: Term, grid: Grid) -> Term | None:
    """The term with its model solved on another grid, if the model can follow."""
    return _following(experiment, term, grid, experiment.pixels, experiment.data.shape)


def _following(
    experiment: Experiment, term: Term, grid: Grid, pixels: Grid | None, shape: tuple[int, ...]
) -> Term | None:
    trees = term.predict.trees if isinstance(term.predict, WithTrees) else ()
    for setting in experiment.possible_settings(grid):
        predict = _predictor(experiment, setting, pixels, trees)
        moved = dataclasses.replace(term, predict=predict, setting=setting)
        # Any error means that the model cannot run on this grid with these inputs.
        with suppress(Exception):
            if moved.trace()[1].shape == shape:
                return moved
    return None


def _predictor(experiment: Experiment, setting: Setting, pixels: Grid | None, trees: Trees) -> Predict:
    predict = experiment.predict
    if pixels is not None and pixels.shape != setting.cells.shape:
        predict = OnPixels(predict, pixels.shape)
    return WithTrees(predict, trees) if trees else predict


def solves(term: Term) -> bool:
    """Whether the model calls a solver or a transform, whose result depends on the grid."""
    return any(map(is_costly, term.trace()[0].eqns))


def check_prediction(experiment: Experiment, term: Term) -> None:
    """Refuse a model that asks for an unknown name or predicts the wrong shape, before anything compiles."""
    with pointing_at_mistakes(experiment.predict, [*term.slots, *term.setting.inputs]):
        shape = term.trace()[1].shape
        if term.noise.is_density:
            jax.eval_shape(term.noise.log_density, np.ones(2), np.ones(2), dict.fromkeys(term.noise_names, 1.0))
    if shape != experiment.data.shape:
        raise InputError(f"the model predicts the shape {shape}, but the data have {experiment.data.shape}.")
    if (name := _noise_parameter_read(term)) is not None:
        raise InputError(
            f"both the model and the noise ({term.noise.name}) have a parameter {name}, which would be "
            "fitted as one. Give one of them another name."
        )


def check_penalties(penalties: Sequence[Penalty], layout: Layout) -> None:
    """Refuse one that JAX cannot trace, before anything compiles."""
    for number, penalty in enumerate(penalties, start=1):
        with located(f"penalty {number}"), pointing_at_mistakes(penalty, layout.names):
            jax.eval_shape(lambda natural, own=penalty: own(layout.named(natural)), layout.coordinates.fixed)


def _noise_parameter_read(term: Term) -> str | None:
    """The name of one of the noise's parameters that the model asks for."""
    passes = plan_passes(term.trace()[0], {name: np.ones(1, bool) for name in term.slots})
    if dict(passes.varied).keys().isdisjoint(term.noise_names):
        return None
    # A model may only hand all its parameters on to a solver, so it is tried without the noise's.
    slots = {name: own for name, own in term.slots.items() if name not in term.noise_names}
    try:
        dataclasses.replace(term, slots=slots).trace()
    except KeyError as error:
        return error.args[0]
    return None


def assemble(terms: Sequence[Term], layout: Layout, penalties: Sequence[Penalty]) -> Objective:
    stacks = tuple(_stack([terms[index] for index in group], layout) for group in alike(terms))
    return Objective(
        layout.coordinates, stacks, tuple(penalties), _priors(layout), revision_of(tuple(penalties))
    )


def alike(terms: Sequence[Term]) -> list[list[int]]:
    """The indices of the terms in each stack of their objective."""
    groups: dict[Any, list[int]] = {}
    for index, term in enumerate(terms):
        groups.setdefault(_structure(term), []).append(index)
    return list(groups.values())


def label_of(experiment: Experiment, index: int) -> str:
    return experiment.name or f"experiment {index + 1}"


def _sample_grids(experiment: Experiment) -> list[Grid]:
    grid, values = experiment.pixels, experiment.used.sum()
    # Values with positions of their own need not lie in the order of the cells.
    if grid is None or (experiment.image is None and experiment.positions is not None):
        return []
    cells = math.prod(grid.shape)
    used_cells = values * cells / experiment.used.size
    coarse = min(max(cells / _COARSE_CELLS, values / _COARSE_VALUES), used_cells / _FEWEST_COARSE_CELLS)
    if experiment.used.size > cells and not experiment.pointwise:
        # Frames come from steps in time, of which a finer grid takes more. And each frame adds values.
        coarse = max(coarse, min(cells, 2 * used_cells) / _FEWEST_COARSE_CELLS)
    long_axes = sum(cells > 1 for cells in grid.shape) or 1
    # Whole factors keep the coarse shape the same for most masks, and so the compiled program too.
    first, second = (round(shrink ** (1 / long_axes)) for shrink in (coarse, values / _MIDDLE_VALUES))
    if coarse >= _LEAST_EXCESS and used_cells >= 2**long_axes * _FEWEST_COARSE_CELLS:
        first = max(first, 2)  # in a volume the root rounds to 1 for longer
    factors = []
    if first**long_axes >= _LEAST_COARSE_SAVING:
        factors.append(first)
    if min(second, first / max(second, 1)) ** long_axes >= _LEAST_MIDDLE_SAVING:
        factors.append(second)
    return [grid.coarsened(factor) for factor in factors]


def _structure(term: Term) -> Any:
    leaves, tree = jax.tree.flatten(term)
    return tree, tuple((leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf for leaf in leaves)


def _stack(terms: list[Term], layout: Layout) -> Term:
    def join(*leaves: Any) -> Any:
        if not eqx.is_array(leaves[0]):
            return leaves[0]
        return np.stack(leaves) if len(leaves) > 1 else np.asarray(leaves[0])[None]

    stack = jax.tree.map(join, *terms)
    return dataclasses.replace(stack, passes=_passes(terms[0], stack.slots, layout))


def _passes(term: Term, stacked_slots: dict[str, np.ndarray], layout: Layout) -> Passes:
    jaxpr = term.trace()[0]
    passes = plan_passes(
        jaxpr, {name: layout.is_free[slots].any(axis=0) for name, slots in stacked_slots.items()}
    )
    if not has_own_reverse_rule(jaxpr) or dataclasses.replace(term, passes=passes).has_forward_mode():
        return passes
    # A fixed entry is varied too if it is free in another experiment, and any step will do for it.
    units = np.ones(layout.is_free.size)
    units[layout.is_free] = np.where(layout.coordinates.is_log, 0, layout.box.unit)
    own = {name: units[slots].max(axis=0) for name, slots in stacked_slots.items()}
    return passes._replace(mode="reverse", units=tuple(varied_entries(own, passes.varied).tolist()))


def _priors(layout: Layout) -> Priors:
    place = np.cumsum(layout.is_free) - 1
    columns = [(np.zeros(0, int), np.zeros(0), np.zeros(0))]
    for _, _, parameter, slots in layout.blocks:
        if parameter.prior is not None:
            columns.append((place[slots[parameter.free]], *parameter.moments(parameter.prior)))
    return Priors(*map(np.concatenate, zip(*columns, strict=True)))
