"""Steady states of equations with reactions, differentiated implicitly."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.basins import follow
from jaxpde.numerics.conservation import Conservation, find_conservation
from jaxpde.numerics.equation import PerSpecies, is_zero
from jaxpde.numerics.feedback import may_have_rivals
from jaxpde.numerics.finite_volumes import Discretisation, System
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.relaxation import DISTURBANCE, relax, sizes_of
from jaxpde.numerics.stencil import CellMatrices, States, acts_within_cells, blocks_of, times, worst_case

_TRACE = 1e-3
_GENTLE_DISTURBANCE = 1e-4  # enough to leave an unstable state, but not a small basin


class _SteadyEquation(eqx.Module):
    """The equation rate(u) = 0, made regular where the reactions conserve something."""

    system: System
    conservation: Conservation | None

    def rate(self, u: States) -> States:
        return self.system.rate(0, u) + (self.conservation.pull(u) if self.conservation else 0)

    def is_contracting(self, u: States, scale: Array) -> Array:
        """A cheap proof of stability: the reactions are local, and their Jacobian is diagonally dominant."""
        local = partial(self.system.local, 0)
        blocks = blocks_of(local, u)
        worst = worst_case(blocks)
        is_dominant = (worst.sum(axis=0) <= 0).all() | (times(worst, scale) <= 0).all()
        return acts_within_cells(local, blocks, u, scale) & is_dominant

    def blocks(self, u: States) -> CellMatrices:
        return blocks_of(partial(self.system.local, 0), u) + (
            self.conservation.blocks() if self.conservation else 0
        )


def stable_state(cells: Discretisation, initial: PerSpecies | None, non_negative: bool) -> States:
    system = cells.system(steady=True)
    start = cells.states("the initial state", _TRACE if initial is None else initial)
    pde, conservation = cells.pde, None
    # No total is kept if every species decays.
    if any(is_zero(decay) or jnp.ndim(decay) for decay in pde.each("decay", pde.decay)):
        immobile = [is_zero(diffusion) for diffusion in pde.each("diffusion", pde.diffusion)]
        is_whole = pde.domain is None and cells.diffusion.size == len(start)
        conservation = find_conservation(system, 0 * start if initial is None else start, immobile, is_whole)
    frozen = lax.stop_gradient((start, jnp.asarray(cells.setting.tolerance, cells.dtype)))
    return _root(non_negative, initial is not None, _SteadyEquation(system, conservation), *frozen)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _root(
    non_negative: bool, is_start_given: bool, equation: _SteadyEquation, start: States, tolerance: Array
) -> States:
    if not is_start_given:
        return relax(equation, start, tolerance, non_negative)

    # Relaxation is quick, but its long steps can cross into another basin. Where there may be one, a second
    # round relaxes from the end of an accurate time course. As a loop, the relaxation is compiled once.
    def take_round(carry: tuple[States, Array, Array]) -> tuple[States, Array, Array]:
        begin, is_first, _ = carry
        disturbance = jnp.where(is_first, DISTURBANCE, _GENTLE_DISTURBANCE).astype(start.dtype)
        found = relax(equation, begin, tolerance, non_negative, disturbance)
        is_in_doubt = is_first & may_have_rivals(equation.system, start, found)
        followed = follow(equation.system, start, is_in_doubt)
        if non_negative:
            followed = jnp.maximum(followed, 0)
        return jnp.where(is_in_doubt, followed, found), jnp.array(False), is_in_doubt

    return lax.while_loop(lambda carry: carry[2], take_round, (start, jnp.array(True), jnp.array(True)))[0]


@_root.defjvp
def _root_jvp(non_negative: bool, is_start_given: bool, primals: Any, tangents: Any) -> tuple[States, States]:
    equation, _, tolerance = primals
    u = _root(non_negative, is_start_given, *primals)
    _, push = jax.jvp(lambda equation: equation.rate(u), (equation,), (tangents[0],))
    frozen, root = lax.stop_gradient((equation, u))
    linearised = Linearised(frozen.system, frozen.blocks(root), sizes_of(root, 0))
    return u, linearised.solver(jax.linearize(equation.rate, u)[1], 0, 0.1 * tolerance)(push)
