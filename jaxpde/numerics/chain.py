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
from jaxpde.numerics.outline import Outline, dot, stretched
from jaxpde.numerics.refined_outline import trace_edge
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.staircase import Staircase

# The cell in an inner corner keeps this part of the arc from each neighbour. Less would be stiff.
_LEAST_SHARE = 1 / 3
# In cells. Only a ragged edge, which doubles back within a pixel, has shorter arcs.
_SHORTEST_ARC = 0.2


class Chain(NamedTuple):
    """Fields on the grid, which are 0 off the chain. Pairs are for y and x.

    - `cover`: 1 in the chain's cells.
    - `length`: that of the outline which a cell holds.
    - `volume`: the same over the cell's area, and times the radial weight if the grid has a symmetry.
    - `areas`: the conductance of each cell's far face, for a diffusion of 1.
    - `arcs`: the length of outline that leads through that face, from one cell's place to the next one's.
    - `tangents`: the outline's direction there, as a pair again.
    - `points`: each cell's place on the outline, or off the chain its centre.
    - `depth`: how far inside that place its centre lies.
    """

    cover: Array
    length: Array
    volume: Array
    areas: tuple[Array, ...]
    arcs: tuple[Array, ...]
    tangents: tuple[tuple[Array, ...], ...]
    points: tuple[Array, ...]
    depth: Array


@partial(jax.jit, static_argnames="periodic")
def chain_of(mask: Array, setting: Setting, periodic: tuple[bool, ...]) -> Chain:
    """The chain of a 2D `mask` on the grid of a `setting`. It is NaN if a light one has no room for it."""
    grid, size = setting.cells, mask.size
    spacing = jnp.asarray(grid.spacing, mask.dtype)
    stairs, curve = trace_edge(mask, setting, periodic)
    curve = _at_centres(curve, stairs, spacing)
    is_first, is_last = stairs.is_first, stairs.is_last
    shortest = _SHORTEST_ARC * spacing.min()

    def totals(index: Array, is_counted: Array, *values: Array | float, length: int = size) -> Array:
        columns = jnp.stack([jnp.broadcast_to(value, index.shape) for value in values], -1, dtype=mask.dtype)
        return (
            jnp.zeros((length, len(values)), mask.dtype).at[jnp.where(is_counted, index, length)].add(columns).T
        )

    # The walk from each face's cell to the next face's visits up to two cells, and leaves each by a link.
    path = jnp.stack([stairs.cell, stairs.ahead, stairs.cell[stairs.after]])
    is_link = stairs.moves > np.arange(2)[:, None]
    is_visit = jnp.stack([stairs.is_used, is_link[1]])
    moves = stretched(jnp.stack([stairs.step, stairs.normal]), spacing)
    turn = curve.tangent[stairs.after] - curve.tangent
    share = _first_share(stairs, jnp.abs(dot(moves, curve.tangent + turn / 2)) + 1e-6 * shortest)
    point = _places(stairs, curve, moves, share)

    # Round an outer corner the walk stays in its cell, whose links share that arc.
    stays = jnp.stack([(stairs.moves == 0) & ~is_last, jnp.zeros_like(is_last)])
    to_side = jnp.stack([curve.lead + jnp.where(is_last, curve.gap, 0), jnp.zeros_like(share)])
    is_entered = jnp.stack([is_link[0][stairs.before] & ~is_first, is_link[1]])
    per_cell = totals(
        path[:2],
        is_visit,
        1.0,
        is_link.astype(mask.dtype) + is_entered,
        jnp.where(stays, curve.gap, 0),
        to_side,
        point.real,
        point.imag,
        dot(point, 1j * curve.tangent),
    )
    _, links, within, *_ = per_cell
    extra = (within / jnp.maximum(links, 1))[path]
    arc = jnp.maximum(jnp.stack([share, 1 - share]) * curve.gap + extra[:-1] + extra[1:], shortest)

    tangent = curve.tangent + turn * jnp.stack([share, 1 + share]) / 2
    tangent *= jnp.sign(moves.real + moves.imag) * jax.lax.rsqrt(dot(tangent, tangent) + 1e-12)

    # Both sides of a neck that is one cell wide pass through the same faces.
    per_face = totals(stairs.links, is_link, 1.0, arc, tangent.real, tangent.imag, length=2 * size)
    passes, arcs, *tangents = per_face.reshape(4, 2, *mask.shape)
    visits, links, within, to_side, down, across, depth = per_cell.reshape(-1, *mask.shape)
    cover, visits = visits > 0, jnp.maximum(visits, 1)
    y, x = (centres.astype(mask.dtype) for centres in grid.centres())
    points = (y + down / visits, x + across / visits)
    unlinked = to_side + jnp.where(links > 0, 0, within)
    length = jnp.where(cover, jnp.maximum(_halves(arcs, arcs) + unlinked, shortest), 0)
    extent, widths = length, passes
    if grid.symmetry is not None:
        extent, widths = _revolved(grid, arcs, unlinked, jnp.maximum(points[1], shortest))
        extent, widths = jnp.where(cover, extent, 0), widths * passes
    passes = jnp.maximum(passes, 1)
    arcs /= passes
    unless_cut_short = jnp.where(stairs.is_whole, 1, jnp.nan).astype(mask.dtype)
    return Chain(
        cover=cover.astype(mask.dtype),
        length=length * unless_cut_short,
        volume=extent / spacing.prod(),
        areas=tuple(widths / jnp.where(arcs > 0, arcs, 1) * (unless_cut_short / spacing.prod())),
        arcs=tuple(arcs),
        tangents=tuple(map(tuple, jnp.stack(tangents, axis=1) / passes[:, None])),
        points=points,
        depth=jnp.clip(depth / visits, 0, jnp.hypot(*spacing)),
    )


