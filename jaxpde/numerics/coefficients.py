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
from jaxpde.numerics.singularities import finite_at_zero
from jaxpde.numerics.stencil import States


class Coefficient:
    """A `function` of the time and the stacked states, whose values have a leading axis of components."""

    def __init__(self, function: Callable[[Array, States], Array], geometry: Geometry):
        self.geometry = geometry
        t: Any = np.zeros((), geometry.dtype)
        u: Any = jax.ShapeDtypeStruct(geometry.shape, geometry.dtype)
        _, (*_, self.reads_state) = dce_jaxpr(jax.make_jaxpr(function)(t, u).jaxpr, [True])
        self.in_cells = finite_at_zero(function, t, u) if self.reads_state else function
        self.is_local = not self.reads_state or structure_of(lambda u: function(t, u), u).is_local
        self.is_the_same_everywhere = self.is_local and _is_the_same_everywhere(function, t, u)

    def at_faces(self, t: Array, u: States, axis: int) -> tuple[Array, Array]:
        """At each cell's far face along an axis: the value on the cell's own side, and that on the other."""
        geometry = self.geometry
        if not (self.reads_state and self.is_local):
            values = self.in_cells(t, u)
            return values, geometry.beside(values, axis, 1)
        states = face_states(geometry, u, axis)
        own = self.in_cells(t, states)
        if self.is_the_same_everywhere:
            return own, own
        # The first cell has no face before it. Its own state keeps the function within its range.
        is_first = geometry.along(axis + 1, np.arange(u.shape[axis + 1]) == 0) & (not geometry.periodic[axis])
        earlier = jnp.where(is_first, u, geometry.beside(states, axis, -1))
        return own, geometry.beside(self.in_cells(t, earlier), axis, 1)

    def mean_at_faces(self, t: Array, u: States, axis: int) -> Array:
        own, other = self.at_faces(t, u, axis)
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
