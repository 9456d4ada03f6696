"""How the steppers for reaction–diffusion systems measure errors and stiffness."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.kernels import reduced
from jaxpde.numerics.linearised import own_rates
from jaxpde.numerics.stencil import CellMatrices, States, Stencil, blocks_of, identity
from jaxpde.numerics.system import System

_VARYING_MARGIN = 1.2  # on the stiffness of a transport that changes with the state during a step
_UPWIND_DECAY = 6.5  # a bound on the decay by limited upwinding, over the rate at which a flow crosses cells
# ROCK4 is stable in a strip along the real axis. By its polynomials, a flow may cross `_COURANT` cells a step.
# It may cross more if step × decay is little, and so many times the root of that if it is large.
_COURANT, _COURANT_IF_FAST, _LITTLE_DECAY, _COURANT_BY_ROOT = 0.8, 1.5, 1.7, 0.2


class Controls(NamedTuple):
    """The arguments of a step.

    - `floor`: errors are relative to each species's size plus this.
    - `span`: the time between two outputs.
    - `first`, `last`: the times of the start and of the last output.
    - `may_grow`: whether the reactions could amplify an error in an empty cell.
    - `has_reaction`: whether there is any, apart from exchanges. Without one a loose tolerance is safe.
    """

    system: System
    floor: Array
    span: Array
    tolerance: Array
    may_grow: Array
    first: Array | float = 0.0
    last: Array | float = 0.0
    has_reaction: Array | bool = True

    @property
    def whole_span(self) -> Array:
        return jnp.maximum(self.span, self.last - self.first)


class Survey(NamedTuple):
    """A state as a step sees it at its beginning. None of this is differentiated.

    - `controls`: those of the step.
    - `blocks`: the reactions' Jacobian in each cell.
    - `stiffness`, `reactions`: bounds on the fastest rate of all, and on that of the reactions.
    - `sizes`: each species's largest magnitude.
    - `steps_for_flows`: how many explicit steps the flows need in a unit of time, or `None` if nothing flows.
    """

    controls: Controls
    blocks: CellMatrices
    stiffness: Array
    reactions: Array
    sizes: Array
    steps_for_flows: Array | None


def error_norm(error: States, after: States, survey: Survey, t: Array, dt: Array) -> Array:
    """The root mean square of a step's relative error."""
    controls, (size,) = survey.controls, _largest(after)
    # Small values count for little, unless they grow by themselves, as in the tail that sets a front's speed.
    slack = jnp.where(own_rates(survey.blocks) > 0, 1e-3, 0.1).astype(after.dtype) * size
    # A species that starts from nothing has no size of its own yet, but it has a pace.
    pace = jnp.where(survey.sizes == 0, 1e-3 * controls.span / dt * size, 0)
    allowed = jnp.abs(after) + slack + (pace + controls.floor + jnp.finfo(after.dtype).tiny)
    is_inside = (controls.system.volume > 0).astype(after.dtype)
    total, cells = reduced(range(after.ndim), sums=[(error / allowed) ** 2, is_inside])
    norm = jnp.sqrt(total / cells).reshape(())
    # A state at rest shows no error, but its derivatives need not be at rest. Steps then grow only slowly.
    cautious = (0.1 * (t - controls.first) + 0.01 * controls.whole_span).astype(norm.dtype)
    return jnp.where(
        norm < 0.01 * jnp.finfo(norm.dtype).eps, controls.tolerance * (0.7 * dt / cautious) ** 4, norm
    )


