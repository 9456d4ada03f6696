"""Boundary conditions, as the exchange through the faces of the outermost cells."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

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


class HalfCell(NamedTuple):
    """The way between a cell's centre and a face on the boundary.

    - `inward`, `outward`: for each unit of area, `inward`·u at the face enters, and `outward`·u of the cell
      leaves. They differ by `speed`, the outward velocity.
    - `slant`: the true boundary's area over that of the faces that stand for it.
    - `is_mobile`: whether the species can move there at all.
    """

    inward: Array
    outward: Array
    speed: ArrayLike
    slant: ArrayLike
    is_mobile: ArrayLike


class Boundary(eqx.Module):
    """The base of the conditions at a side of the grid, or at the edge of a domain.

    They are `NoFlux`, `Flux`, `Dirichlet`, `Robin`, `Outflow` and `Periodic`. A `value` is a number, a field
    that is read in the cells next to the boundary, or a function of the position and the time, `value(x, t)`.

        ReactionDiffusion(1.0, boundary={"left": Dirichlet(1.0), "right": Robin(rate=0.1)})
    """


class NoFlux(Boundary):
    """Nothing passes, by diffusion or with a flow."""


class Periodic(Boundary):
    """What leaves here enters at the opposite side."""


class Open(Boundary):
    """A boundary through which gain·value − loss·u enters for each unit of area, with u of the cell inside."""

    @abc.abstractmethod
    def exchange(self, half_cell: HalfCell, as_field: AsField) -> Exchange:
        """The gain and the loss, which is `None` if there is none. `as_field` reads a value at the faces."""


class Flux(Open):
    """`value` enters for each unit of area and time: D·∂u/∂n = value, with n pointing outwards.

    With a flow or taxis, it is all that enters, by those and by diffusion.
    """

    value: BoundaryValue

    def exchange(self, half_cell: HalfCell, as_field: AsField) -> Exchange:
        return jnp.where(half_cell.is_mobile, half_cell.slant, 0), None


class Dirichlet(Open):
    """u = `value` on the boundary. A flow passes, and brings that value where it enters."""

    value: BoundaryValue

    def exchange(self, half_cell: HalfCell, as_field: AsField) -> Exchange:
        return half_cell.inward, half_cell.outward


class Robin(Open):
    """A membrane of the permeability `rate`, with `value` outside: D·∂u/∂n = rate·(value − u).

    With a flow or taxis, that is all that passes, by those and by diffusion.
    """

    rate: ArrayLike
    value: BoundaryValue = 0.0

    def exchange(self, half_cell: HalfCell, as_field: AsField) -> Exchange:
        inward, outward = half_cell.inward, half_cell.outward
        permeability = as_field(self.rate) * half_cell.slant
        gain = in_series(inward, permeability)
        if outward is inward:
            return gain, gain
        total = inward + permeability
        return gain, outward * permeability / jnp.where(total > 0, total, 1)


class Outflow(Open):
    """An outlet: what a flow or taxis carries to it leaves. Nothing diffuses through it, and nothing enters.

    ReactionDiffusion(0.1, velocity=2.0, boundary={"left": Dirichlet(1.0), "right": Outflow()})
    """

    value: ClassVar[float] = 0.0

    def exchange(self, half_cell: HalfCell, as_field: AsField) -> Exchange:
        return jnp.zeros_like(half_cell.inward), as_field(jnp.maximum(half_cell.speed, 0))


def in_series(first: Array, second: Array) -> Array:
    """The conductance of two in a row. It is NaN if either is negative."""
    total = first + second
    return jnp.where((first < 0) | (second < 0), jnp.nan, first * second / jnp.where(total > 0, total, 1))
