"""A multigrid cycle that approximately solves outflow(u) + (leak + blocks)·u = b.

Coarse cells are unions of fine ones, so masks, walls and odd shapes need no special care. The smoother
inverts each cell's block, which takes the stiffness of the reactions out.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.banded import gauss_jordan
from jaxpde.numerics.stencil import CellMatrices, States, Stencil, diagonal_of, inverted, on_diagonal, times

_FACTOR = 4  # as fast as 2, with half the levels to compile
_SWEEPS = 4
_WEIGHT_WITH_FLOW = 0.8  # a flow makes the spectrum complex, where Chebyshev's weights would amplify
_DENSE_UNKNOWNS = 100


class _Level(NamedTuple):
    stencil: Stencil
    blocks: CellMatrices
    inverse_diagonal: CellMatrices

    def apply(self, u: States) -> States:
        return self.stencil.outflow(u) + times(self.blocks, u)

    def transposed(self) -> "_Level":
        stencil, blocks = self.stencil, self.blocks.swapaxes(0, 1)
        if stencil.flows:
            blocks += on_diagonal(reduce(jnp.add, stencil.divergences()))
            stencil = dataclasses.replace(stencil, flows=tuple(-flow for flow in stencil.flows))
        return _Level(stencil, blocks, self.inverse_diagonal.swapaxes(0, 1))


class Multigrid(eqx.Module):
    """The levels of one matrix, how much coarser each is along each axis, and the inverse of the last."""

    levels: list[_Level]
    inverse: Array
    factors: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def apply(self, u: States) -> States:
        """The matrix times `u`."""
        return self.levels[0].apply(u)

    def transposed(self) -> "Multigrid":
        return Multigrid([level.transposed() for level in self.levels], self.inverse.T, self.factors)


# Under jit these two are traced once for each shape, however many solves a program holds.
@partial(jax.jit, static_argnums=2)
def build_multigrid(stencil: Stencil, blocks: CellMatrices, aspect: tuple[int, ...]) -> Multigrid:
    """`aspect` is each axis's cell size as a power of 2, as in `Grid`."""
    levels, factors, sizes = [_level(stencil, blocks)], [], 2.0 ** np.array(aspect)
    while math.prod(stencil.shape) > max(_DENSE_UNKNOWNS // len(blocks), 1):
        # Smoothing works only along the axes of strongest coupling, so those are coarsened most.
        is_long = np.array(stencil.shape) > 1
        factor = np.where(is_long, np.maximum(_FACTOR * sizes[is_long].min() // sizes, 1), 1)
        factors.append(tuple(factor.astype(int).tolist()))
        (stencil, blocks), sizes = _coarsened(stencil, blocks, factors[-1]), sizes * factor
        levels.append(_level(stencil, blocks))
    return Multigrid(levels, _dense_inverse(levels[-1]), tuple(factors))


@partial(jax.jit, static_argnums=2)
def cycle(multigrid: Multigrid, b: States, depth: int = 0) -> States:
    """One V-cycle from zero: a linear map that is close to the matrix's inverse."""
    if depth == len(multigrid.factors):
        return (multigrid.inverse @ b.ravel()).reshape(b.shape)
    level, factors = multigrid.levels[depth], multigrid.factors[depth]

    def sweep(carry: tuple[States, States], weight: AnyArray) -> tuple[tuple[States, States], None]:
        u, _ = carry
        residual = lax.optimization_barrier(b - level.apply(u))  # or XLA would compute it twice
        return (u + weight * times(level.inverse_diagonal, residual), residual), None

    def corrected(u: States, residual: States) -> States:
        left = _summed(residual, factors).astype(multigrid.inverse.dtype)
        correction = _repeated(cycle(multigrid, left, depth + 1).astype(b.dtype), factors, b.shape)
        return u + jnp.where(diagonal_of(level.inverse_diagonal) != 0, correction, 0)

    def take_half(
        carry: tuple[States, States], half: tuple[AnyArray, AnyArray]
    ) -> tuple[tuple[States, States], None]:
        (u, residual), (is_second, weights) = carry, half
        u = lax.cond(is_second, corrected, lambda u, _: u, u, residual)
        return lax.scan(sweep, (u, residual), weights)[0], None

    # Both halves are one loop, as the stencil takes longest to compile. A weight of 0 only finds the residual.
    weights = _weights(level.stencil).astype(b.dtype)
    halves = np.array([False, True]), np.array([[*weights[1:], 0], weights], b.dtype)
    return lax.scan(take_half, (weights[0] * times(level.inverse_diagonal, b), b), halves)[0][0]


def scaled_multigrid(stencil: Stencil, sink: States, aspect: tuple[int, ...]) -> tuple[Array, Multigrid]:
    """The factor that brings the matrix of one species near 1, and the multigrid of the product."""
    scale = 1 / jnp.max(stencil.conductance() + stencil.leak() + sink)
    return scale, build_multigrid(*jax.tree.map(lambda leaf: scale * leaf, (stencil, sink[None])), aspect)


def rough_cycle(multigrid: Multigrid) -> Callable[[States], States]:
    """`cycle` with its finest level, where the time goes, in single precision. The matrix must be near 1."""
    finest = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), multigrid.levels[0])
    rough = dataclasses.replace(multigrid, levels=[finest, *multigrid.levels[1:]])
    return lambda b: cycle(rough, b.astype(jnp.float32)).astype(b.dtype)


def _level(stencil: Stencil, blocks: CellMatrices) -> _Level:
    blocks = blocks + on_diagonal(stencil.leak())
    return _Level(stencil, blocks, inverted(blocks + on_diagonal(stencil.conductance())))


def _weights(stencil: Stencil) -> np.ndarray:
    """Those of the Jacobi sweeps: Chebyshev's nodes for the part of the spectrum that coarse cells miss."""
    if stencil.flows:
        return np.full(_SWEEPS, _WEIGHT_WITH_FLOW)
    lowest = (1 - math.cos(math.pi / _FACTOR)) / len(stencil.faces)
    return 2 / (2 + lowest + (2 - lowest) * np.polynomial.chebyshev.chebpts1(_SWEEPS)[::-1])


def _summed(array: Array, factors: tuple[int, ...]) -> Array:
    """The sum over each coarse cell."""
    window = (1,) * (array.ndim - len(factors)) + factors
    padding = [(0, -cells % factor) for cells, factor in zip(array.shape, window, strict=True)]
    return lax.reduce_window(array, np.zeros((), array.dtype), lax.add, window, window, padding)


def _repeated(coarse: States, factors: tuple[int, ...], shape: tuple[int, ...]) -> States:
    """Each coarse cell's value in its fine ones."""
    for axis, factor in enumerate(factors, start=1):
        coarse = lax.slice_in_dim(jnp.repeat(coarse, factor, axis), 0, shape[axis], axis=axis)
    return coarse


def _coarsened(
    stencil: Stencil, blocks: CellMatrices, factors: tuple[int, ...]
) -> tuple[Stencil, CellMatrices]:
    """A coarse cell is `factor` times as far from its neighbour, and from the boundary."""
    faces, leaks, flows = [], [], []
    for axis, (factor, cells, leak) in enumerate(zip(factors, stencil.shape, stencil.leaks, strict=True)):
        counted = np.arange(1, cells + 1).reshape(-1, *[1] * (len(factors) - axis - 1))
        is_kept = (counted % factor == 0) | (counted == cells)
        faces.append(jnp.where(is_kept, stencil.faces[axis] / factor, 0))
        if stencil.flows:
            flows.append(jnp.where(is_kept, stencil.flows[axis], 0))
        if leak is not None:
            leaks.append(_coarse_leak(stencil, leak, axis, factor))
    # All in one array, which compiles to a fraction of the code.
    shape = (len(blocks), *stencil.shape)
    parts = *faces, *leaks, *flows, *blocks
    coarse = iter(_summed(jnp.stack([jnp.broadcast_to(part, shape) for part in parts]), factors))
    stencil = Stencil(
        tuple(next(coarse) for _ in faces),
        tuple(None if leak is None else next(coarse) for leak in stencil.leaks),
        stencil.periodic,
        tuple(next(coarse) for _ in flows),
    )
    return stencil, jnp.stack(list(coarse))


def _coarse_leak(stencil: Stencil, leak: Array, axis: int, factor: int) -> Array:
    """What a flow carries out does not depend on the distance to the boundary."""
    if stencil.flows:
        carried = jnp.clip(-stencil.divergence(axis), 0, leak)
        return carried + _coarse_leak(dataclasses.replace(stencil, flows=()), leak - carried, axis, factor)
    to_face = jnp.maximum(2 * jnp.maximum(*stencil.sides(axis)), leak)
    return leak / (1 + (factor - 1) * leak / jnp.where(to_face > 0, to_face, 1))


def _dense_inverse(level: _Level) -> Array:
    stencil, species = level.stencil, len(level.blocks)
    shape, cells = (species, *stencil.shape), math.prod(stencil.shape)
    index = np.arange(species * cells).reshape(shape)
    unit = np.eye(index.size, dtype=level.blocks.dtype)
    # Each entry of the stencil and the blocks scales one row of a fixed pattern.
    terms = [
        (face, unit - unit[np.roll(index, step, axis + 1).ravel()])
        for axis in range(len(stencil.shape))
        for face, step in zip(stencil.sides(axis), (1, -1), strict=True)
    ] + [(level.blocks[:, other], unit[np.tile(index[other].ravel(), species)]) for other in range(species)]
    terms += [(divergence, unit) for divergence in stencil.divergences()]
    matrix = reduce(jnp.add, (jnp.broadcast_to(part, shape).reshape(-1, 1) * rows for part, rows in terms))
    is_empty = jnp.broadcast_to(diagonal_of(level.blocks) + stencil.conductance(), shape).reshape(-1, 1) == 0
    regular = matrix + is_empty * unit
    # On the CPU a plain loop compiles in a fraction of the time that the library's pivots take.
    inverse = lax.platform_dependent(regular, cpu=lambda a: gauss_jordan(a)[0], default=jnp.linalg.inv)
    return jnp.where(is_empty, 0, inverse)
