"""The direction of a mask's edge, which gives its true area. A disc's staircase is 27% too long."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def slant(cover: Array, axis: int, spacing: Array, pixels: tuple[int, ...]) -> Array:
    """The part along an axis of the normal to the edge of `cover`, a mask that was drawn on `pixels`."""
    # The staircase is that of the mask's own pixels, however fine the cells.
    reach = [2 * -(-cells // drawn) for cells, drawn in zip(cover.shape, pixels, strict=True)]
    smooth: Any = jnp.pad(cover, [(2 * cells + 1,) * 2 for cells in reach], "edge")
    for _ in range(2):
        smooth = lax.reduce_window(
            smooth, 0.0, lax.add, [2 * cells + 1 for cells in reach], [1] * len(reach), "VALID"
        )
    inner = (slice(1, -1),) * smooth.ndim
    slopes = [
        jnp.asarray(jnp.gradient(smooth, axis=each))[inner] / spacing[each] for each in range(smooth.ndim)
    ]
    steepness = jnp.sqrt(sum(slope**2 for slope in slopes))
    return lax.stop_gradient(jnp.where(steepness > 0, jnp.abs(slopes[axis]) / steepness, 1))
