"""Solving with shift − Jacobian, as Newton's method and implicit time steps do."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics import banded
from jaxpde.numerics.krylov import bicgstab, conjugate_gradients
from jaxpde.numerics.multigrid import build_multigrid, cycle, rough_cycle, scaled_multigrid
from jaxpde.numerics.stencil import CellMatrices, States, identity, times
from jaxpde.numerics.system import System

LinearMap = Callable[[States], States]

# In place of a zero on the diagonal. An unknown that nothing acts on then stays put, unless it is pushed.
_NEARLY_ZERO = 1e-100


class Linearised(NamedTuple):
    """The reactions' Jacobian in each cell, and the species' sizes. None of it is differentiated.

    If it `is_exact`, the blocks and the diffusion are the whole Jacobian, and a line is solved directly.
    Otherwise they only make the preconditioner, so reactions may couple cells.
    If it `is_definite`, shift − Jacobian should be symmetric and positive definite. That allows a quicker
    method, which gives NaN where it is not definite.
    """

    system: System
    blocks: CellMatrices
    sizes: Array
    is_exact: bool = False
    is_definite: bool = False

    def near_a_stable_state(self) -> "Linearised":
        """There the exact matrix of one species is definite."""
        return self._replace(is_definite=self.is_exact and len(self.blocks) == 1)

    def apply(self, u: States) -> States:
        """The Jacobian times `u`, as far as the blocks and the diffusion tell."""
        stencil = self.system.stencil
        return times(self.blocks, u) - (stencil.outflow(u) + stencil.leak() * u) * self.system.inverse_volume

    def transport_rates(self) -> Array:
        """The rate at which molecules leave each cell."""
        return (self.system.stencil.conductance() + self.system.stencil.leak()) * self.system.inverse_volume

    def solver(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike) -> LinearMap:
        """The inverse of shift − jacobian, differentiable in both modes. It gives NaN if it fails."""
        forwards, backwards = (self._inverse(shift, tolerance, transposed) for transposed in (False, True))
        return lambda b: lax.custom_linear_solve(lambda u: shift * u - jacobian(u), b, forwards, backwards)

    def solve(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike, b: States) -> States:
        """As `solver`, where no derivative is taken. It is traced in half the time."""
        return self._inverse(shift, tolerance, False)(lambda u: shift * u - jacobian(u), b)

    def _inverse(
        self, shift: ArrayLike, tolerance: ArrayLike, transposed: bool
    ) -> Callable[[LinearMap, States], States]:
        volume = self.system.volume
        is_line = len(self.system.stencil.faces) == 1
        if self.is_definite and not is_line:
            return self._by_conjugate_gradients(shift, tolerance, transposed)
        approximate = (self._banded if is_line else self._multigrid)(shift, transposed)

        def precondition(b: States) -> States:
            return volume * approximate(b) if transposed else approximate(volume * b)

        if self.is_exact and is_open_line(self.system):
            return lambda _, b: precondition(b)
        weights = self.sizes if transposed else 1 / self.sizes
        return lambda apply, b: bicgstab(apply, precondition, (volume > 0) * b, tolerance, weights)[0]

    def _by_conjugate_gradients(
        self, shift: ArrayLike, tolerance: ArrayLike, transposed: bool
    ) -> Callable[[LinearMap, States], States]:
        """The matrix is symmetric once each row is weighted by its cell's volume."""
        stencil, volume = self.system.stencil, self.system.volume
        sink = volume * (jnp.abs(self.blocks[0]) + shift)
        scale, multigrid = scaled_multigrid(stencil, sink, self.system.aspect)
        precondition = rough_cycle(multigrid)

        def forwards(apply: LinearMap, b: States) -> States:
            weights = scale * volume
            return conjugate_gradients(lambda u: weights * apply(u), precondition, weights * b, tolerance)[0]

        def backwards(apply: LinearMap, b: States) -> States:
            weights = scale * (volume > 0)
            return (
                volume
                * conjugate_gradients(
                    lambda u: weights * apply(volume * u), precondition, weights * b, tolerance
                )[0]
            )

        return backwards if transposed else forwards

    def _banded(self, shift: ArrayLike, transposed: bool) -> LinearMap:
        """Exact, but for the link between the ends of a ring. Single precision would lose a slow decay."""
        stencil, volume, unit = self.system.stencil, self.system.volume, identity(self.blocks)
        near, far = (side.astype(float) for side in stencil.sides(0))
        blocks = self.blocks.swapaxes(0, 1) if transposed else self.blocks
        matrix = volume[None] * (shift * unit - blocks) + unit * (near + far + stencil.leak())[None]
        factors = banded.factor(jnp.where((unit > 0) & (matrix == 0), _NEARLY_ZERO, matrix), -near, -far)
        return lambda b: banded.solve(factors, ((volume > 0) * b).astype(float)).astype(b.dtype)

    def _multigrid(self, shift: ArrayLike, transposed: bool) -> LinearMap:
        # Multigrid needs a definite matrix, so autocatalysis counts as decay.
        blocks = jnp.where(identity(self.blocks) > 0, jnp.abs(self.blocks) + shift, -self.blocks)
        multigrid = build_multigrid(self.system.stencil, self.system.volume[None] * blocks, self.system.aspect)
        return partial(cycle, multigrid.transposed() if transposed else multigrid)


def is_open_line(system: System) -> bool:
    """Whether the grid is a line with two ends, so that diffusion is tridiagonal."""
    return system.stencil.periodic == (False,)


def own_rates(blocks: CellMatrices) -> States:
    """The diagonals, by slices, which compile faster than `jnp.diagonal`'s gather."""
    return jnp.stack([blocks[species, species] for species in range(len(blocks))])
