"""Boundary conditions, as the exchange through the faces of the outermost cells."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

# A number, a field that is read in the cells next to the boundary, or a function of position and time.
BoundaryValue = ArrayLike | Callable[[tuple[Array, ...], Array], ArrayLike]
AsField = Callable[[ArrayLike], Array]
Exchange = tuple[Array, Array | None]

# Each side's axis, counted from the last, and whether it lies at that axis's far end.
SIDES = {
    "left": (-1, False),
    "right": (-1, True),
    "top": (-2, False),
    "bottom": (-2, True),
    "front": (-3, False),
    "back": (-3, True),
}
EDGE = "edge"


class Boundary(eqx.Module):
    """The base of the conditions at a side of the grid, or at the edge of a domain.

    They are `NoFlux`, `Flux`, `Dirichlet`, `Robin` and `Periodic`. A `value` is a number, a field that is read
    in the cells next to the boundary, or a function of the position and the time, `value(x, t)`.

        ReactionDiffusion(1.0, boundary={"left": Dirichlet(1.0), "right": Robin(rate=0.1)})
    """


class NoFlux(Boundary):
    """Nothing passes."""


class Periodic(Boundary):
    """What leaves here enters at the opposite side."""


class Open(Boundary):
    """A boundary through which gain·value − loss·u enters for each unit of area, with u of the cell inside."""

    @abc.abstractmethod
    def exchange(self, to_face: Array, slant: ArrayLike, as_field: AsField) -> Exchange:
        """The gain and the loss, which is `None` if there is none.

        `to_face` is the conductance from the cell's centre to its face. `slant` is the true boundary's area
        over that of the faces that stand for it. `as_field` reads a number or a field at those faces.
        """


class Flux(Open):
    """`value` enters for each unit of area and time: D·∂u/∂n = value, with n pointing outwards."""

    value: BoundaryValue

    def exchange(self, to_face: Array, slant: ArrayLike, as_field: AsField) -> Exchange:
        return jnp.where(to_face > 0, slant, 0), None


class Dirichlet(Open):
    """u = `value` on the boundary."""

    value: BoundaryValue

    def exchange(self, to_face: Array, slant: ArrayLike, as_field: AsField) -> Exchange:
        return to_face, to_face


class Robin(Open):
    """A membrane of the permeability `rate`, with `value` outside: D·∂u/∂n = rate·(value − u)."""

    rate: ArrayLike
    value: BoundaryValue = 0.0

    def exchange(self, to_face: Array, slant: ArrayLike, as_field: AsField) -> Exchange:
        conductance = in_series(to_face, as_field(self.rate) * slant)
        return conductance, conductance


def in_series(first: Array, second: Array) -> Array:
    """The conductance of two in a row. It is NaN if either is negative."""
    total = first + second
    return jnp.where((first < 0) | (second < 0), jnp.nan, first * second / jnp.where(total > 0, total, 1))
