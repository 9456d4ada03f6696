"""The downhill simplex of Nelder and Mead, one evaluation at a time.

optimistix's begins with a flat simplex, and spends two evaluations on every iteration.
"""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.optimize.adapter import Loss, Move, Unbounded

_EDGE = 0.1  # in natural units
_FILL, _REFLECT, _EXPAND, _CONTRACT = range(4)


class _Simplex(NamedTuple):
    """`filled` is the corner to evaluate while filling, and `reflected` the value of the last reflection."""

    corners: Array
    values: Array
    phase: Array
    filled: Array
    reflected: Array


def first_corners(z: Array) -> Array:
    return z[None] + _EDGE * jnp.eye(z.size + 1, z.size, -1)


class Simplex(Unbounded):
    """Its coefficients are those of Gao and Han, which keep working with many parameters.

    An iteration is one evaluation.
    """

    max_iterations: np.ndarray = eqx.field(default=130_000, converter=np.int64)

    def _begin(self, z: Array) -> _Simplex:
        return _Simplex(
            first_corners(z), jnp.full(z.size + 1, jnp.inf), jnp.array(_FILL), jnp.array(0), jnp.array(jnp.inf)
        )

    def _patience(self, size: int) -> int:
        return 100 + 50 * size

    def _move(self, loss: Loss, z: Array, inner: _Simplex) -> Move:
        corners, values, phase, index, reflected = inner
        size, best, worst = max(z.size, 2), jnp.argmin(values), jnp.argmax(values)
        centre = (corners.sum(axis=0) - corners[worst]) / z.size
        is_outside = reflected < values[worst]
        reach = jnp.array([0, 1, 1 + 2 / size, jnp.where(is_outside, 1, -1) * (0.75 - 0.5 / size)])[phase]
        point = jnp.where(phase == _FILL, corners[index], centre + reach * (centre - corners[worst]))
        value = jnp.nan_to_num(loss(point), nan=jnp.inf, posinf=jnp.inf)

        # An expansion that does not beat the reflection gives way to it.
        gives_way = (phase == _EXPAND) & (value >= reflected)
        corner, level = (
            jnp.where(gives_way, 2 * centre - corners[worst], point),
            jnp.where(gives_way, reflected, value),
        )
        expands = (phase == _REFLECT) & (value < values[best])
        contracts = (phase == _REFLECT) & ~expands & (value >= values.at[worst].set(-jnp.inf).max())
        shrinks = (phase == _CONTRACT) & (value >= jnp.minimum(reflected, values[worst]))
        place = jnp.where(expands | contracts | shrinks, len(values), jnp.where(phase == _FILL, index, worst))
        corners, values = corners.at[place].set(corner, mode="drop"), values.at[place].set(level, mode="drop")
        corners = jnp.where(shrinks, corners + (corners[best][None] - corners) / size, corners)
        fills = shrinks | ((phase == _FILL) & (index < z.size))
        phase = jnp.select([fills, expands, contracts], [_FILL, _EXPAND, _CONTRACT], _REFLECT)
        inner = _Simplex(corners, values, phase, jnp.where(shrinks, 0, index + 1), value)
        return Move(point, value, z, inner, 1, False)
