"""Steady states of equations with reactions, differentiated implicitly."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.conservation import Conservation, find_conservation
from jaxpde.numerics.equation import Fields, is_zero
from jaxpde.numerics.finite_volumes import Discretisation, System
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.relaxation import relax, sizes_of
from jaxpde.numerics.stencil import Blocks, States, blocks_of, jitter, times, worst_case

_TRACE = 1e-3


class _Balance(eqx.Module):
    """The equation rate(u) = 0, made regular where the reactions conserve something."""

    system: System
    conservation: Conservation | None

    def rate(self, u: States) -> States:
        return self.system.rate(0, u) + (self.conservation.pull(u) if self.conservation else 0)

    def is_contracting(self, u: States, scale: Array) -> Array:
        """A cheap proof of stability: the reactions are local, and their Jacobian is diagonally dominant."""
        local = partial(self.system.local, 0)
        blocks, probe = blocks_of(local, u), scale * jitter(u)
        worst = worst_case(blocks)
        rounding = 1e3 * jnp.finfo(u.dtype).eps * times(jnp.abs(blocks), scale)
        is_local = jnp.abs(jax.jvp(local, (u,), (probe,))[1] - times(blocks, probe)) <= rounding
        return is_local.all() & ((worst.sum(axis=0) <= 0).all() | (times(worst, scale) <= 0).all())

    def blocks(self, u: States) -> Blocks:
        return blocks_of(partial(self.system.local, 0), u) + (
            self.conservation.blocks() if self.conservation else 0
        )


def stable_state(cells: Discretisation, initial: Fields | None, non_negative: bool) -> States:
    system = cells.system()
    start = cells.states("the initial state", _TRACE if initial is None else initial)
    pde, conservation = cells.pde, None
    # No total is kept if every species decays.
    if any(is_zero(decay) or jnp.ndim(decay) for decay in pde.each("decay", pde.decay)):
        immobile = [is_zero(diffusion) for diffusion in pde.each("diffusion", pde.diffusion)]
        is_whole = pde.domain is None and cells.diffusion.size == len(start)
        conservation = find_conservation(system, 0 * start if initial is None else start, immobile, is_whole)
    frozen = lax.stop_gradient((start, jnp.asarray(cells.setting.tolerance, cells.dtype)))
    return _root(non_negative, _Balance(system, conservation), *frozen)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(non_negative: bool, balance: _Balance, start: States, tolerance: Array) -> States:
    return relax(balance, start, tolerance, non_negative)


@_root.defjvp
def _root_jvp(non_negative: bool, primals: Any, tangents: Any) -> tuple[States, States]:
    balance, _, tolerance = primals
    u = _root(non_negative, *primals)
    _, push = jax.jvp(lambda balance: balance.rate(u), (balance,), (tangents[0],))
    frozen, root = lax.stop_gradient((balance, u))
    linearised = Linearised(frozen.system, frozen.blocks(root), sizes_of(root, 0))
    return u, linearised.solver(jax.linearize(balance.rate, u)[1], 0, 0.1 * tolerance)(push)
