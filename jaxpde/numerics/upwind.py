"""The value that a flow carries through a face.

Central differences of a strong flow go negative, and first-order upwinding adds a diffusion that a fit takes
for the real one. This is the upwind-biased parabola of third order (van Leer 1977), whose error is no
diffusion. It fades to the upwind cell's own value where the slopes on the cell's two sides disagree, by van
Albada's measure. Differences that are small beside the value hardly count, so smooth peaks are not clipped.

A sharper test of smoothness, as by the curvatures, would overshoot less. But steps that are accurate for the
state then let its derivatives explode.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.chain import Chain
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.steady_upwind import steady_face_value

_SMALL = 0.02  # of a cell's value: the differences that hardly count. A step overshoots by about as much.


def carried(
    geometry: Geometry, u: Array, is_forwards: ArrayLike, species: int, axis: int, *, small: float = _SMALL
) -> Array:
    """One species's value at each far face along an axis, seen from where the flow comes from."""
    rim = [(1, 2) if each == axis else (0, 0) for each in range(u.ndim)]
    # XLA reads slices of one stored array several cells at a time.
    rimmed = lax.optimization_barrier(jnp.pad(u, rim, "wrap" if geometry.periodic[axis] else "constant"))
    row = [lax.slice_in_dim(rimmed, first, first + u.shape[axis], axis=axis) for first in range(4)]
    is_open = share_of(geometry.areas[axis], species) > 0
    earlier, later = geometry.beside(is_open, axis, -1), geometry.beside(is_open, axis, 1)
    if (chain := geometry.chains.get(species)) is not None:
        # A membrane turns corners. Its values one arc further on stand in for those along the axis.
        curving, earlier = _along_chain(geometry, chain, u)
        row[0] = 2 * row[1] - row[2] + chain.arcs[axis] * curving
        row[3] = 2 * row[2] - row[1] + chain.arcs[axis] * geometry.beside(curving, axis, 1)
        later = geometry.beside(earlier, axis, 1)
    before, upwind, downwind = (jnp.where(is_forwards, row[place], row[3 - place]) for place in range(3))
    has_before = jnp.where(is_forwards, earlier, later)
    if geometry.is_steady:
        return steady_face_value(before, upwind, downwind, has_before)
    return _face_value(before, upwind, downwind, has_before, small)


def _along_chain(geometry: Geometry, chain: Chain, u: Array) -> tuple[Array, Array]:
    """In each cell, the sum of the slopes towards its neighbours on the chain, and whether it has just two."""
    curving, neighbours = jnp.zeros_like(u), jnp.zeros_like(u)
    for axis, arcs in enumerate(chain.arcs):
        is_link = (arcs > 0).astype(u.dtype)
        slope = (geometry.beside(u, axis, 1) - u) * (is_link / jnp.where(arcs > 0, arcs, 1))
        curving += slope - geometry.beside(slope, axis, -1)
        neighbours += is_link + geometry.beside(is_link, axis, -1)
    return curving, neighbours == 2


def _face_value(before: Array, upwind: Array, downwind: Array, has_before: Array, small: float) -> Array:
    """Between the last two of three cells in the order of the flow. The first may be behind a wall."""
    limits = jnp.finfo(upwind.dtype)
    floor = limits.tiny**0.5
    # The result does not depend on this unit, which keeps the squares in a front's tail from underflowing.
    unit = lax.stop_gradient(jnp.abs(before) + jnp.abs(upwind) + jnp.abs(downwind) + floor)
    scale = 1 / unit
    own, ahead = scale * jnp.abs(upwind), scale * (downwind - upwind)
    # Next to a wall the slope is continued, as far as that keeps the sign.
    at_wall = 2 * ahead * own * _inverse(own + scale * jnp.abs(downwind) + limits.eps)
    behind = jnp.where(has_before, scale * (upwind - before), at_wall)
    least = (small * own + scale * floor) ** 2 + limits.eps**2
    # This is 0 if the slopes are equal, and 1 or more if their signs differ.
    discord = (behind - ahead) ** 2 * _inverse(behind**2 + ahead**2 + least)
    return upwind + jnp.where(discord < 1, 1 - discord**2, 0) ** 2 * (behind + 2 * ahead) * (unit / 6)


@jax.custom_jvp
def _inverse(x: Array) -> Array:
    """JAX's own rule would divide again for each tangent."""
    return 1 / x


_inverse.defjvps(lambda tangent, inverse, _: -tangent * inverse * inverse)
