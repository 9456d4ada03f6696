"""Steady states, by the solver that suits the equation."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.boundary import Flux, NoFlux, Periodic
from jaxpde.numerics.diagnosis import note_failure
from jaxpde.numerics.direct import solve_chain, solve_no_flux
from jaxpde.numerics.equation import PerSpecies, ReactionDiffusion, Solution, is_zero
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.folding import frozen
from jaxpde.numerics.krylov import conjugate_gradients
from jaxpde.numerics.multigrid import rough_cycle, scaled_multigrid
from jaxpde.numerics.nonlinear import stable_state
from jaxpde.numerics.padded_grids import without_padding
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stencil import States

_NOTHING_LEAVES = (
    "there is no steady state, as nothing decays or leaves, in the whole domain or in a part of it"
)


def steady_state(
    pde: ReactionDiffusion, setting: Setting, *, initial: PerSpecies | None = None, non_negative: bool = True
) -> Solution:
    """The stable steady state of `pde` on `setting.grid`. It is NaN if there is none, or if the solver fails.

    It is the state that the dynamics lead to from `initial`, which also sets the totals that are conserved, as
    in a closed domain. Without `initial` it is any stable state, and a conserved total is zero. `non_negative`
    keeps it at or above zero, but a signal that stays put may be given with either sign. Functions of time are
    taken at t = 0.

        def predict(p, setting):
            return steady_state(ReactionDiffusion(p["D"], decay=1.0, source=setting.inputs["cells"]), setting)
    """
    if pde.growth is not None:
        raise InputError("a growing domain has no steady state. Use time_course, or leave growth out.")
    pde, marked = without_padding(pde, setting.cells)
    cells = Discretisation(pde, setting, steady=True)
    note_failure("steady_state", jnp.isnan(cells.diffusion).any(), "a diffusion coefficient is negative or NaN")
    is_linear = pde.reaction is None and pde.has_fixed_transport and cells.geometry.compartments.are_plain
    if initial is not None or not is_linear:
        return marked(cells.solution(stable_state(cells, initial, non_negative)))
    shares = zip(
        *(pde.each(role, getattr(pde, role)) for role in ("diffusion", "decay", "source")),
        pde.each("the domain", pde.domain, 1.0),
        cells.conditions,
        strict=True,
    )
    alone = [
        dataclasses.replace(
            pde, diffusion=diffusion, decay=decay, source=source, domain=domain, boundary=boundary
        )
        for diffusion, decay, source, domain, boundary in shares
    ]
    return marked(pde.named(jnp.concatenate([_linear(Discretisation(each, setting)) for each in alone])))


def _linear(cells: Discretisation) -> States:
    """The steady state of one species without a reaction."""
    decay = jnp.where(cells.decay >= 0, cells.decay, jnp.nan)
    note_failure(
        "steady_state", jnp.isnan(decay).any(), "a decay is negative or NaN. Write growth as a reaction"
    )
    supply = jnp.broadcast_to(
        cells.volume * cells.source + cells.inflow(jnp.zeros((), cells.dtype)), cells.shape
    )
    conditions = cells.conditions[0].values()
    is_uniform = (
        cells.pde.domain is None and cells.grid.symmetry is None and cells.diffusion.size == decay.size == 1
    )
    if is_uniform and all(isinstance(condition, NoFlux | Flux) for condition in conditions):
        note_failure("steady_state", (decay == 0).any(), _NOTHING_LEAVES)
        coupling = cells.diffusion.reshape(()) / cells.spacing**2
        return solve_no_flux(supply[0], jnp.where(decay > 0, decay, jnp.nan).reshape(()), coupling)[None]
    sink, supply = _close_idle_regions(cells, cells.volume * decay, supply)
    if cells.grid.ndim == 1 and not any(isinstance(condition, Periodic) for condition in conditions):
        return solve_chain(
            supply[0], (sink + cells.stencil.leak() + (cells.volume == 0))[0], cells.stencil.faces[0][0]
        )[None]
    stencil = cells.stencil
    scale, multigrid = scaled_multigrid(*frozen((stencil, sink)), cells.grid.aspect)
    # Narrow necks in a domain hide some of the error from the preconditioner.
    tolerance = 0.01 * lax.stop_gradient(cells.setting.tolerance)

    def solve(_: object, b: States) -> States:
        # A cotangent may be other than zero outside the domain, where no equation could meet it.
        inside = jnp.where(multigrid.levels[0].inverse_diagonal[0] != 0, scale * b, 0)
        return conjugate_gradients(multigrid.apply, rough_cycle(multigrid), inside, tolerance)[0]

    u = lax.custom_linear_solve(
        lambda u: stencil.outflow(u) + (stencil.leak() + sink) * u, supply, solve, symmetric=True
    )
    is_well_posed = jnp.isfinite(scale) & jnp.isfinite(supply).all()
    note_failure("steady_state", is_well_posed & jnp.isnan(u).any(), "the linear solver did not converge")
    return u


def _close_idle_regions(cells: Discretisation, sink: Array, supply: States) -> tuple[Array, States]:
    """A region that nothing leaves stays empty if nothing enters it, and otherwise has no steady state."""
    decay: AnyArray = cells.pde.decay
    if not is_zero(decay) and not jnp.ndim(decay):
        loss = decay + frozen(cells.stencil.leak()).max()
        note_failure("steady_state", loss == 0, _NOTHING_LEAVES)
        return sink, jnp.where(loss > 0, supply, jnp.nan)
    regions = frozen(cells.stencil).regions()
    losses = jnp.broadcast_to(sink + cells.stencil.leak(), cells.shape)[0]
    is_closed = jax.ops.segment_sum(frozen(losses).ravel(), regions.ravel(), regions.size)[regions] == 0
    fills_up = jnp.any(is_closed[None] & (supply != 0))
    note_failure("steady_state", fills_up, _NOTHING_LEAVES)
    return sink + is_closed[None] * cells.volume, supply * jnp.where(fills_up, jnp.nan, 1)
