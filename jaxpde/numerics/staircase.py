"""The faces between a 2D mask and its outside, linked in the order in which a walk round it meets them.

The mask is traced, so the list has a fixed length, and ends in unused entries. Vectors in the plane are
complex numbers, y + ix.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.setting import Setting

# Up, right, down and left, as (rows, columns). A face is walked along in the direction after its normal's.
_STEPS = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]], np.int32)
# Of any two straight runs that meet on a smooth curve, one is shorter than this many pixels.
_RUN_AT_CORNER = 3
# A light solve has room for an edge that is this many times as long as the grid's own.
_LIGHT_ROOM = 8


class Staircase(NamedTuple):
    """Each array has an entry for each face. Cells are given by their flat indices.

    - `is_used`: false for the entries at the end of the list.
    - `face`: its index among all cells' far faces, along y and then along x.
    - `cell`: the cell inside the face, and `ahead` the one after it in the face's direction.
    - `moves`: the number of moves from `cell` to the next face's: 0 round an outer corner, 2 round an inner.
    - `links`: the indices of the faces that those two moves cross.
    - `normal`: the step to the outside, and `step` the one along the face.
    - `offset`: how many cells beyond the face the true edge lies, by the mask's fractions.
    - `after`, `before`: the next face and the last. At a side of the grid they are the face itself.
    - `is_corner`: whether the turn to the next face is a true corner, and no step of a slope.

    `rank` has each of the grid's faces' place in the list, and `is_whole` says whether the list had room.
    """

    is_used: Array
    face: Array
    cell: Array
    ahead: Array
    moves: Array
    links: Array
    normal: Array
    step: Array
    offset: Array
    after: Array
    before: Array
    is_corner: Array
    rank: Array
    is_whole: Array

    @property
    def is_first(self) -> Array:
        """Whether the edge begins at each face, as it does at a side of the grid."""
        return self.before == np.arange(len(self.before))

    @property
    def is_last(self) -> Array:
        """Whether the edge ends at each face."""
        return self.after == np.arange(len(self.after))


def staircase(mask: Array, counts: Array, room: int, periodic: tuple[bool, ...]) -> Staircase:
    """That of the cells which the `mask` covers by half or more, in its first `counts` rows and columns.

    Cells that only share a corner are apart. The list has the length `room`.
    """
    size, steps, wraps = mask.size, jnp.asarray(_STEPS), np.array(periodic)

    def flat(place: Array) -> Array:
        if wraps.any():
            place = jnp.where(wraps, place % counts, place)
        place = jnp.clip(place, 0, counts - 1)
        return (place[..., 0] * mask.shape[1] + place[..., 1]).astype(jnp.uint32)

    def face(place: Array, direction: Array) -> Array:
        return (direction & 1) * size + flat(place + jnp.minimum(steps[direction & 3], 0))

    is_edge = _edges(mask >= 0.5, counts, periodic).ravel()
    faces, rank = listed(is_edge, room)
    own = jnp.arange(len(faces), dtype=jnp.uint32)
    is_used = own < is_edge.sum()
    axis, near = faces // size, faces % size
    direction = jnp.where(mask.ravel()[near] >= 0.5, 2 - axis, 3 * axis)
    normal, step = steps[direction], steps[(direction + 1) & 3]
    cell = jnp.stack(jnp.divmod(near, mask.shape[1]), axis=-1).astype(jnp.int32) + jnp.maximum(-normal, 0)

    # The mask on both sides of the face's line: at the face, and some cells on and back.
    run = np.arange(1, _RUN_AT_CORNER)
    line = cell + step * np.array([0, *run, *-run], np.int32)[:, None, None]
    inner, outer = mask.ravel()[flat(jnp.stack([line, line + normal]))]
    is_straight = (inner >= 0.5) & (outer < 0.5)
    runs_on, runs_back = is_straight[1:].reshape(2, len(run), -1).all(axis=1)

    ahead = cell + step
    goes_on = is_used & (((ahead >= 0) & (ahead < counts)) | wraps).all(axis=-1)
    moves = jnp.where(goes_on & (inner[1] >= 0.5), 1 + (outer[1] >= 0.5), 0).astype(jnp.uint32)
    next_cell = cell + (moves > 0)[:, None] * step + (moves > 1)[:, None] * normal
    after = jnp.where(goes_on, rank[face(next_cell, direction + 5 - moves)], own)
    return Staircase(
        is_used=is_used,
        face=faces,
        cell=flat(cell),
        ahead=flat(ahead),
        moves=moves,
        links=jnp.stack([face(cell, direction + 1), face(ahead, direction)]),
        normal=lax.complex(*normal.T.astype(mask.dtype)),
        step=lax.complex(*step.T.astype(mask.dtype)),
        offset=_offset(jnp.where(is_used, inner[0], 1), jnp.where(is_used, outer[0], 0)),
        after=after,
        before=own.at[jnp.where(goes_on, after, len(own))].set(own),
        is_corner=goes_on & (moves != 1) & runs_back & runs_on[after],
        rank=rank,
        is_whole=is_edge.sum() <= len(own),
    )


def without_spurs(mask: Array) -> Array:
    """The `mask` with each single cell that sticks out of it just under half covered.

    The walk would come back from such a cell to the one it left, and so make a short cut.
    """

    def beside(flags: Array) -> Array:
        rimmed = jnp.pad(flags.astype(jnp.int8), 1, "edge")
        return rimmed[:-2, 1:-1] + rimmed[2:, 1:-1] + rimmed[1:-1, :-2] + rimmed[1:-1, 2:]

    is_inside = mask >= 0.5
    neighbours = beside(is_inside)
    is_spur = is_inside & (neighbours == 1) & (beside(is_inside & (neighbours > 2)) == 1)
    return jnp.where(is_spur, 0.499, mask)


def room_on(setting: Setting) -> int:
    """How many faces an edge may have. All of the pixels' faces can be on it, and a finer grid splits each."""
    rows, columns = shape = setting.cells.shape
    most = 2 * rows * columns // max(int(np.floor_divide(shape, setting.pixels).min()), 1)
    return min(most, _LIGHT_ROOM * 2 * (rows + columns)) if setting.light else most


