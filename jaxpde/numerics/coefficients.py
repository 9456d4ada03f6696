"""Coefficients of transport that are functions of the state, the position and the time, read at the faces.

The harmonic mean of two cells' diffusion is right for a jump in the material, but if an empty cell's is zero
it freezes a front for ever. So each cell's function is read at the mean state of the face.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from jaxpde.numerics.geometry import Geometry
from jaxpde.numerics.locality import structure_of
from jaxpde.numerics.singularities import Rate, with_guards
from jaxpde.numerics.stencil import States


class Coefficient:
    """A `function` of the time and each species's state, whose values have a leading axis of components.

    `reads` says for each species whether it depends on that one.
    """

    def __init__(self, function: Callable[[Array, Any], Array], geometry: Geometry):
        self.geometry = geometry
        t: Any = np.zeros((), geometry.dtype)
        u: Any = jax.ShapeDtypeStruct(geometry.shape, geometry.dtype)
        apart = [jax.ShapeDtypeStruct(u.shape[1:], u.dtype)] * u.shape[0]
        _, (_, *self.reads) = dce_jaxpr(jax.make_jaxpr(function)(t, apart).jaxpr, [True])
        self.reads_state = any(self.reads)
        self._guarded: Rate
        self._fails: Rate | None
        self._guarded, self._fails = with_guards(function, t, u) if self.reads_state else (function, None)
        self.is_local = not self.reads_state or structure_of(lambda u: function(t, u), u).is_local
        self.is_the_same_everywhere = self.is_local and _is_the_same_everywhere(function, t, u)

    def in_cells(self, t: Array, u: States) -> Array:
        return self._guarded(t, self.in_range(t, u))

    def in_range(self, t: Array, u: States) -> States:
        """A solver's error leaves tiny negative values. Where the function fails, their magnitudes count.

        Zeros in their place would make a face's mean far smaller than its difference, where a root is steep.
        """
        return u if self._fails is None else jnp.where(self._fails(t, u), jnp.abs(u), u)

    def at_faces(self, t: Array, u: States, axis: int) -> tuple[Array, Array]:
        """At each cell's far face along an axis: the value on the cell's own side, and that on the other."""
        if not (self.reads_state and self.is_local):
            values = self.in_cells(t, u)
            return values, self.geometry.beside(values, axis, 1)
        return self.at_states(t, face_states(self.geometry, self.in_range(t, u), axis), axis)

    def at_states(self, t: Array, states: States, axis: int) -> tuple[Array, Array]:
        """As `at_faces`, for a local function and the `states` at the faces."""
        geometry, own = self.geometry, self._guarded(t, states)
        if self.is_the_same_everywhere:
            return own, own
        # The first cell has no face before it. That after it keeps the function within its range.
        is_first = geometry.along(axis + 1, np.arange(states.shape[axis + 1]) == 0)
        earlier = jnp.where(is_first & (not geometry.periodic[axis]), states, geometry.beside(states, axis, -1))
        return own, geometry.beside(self._guarded(t, earlier), axis, 1)


def mean_of(own: Array, other: Array) -> Array:
    return own if other is own else (own + other) / 2


def face_states(geometry: Geometry, u: States, axis: int) -> States:
    """The mean on both sides of each far face. A species that lives on one side only has its value there."""
    weights = jnp.where(geometry.is_on_both_sides(axis), 0.5, 1).astype(u.dtype)
    return weights * (u + geometry.beside(u, axis, 1))


def _is_the_same_everywhere(
    function: Callable[[Array, States], Array], t: np.ndarray, u: jax.ShapeDtypeStruct
) -> bool:
    """A function that reads neither the position nor a field makes one value of one cell's state."""
    one_cell = jax.ShapeDtypeStruct((u.shape[0], *[1] * (u.ndim - 1)), u.dtype)
    try:
        return set(jax.eval_shape(function, t, one_cell).shape[1:]) == {1}
    except Exception:  # It is written for the whole grid, which only costs time.
        return False
