"""A diffusion that is added to the matrix of a step in pseudo-time, where the real one depends on the state.

At a steep front, the exact Jacobian says that a cell gains more as it fills, so a long step empties it. And
where the diffusion vanishes, a linear step moves a front by one cell at most. The smearing mends both. It acts on
the step and not on the state, so it changes only the path to the steady state.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.numerics.linearised import Linearised, own_rates
from jaxpde.numerics.stencil import States, Stencil, identity, shifted

_LEAST = 0.1  # the least diffusion, over that at half of each species's size


def smearing_at(linearised: Linearised, u: States, is_wanted: Array) -> Stencil:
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
        faces.append(jnp.maximum(upwinding, _LEAST * typical.faces[axis] - stencil.faces[axis]))
    leak = system.volume * at_boundary + stencil.leak()
    added = Stencil(tuple(faces), (leak,), stencil.periodic)
    return jax.tree.map(lambda part: jnp.where(is_wanted & (part > 0), part, 0), added)