def _at_centres(curve: Outline, stairs: Staircase, spacing: Array) -> Outline:
    """The `curve` with each point slid along it, from beside its face's middle to beside its cell's centre."""
    slide = -dot(stretched(stairs.normal, spacing), curve.tangent) / 2
    return Outline(
        tangent=curve.direction(slide),
        curvature=curve.curvature,
        point=curve.point + slide * curve.tangent,
        gap=jnp.where(
            stairs.is_last, jnp.maximum(curve.gap - slide, 0), curve.gap + slide[stairs.after] - slide
        ),
        lead=jnp.where(stairs.is_first, jnp.maximum(curve.lead + slide, 0), 0),
    )


def _halves(near: Array, far: Array) -> Array:
    """For each cell, half the sum over its links, of values for each link's `near` and `far` end."""
    return (near[0] + near[1] + jnp.roll(far[0], 1, 0) + jnp.roll(far[1], 1, 1)) / 2


def _revolved(grid: Grid, arcs: Array, unlinked: Array, radius: Array) -> tuple[Array, Array]:
    """The surface that each cell's piece sweeps, and the circle of each link, over the circle of the rim."""
    own = radius / jnp.asarray(grid.spacing[1] * grid.shape[1], radius.dtype)
    following = jnp.stack([jnp.roll(own, -1, axis) for axis in (0, 1)])
    linked = _halves(arcs * (3 * own + following) / 4, arcs * (own + 3 * following) / 4)
    # A piece that reaches the axis is a cone.
    return linked + unlinked * jnp.where(np.arange(grid.shape[1]) == 0, own / 2, own), (own + following) / 2


def _first_share(stairs: Staircase, progress: Array) -> Array:
    """The first link's part of each gap, given the `progress` along the curve that each of the two makes."""
    share = jnp.clip(progress[0] / progress.sum(axis=0), _LEAST_SHARE, 1 - _LEAST_SHARE)
    return jnp.where(stairs.moves == 2, share, 1)


def _places(stairs: Staircase, curve: Outline, moves: Array, share: Array) -> Array:
    """Those of each face's cell, and of the one ahead in an inner corner, from their centres."""
    between = (1 - share) * (curve.point - moves[0]) + share * (curve.point[stairs.after] + moves[1])
    return jnp.stack([curve.point, between])
