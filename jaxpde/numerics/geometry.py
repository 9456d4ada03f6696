"""Where each species lives: the volumes of the cells, and the areas of the faces between them.

A cell that the domain covers in part holds that part of the volume, and shares with a neighbour the
smaller of their two parts of the face. So mass is conserved, and small cells add no stiffness.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import SIDES, Open, Periodic
from jaxpde.numerics.equation import ReactionDiffusion, as_field
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stencil import shifted


class Geometry:
    """Arrays have a leading axis of species, of length 1 if all share it.

    - `cover`: the part of each cell that is in the domain.
    - `volume`: that, times the weight of the cell's shell if the grid has a symmetry.
    - `areas`: for each axis, the conductances of the faces for a diffusion of 1. Each leads to the next cell.
    """

    def __init__(self, pde: ReactionDiffusion, setting: Setting):
        self.pde, self.setting, self.grid, self.dtype = pde, setting, setting.cells, setting.dtype
        self.shape = (len(pde.species or "u"), *self.grid.shape)
        self.spacing = jnp.asarray(self.grid.spacing, self.dtype)
        self.centres = tuple(axis.astype(self.dtype) for axis in self.grid.centres())
        self.conditions = pde.conditions(self.grid.ndim)
        self._check_radius()
        axes = range(self.grid.ndim)
        self.periodic = tuple(bool(self.wraps(axis).any()) for axis in axes)
        self.cover = self._cover()
        self.volume = self.cover
        if self.grid.symmetry is not None:
            shells = self.cover * self.along(self.grid.ndim, self.grid.shells().astype(self.dtype))
            self.volume = jnp.broadcast_to(shells, (len(shells), *self.grid.shape))
        self.areas = tuple(map(self._open_areas, axes))

    def field(self, role: str, given: Any) -> Array:
        return as_field(role, given, self.grid, self.dtype)

    def inside(self, fields: Array) -> Array:
        return fields if self.pde.domain is None else jnp.where(self.cover > 0, fields, 0)

    def wraps(self, axis: int) -> np.ndarray:
        """For each species, whether an axis is periodic."""
        side = next(side for side, (own, _) in SIDES.items() if own == axis - self.grid.ndim)
        return np.array([isinstance(conditions[side], Periodic) for conditions in self.conditions])

    def along(self, axis: int, entries: Any) -> Any:
        """A vector shaped to lie along an axis of the states."""
        return entries.reshape([-1 if each == axis else 1 for each in range(len(self.shape))])

    def beside(self, field: Array, axis: int, step: int) -> Array:
        """A field in the cells so many `step`s further along an axis of the grid. Beyond its ends it is 0."""
        place = axis - self.grid.ndim
        if field.shape[place] == 1 or step == 0:
            return field
        return shifted(field, -step, field.ndim + place, self.periodic[axis])

    def weighted(self, share: Array, axis: int, *, far: bool) -> Array:
        """The area of that `share` of each cell's near or far face along an axis."""
        if self.grid.symmetry is None:
            return share
        is_radius = axis == self.grid.ndim - 1
        weights = self.grid.shell_faces(far=far) if is_radius else self.grid.shells()
        return share * self.along(self.grid.ndim, weights.astype(self.dtype))

    def stretch(self, t: Array) -> tuple[Array, ...] | None:
        """The length of each axis at a time over that of the grid, or `None` if the domain does not grow."""
        if self.pde.growth is None:
            return None
        given = self.pde.growth(t)
        lengths = jnp.asarray(given, self.dtype)
        if lengths.shape not in ((), (self.grid.ndim,)):
            raise InputError(
                f"growth(t) must give one number, or one for each of {self.grid.ndim} axes, as growth is "
                f"uniform; got the shape {lengths.shape}."
            )
        lengths = lengths * jnp.where(lengths > 0, 1, jnp.nan).astype(self.dtype)
        return tuple(jnp.broadcast_to(lengths, self.grid.ndim))

    def dilution(self, t: Array) -> Array:
        """The rate at which a growing domain's volume grows, relative to itself."""
        lengths, speeds = jax.jvp(self.stretch, (t,), (jnp.ones_like(t),))
        rates = [speed / length for length, speed in zip(lengths, speeds, strict=True)]
        return sum(rates[:-1], self.grid.radial_dimensions * rates[-1])

    def positions(self, t: Array, x: tuple[Array, ...] | None = None) -> tuple[Array, ...]:
        """Where the points `x` of the grid are at a time. By default they are the cells' centres."""
        x, lengths = x or self.centres, self.stretch(t)
        return x if lengths is None else tuple(own * length for own, length in zip(x, lengths, strict=True))

    def _cover(self) -> Array:
        domain = self.pde.domain
        if domain is None:
            return self.field("the domain", 1.0)[None]
        masks = self.pde.each("the domain", domain, 1.0) if isinstance(domain, Mapping) else [domain]
        covers = [jnp.clip(self.field("the domain", mask), 0, 1) for mask in masks]
        return jnp.stack([jnp.broadcast_to(cover, self.grid.shape) for cover in covers])

    def _open_areas(self, axis: int) -> Array:
        cells, wraps = self.grid.shape[axis], self.wraps(axis)
        if len(set(wraps)) == 1:
            wraps = wraps[:1]
        is_open = self.along(axis + 1, np.arange(cells) < cells - 1) | self.along(0, wraps)
        share = is_open.astype(self.dtype) * jnp.minimum(self.cover, self.beside(self.cover, axis, 1))
        return self.weighted(share, axis, far=True) / self.spacing[axis] ** 2

    def _check_radius(self) -> None:
        if self.grid.symmetry is None:
            return
        for conditions in self.conditions:
            centre, rim = conditions["left"], conditions["right"]
            if isinstance(rim, Periodic):
                raise InputError('a radius cannot be periodic. Give Periodic() to "top" and "bottom" only.')
            # One condition for everywhere does no harm, as the centre has no area.
            if isinstance(centre, Open) and centre is not rim:
                raise InputError(
                    f'on a {self.grid.symmetry} grid, "left" is the centre, where nothing can pass. The rim '
                    'is "right". For a hollow shape, give a domain and a condition at its "edge".'
                )


def share_of(fields: Array, species: int) -> Array:
    """One species's field, from an array that has one for each or one for all."""
    return fields[species if len(fields) > 1 else 0]