def listed(flags: Array, room: int) -> tuple[Array, Array]:
    """The indices of the true `flags`, filled up with zeros to the length `room`; and their places there."""
    rank = jnp.cumsum(flags, dtype=jnp.uint32) - 1
    indices = jnp.arange(len(flags), dtype=jnp.uint32)
    return jnp.zeros(room, jnp.uint32).at[jnp.where(flags, rank, room)].set(indices), rank


def _edges(is_inside: Array, counts: Array, periodic: tuple[bool, ...]) -> Array:
    """For each axis, whether each cell's far face is on the edge."""
    rows, columns = places = jnp.indices(is_inside.shape, sparse=True)
    is_filled = (rows < counts[0]) & (columns < counts[1])
    has_next = [(place + 1 < counts[axis]) | periodic[axis] for axis, place in enumerate(places)]
    return is_filled & jnp.stack(
        [has_next[axis] & (is_inside ^ jnp.roll(is_inside, -1, axis)) for axis in (0, 1)]
    )


def _offset(inner: Array, outer: Array) -> Array:
    """Where the straight edge that covers these parts of two cells crosses the line between their centres."""
    # If it cuts a triangle off the outer cell, it cuts a similar one off both together. Or so for the outside.
    is_full = inner + outer > 1
    small, large = jnp.where(is_full, 1 - inner, outer), jnp.where(is_full, 1 - outer, inner)
    ratio = jnp.sqrt(jnp.where(small > 0, small / (small + large), 1e-30))
    tip, height = ratio / (1 - ratio), 2 * (small + large) * (1 - ratio)
    past_corner = jnp.where(is_full, -1, 1) * (tip - (tip + 1) / (2 * height))
    through_sides = (inner - 0.5) / (inner - outer) - 0.5
    return jnp.where(ratio > 0.5, through_sides, jnp.where(height < 1, past_corner, inner + outer - 1))
