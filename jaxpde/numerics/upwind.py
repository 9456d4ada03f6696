"""The value that a flow carries through a face.

Central differences of a strong flow go negative, and first-order upwinding adds a diffusion that a fit takes
for the real one. This is the upwind-biased parabola of third order (van Leer 1977), whose error is no
diffusion. It fades to the upwind cell's own value where the slopes on the cell's two sides disagree, by van
Albada's measure. At a smooth peak they disagree too, but there the curvatures agree (Colella and Sekora 2008).
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.chain import Chain
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.steady_upwind import steady_face_value

# Of a cell's value: the differences that hardly count, anywhere and where the curvatures agree.
_SMALL, _SMALL_IF_SMOOTH = 1e-3, 0.1
_STRICTNESS = 64  # the power of that agreement: curvatures that differ by a third hardly agree


def carried(geometry: Geometry, u: Array, is_forwards: ArrayLike, species: int, axis: int) -> Array:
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
    cells = tuple(jnp.where(is_forwards, own, mirrored) for own, mirrored in zip(row, row[::-1], strict=True))
    has_before, has_after = jnp.where(is_forwards, earlier, later), jnp.where(is_forwards, later, earlier)
    if geometry.is_steady:
        return steady_face_value(cells[0], cells[1], cells[2], has_before)
    return _face_value(cells, has_before, has_after)


def _along_chain(geometry: Geometry, chain: Chain, u: Array) -> tuple[Array, Array]:
    """In each cell, the sum of the slopes towards its neighbours on the chain, and whether it has just two."""
    curving, neighbours = jnp.zeros_like(u), jnp.zeros_like(u)
    for axis, arcs in enumerate(chain.arcs):
        is_link = (arcs > 0).astype(u.dtype)
        slope = (geometry.beside(u, axis, 1) - u) * (is_link / jnp.where(arcs > 0, arcs, 1))
        curving += slope - geometry.beside(slope, axis, -1)
        neighbours += is_link + geometry.beside(is_link, axis, -1)
    return curving, neighbours == 2


def _face_value(cells: tuple[Array, ...], has_before: Array, has_after: Array) -> Array:
    """Between the middle two of four `cells`, in the order of the flow. The outer ones may be behind walls."""
    before, upwind, downwind, after = cells
    limits = jnp.finfo(upwind.dtype)
    floor = limits.tiny**0.5
    # The result does not depend on this unit, which keeps the squares in a front's tail from underflowing.
    unit = lax.stop_gradient(jnp.abs(before) + jnp.abs(upwind) + jnp.abs(downwind) + jnp.abs(after) + floor)
    scale = 1 / unit
    own, ahead = scale * jnp.abs(upwind), scale * (downwind - upwind)
    # Next to a wall the slope is continued, as far as that keeps the sign.
    at_wall = 2 * ahead * own * _inverse(own + scale * jnp.abs(downwind) + limits.eps)
    behind = jnp.where(has_before, scale * (upwind - before), at_wall)
    further = jnp.where(has_after, scale * (after - downwind), ahead)
    least = (_SMALL * own + scale * floor) ** 2 + limits.eps**2
    is_smooth = (1 - _discord(ahead - behind, further - ahead, _SMALL * least)) ** _STRICTNESS
    discord = _discord(behind, ahead, least + is_smooth * (_SMALL_IF_SMOOTH * own) ** 2)
    return upwind + (1 - discord**2) ** 2 * (behind + 2 * ahead) * (unit / 6)


def _discord(first: Array, second: Array, least: Array) -> Array:
    """0 if two numbers are equal, or if their squares are far below `least`, and 1 if their signs differ."""
    ratio = (first - second) ** 2 * _inverse(first**2 + second**2 + least)
    return jnp.where(ratio < 1, ratio, 1)


@jax.custom_jvp
def _inverse(x: Array) -> Array:
    """JAX's own rule would divide again for each tangent."""
    return 1 / x


_inverse.defjvps(lambda tangent, inverse, _: -tangent * inverse * inverse)
