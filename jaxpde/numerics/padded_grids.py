"""Solving on a grid that ends in cells of padding, so that grids of several shapes share one program."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.boundary import EDGE, SIDES, Boundary, NoFlux, Periodic
from jaxpde.numerics.equation import ReactionDiffusion, Solution
from jaxpde.numerics.grid import Grid


class CannotPadError(Exception):
    """The equation has a boundary that padding would move."""


def without_padding(
    pde: ReactionDiffusion, grid: Grid
) -> tuple[ReactionDiffusion, Callable[[Solution], Solution]]:
    """The equation on the `filled` cells of a grid, and a function that marks the others in its solution.

    They are NaN, so a model that reads them, as by `u[-1]` or `u.mean()`, fails and cannot be wrong.
    """
    if grid.filled is None:
        return pde, lambda solution: solution
    axes = jnp.indices(grid.shape, sparse=True)
    is_filled: Array = reduce(
        jnp.logical_and, (axis < cells for axis, cells in zip(axes, grid.filled, strict=True))
    )
    boundaries = [_with_edge(own, pde, grid) for own in pde.conditions(grid.ndim)]
    masks = pde.each("the domain", 1.0 if pde.domain is None else pde.domain, 1.0)
    masks = [jnp.where(is_filled, mask, 0.0) for mask in masks]
    confined = dataclasses.replace(
        pde,
        domain=dict(zip(pde.species or (), masks, strict=True))
        if isinstance(pde.domain, Mapping)
        else masks[0],
        boundary=dict(zip(pde.species, boundaries, strict=True)) if pde.species else boundaries[0],
    )
    return confined, lambda solution: jax.tree.map(lambda u: jnp.where(is_filled, u, jnp.nan), solution)


def _with_edge(conditions: dict[str, Boundary], pde: ReactionDiffusion, grid: Grid) -> dict[str, Boundary]:
    """The far sides become part of the domain's edge, which has one condition."""
    far = [condition for side, condition in conditions.items() if side == EDGE or SIDES[side][1]]
    if grid.ndim == 1 and pde.domain is None and not isinstance(far[0], Periodic):
        return conditions | {EDGE: far[0]}
    if not all(isinstance(condition, NoFlux) for condition in far):
        raise CannotPadError
    return conditions
