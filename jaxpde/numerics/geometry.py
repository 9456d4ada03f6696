"""Where each species lives: the volumes of the cells, and the areas of the faces between them.

A cell that the domain covers in part holds that part of the volume, and shares with a neighbour the
smaller of their two parts of the face. So mass is conserved, and small cells add no stiffness.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import SIDES, Open, Periodic
from jaxpde.numerics.chain import Chain
from jaxpde.numerics.compartments import CONTACT, Compartments
from jaxpde.numerics.equation import ReactionDiffusion, as_field
from jaxpde.numerics.exchange import Link
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stencil import shifted

_ROUNDING = 1e-5  # in the covers of masks that were averaged, in single precision too


class Geometry:
    """Arrays have a leading axis of species, of length 1 if all share it.

    - `cover`: the part of each cell that is in the domain.
    - `space`: that, times the weight of the cell's shell if the grid has a symmetry.
    - `volume`: what turns a state into an amount. It is the `space`, but a membrane has its length, and a pool
      may have a volume of its own.
    - `areas`: for each axis, the conductances of the faces for a diffusion of 1. Each leads to the next cell.
    - `chains`: the finite volumes of each membrane, by its species's place.
    """

    def __init__(self, pde: ReactionDiffusion, setting: Setting, *, is_steady: bool = False):
        self.is_steady = is_steady
        self.pde, self.setting, self.grid, self.dtype = pde, setting, setting.cells, setting.dtype
        self.shape = (len(pde.species or "u"), *self.grid.shape)
        self.spacing = jnp.asarray(self.grid.spacing, self.dtype)
        self.centres = tuple(axis.astype(self.dtype) for axis in self.grid.centres())
        self.compartments = Compartments(pde, self.grid.ndim)
        self.conditions = self.compartments.conditions
        self._check_radius()
        axes = range(self.grid.ndim)
        self.periodic = tuple(bool(self.wraps(axis).any()) for axis in axes)
        self.chains = {
            species: domain.chain(setting, self.periodic)
            for species, domain in enumerate(self.compartments.domains)
            if self.compartments.membranes[species]
        }
        self._masks = self._read_masks()
        self.cover = self._with_chains(self._masks, lambda chain: chain.cover)
        self.space = self.cover
        if self.grid.symmetry is not None:
            shells = self.cover * self.along(self.grid.ndim, self.grid.shells().astype(self.dtype))
            self.space = jnp.broadcast_to(shells, (len(shells), *self.grid.shape))
        self.volume = self._with_chains(self._with_pools(self.space), lambda chain: chain.volume)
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

    def is_on_both_sides(self, axis: int) -> Array:
        """Whether each species lives both before and after each far face along an axis."""
        if self.compartments.are_plain:
            return self.areas[axis] > 0
        return self._is_inner(axis) & (jnp.minimum(self.cover, self.beside(self.cover, axis, 1)) > 0)

    def edge(self, species: int, axis: int, *, far: bool) -> Array:
        """The part of each cell's near or far face that is a species's edge, and that no exchange crosses."""
        cover, cells = share_of(self.cover, species), self.grid.shape[axis]
        share = cover - shifted(cover, -1 if far else 1, axis, periodic=True)
        links = [link for link in self.compartments.links if link.at == CONTACT and species in link.ends]
        if links:
            crossed = reduce(jnp.maximum, [self.contact(link, axis, edge_of=species) for link in links])
            share -= crossed if far else self.beside(crossed, axis, -1)
        is_last = self.along(axis + 1, np.arange(cells) == far * (cells - 1))[0]
        return jnp.maximum(share, 0) * (~is_last | self.wraps(axis)[species])

    def contact(self, link: Link, axis: int, *, edge_of: int | None = None) -> Array:
        """The part of each far face where the domains of a link meet, or where the edge of one is in the other.

        It can be narrowed to the part that is the edge of one species.
        """
        before = {species: share_of(self.cover, species) for species in link.ends}
        after = {species: self.beside(cover, axis, 1) for species, cover in before.items()}
        falls = {species: before[species] - after[species] for species in link.ends}
        least = {species: jnp.minimum(before[species], after[species]) for species in link.ends}
        first, second = link.ends
        are_opposed = falls[first] * falls[second] < 0
        total = shared = jnp.where(are_opposed, jnp.minimum(jnp.abs(falls[first]), jnp.abs(falls[second])), 0)
        overlap = (before[first] + before[second]).max() > 1 + _ROUNDING
        for own, other in ((first, second), (second, first)):
            if edge_of in (None, own):
                within = jnp.clip(least[other] - least[own], 0, jnp.abs(falls[own]) - shared)
                total = total + jnp.where(overlap, within, 0)
        return lax.optimization_barrier(jnp.where(self._is_inner(axis)[0], total, 0))

    def layers(self) -> tuple[Array, list[Array]]:
        """The part of each cell in which each species reacts, and the distinct masks that make those."""
        compartments = self.compartments
        distinct = {
            id(mask): share_of(self._masks, species)
            for species, mask in enumerate(compartments.masks)
            if not compartments.is_bath(species)
        }
        return jnp.where(self.cover > 0, self._masks, 0), list(distinct.values())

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
        if lengths.size > 1 and self.chains:
            raise InputError("with a Membrane, growth(t) must give one number, for all axes alike.")
        lengths = lengths * jnp.where(lengths > 0, 1, jnp.nan).astype(self.dtype)
        return tuple(jnp.broadcast_to(lengths, self.grid.ndim))

    def dilution(self, t: Array) -> Array:
        """The rate at which a growing domain's volume grows, relative to itself."""
        lengths, speeds = jax.jvp(self.stretch, (t,), (jnp.ones_like(t),))
        rates = [speed / length for length, speed in zip(lengths, speeds, strict=True)]
        dilution = sum(rates[:-1], self.grid.radial_dimensions * rates[-1])
        if self.compartments.are_plain:
            return dilution
        sizes, speeds = jax.jvp(self.relative_sizes, (t,), (jnp.ones_like(t),))
        return dilution + speeds / sizes

    def relative_sizes(self, t: Array) -> Array:
        """How much each species's volume has grown, over how much the grid's has."""
        lengths, sizes = self.stretch(t), jnp.ones(self.shape[0], self.dtype)
        for species, domain in enumerate(self.compartments.domains):
            if lengths is not None and species in self.chains:
                sizes = sizes.at[species].set(1 / lengths[0])
            elif lengths is not None and self.compartments.pools[species] and domain.volume is not None:
                whole = reduce(jnp.multiply, lengths[:-1], lengths[-1] ** self.grid.radial_dimensions)
                sizes = sizes.at[species].set(1 / whole)
        return self.along(0, sizes)

    def positions(self, t: Array, x: tuple[Array, ...] | None = None) -> tuple[Array, ...]:
        """Where the points `x` of the grid are at a time. By default they are the cells' centres."""
        x, lengths = x or self.centres, self.stretch(t)
        return x if lengths is None else tuple(own * length for own, length in zip(x, lengths, strict=True))

    def places(self, species: int, t: Array) -> tuple[Array, ...]:
        """The `positions` at which a species's states are. A membrane's are on its outline."""
        return self.positions(t, self.chains[species].points if species in self.chains else None)

    def distance(self, species: int, axis: int) -> Array:
        """That between a species's places on the two sides of each face along an axis."""
        if species not in self.chains:
            return self.spacing[axis]
        arcs = self.chains[species].arcs[axis]
        return jnp.where(arcs > 0, arcs, self.spacing[axis])

    def through_faces(self, species: int, axis: int, velocity: Array) -> Array:
        """The part of a `velocity` that carries a species through the faces along an axis."""
        if species not in self.chains:
            return velocity[axis]
        down, across = self.chains[species].tangents[axis]
        return velocity[0] * down + velocity[1] * across

    def _read_masks(self) -> Array:
        compartments = self.compartments
        if self.pde.domain is None:
            return self.field("the domain", 1.0)[None]
        is_shared = not isinstance(self.pde.domain, Mapping) and compartments.is_bulk(0)
        masks = compartments.masks[:1] if is_shared else compartments.masks
        covers = [jnp.clip(self.field("the domain", 1.0 if mask is None else mask), 0, 1) for mask in masks]
        baths = [species for species in range(len(masks)) if compartments.is_bath(species)]
        if 0 < len(baths) < len(masks):
            union = reduce(jnp.maximum, [own for species, own in enumerate(covers) if species not in baths])
            covers = [union if species in baths else own for species, own in enumerate(covers)]
        stacked = jnp.stack([jnp.broadcast_to(cover, self.grid.shape) for cover in covers])
        if len(masks) == 1 and not compartments.links:
            return stacked
        # 1 − mask leaves rounding errors where the mask was averaged, which would count as cells.
        stacked = jnp.where(stacked < 100 * jnp.finfo(self.dtype).eps, 0, stacked)
        return lax.optimization_barrier(stacked)  # XLA would take seconds to smooth masks that are constants

    def _with_chains(self, fields: Array, part: Callable[[Chain], Array]) -> Array:
        """`fields`, with that `part` of its chain for each species on a membrane."""
        for species, chain in self.chains.items():
            fields = fields.at[species].set(part(chain))
        return fields

    def _with_pools(self, space: Array) -> Array:
        """Each pool that has a volume of its own gets it, spread over the `space` that it reacts in."""
        for species, domain in enumerate(self.compartments.domains):
            if self.compartments.pools[species] and domain.volume is not None:
                taken = (self.cover[species] * self.grid.volumes().astype(self.dtype)).sum()
                given = jnp.asarray(domain.volume, self.dtype)
                space = space.at[species].multiply(jnp.where(given > 0, given, jnp.nan) / taken)
        return space

    def _is_inner(self, axis: int) -> np.ndarray:
        """Whether a cell follows each far face."""
        cells = self.grid.shape[axis]
        return self.along(axis + 1, np.arange(cells) < cells - 1) | self.periodic[axis]

    def _open_areas(self, axis: int) -> Array:
        cells, wraps = self.grid.shape[axis], self.wraps(axis)
        if len(set(wraps)) == 1:
            wraps = wraps[:1]
        is_open = self.along(axis + 1, np.arange(cells) < cells - 1) | self.along(0, wraps)
        share = is_open.astype(self.dtype) * jnp.minimum(self.cover, self.beside(self.cover, axis, 1))
        if any(self.compartments.pools):
            share = jnp.where(self.along(0, np.array(self.compartments.pools)), 0, share)
        areas = self.weighted(share, axis, far=True) / self.spacing[axis] ** 2
        return self._with_chains(areas, lambda chain: chain.areas[axis])

    def _check_radius(self) -> None:
        if self.grid.symmetry is None:
            return
        if any(link.at == "left" for link in self.compartments.links):
            raise InputError(f'on a {self.grid.symmetry} grid, "left" is the centre. Exchange at="right".')
        for conditions in self.pde.conditions(self.grid.ndim):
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