def _bounds(system: System, t: ArrayLike, u: States, dt: ArrayLike = 0.0) -> tuple[Any, ...]:
    blocks = blocks_of(partial(system.local, t), u)
    if system.has_fixed_transport or not system.depends_on_time:
        transport, for_flows = _of_transport(system, t, u)
    else:
        # The transport may quicken within the step.
        at_both_ends = jax.vmap(lambda t: _of_transport(system, t, u))(jnp.stack([t, t + dt]))
        transport, for_flows = jax.tree.map(lambda both: jnp.maximum(*both), at_both_ends)
    if system.couples_cells:
        # A stencil in a reaction is stiffest for a chequerboard.
        transport += _response(partial(system.local, t), u, _stripes(u, 1))
    # Growth limits steps only by their error.
    pairs = _pairs(blocks) if len(u) > 1 else 0
    reactions = reduce(jnp.add, jnp.where(identity(blocks) > 0, jnp.maximum(-blocks, 0), pairs))
    total = transport + reactions
    if system.hides_stiffness:
        # A velocity from a central difference of the state is blind to a chequerboard.
        patterns = np.stack([_stripes(u, 1), _stripes(u, 2)])
        responses = jax.vmap(partial(_response, partial(system.rate, t), u))(patterns)
        total = jnp.maximum(total, _VARYING_MARGIN * jnp.maximum(*responses))
    sizes, *rates = _largest(u, total, reactions, *([] if for_flows is None else [for_flows]))
    fastest, of_reactions, *steps = (reduce(jnp.maximum, each).reshape(()) for each in rates)
    return blocks, fastest, of_reactions, sizes, steps[0] if steps else None


def _of_transport(system: System, t: ArrayLike, u: States) -> tuple[Array, Array | None]:
    """In each cell, a bound on the fastest decay, and the explicit steps in a unit of time that flows need."""
    stencil, flows = system.transport_at(t, u)
    decay = (2 * stencil.conductance() + stencil.leak()) * system.inverse_volume
    if not system.has_fixed_transport:
        decay *= _VARYING_MARGIN
    if flows is None:
        return decay, None
    speeds = Stencil(tuple(map(jnp.abs, flows)), (), stencil.periodic)
    crossings = reduce(jnp.add, (jnp.maximum(*speeds.sides(axis)) for axis in range(len(flows))))
    crossings *= system.inverse_volume
    if_fast = jnp.maximum(crossings / _COURANT_IF_FAST, decay / _LITTLE_DECAY)
    if_slow = (crossings / _COURANT_BY_ROOT) ** 2 / (decay + jnp.finfo(u.dtype).tiny)
    return decay + _UPWIND_DECAY * crossings, jnp.minimum(crossings / _COURANT, jnp.minimum(if_fast, if_slow))


def _stripes(u: States, width: int) -> np.ndarray:
    """Signs that change every so many cells along each axis."""
    return (1 - 2 * ((np.indices(u.shape[1:]) // width).sum(axis=0, keepdims=True) % 2)).astype(u.dtype)


def _response(rate: Callable[[States], States], u: States, signs: ArrayLike) -> States:
    """How fast a `rate` changes a disturbance with these signs."""
    return reduce(jnp.add, _pairs(blocks_of(lambda v: rate(u + signs * (v - u)), u)))


def _pairs(blocks: CellMatrices) -> CellMatrices:
    """The rates of exchange. Unlike the entries themselves, they do not depend on the species' units."""
    return jnp.sqrt(jnp.abs(blocks * blocks.swapaxes(0, 1)))


def surveyed(controls: Controls, t: ArrayLike, u: States, dt: ArrayLike = 0.0) -> Survey:
    controls, u = lax.stop_gradient((controls, u))
    return Survey(controls, *_bounds(controls.system, t, u, dt))


def stiffness(system: System, t: ArrayLike, u: States) -> Array:
    return _bounds(*lax.stop_gradient((system, t, u)))[1]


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


def margin_of_step(t: Array, dt: Array) -> Array:
    """Inputs are read this far inside a step, so they may jump on either end.

    The shortest steps see one time only, and so pass any jump.
    """
    return jnp.minimum(time_margin(t, dt, dt.dtype), dt / 2)


def error_floor(sizes: Array, largest_size: Array) -> Array:
    """Below these values, errors in each species count as absolute."""
    return 1e-3 * sizes + 1e-8 * largest_size


def reachable(tolerance: ArrayLike, dtype: np.dtype) -> Array:
    """The tolerance, as far as rounding lets steps meet it."""
    return jnp.maximum(tolerance, 1e3 * jnp.finfo(dtype).eps).astype(dtype)
