"""Any linear map on a line of cells that reaches only a few neighbours, as a band matrix, and its solves.

The unknowns are put in order by cell, and within a cell by species. Columns that are a band's width apart
share no row, so one product gives them all (the colouring of Curtis, Powell and Reid 1974). A ring is folded
in two, which makes it a line with twice the reach.

As in `banded`, rows are not exchanged. So the species' units do not matter, and zeros stay exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxpde.numerics.kernels import one_kernel
from jaxpde.numerics.stencil import States


class Bands(NamedTuple):
    """A matrix by the entries on its `diagonal`, and those to the `right` of each and `below` it.

    Once it is factored, they are those of D, U and L in the product LDU.
    """

    diagonal: Float[Array, " unknowns"]
    right: Float[Array, "unknowns width"]
    below: Float[Array, "unknowns width"]

    def transposed(self) -> "Bands":
        return Bands(self.diagonal, self.below, self.right)


class Line(NamedTuple):
    """The order of the unknowns on a line of `cells`."""

    species: int
    cells: int
    is_ring: bool

    def vector(self, u: States) -> Array:
        return (u[:, self._folded()] if self.is_ring else u).T.ravel()

    def states(self, vector: Array) -> States:
        u = vector.reshape(self.cells, self.species).T
        return u[:, np.argsort(self._folded())] if self.is_ring else u

    def _folded(self) -> np.ndarray:
        """The first cell, the last, the second, and so on."""
        cells = np.arange(self.cells)
        return np.where(cells % 2, self.cells - 1 - cells // 2, cells // 2)


def bands_of(apply: Callable[[States], States], line: Line, reach: int) -> Bands:
    """The matrix of a map whose result in a cell depends on those within `reach`, in double precision.

    Entries that are not finite count as zero.
    """
    width = ((2 * reach if line.is_ring else reach) + 1) * line.species - 1
    colours = 2 * width + 1
    places = lax.iota(jnp.int32, line.species * line.cells)
    probes = lax.rem(places, np.int32(colours))[None] == lax.iota(jnp.int32, colours)[:, None]
    images = jax.vmap(lambda probe: line.vector(apply(line.states(probe))))(probes.astype(float))
    images = jnp.pad(jnp.where(jnp.isfinite(images), images, 0), [(0, 0), (0, width)])

    def entries(rows: Array, columns: Array) -> Array:
        return images.at[lax.rem(columns, np.int32(colours)), rows].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )

    own, later = places[:, None], places[:, None] + 1 + lax.iota(jnp.int32, width)[None]
    return Bands(entries(places, places), entries(own, later), entries(later, own))


@one_kernel
def factor(bands: Bands) -> Bands:
    """Gaussian elimination. A zero pivot gives infinities or NaN."""
    width = bands.right.shape[1]

    def eliminate(owed: Array, row: Bands) -> tuple[Array, Bands]:
        """`owed` is what earlier rows take from the square of entries that begins on this one's diagonal."""
        owed = jnp.pad(owed, (0, 1))
        pivot, right = row.diagonal - owed[0, 0], row.right - owed[0, 1:]
        below = (row.below - owed[1:, 0]) / pivot
        return owed[1:, 1:] + below[:, None] * right[None], Bands(pivot, right / pivot, below)

    return lax.scan(eliminate, jnp.zeros((width, width), bands.diagonal.dtype), bands)[1]


@one_kernel
def solve(factors: Bands, b: Array) -> Array:
    """The solution for one right-hand side."""

    def forwards(owed: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        below, b = row
        partial = b - owed[0]
        return jnp.pad(owed[1:], (0, 1)) + below * partial, partial

    def backwards(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        right, partial = row
        u = partial - (right * later).sum()
        return jnp.concatenate([u[None], later[:-1]]), u

    nothing = jnp.zeros(factors.right.shape[1], b.dtype)
    partials = lax.scan(forwards, nothing, (factors.below, b))[1]
    return lax.scan(backwards, nothing, (factors.right, partials / factors.diagonal), reverse=True)[1]
