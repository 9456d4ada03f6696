"""The value that a flow carries through a face.

Central differences of a strong flow go negative, and first-order upwinding adds a diffusion that a fit takes
for the real one. This is the upwind-biased parabola of third order (van Leer 1977), whose error is no
diffusion. It fades to the upwind cell's own value where the slopes on the cell's two sides disagree, by van
Albada's measure. Differences that are small beside the value hardly count, so smooth peaks are not clipped.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.geometry import Geometry

_SMALL = 0.03  # of a cell's value: the differences that hardly count


def carried(geometry: Geometry, u: Array, flow: Array, is_open: Array, axis: int) -> Array:
    """One species's value at each far face along an axis, seen from where the `flow` comes from."""

    def from_upwind(field: Array, forwards: int, backwards: int) -> Array:
        return jnp.where(
            flow > 0, geometry.beside(field, axis, forwards), geometry.beside(field, axis, backwards)
        )

    before, upwind, downwind = from_upwind(u, -1, 2), from_upwind(u, 0, 1), from_upwind(u, 1, 0)
    floor = jnp.finfo(u.dtype).tiny ** 0.5
    # The result does not depend on this scale, which keeps the squares in a front's tail from underflowing.
    scale = lax.stop_gradient(1 / (jnp.abs(before) + jnp.abs(upwind) + jnp.abs(downwind) + floor))
    own, ahead = scale * jnp.abs(upwind), scale * (downwind - upwind)
    # Next to a wall the slope is continued, as far as that keeps the sign.
    at_wall = 2 * ahead * own / (own + scale * (jnp.abs(downwind) + floor))
    behind = jnp.where(from_upwind(is_open, -1, 1), scale * (upwind - before), at_wall)
    spread = behind**2 + ahead**2 + (_SMALL * own + scale * floor) ** 2
    discord = jnp.minimum((behind - ahead) ** 2 / spread, 1)
    return upwind + (1 - discord**2) * (behind + 2 * ahead) * (1 / 6 / scale)
