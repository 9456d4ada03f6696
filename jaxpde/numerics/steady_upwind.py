"""The value that a flow carries through a face at a steady state.

It is the parabola of `upwind`, with gentler limits. The limiter that keeps a moving front sharp switches so
abruptly that on a plane the iterations for a steady state never settle. Here two corrections only level off.
That of the curvature stays below the slope upwind, so that a steep layer sends no wiggles against the flow. The
whole one is bounded by the upwind cell's value, so that an empty cell gives nothing.
"""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

# The most that the curvature adds: of the difference upwind, and at a peak, where that vanishes, of the value.
_OF_SLOPE, _OF_VALUE = 0.3, 0.003
_MOST_RISE, _MOST_FALL = 2.0, 0.6  # from the upwind cell to the face, over that cell's value


def steady_face_value(before: Array, upwind: Array, downwind: Array, has_before: Array) -> Array:
    """Between the last two of three cells in the order of the flow. The first may be behind a wall."""
    ahead = downwind - upwind
    return upwind + _change(upwind, jnp.where(has_before, upwind - before, ahead), ahead)


@jax.custom_jvp
def _change(value: Array, behind: Array, ahead: Array) -> Array:
    """From a cell's `value` to its face, for the differences on its two sides."""
    return _change_and_slopes(value, behind, ahead)[0]


@_change.defjvp
def _change_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Solvers apply this many times at one state. JAX's own rule would retrace all the steps for each.
    change, slopes = _change_and_slopes(*primals)
    return change, reduce(jnp.add, (slope * tangent for slope, tangent in zip(slopes, tangents, strict=True)))


def _change_and_slopes(value: Array, behind: Array, ahead: Array) -> tuple[Array, tuple[Array, ...]]:
    limits = jnp.finfo(value.dtype)
    floor = limits.tiny**0.5
    # The result does not depend on this unit, which keeps the squares in a front's tail from underflowing.
    unit = lax.stop_gradient(jnp.abs(value) + jnp.abs(behind) + jnp.abs(ahead) + floor)
    own, behind, ahead = (each * (1 / unit) for each in (jnp.abs(value) + floor, behind, ahead))
    square = (_OF_SLOPE * behind) ** 2 + (_OF_VALUE * own) ** 2 + limits.eps**2
    inverse = lax.rsqrt(square)
    bend, by_curvature, by_limit = _levelled((ahead - behind) / 3, square * inverse)
    free = behind / 2 + bend
    share = jnp.where((free > 0) == (value >= 0), _MOST_RISE, _MOST_FALL).astype(value.dtype)
    change, by_free, by_most = _levelled(free, share * own + limits.eps**2)
    by_own = by_most * share + by_free * by_limit * inverse * _OF_VALUE**2 * own
    by_behind = by_free * (1 / 2 - by_curvature / 3 + by_limit * inverse * _OF_SLOPE**2 * behind)
    return unit * change, (jnp.where(value >= 0, by_own, -by_own), by_behind, by_free * by_curvature / 3)


def _levelled(x: Array, most: Array) -> tuple[Array, Array, Array]:
    """`x` to fifth order while it is small, and never more than `most` in size; and its derivatives by both."""
    scale = lax.stop_gradient(1 / (jnp.abs(x) + most))
    inverse_norm = scale * lax.rsqrt(jnp.sqrt((scale * x) ** 4 + (scale * most) ** 4))
    kept = most * inverse_norm
    return x * kept, kept**5, (x * inverse_norm) ** 5
