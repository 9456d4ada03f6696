"""The faces between a 2D mask and its outside, linked in the order in which a walk round it meets them.

The mask is traced, so the list has a fixed length, and ends in unused entries. Vectors in the plane are
complex numbers, y + ix.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.numerics.grid import Grid

# Up, right, down and left, as (rows, columns). A face is walked along in the direction after its normal's.
_STEPS = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]], np.int32)
# Of any two straight runs that meet on a smooth curve, one is shorter than this many pixels.
_RUN_AT_CORNER = 3


class Staircase(NamedTuple):
    """Each array has an entry for each face. Cells are given by their flat indices.

    - `is_used`: false for the entries at the end of the list.
    - `cell`: the cell inside the face.
    - `ahead`: the cell after that along the walk, and `links` the two faces that lead on from `cell`, through
      `ahead`, to the next face's cell. The far faces of all cells are counted along y, and then along x.
    - `normal`: the step to the outside, and `step` the one along the face.
    - `offset`: how many cells beyond the face the true edge lies, by the mask's fractions.
    - `after`, `before`: the next face and the last. At a side of the grid they are the face itself.
    - `moves`: the number of moves from `cell` to the next face's: 0 round an outer corner, 2 round an inner.
    - `is_corner`: whether the turn to the next face is a true corner, and no step of a slope.

    `grain` is the size in cells of the mask's pixels along each axis, and `is_whole` whether the list had room.
    """

    is_used: Array
    cell: Array
    ahead: Array
    links: Array
    normal: Array
    step: Array
    offset: Array
    after: Array
    before: Array
    moves: Array
    is_corner: Array
    grain: Array
    is_whole: Array


def staircase(mask: Array, grid: Grid, pixels: tuple[int, ...], periodic: tuple[bool, ...]) -> Staircase:
    """That of the cells which the `mask` covers by half or more. Cells that only share a corner are apart."""
    size, counts, steps = mask.size, jnp.asarray(grid.counts, jnp.int32), jnp.asarray(_STEPS)

    def is_on_grid(place: Array) -> Array:
        return (((place >= 0) & (place < counts)) | np.array(periodic)).all(axis=-1)

    def flat(place: Array) -> Array:
        place = jnp.where(np.array(periodic), place % counts, jnp.clip(place, 0, counts - 1))
        return place[..., 0] * mask.shape[1] + place[..., 1]

    def cover(place: Array) -> Array:
        return mask.ravel()[flat(place)]

    def is_inside(place: Array) -> Array:
        return cover(place) >= 0.5

    def face(place: Array, direction: Array) -> Array:
        return direction % 2 * size + flat(place + jnp.minimum(steps[direction % 4], 0))

    places = jnp.moveaxis(jnp.indices(mask.shape, jnp.int32), 0, -1)
    differs = jnp.stack([is_inside(places) != is_inside(places + step) for step in np.eye(2, dtype=np.int32)])
    is_edge = (differs & (places < counts).all(axis=-1)).ravel()
    rank = jnp.cumsum(is_edge, dtype=jnp.int32) - 1
    # A finer grid has more faces on the edge only in proportion to its width.
    room = 2 * size // max(min(np.floor_divide(mask.shape, pixels)), 1)
    own = jnp.arange(room, dtype=jnp.int32)
    faces = jnp.zeros_like(own).at[jnp.where(is_edge, rank, room)].set(jnp.arange(2 * size, dtype=jnp.int32))
    is_used = own <= rank[-1]

    axis, near = faces // size, places.reshape(size, 2)[faces % size]
    direction = jnp.where(is_inside(near), 2 - axis, 3 * axis)
    normal, step = steps[direction], steps[(direction + 1) % 4]
    cell = near + jnp.maximum(-normal, 0)
    ahead = cell + step
    goes_on = is_used & is_on_grid(ahead)
    moves = jnp.where(goes_on & is_inside(ahead), 1 + is_inside(ahead + normal), 0).astype(jnp.int32)
    next_cell = cell + (moves > 0)[:, None] * step + (moves > 1)[:, None] * normal
    after = jnp.where(goes_on, rank[face(next_cell, direction + 1 - moves)], own)
    before = own.at[jnp.where(goes_on, after, room)].set(own)

    grain = _grain(mask, pixels)
    pixel = step * jnp.floor(grain).astype(jnp.int32)
    reach = (
        np.arange(1, _RUN_AT_CORNER, dtype=np.int32)[:, None, None]
        * np.array([-1, 1], np.int32)[:, None, None, None]
    )
    runs_back, runs_on = (is_inside(cell + reach * pixel) & ~is_inside(cell + reach * pixel + normal)).all(
        axis=1
    )
    # Only where cells divide the pixels are the fractions still those of the pixels.
    depth = jnp.where(np.mod(mask.shape, pixels) == 0, grain, 1)[axis]

    def vector(parts: Array) -> Array:
        return parts[:, 0].astype(mask.dtype) + 1j * parts[:, 1].astype(mask.dtype)

    return Staircase(
        is_used=is_used,
        cell=flat(cell),
        ahead=flat(ahead),
        links=jnp.stack([face(cell, direction + 1), face(ahead, direction)]),
        normal=vector(normal),
        step=vector(step),
        offset=depth * _offset(jnp.where(is_used, cover(cell), 1), jnp.where(is_used, cover(cell + normal), 0)),
        after=after,
        before=before,
        moves=moves,
        is_corner=goes_on & (moves != 1) & runs_back & runs_on[after],
        grain=grain,
        is_whole=rank[-1] < room,
    )


def _grain(mask: Array, pixels: tuple[int, ...]) -> Array:
    """On a finer grid an image's mask repeats its pixels, but one that is worked out from `x` has new detail."""
    repeats = jnp.array(True)
    for axis, (cells, count) in enumerate(zip(mask.shape, pixels, strict=True)):
        first = np.arange(cells - 1)
        in_one_pixel = first * count // cells == ((first + 2) * count - 1) // cells
        if in_one_pixel.any():
            is_level = (jnp.abs(jnp.diff(mask, axis=axis)) < 1e-5).all(axis=1 - axis)
            repeats &= (is_level | ~in_one_pixel).all()
    return jnp.where(repeats, np.maximum(np.divide(mask.shape, pixels), 1), 1).astype(mask.dtype)


def _offset(inner: Array, outer: Array) -> Array:
    """Where the straight edge that covers these parts of two cells crosses the line between their centres."""

    def past_corner(full: Array, empty: Array) -> tuple[Array, Array]:
        # The edge cuts a triangle off the emptier cell, and a similar one off both together.
        ratio = jnp.sqrt(jnp.where(empty > 0, empty / (full + empty), 1e-30))
        tip, height = ratio / (1 - ratio), 2 * (full + empty) * (1 - ratio)
        return (ratio <= 0.5) & (height <= 1), tip - (tip + 1) / (2 * height)

    cuts_outer, by_outer = past_corner(inner, outer)
    cuts_inner, by_inner = past_corner(1 - outer, 1 - inner)
    is_shallow = (3 * outer > inner) & (3 * (1 - inner) > 1 - outer)
    return jnp.select(
        [is_shallow, cuts_outer, cuts_inner],
        [(inner - 0.5) / (inner - outer) - 0.5, by_outer, -by_inner],
        inner + outer - 1,
    )
