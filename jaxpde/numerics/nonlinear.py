"""Steady states of equations with reactions, differentiated implicitly."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.basins import follow
from jaxpde.numerics.conservation import Conservation, find_conservation, may_miss_a_total
from jaxpde.numerics.diagnosis import note_failure
from jaxpde.numerics.equation import PerSpecies, is_zero
from jaxpde.numerics.feedback import may_have_rivals, may_have_rivals_across_compartments, only_moves_or_removes
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.folding import frozen
from jaxpde.numerics.kernels import one_kernel
from jaxpde.numerics.linearised import Linearised, own_rates
from jaxpde.numerics.locality import Structure
from jaxpde.numerics.pools import mixed
from jaxpde.numerics.relaxation import (
    DISTURBANCE,
    Bounded,
    Relaxed,
    at_least,
    relax,
    relax_undisturbed,
    sizes_of,
)
from jaxpde.numerics.stability import gains
from jaxpde.numerics.steering import has_steering_loop
from jaxpde.numerics.stencil import States, acts_within_cells, blocks_of, jitter, largest, times, worst_case
from jaxpde.numerics.system import System

_TRACE = 1e-3
_GENTLE_DISTURBANCE = 1e-4  # enough to leave an unstable state, but not a small basin
# To explain a failure: the share of its peak at which a species is gone, and the growth that has no bound.
_SPENT, _UNBOUNDED = 1e-9, 1e10
_NEUTRAL_TOLERANCE, _NEUTRAL_OVER_ROUNDING = 1e-5, 1e4
_FREE_LEVEL = (
    "the equations leave a level free. If a decay is zero, leave it out. If a total takes in only some islands "
    "of a species's domain, give those a species of their own. Or use time_course"
)


class _SteadyEquation(eqx.Module):
    """The equation rate(u) = 0, made regular where the reactions conserve something.

    If it `has_exchange`, exchanges or pools couple cells, and the reaction does not. `fixed_fields` tells which
    species stay put while others move by varying transport. If it `may_miss_a_total`, the state that is found
    must be tested for a free level.
    """

    system: System
    conservation: Conservation | None
    may_miss_a_total: Array | None
    has_steering_loop: Array | None
    structure: Structure = eqx.field(static=True)
    has_compartments: bool = eqx.field(static=True)
    has_exchange: bool = eqx.field(static=True)
    fixed_fields: tuple[bool, ...] = eqx.field(static=True)

    @property
    def is_exact(self) -> bool:
        """Whether the blocks and the transport are the whole Jacobian."""
        return self.structure.is_local and self.conservation is None

    def rate(self, u: States) -> States:
        return self.system.rate(0, u) + (self.conservation.pull(u) if self.conservation else 0)

    def is_contracting(self, u: States, scale: Array) -> Array:
        """A cheap proof of stability: the Jacobian is diagonally dominant."""
        is_dominant = (
            only_moves_or_removes(self.system, u) if self.has_exchange else self._is_dominant(u, scale)
        )
        return is_dominant if self.has_steering_loop is None else is_dominant & ~self.has_steering_loop

    def may_have_rivals(self, start: States, found: States) -> Array:
        if self.has_exchange:
            by_reactions = may_have_rivals_across_compartments(self.system, start, found)
        else:
            by_reactions = may_have_rivals(self.system, start, found, at_interfaces=self.has_compartments)
        return by_reactions if self.has_steering_loop is None else by_reactions | self.has_steering_loop

    def is_neutral(self, u: States, peak: Array) -> Array:
        """Whether a small supply would pile up without bound, as it does in a total that nothing holds."""
        linearised = self.linearised(u, sizes_of(u, _TRACE * peak))
        supply = linearised.sizes * (self.system.volume > 0) * (2 + jitter(u))
        supply = mixed(supply, self.system.volume, self.system.pools)
        eps = float(jnp.finfo(u.dtype).eps)
        tolerance = max(_NEUTRAL_TOLERANCE, _NEUTRAL_OVER_ROUNDING * eps)
        rise = linearised.solve(jax.linearize(self.rate, u)[1], 0, tolerance, supply)
        rates = linearised.transport_rates() + jnp.abs(own_rates(linearised.blocks))
        return ~(eps * rates * jnp.abs(rise) < linearised.sizes).all()

    def _is_dominant(self, u: States, scale: Array) -> Array:
        local = partial(self.system.local, 0)
        blocks = blocks_of(local, u)
        is_dominant = (gains(blocks, self.system.volume) <= 0).all()
        if self.system.has_fixed_transport:
            is_dominant |= (times(worst_case(blocks), scale) <= 0).all()
        return is_dominant & (self.structure.is_local or acts_within_cells(local, blocks, u, scale))

    def linearised(self, u: States, scale: Array) -> Linearised:
        blocks = blocks_of(partial(self.system.local, 0), u)
        if self.conservation:
            blocks += self.conservation.blocks()
        return Linearised.at(self.system, 0, u, blocks, scale, is_exact=self.is_exact)


class _Options(NamedTuple):
    """A `light` solve tests the first state that it finds. One that `follows` may take the time course."""

    non_negative: bool
    is_start_given: bool
    light: bool
    follows: bool


def stable_state(cells: Discretisation, initial: PerSpecies | None, non_negative: bool) -> States:
    system = cells.system()
    start = cells.states("the initial state", _TRACE if initial is None else initial)
    pde, structure = cells.pde, system.structure(start)
    has_compartments = not cells.geometry.compartments.are_plain
    only_diffuses = pde.has_fixed_transport and not has_compartments and len(system.volume) == 1
    system = dataclasses.replace(
        system,
        stencil=frozen(system.stencil),
        volume=frozen(system.volume),
        couples_cells=not (only_diffuses or structure.is_local),
    )
    decays = pde.each("decay", pde.decay)
    lasts = [is_zero(decay) or bool(jnp.ndim(decay)) for decay in decays]
    # The light test of stability needs the whole Jacobian. It also refuses a state with a conserved total,
    # as cells that only move have.
    is_kept = [own and not is_open for own, is_open in zip(lasts, cells.is_open, strict=True)]
    keeps_a_total = not only_diffuses and initial is not None and any(is_kept)
    light = cells.setting.light and structure.is_local and not keeps_a_total
    conservation = may_miss = None
    if not light and any(lasts):
        conservation = find_conservation(cells, system, 0 * start if initial is None else start)
        may_miss = None if initial is None else may_miss_a_total(cells, system, start)
    elif not light and initial is not None and not all(isinstance(decay, int | float) for decay in decays):
        may_miss = (jnp.array(decays) == 0).any()
    equation = _SteadyEquation(
        system,
        conservation,
        may_miss,
        has_steering_loop(system, start),
        structure,
        has_compartments,
        has_exchange=has_compartments and not structure.is_local and cells.has_local_reaction(),
        fixed_fields=() if pde.has_fixed_transport else tuple(pde.immobile()),
    )
    is_full = not cells.setting.light or not (structure.is_local or equation.has_exchange)
    options = _Options(bool(non_negative), initial is not None, light, follows=initial is not None and is_full)
    tolerance = lax.stop_gradient(jnp.asarray(cells.setting.tolerance, cells.dtype))
    return _root(options, equation, frozen(start), tolerance)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(options: _Options, equation: _SteadyEquation, start: States, tolerance: Array) -> States:
    non_negative: Bounded = options.non_negative
    if options.non_negative and any(equation.fixed_fields):
        # A signal that stays put may be given with either sign, like a potential.
        non_negative = ~((start < 0) & np.expand_dims(equation.fixed_fields, tuple(range(1, start.ndim))))

    def relaxed(begin: States, disturbance: ArrayLike) -> Relaxed:
        if options.light:
            return relax_undisturbed(equation, begin, tolerance, non_negative)
        return relax(equation, begin, tolerance, non_negative, disturbance)

    system = equation.system
    if equation.is_exact and equation.structure.is_plain and system.is_banded:
        relaxed = one_kernel(relaxed)
    if options.follows:
        end = _in_basin(relaxed, equation, start, non_negative)
    else:
        end = relaxed(start, np.asarray(DISTURBANCE, start.dtype))
    _explain(system, start, end, options)
    if not system.has_fixed_transport:
        is_ill_posed = end.is_stable & jnp.isnan(system.transport_at(0, end.last).stencil.conductance()).any()
        note_failure("steady_state", is_ill_posed, "a diffusion coefficient is negative at the steady state")
        end = end._replace(is_stable=end.is_stable & ~is_ill_posed)
    if equation.may_miss_a_total is not None:
        is_in_doubt = end.is_stable & equation.may_miss_a_total
        is_free = lax.cond(is_in_doubt, lambda: equation.is_neutral(end.last, end.peak), lambda: False)
        note_failure("steady_state", is_free, _FREE_LEVEL)
        end = end._replace(is_stable=end.is_stable & ~is_free)
    if options.is_start_given and not options.follows:
        return jnp.where(equation.may_have_rivals(start, end.u), jnp.nan, end.u)
    return end.u


def _in_basin(
    relaxed: Callable[[States, ArrayLike], Relaxed],
    equation: _SteadyEquation,
    start: States,
    non_negative: Bounded,
) -> Relaxed:
    """The state that `start` leads to.

    Relaxation is quick, but its long steps can cross into another basin. Where there may be one, a second
    round relaxes from the end of an accurate time course. As a loop, the relaxation is compiled once.
    """

    def take_round(carry: tuple[Relaxed, Array, Array]) -> tuple[Relaxed, Array, Array]:
        before, is_first, _ = carry
        found = relaxed(before.last, jnp.where(is_first, DISTURBANCE, _GENTLE_DISTURBANCE).astype(start.dtype))
        is_in_doubt = is_first & equation.may_have_rivals(start, found.u)
        followed = at_least(follow(equation.system, start, is_in_doubt), 0, non_negative)
        return found._replace(last=jnp.where(is_in_doubt, followed, found.last)), jnp.array(False), is_in_doubt

    yes = jnp.array(True)
    return lax.while_loop(
        lambda carry: carry[2], take_round, (Relaxed(start, yes, yes, largest(start)), yes, yes)
    )[0]


def _explain(system: System, start: States, end: Relaxed, options: _Options) -> None:
    """Note the first of the reasons for a failure that applies."""
    is_spent = end.last < _SPENT * end.peak
    is_drained = options.non_negative & is_spent & (system.rate(0, jnp.where(is_spent, 0, end.last)) < 0)
    is_lost = jnp.isnan(end.last).any()
    reasons: dict[str, ArrayLike] = {
        "a rate is not finite at the initial state": ~jnp.isfinite(system.rate(0, start)).all(),
        "the time course from `initial` does not settle: it may oscillate, or grow without bound": is_lost,
        "there is no steady state, as more enters or is made than can leave or decay": (
            end.peak.max() > _UNBOUNDED * jnp.maximum(jnp.abs(start).max(), _TRACE)
        ),
        "the steady state would be negative. If that is meant, pass non_negative=False": is_drained.any(),
        "the steady state is unstable, and no stable one was reached from it: the system may oscillate": (
            end.was_steady
        ),
        "the iteration did not converge. The system may oscillate, or `initial` may help": True,
    }
    is_unexplained = ~end.is_stable & ~jnp.isnan(system.stencil.conductance()).any()
    for reason, applies in reasons.items():
        note_failure("steady_state", is_unexplained & applies, reason)
        is_unexplained &= jnp.logical_not(applies)


@_root.defjvp
def _root_jvp(options: _Options, primals: Any, tangents: Any) -> tuple[States, States]:
    equation, _, tolerance = primals
    u = _root(options, *primals)
    _, push = jax.jvp(lambda equation: equation.rate(u), (equation,), (tangents[0],))
    held, root = lax.stop_gradient((equation, u))
    linearised = held.linearised(root, sizes_of(root, 0)).near_a_stable_state()
    return u, linearised.solver(jax.linearize(equation.rate, u)[1], 0, 0.1 * tolerance)(push)
