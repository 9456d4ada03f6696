"""The direction of a mask's edge, which gives its true area. A disc's staircase is 27% too long.

Lengths here are in the `pixels` that the mask was drawn on, as its steps are those however fine the cells.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_BOXES = (1.49, 1.49, 2.49)  # how far the running means reach to each side, which are taken in turn
_STEP = 2  # the two turns of a step are at most so far apart
_SLOPE = 4  # an edge slopes up to so far from a step


def slopes(cover: Array, spacing: Array, pixels: tuple[int, ...]) -> Array:
    """The gradient of the smoothed `cover` in each cell, with its parts along a new first axis."""
    return _rimmed_slopes(cover, spacing, pixels)[:, *[slice(1, -1)] * cover.ndim]


def normals(cover: Array, axis: int, spacing: Array, pixels: tuple[int, ...], *, far: bool) -> Array:
    """The sizes of the parts of the edge's unit normal, at each cell's near or `far` face along an `axis`.

    The part along that axis is the edge's true area over the face's.
    """
    start = 1 + (1 if far else -1) * np.eye(cover.ndim, dtype=int)[axis]
    beyond = _rimmed_slopes(cover, spacing, pixels)[:, *map(slice, start, start + cover.shape)]
    parts = [
        part if other == axis else jnp.where(_has_steps(cover, (axis, other), pixels), part, 0)
        for other, part in enumerate(jnp.abs(slopes(cover, spacing, pixels) + beyond))
    ]
    steepness = jnp.sqrt(sum(part**2 for part in parts))
    # Where the edges of a thin part cancel, only rounding errors are left.
    is_clear = steepness * spacing.min() > 10 * jnp.finfo(cover.dtype).eps
    return jnp.stack([jnp.where(is_clear, part / steepness, other == axis) for other, part in enumerate(parts)])


def _reaches(cover: Array, pixels: tuple[int, ...], distance: float) -> list[int]:
    return [int(distance * max(cells / drawn, 1)) for cells, drawn in zip(cover.shape, pixels, strict=True)]


def _sums(field: Array, reach: list[int], padding: str) -> Array:
    """Over a box round each cell, an axis at a time."""
    for axis in np.flatnonzero(reach):
        window = [2 * cells + 1 if each == axis else 1 for each, cells in enumerate(reach)]
        field = lax.reduce_window(field, np.zeros((), field.dtype), lax.add, window, [1] * len(reach), padding)
    return field


def _rimmed_slopes(cover: Array, spacing: Array, pixels: tuple[int, ...]) -> Array:
    """They have a rim of one cell, and no derivative."""
    smooth: Any = jnp.pad(cover, 2, "edge")
    for distance in _BOXES:
        reach = _reaches(cover, pixels, distance)
        smooth = jnp.pad(smooth, [(cells, cells) for cells in reach], "edge")
        smooth = _sums(smooth, reach, "VALID") / math.prod(2 * cells + 1 for cells in reach)
    inner = (slice(1, -1),) * cover.ndim
    parts = [jnp.asarray(jnp.gradient(smooth, axis=axis))[inner] / size for axis, size in enumerate(spacing)]
    return lax.stop_gradient(jnp.stack(parts))


def _has_steps(cover: Array, plane: tuple[int, int], pixels: tuple[int, ...]) -> Array:
    """Whether the edge slopes near each cell, in a `plane`. A step is two turns, and a true corner is one."""
    twist = cover
    for axis in sorted(plane):
        twist = jnp.diff(twist, axis=axis, append=lax.slice_in_dim(twist, -1, None, axis=axis))
    turns = (jnp.abs(twist) > 1e-6).astype(cover.dtype)
    near = [cells if axis in plane else 0 for axis, cells in enumerate(_reaches(cover, pixels, _STEP))]
    steps = turns * (_sums(turns, near, "SAME") > 1)
    for axis in plane:  # a turn lies between cells
        steps += jnp.roll(steps, 1, axis)
    return _sums(steps, _reaches(cover, pixels, _SLOPE), "SAME") > 0
