"""A diffusion and a decay that are added to the matrix of a step in pseudo-time, if the transport varies.

They let long steps cross fronts. They act on the step and not on the state, so they change only the path to the
steady state.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.linearised import Linearised, own_rates
from jaxpde.numerics.stencil import States, Stencil, identity, shifted

_LEAST_DIFFUSION = 0.1  # over that at half of each species's size
_LEAST_SHIFT = 1.25  # over the rate at which a species multiplies, so that a step raises it fivefold at most


def smearing_at(linearised: Linearised, u: States, rate: States, shift: Array, is_wanted: Array) -> Stencil:
    system, stencil = linearised.system, linearised.stencil
    # A step that is longer than the time of growth would wipe out a population as it invades against a flow.
    growth = jnp.minimum(own_rates(linearised.blocks), jnp.where(u > 0, rate / u, 0))
    decay = system.volume * (_LEAST_SHIFT * growth - shift)
    faces, leak = tuple(map(jnp.zeros_like, stencil.faces)), None
    if system.transport_reads_state.conductances:
        faces, leak = _for_nonlinear_diffusion(linearised, u)
    added = Stencil(faces, (decay, leak), stencil.periodic)
    return jax.tree.map(lambda part: jnp.where(is_wanted & (part > 0), part, 0), added)


def _for_nonlinear_diffusion(linearised: Linearised, u: States) -> tuple[tuple[Array, ...], Array]:
    """The conductances to add between cells, and to the outside.

    At a steep front, the exact Jacobian says that a cell gains more as it fills, so a long step empties it. And
    where the diffusion vanishes, a linear step moves a front by one cell at most.
    """
    system, stencil = linearised.system, linearised.stencil

    def own_terms(u: States) -> tuple[tuple[Array, ...], States]:
        return system.varying_transport(0, u).stencil.faces, system.unmixed(0, u) - system.local(0, u)

    directions = jnp.broadcast_to(identity(u[None]), (len(u), *u.shape))
    changes = jax.vmap(lambda direction: jax.jvp(own_terms, (u,), (direction,))[1])(directions)
    slopes, at_boundary = jax.tree.map(own_rates, changes)
    typical = system.stencil_at(0, (system.volume > 0) * jnp.broadcast_to(linearised.sizes / 2, u.shape))
    faces = []
    for axis, periodic in enumerate(stencil.periodic):
        # A slope in the diffusion acts as a flow with central differences. This much makes them upwind.
        upwinding = jnp.abs(slopes[axis] * (u - shifted(u, -1, axis + 1, periodic))) / 2
        faces.append(jnp.maximum(upwinding, _LEAST_DIFFUSION * typical.faces[axis] - stencil.faces[axis]))
    return tuple(faces), system.volume * at_boundary + stencil.leak()
