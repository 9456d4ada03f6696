"""A smooth map from all numbers onto a box, for methods that know no bounds.

It is the identity, in natural units, except within a margin of each bound. There it is a parabola that touches
the bound, and beyond that it is mirrored. So an optimum on a bound becomes an ordinary smooth one.
"""

import jax.numpy as jnp
from jaxtyping import Array

from jaxpde.problem.layout import Box

_MARGIN = 0.1


def into_box(z: Array, box: Box) -> Array:
    lower, upper, margin = _in_units(box)
    first, last = (
        jnp.where(jnp.isfinite(lower), lower - margin, 0),
        jnp.where(jnp.isfinite(upper), upper + margin, 0),
    )
    period = jnp.where(jnp.isfinite(upper - lower), 2 * (last - first), 0)
    folded = last - jnp.abs((z - first) % jnp.where(period > 0, period, 1) - period / 2)
    z = jnp.select(
        [(z >= lower - margin) & (z <= upper + margin), period > 0, z < lower],
        [z, folded, 2 * first - z],
        2 * last - z,
    )
    x = jnp.select(
        [z < lower + margin, z > upper - margin],
        [first + margin + (z - first) ** 2 / (4 * margin), last - margin - (z - last) ** 2 / (4 * margin)],
        z,
    )
    # The ranges have no gradient to give, and rounding must not leave them.
    x = x * box.unit
    return jnp.select([x < box.lower, x > box.upper], [box.lower, box.upper], x)


def out_of_box(x: Array, box: Box) -> Array:
    """The inverse, a little inside any bound, where the map has a slope."""
    (lower, upper, margin), z = _in_units(box), x / box.unit
    above, below = (
        2 * jnp.sqrt(margin * jnp.clip(gap, 1e-4 * margin, margin)) for gap in (z - lower, upper - z)
    )
    return jnp.select(
        [z < lower + margin, z > upper - margin], [lower - margin + above, upper + margin - below], z
    )


def _in_units(box: Box) -> tuple[Array, Array, Array]:
    lower, upper = box.lower / box.unit, box.upper / box.unit
    return lower, upper, jnp.where(upper > lower, jnp.minimum(_MARGIN, (upper - lower) / 4), _MARGIN)
