"""How the steppers for reaction–diffusion systems measure errors and stiffness."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.kernels import reduced
from jaxpde.numerics.stencil import CellMatrices, States, blocks_of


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


def error_norm(error: States, after: States, sizes: Array, dt: Array, controls: Controls) -> Array:
    """The root mean square of the relative error of a step, before which the species had these `sizes`."""
    (size,) = _largest(after)
    # A species that starts from nothing has no size of its own yet, but it has a pace.
    pace = jnp.where(sizes == 0, 1e-3 * controls.span / dt * size, 0)
    allowed = jnp.abs(after) + (0.1 * size + pace + controls.floor + jnp.finfo(after.dtype).tiny)
    is_inside = (controls.system.volume > 0).astype(after.dtype)
    total, cells = reduced(range(after.ndim), sums=[(error / allowed) ** 2, is_inside])
    return jnp.sqrt(total / cells).reshape(())


def transport_rates(system: System) -> Array:
    """For each cell and species, a bound on the fastest rate of the transport."""
    return (2 * system.stencil.conductance() + system.stencil.leak()) * system.inverse_volume


def reaction_rates(blocks: CellMatrices) -> States:
    """The same for the reactions. Unlike a row's sum, this does not depend on the species' units."""
    if len(blocks) == 1:
        return jnp.abs(blocks[0])
    return reduce(jnp.add, jnp.sqrt(jnp.abs(blocks * blocks.swapaxes(0, 1))))


def stiffness(system: System, t: ArrayLike, u: States) -> Array:
    """A bound on the fastest rate of all."""
    return stiffness_and_sizes(system, t, u)[0]


def stiffness_and_sizes(system: System, t: ArrayLike, u: States) -> tuple[Array, Array]:
    """That, and each species's largest magnitude."""
    fastest, sizes = _largest(
        transport_rates(system) + reaction_rates(blocks_of(partial(system.local, t), u)), u
    )
    return reduce(jnp.maximum, fastest).reshape(()), sizes


def _largest(*fields: States) -> list[Array]:
    """Each species's largest magnitude in each field. Compared as integers, several cells go at a time."""
    dtype = fields[0].dtype
    bits = [lax.bitcast_convert_type(jnp.abs(field).astype(float), np.int64) for field in fields]
    grid = tuple(range(1, fields[0].ndim))
    maxima = lax.reduce(bits, [np.int64(0)] * len(bits), partial(jax.tree.map, lax.max), grid)
    return [lax.expand_dims(lax.bitcast_convert_type(each, float).astype(dtype), grid) for each in maxima]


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
