"""Solving with shift − Jacobian, as Newton's method and implicit time steps do."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.krylov import bicgstab
from jaxpde.numerics.multigrid import Multigrid
from jaxpde.numerics.stencil import Blocks, States, identity

LinearMap = Callable[[States], States]


class Linearised(NamedTuple):
    """What the preconditioner is made of: the reactions' Jacobian in each cell, and the species' sizes.

    None of it is differentiated. It need only be near the true Jacobian, so reactions may couple cells.
    """

    system: System
    blocks: Blocks
    sizes: Array

    def solver(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike) -> LinearMap:
        """The inverse of shift − jacobian, differentiable in both modes. It gives NaN if it fails."""
        system = self.system
        volume, is_inside = system.volume, system.volume > 0
        # Multigrid needs a definite matrix, so autocatalysis counts as decay.
        blocks = volume[None] * jnp.where(identity(self.blocks) > 0, jnp.abs(self.blocks) + shift, -self.blocks)
        straight = Multigrid(system.stencil, blocks, system.aspect)

        def solve(apply: LinearMap, b: States) -> States:
            return bicgstab(
                apply, lambda r: straight.cycle(volume * r), is_inside * b, tolerance, 1 / self.sizes
            )[0]

        def solve_transposed(apply: LinearMap, b: States) -> States:
            turned = Multigrid(system.stencil, blocks.swapaxes(0, 1), system.aspect)
            return bicgstab(apply, lambda r: volume * turned.cycle(r), is_inside * b, tolerance, self.sizes)[0]

        return lambda b: lax.custom_linear_solve(lambda u: shift * u - jacobian(u), b, solve, solve_transposed)
