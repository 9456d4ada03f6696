"""Block-tridiagonal systems on a line of cells, by the Thomas algorithm.

Species are coupled within a cell by a dense block, and each to itself in the two neighbouring cells. The matrix
need not be symmetric. Rows are not exchanged, which is safe for a matrix that is definite or diagonally
dominant in some scaling, as that of a short enough implicit step is. A zero pivot gives infinities or NaN,
so a cell outside the domain needs a 1 on its diagonal.

No compiler option is needed. For 200 cells, factoring and four solves under `vmap` take about 6 µs with one
species, 25 µs with three and 130 µs with eight. The code is the same size for any number. Derivatives can pass
through, but more slowly: use `lax.custom_linear_solve`, or solve for the tangents with the same factors.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxpde.numerics.kernels import one_kernel
from jaxpde.numerics.stencil import CellMatrices, States, times


class Factors(NamedTuple):
    """The inverse of each cell's block once the cells before it are eliminated, and the couplings.

    `pivots` are those of plain Gaussian elimination. A matrix with no positive entry off its diagonal is an
    M-matrix exactly if they are all positive.
    """

    inverses: Float[Array, "cells species species"]
    lower: Float[Array, "cells species"]
    upper: Float[Array, "cells species"]
    pivots: Float[Array, "cells species"]


@one_kernel
def factor(blocks: CellMatrices, lower: States, upper: States) -> Factors:
    """Factor the matrix whose row i is lower[i]·u[i−1] + blocks[i] @ u[i] + upper[i]·u[i+1].

    Cells are on the last axis. The first of `lower` and the last of `upper` must be finite, and have no effect.
    """
    lower, upper = (jnp.broadcast_to(band, blocks.shape[1:]).T for band in (lower, upper))

    def eliminate(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        block, lower, upper = row
        inverse, pivots = gauss_jordan(block - lower[:, None] * before)
        return inverse * upper[None], (inverse, pivots)

    rows = jnp.moveaxis(blocks, -1, 0), lower, upper
    inverses, pivots = lax.scan(eliminate, jnp.zeros(blocks.shape[:2], blocks.dtype), rows)[1]
    return Factors(inverses, lower, upper, pivots)


@one_kernel
def solve(factors: Factors, b: States) -> States:
    """The solution for one right-hand side. Take several with `vmap`."""

    def forwards(before: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        inverse, lower, b = row
        partial = times(inverse, b - lower * before)
        return partial, partial

    def backwards(after: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        inverse, upper, partial = row
        u = partial - times(inverse, upper * after)
        return u, u

    nothing = jnp.zeros(len(b), b.dtype)
    partials = lax.scan(forwards, nothing, (factors.inverses, factors.lower, b.T))[1]
    return lax.scan(backwards, nothing, (factors.inverses, factors.upper, partials), reverse=True)[1].T


def gauss_jordan(block: Array) -> tuple[Array, Array]:
    """The inverse and the pivots, by Gauss–Jordan elimination. As a loop it compiles in a third of the time."""
    if len(block) == 1:
        return 1 / block, block[0]
    places = lax.iota(jnp.uint32, len(block))

    def eliminate(carry: tuple[Array, Array], place: Array) -> tuple[tuple[Array, Array], None]:
        block, pivots = carry
        row, column = (lax.dynamic_slice_in_dim(block, place, 1, axis) for axis in (0, 1))
        pivot, is_own = lax.dynamic_slice_in_dim(row, place, 1, 1), places == place
        row = jnp.where(is_own[None], 1, row) * (1 / pivot)
        block = jnp.where(is_own[:, None], row, jnp.where(is_own[None], 0, block) - column * row)
        return (block, jnp.where(is_own, pivot[0], pivots)), None

    return lax.scan(eliminate, (block, block[0]), places)[0]
