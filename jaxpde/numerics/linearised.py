"""Solving with shift − Jacobian, as Newton's method and implicit time steps do."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.krylov import bicgstab
from jaxpde.numerics.multigrid import build_multigrid, cycle
from jaxpde.numerics.stencil import CellMatrices, States, identity

LinearMap = Callable[[States], States]


class Linearised(NamedTuple):
    """What the preconditioner is made of: the reactions' Jacobian in each cell, and the species' sizes.

    None of it is differentiated. It need only be near the true Jacobian, so reactions may couple cells.
    """

    system: System
    blocks: CellMatrices
    sizes: Array

    def solver(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike) -> LinearMap:
        """The inverse of shift − jacobian, differentiable in both modes. It gives NaN if it fails."""
        volume = self.system.volume
        # Multigrid needs a definite matrix, so autocatalysis counts as decay.
        blocks = volume[None] * jnp.where(identity(self.blocks) > 0, jnp.abs(self.blocks) + shift, -self.blocks)
        multigrid = build_multigrid(self.system.stencil, blocks, self.system.aspect)

        def solve(apply: LinearMap, b: States) -> States:
            return bicgstab(
                apply, lambda r: cycle(multigrid, volume * r), (volume > 0) * b, tolerance, 1 / self.sizes
            )[0]

        def solve_transposed(apply: LinearMap, b: States) -> States:
            turned = multigrid.transposed()
            return bicgstab(
                apply, lambda r: volume * cycle(turned, r), (volume > 0) * b, tolerance, self.sizes
            )[0]

        return lambda b: lax.custom_linear_solve(lambda u: shift * u - jacobian(u), b, solve, solve_transposed)
