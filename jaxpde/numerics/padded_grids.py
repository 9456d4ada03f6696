"""Solving on a grid that ends in cells of padding, so that grids of several shapes share one program."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.boundary import EDGE, SIDES, Boundary, NoFlux, Periodic
from jaxpde.numerics.compartments import Compartments
from jaxpde.numerics.equation import ReactionDiffusion, Solution
from jaxpde.numerics.exchange import Link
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
    compartments = Compartments(pde, grid.ndim)
    # A flux near the padding would take it for an edge, and a pool's value could be mistaken for a field.
    if any(compartments.pools) or any(compartments.membranes) or not all(map(_is_near, compartments.links)):
        raise CannotPadError
    boundaries = [_with_edge(own, pde, grid) for own in pde.conditions(grid.ndim)]
    # Species that share a mask go on sharing it.
    distinct = {id(mask): mask for mask in compartments.masks}
    distinct = {key: jnp.where(is_filled, 1.0 if mask is None else mask, 0.0) for key, mask in distinct.items()}
    masks = [distinct[id(mask)] for mask in compartments.masks]
    confined = dataclasses.replace(
        pde,
        domain=dict(zip(pde.species or (), masks, strict=True))
        if isinstance(pde.domain, Mapping)
        else masks[0],
        boundary=dict(zip(pde.species, boundaries, strict=True)) if pde.species else boundaries[0],
    )
    return confined, lambda solution: jax.tree.map(lambda u: jnp.where(is_filled, u, jnp.nan), solution)


def _is_near(link: Link) -> bool:
    """Whether an exchange acts at a side where no padding follows."""
    return link.at in SIDES and not SIDES[link.at][1]


def _with_edge(conditions: dict[str, Boundary], pde: ReactionDiffusion, grid: Grid) -> dict[str, Boundary]:
    """The far sides become part of the domain's edge, which has one condition."""
    far = [condition for side, condition in conditions.items() if side == EDGE or SIDES[side][1]]
    if grid.ndim == 1 and pde.domain is None and not isinstance(far[0], Periodic):
        return conditions | {EDGE: far[0]}
    if not all(isinstance(condition, NoFlux) for condition in far):
        raise CannotPadError
    return conditions
