"""Whether species steer each other's transport, as in taxis or cross-diffusion.

A species that moves by given coefficients, or by a diffusion that depends on itself alone, never lets the total
of a disturbance grow. Steering can: cells that follow a signal of their own making gather into clumps.
That takes a loop. Without one the Jacobian is block-triangular, and steering moves none of its eigenvalues.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.stencil import States, blocks_of, identity, made_up_states
from jaxpde.numerics.system import System


def has_steering_loop(system: System, like: States) -> Array | None:
    """Whether a species steers itself, if only through others, at states of any magnitude.

    It is `None` if the operations show that there is no steering at all.
    """
    reads_state = system.transport_reads_state
    is_alone = len(like) == 1 and system.has_local_transport
    if not reads_state.flows and (is_alone or not reads_state.conductances):
        return None
    found = jax.vmap(partial(_dependence, lax.stop_gradient(system)))(made_up_states(like))
    steers, reacts = (each.any(axis=0) for each in found)
    reaches = steers | reacts | np.eye(len(like), dtype=bool)
    for _ in range(math.ceil(math.log2(len(like)))):
        reaches = (reaches[:, :, None] & reaches[None]).any(axis=1)
    return (steers & reaches.T).any()


def _dependence(system: System, u: States) -> tuple[Array, Array]:
    """Whether the transport of the species in each row depends on that in each column, and its reactions."""

    def anywhere(changes: Array) -> Array:
        return (jnp.abs(changes) > 0).any(axis=range(2, changes.ndim))

    def along(direction: States) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        stencil, flows = jax.jvp(partial(system.varying_transport, 0), (u,), (direction * u,))[1]
        return stencil.faces, flows or ()

    faces, flows = jax.vmap(along, out_axes=1)(identity(u[None]))
    by_diffusion = reduce(jnp.logical_or, map(anywhere, faces))
    if system.has_local_transport:
        by_diffusion &= ~np.eye(len(u), dtype=bool)
    steers = reduce(jnp.logical_or, map(anywhere, flows), by_diffusion)
    return steers, anywhere(blocks_of(partial(system.local, 0), u))
