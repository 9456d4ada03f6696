"""How the steppers for reaction–diffusion systems measure errors and stiffness."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.stencil import CellMatrices, States, blocks_of, largest


class Controls(NamedTuple):
    """The arguments of a step.

    - `floor`: errors are relative to each species's size plus this.
    - `span`, `whole_span`: the time between two outputs, and from the start to the last.
    - `may_grow`: whether the reactions could amplify an error in an empty cell.
    """

    system: System
    floor: Array
    span: Array
    tolerance: Array
    may_grow: ArrayLike = True
    whole_span: ArrayLike = 0.0


def error_norm(error: States, before: States, after: States, dt: Array, controls: Controls) -> Array:
    """The root mean square of a step's relative error."""
    # A species that starts from nothing has no size of its own yet, but it has a pace.
    pace = jnp.where(largest(before) == 0, 1e-3 * controls.span / dt, 0)
    allowed = jnp.abs(after) + ((0.1 + pace) * largest(after) + controls.floor + jnp.finfo(after.dtype).tiny)
    cells = jnp.count_nonzero(controls.system.volume) * (after.size // controls.system.volume.size)
    return jnp.sqrt(jnp.sum((error / allowed) ** 2) / cells)


def transport_rates(system: System) -> Array:
    """For each cell and species, a bound on the fastest rate of the transport."""
    return (2 * system.stencil.conductance() + system.stencil.leak()) * system.inverse_volume


def reaction_rates(blocks: CellMatrices) -> States:
    """The same for the reactions. Unlike a row's sum, this does not depend on the species' units."""
    if len(blocks) == 1:
        return jnp.abs(blocks[0])
    return jnp.sqrt(jnp.abs(blocks * blocks.swapaxes(0, 1))).sum(axis=1)


def stiffness(system: System, t: ArrayLike, u: States) -> Array:
    """A bound on the fastest rate of all."""
    return (transport_rates(system) + reaction_rates(blocks_of(partial(system.local, t), u))).max()


def time_margin(t: Array, length: Array, dtype: np.dtype) -> Array:
    """How far from `t` a time is surely on one side of it, whatever the rounding.

    It is tiny beside `length`.
    """
    return 32 * jnp.finfo(dtype).eps * jnp.abs(t) + 1e-10 * length


def error_floor(sizes: Array, largest_size: Array) -> Array:
    """Below these values, errors in each species count as absolute."""
    return 1e-3 * sizes + 1e-8 * largest_size


def reachable(tolerance: ArrayLike, dtype: np.dtype) -> Array:
    """The tolerance, as far as rounding lets steps meet it."""
    return jnp.maximum(tolerance, 1e3 * jnp.finfo(dtype).eps).astype(dtype)
