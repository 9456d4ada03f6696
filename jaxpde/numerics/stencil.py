"""Diffusion between the cells of a grid, and the linear systems that it leads to.

States have a leading axis of species. Cell matrices couple the species within each cell, and have two.
"""

import math
from collections.abc import Callable
from functools import reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

States = Float[Array, "species *grid"]
# The blocks of a block-diagonal matrix.
CellMatrices = Float[Array, "species species *grid"]

_FEWEST_VALUES = 256  # of each species in made-up states


class Stencil(eqx.Module):
    """The conductances of the faces along each axis, for each unit of a whole cell's volume.

    `faces` lead from each cell to the next. The last is zero, or on a periodic axis leads to the first cell.
    `leaks` are each cell's conductances to the outside, or `None`. Axes without variation may have length 1.
    `flows` are, for every axis or for none, the velocity times the area at the same faces. Here they carry the
    value of the cell upwind. That is of first order, so it only serves to precondition and to bound rates.
    """

    faces: tuple[Array, ...]
    leaks: tuple[Array | None, ...]
    periodic: tuple[bool, ...] = eqx.field(static=True)
    flows: tuple[Array, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(faces.shape[axis] for axis, faces in enumerate(self.faces, start=1))

    def sides(self, axis: int) -> tuple[Array, Array]:
        """What each cell gains through its near and its far face along an axis, for each unit beyond them."""
        forwards = backwards = self.faces[axis]
        if self.flows:
            forwards = forwards + jnp.maximum(self.flows[axis], 0)
            backwards = backwards + jnp.maximum(-self.flows[axis], 0)
        return shifted(forwards, 1, axis + 1, self.periodic[axis]), backwards

    def divergence(self, axis: int) -> Array:
        """How much more flows out of each cell along an axis than into it."""
        return self.flows[axis] - shifted(self.flows[axis], 1, axis + 1, self.periodic[axis])

    def divergences(self) -> list[Array]:
        return [self.divergence(axis) for axis in range(len(self.flows))]

    def outflow(self, u: States) -> States:
        """What each cell loses to its neighbours. It sums to zero."""
        exchanges = [
            face * (u - shifted(u, step, axis + 1, periodic))
            for axis, periodic in enumerate(self.periodic)
            for face, step in zip(self.sides(axis), (1, -1), strict=True)
        ]
        return reduce(jnp.add, exchanges + [divergence * u for divergence in self.divergences()])

    def conductance(self) -> Array:
        """What each cell loses through its faces, for each unit in it."""
        sides = [face for axis in range(len(self.faces)) for face in self.sides(axis)]
        return reduce(jnp.add, sides + self.divergences())

    def slowest_rate(self) -> Array:
        """About the rate at which diffusion evens out the whole grid."""
        return self.conductance().max() / max(self.shape) ** 2

    def leak(self) -> Array:
        """Each cell's whole conductance to the outside."""
        faces = self.faces[0]
        nothing = jnp.zeros((len(faces), *[1] * len(self.faces)), faces.dtype)
        return sum((leak for leak in self.leaks if leak is not None), nothing)

    def regions(self) -> Array:
        """For each cell, the highest flat index among the cells that any species can diffuse to from it."""
        own = jnp.arange(math.prod(self.shape), dtype=jnp.int32)

        def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            labels = before = carry[0]
            for axis, periodic in enumerate(self.periodic):
                near, far = (jnp.broadcast_to((face > 0).any(axis=0), self.shape) for face in self.sides(axis))
                if periodic:
                    for linked, step in ((near, 1), (far, -1)):
                        labels = jnp.maximum(labels, linked * jnp.roll(labels, step, axis))
                labels = _flood(_flood(labels, near, axis, False), far, axis, True)
            return labels, (labels != before).any()

        return lax.while_loop(lambda carry: carry[1], spread, (own.reshape(self.shape), jnp.array(True)))[0]


def _flood(labels: Array, linked: Array, axis: int, backwards: bool) -> Array:
    def step(behind: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reached = jnp.maximum(row[0], row[1] * behind)
        return reached, reached

    rows = jnp.moveaxis(labels, axis, 0), jnp.moveaxis(linked, axis, 0)
    return jnp.moveaxis(lax.scan(step, jnp.zeros_like(rows[0][0]), rows, reverse=backwards)[1], 0, axis)


def shifted(array: Array, step: int, axis: int, periodic: bool) -> Array:
    """`array` moved by `step` cells, with zeros or the opposite end moving in."""
    if periodic:
        return jnp.roll(array, step, axis)
    # XLA fuses this into its consumer, which it does not do for a pad and a slice.
    padding = [(step, -step, 0) if each == axis else (0, 0, 0) for each in range(array.ndim)]
    return lax.pad(array, jnp.zeros((), array.dtype), padding)


def neighbours(u: States, periodic: tuple[bool, ...]) -> list[States]:
    """For each axis, the cells before and those after.

    They are slices of one array with a rim, which XLA reads faster than it does arrays that are `shifted`.
    """
    rims = [(0, 0, 0) if wraps else (1, 1, 0) for wraps in periodic]
    rimmed = lax.pad(u, np.zeros((), u.dtype), [(0, 0, 0), *rims])
    for axis in (1 + np.flatnonzero(periodic)).tolist():
        ends = [lax.index_in_dim(rimmed, index, axis) for index in (-1, 0)]
        rimmed = lax.concatenate([ends[0], rimmed, ends[1]], axis)
    inner = np.array([0] + [1] * len(periodic))
    corners = [inner + step * unit for unit in np.eye(u.ndim, dtype=int)[1:] for step in (-1, 1)]
    return [lax.slice(rimmed, corner.tolist(), (corner + u.shape).tolist()) for corner in corners]


def times(blocks: CellMatrices, u: States) -> States:
    """The product within each cell."""
    return reduce(jnp.add, (blocks[:, column] * u[column : column + 1] for column in range(len(u))))


def largest(u: States) -> Array:
    """Each species's largest magnitude, shaped to broadcast."""
    return jnp.abs(u).max(axis=range(1, u.ndim), keepdims=True)


def on_diagonal(entries: States) -> CellMatrices:
    return identity(entries[None]) * entries[None]


def diagonal_of(blocks: CellMatrices) -> States:
    return jnp.moveaxis(jnp.diagonal(blocks), -1, 0)


def identity(like: CellMatrices) -> CellMatrices:
    species = like.shape[1]
    return jnp.eye(species, dtype=like.dtype).reshape(species, species, *[1] * (like.ndim - 2))


def worst_case(blocks: CellMatrices) -> CellMatrices:
    """The blocks with every coupling between species made positive, which bounds how fast anything grows."""
    return jnp.where(identity(blocks) > 0, blocks, jnp.abs(blocks))


def inverted(blocks: CellMatrices) -> CellMatrices:
    """The inverse within each cell by Gauss–Jordan elimination, and zero where a cell is empty."""
    for pivot in range(len(blocks)):
        entry = blocks[pivot : pivot + 1, pivot : pivot + 1]
        scale = jnp.where(entry == 0, 0, 1 / jnp.where(entry == 0, 1, entry))
        unit = identity(blocks)[pivot : pivot + 1]
        row = jnp.where(unit > 0, 1, blocks[pivot : pivot + 1]) * scale
        others = jnp.where(unit > 0, 0, blocks) - blocks[:, pivot : pivot + 1] * row
        blocks = jnp.where(unit.swapaxes(0, 1) > 0, row, others)
    return blocks


def blocks_of(function: Callable[[States], States], u: States) -> CellMatrices:
    """The Jacobian of a function that acts within each cell. Entries that are not finite count as zero."""
    if len(u) == 1:
        blocks = jax.jvp(function, (u,), (jnp.ones_like(u),))[1][None]
    else:
        directions = jnp.broadcast_to(identity(u[None]), (len(u), *u.shape))
        blocks = jax.vmap(lambda direction: jax.jvp(function, (u,), (direction,))[1], out_axes=1)(directions)
    return jnp.where(jnp.isfinite(blocks), blocks, 0)


def acts_within_cells(
    function: Callable[[States], States], blocks: CellMatrices, u: States, scale: Array
) -> Array:
    """Whether `blocks` are the function's whole Jacobian at `u`, for changes of the size `scale`."""
    probe = scale * jitter(u)
    rounding = 1e3 * jnp.finfo(u.dtype).eps * times(jnp.abs(blocks), scale)
    return (jnp.abs(jax.jvp(function, (u,), (probe,))[1] - times(blocks, probe)) <= rounding).all()


def made_up_states(like: States) -> Array:
    """Along a new first axis, as many states as it takes to have values of every magnitude."""
    copies = -(-_FEWEST_VALUES // like[0].size)
    return 10 ** (6 * jitter(jnp.broadcast_to(like, (copies, *like.shape))))


def jitter(like: Array, skip: ArrayLike = 0) -> Array:
    """Numbers between −1 and 1 that look random, are always the same, and take no time to compile.

    The first `skip` of them are passed over.
    """
    index = jnp.arange(1, like.size + 1, dtype=jnp.uint32).reshape(like.shape) + jnp.uint32(skip)
    for _ in range(3):
        index = (index ^ (index >> 15)) * jnp.uint32(2654435761)
    return index.astype(like.dtype) / 2.0**31 - 1
