"""The value that a flow carries through a face at a steady state.

It is the parabola of `upwind`, with gentler limits. The limiter that keeps a moving front sharp switches so
abruptly that on a plane the iterations for a steady state never settle. Here two corrections only level off.
That of the curvature stays below the slope upwind, so that a steep layer sends no wiggles against the flow. The
whole one is bounded by the upwind cell's value, so that an empty cell gives nothing.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

# The most that the curvature adds: of the difference upwind, and at a peak, where that vanishes, of the value.
_OF_SLOPE, _OF_VALUE = 0.3, 0.003
_MOST_RISE, _MOST_FALL = 2.0, 0.6  # from the upwind cell to the face, over that cell's value


def steady_face_value(before: Array, upwind: Array, downwind: Array, has_before: Array) -> Array:
    """Between the last two of three cells in the order of the flow. The first may be behind a wall."""
    limits = jnp.finfo(upwind.dtype)
    floor = limits.tiny**0.5
    # The result does not depend on this unit, which keeps the squares in a front's tail from underflowing.
    unit = lax.stop_gradient(jnp.abs(before) + jnp.abs(upwind) + jnp.abs(downwind) + floor)
    scale = 1 / unit
    own, ahead = scale * jnp.abs(upwind) + lax.stop_gradient(scale * floor), scale * (downwind - upwind)
    behind = jnp.where(has_before, scale * (upwind - before), ahead)
    most = jnp.sqrt((_OF_SLOPE * behind) ** 2 + (_OF_VALUE * own) ** 2 + limits.eps**2)
    change = behind / 2 + _levelled((ahead - behind) / 3, most)
    most = jnp.where((change > 0) == (upwind >= 0), _MOST_RISE * own, _MOST_FALL * own)
    return upwind + unit * _levelled(change, most + limits.eps**2)


def _levelled(x: Array, most: Array) -> Array:
    """`x` to fifth order while it is small, and never more than `most` in size."""
    scale = lax.stop_gradient(1 / (jnp.abs(x) + most))
    return x * (scale * most) * lax.rsqrt(jnp.sqrt((scale * x) ** 4 + (scale * most) ** 4))
