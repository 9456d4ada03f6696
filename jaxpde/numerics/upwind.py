"""The value that a flow carries through a face.

Central differences of a strong flow go negative, and first-order upwinding adds a diffusion that a fit takes
for the real one. This is the upwind-biased parabola of third order (van Leer 1977), whose error is no
diffusion. It fades to the upwind cell's own value where the slopes on the cell's two sides disagree, by van
Albada's measure. At a smooth peak they disagree too, but there the curvatures agree (Colella and Sekora 2008).
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.geometry import Geometry

# Of a cell's value: the differences that hardly count, anywhere and where the curvatures agree.
_SMALL, _SMALL_IF_SMOOTH = 1e-3, 0.05
_STRICTNESS = 64  # the power of that agreement: curvatures that differ by a third hardly agree


def carried(geometry: Geometry, u: Array, is_forwards: ArrayLike, is_open: Array, axis: int) -> Array:
    """One species's value at each far face along an axis, seen from where the flow comes from."""

    def from_upwind(field: Array, forwards: int, backwards: int) -> Array:
        return jnp.where(
            is_forwards, geometry.beside(field, axis, forwards), geometry.beside(field, axis, backwards)
        )

    before, upwind, downwind, after = (from_upwind(u, step, 1 - step) for step in (-1, 0, 1, 2))
    floor = jnp.finfo(u.dtype).tiny ** 0.5
    # The result does not depend on this unit, which keeps the squares in a front's tail from underflowing.
    unit = lax.stop_gradient(jnp.abs(before) + jnp.abs(upwind) + jnp.abs(downwind) + jnp.abs(after) + floor)
    scale = 1 / unit
    own, ahead = scale * jnp.abs(upwind), scale * (downwind - upwind)
    # Next to a wall the slope is continued, as far as that keeps the sign.
    at_wall = 2 * ahead * own / (own + scale * jnp.abs(downwind) + jnp.finfo(u.dtype).eps)
    behind = jnp.where(from_upwind(is_open, -1, 1), scale * (upwind - before), at_wall)
    further = jnp.where(from_upwind(is_open, 1, -1), scale * (after - downwind), ahead)
    least = (_SMALL * own + scale * floor) ** 2 + jnp.finfo(u.dtype).eps ** 2
    is_smooth = (1 - _discord(ahead - behind, further - ahead, _SMALL * least)) ** _STRICTNESS
    discord = _discord(behind, ahead, least + is_smooth * (_SMALL_IF_SMOOTH * own) ** 2)
    return upwind + (1 - discord**2) ** 2 * (behind + 2 * ahead) * (unit / 6)


def _discord(first: Array, second: Array, least: Array) -> Array:
    """0 if two numbers are equal, or if their squares are far below `least`, and 1 if their signs differ."""
    return jnp.minimum((first - second) ** 2 / (first**2 + second**2 + least), 1)
