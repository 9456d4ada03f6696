"""Finite volumes along a mask's outline, laid out in the cells just inside it.

Those cells form a chain in which each shares a face with the next. Each holds a piece of the true outline, and
each face between two conducts by the arc between them. So solvers see an ordinary symmetric stencil.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.numerics.grid import Grid
from jaxpde.numerics.outline import outline, stretched
from jaxpde.numerics.staircase import staircase

# The cell in an inner corner keeps this part of the arc from each neighbour. Less would be stiff.
_LEAST_SHARE = 1 / 3
# In cells. Only a ragged edge, which doubles back within a pixel, has shorter arcs.
_SHORTEST_ARC = 0.2


class Chain(NamedTuple):
    """Fields on the grid, which are 0 off the chain. Pairs are for y and x.

    - `cover`: 1 in the chain's cells.
    - `volume`: the length of outline that a cell holds, over the cell's area.
    - `areas`: the conductance of each cell's far face, for a diffusion of 1.
    - `points`: each cell's place on the outline, or off the chain its centre.
    - `depth`: how far inside that place its centre lies.
    """

    cover: Array
    volume: Array
    areas: tuple[Array, Array]
    points: tuple[Array, Array]
    depth: Array


@partial(jax.jit, static_argnames=("pixels", "periodic"))
def chain_of(mask: Array, grid: Grid, pixels: tuple[int, ...], periodic: tuple[bool, ...]) -> Chain:
    """The chain of a 2D `mask` on a `grid`. The mask had the shape `pixels` before any change of grid."""
    spacing, size = jnp.asarray(grid.spacing, mask.dtype), mask.size
    stairs = staircase(mask, grid, pixels, periodic)
    curve = outline(stairs, spacing, max(mask.shape), max(*np.divide(mask.shape, pixels), 1))
    is_last = stairs.after == jnp.arange(len(stairs.after))

    def total(index: Array, is_counted: Array, values: Array | float, length: int = size) -> Array:
        values = jnp.broadcast_to(values, index.shape)
        zeros = jnp.zeros(length, jnp.result_type(values, mask))
        return zeros.at[jnp.where(is_counted, index, length)].add(values)

    # The walk from each face's cell to the next face's takes up to two links, which share the gap.
    step, normal = stretched(stairs.step, spacing), stretched(stairs.normal, spacing)
    tangent = curve.tangent + curve.tangent[stairs.after]
    first, second = (jnp.abs((move * tangent.conj()).real) + 1e-6 * spacing.min() for move in (step, normal))
    share = jnp.where(stairs.moves == 2, jnp.clip(first / (first + second), _LEAST_SHARE, 1 - _LEAST_SHARE), 1)
    is_link = stairs.moves > np.arange(2)[:, None]
    path = jnp.stack([stairs.cell, stairs.ahead, stairs.cell[stairs.after]])
    ends, is_end = jnp.stack([path[:-1], path[1:]]), jnp.stack([is_link, is_link])

    # Round an outer corner the walk stays in its cell, whose links share that arc.
    within = total(stairs.cell, stairs.is_used & (stairs.moves == 0) & ~is_last, curve.gap)
    links = total(ends, is_end, 1.0)
    arc = jnp.stack([share, 1 - share]) * curve.gap + (within / jnp.maximum(links, 1))[ends].sum(axis=0)
    arc = jnp.maximum(arc, _SHORTEST_ARC * spacing.min())

    # A cell in an inner corner has no face on the edge, and takes its place between its neighbours'.
    between = (1 - share) * (curve.point - step) + share * (curve.point[stairs.after] + normal)
    is_visit = jnp.stack([stairs.is_used, stairs.moves == 2])
    visits = total(path[:2], is_visit, 1.0)
    point = jnp.stack([curve.point, between])
    depth = total(path[:2], is_visit, (point * curve.tangent.conj()).imag) / jnp.maximum(visits, 1)
    point = (total(path[:2], is_visit, point) / jnp.maximum(visits, 1)).reshape(mask.shape)
    y, x = (centres.astype(mask.dtype) for centres in grid.centres())

    to_sides = curve.lead + jnp.where(is_last, curve.gap, 0)
    length = total(ends, is_end, arc / 2) + total(stairs.cell, stairs.is_used, to_sides)
    length += jnp.where(links > 0, 0, within)
    length = jnp.where(visits > 0, jnp.maximum(length, _SHORTEST_ARC * spacing.min()), 0)
    per_area = jnp.where(stairs.is_whole, 1 / spacing.prod(), jnp.nan)
    down, across = total(stairs.links, is_link, per_area / arc, 2 * size).reshape(2, *mask.shape)
    return Chain(
        cover=(visits > 0).astype(mask.dtype).reshape(mask.shape),
        volume=(length * per_area).reshape(mask.shape),
        areas=(down, across),
        points=(y + point.real, x + point.imag),
        depth=jnp.clip(depth, 0, jnp.hypot(*spacing)).reshape(mask.shape),
    )
