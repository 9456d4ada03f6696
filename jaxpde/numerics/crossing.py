"""What the exchanges at an interface move.

A flux depends on the states at the interface, and those on the fluxes, which have to diffuse there from the
cells' centres. One step of Newton's method solves for both. It is exact for linear fluxes, and otherwise of
second order. So however permeable an interface is, it conducts no better than the half cells beside it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.coefficients import Coefficient
from jaxpde.numerics.exchange import Link
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.interfaces import Interface, ends_before, fall
from jaxpde.numerics.pools import level
from jaxpde.numerics.stencil import States, neighbours
from jaxpde.numerics.stored import far_and_near
from jaxpde.numerics.transport import Transport

# A flux that feeds itself faster than the grid resolves would make a pivot zero. It at most doubles.
_LEAST_PIVOT = 0.5


class _Approach(NamedTuple):
    """A species's `state` at an interface, which rises by the `resistance` times the flux that it gains."""

    state: Array
    resistance: Array | None


class Crossing:
    """The exchanges at one `interface`. `transport` is `None` if it is all fixed.

    Pairs of fields are for the cell before a face and for that after. An interface within cells has one side.
    """

    def __init__(self, geometry: Geometry, interface: Interface, transport: Transport | None):
        self._geometry, self._interface, self._transport = geometry, interface, transport
        self._steps, every = (0,) if interface.axis is None else (0, 1), range(geometry.shape[0])
        self._fluxes = [self._guarded(link) for link in interface.links]
        self._shares, self._at_edge = zip(*map(self._sides, every), strict=True)
        # What is the same at all times is worked out here, outside the solvers' loops.
        self._fixed = [self._resistance(species, self._fixed_diffusion(species)) for species in every]
        self._portions = [
            {species: self._portion(species, sign * area) for species, sign in link.ends.items()}
            for link, area in zip(interface.links, interface.areas, strict=True)
        ]

    def gains(self, t: Array, u: States) -> Iterator[tuple[int, Array]]:
        """Species, and what their cells gain, in the units of `Geometry.volume` times a rate."""
        approaches = [self._approach(t, u, species) for species in range(len(u))]
        if self._transport is not None and any(self._transport.diffusions):
            approaches = self._unfrozen(t, u, approaches)

        def fluxes_given(fluxes: list[Array]) -> list[Array]:
            states = [
                state if resistance is None else state + resistance * self._net(species, fluxes)
                for species, (state, resistance) in enumerate(approaches)
            ]
            return self._evaluated(t, states)

        fluxes = _fixed_point(fluxes_given, [jnp.zeros_like(u[0])] * len(self._fluxes))
        for portions, flux in zip(self._portions, fluxes, strict=True):
            at_faces = self._at_own_faces(flux * self._stretch(t))
            for species, portion in portions.items():
                yield species, _weighted(portion, at_faces)

    def _at_own_faces(self, flux: Array) -> list[Array]:
        """A flux at each cell's far face and at its near one."""
        axis = self._interface.axis
        return [flux] if axis is None else list(far_and_near(flux, axis))

    def _portion(self, species: int, area: Array) -> list[Array]:
        """The part of the `area` at a cell's far face, and at its near one, whose flux that cell takes."""
        return [self._beside(share * area, -step) for step, share in enumerate(self._shares[species])]

    def _guarded(self, link: Link) -> Callable[[Array, States], Array]:
        """A link's flux as a function of the time and the states at the interface."""
        geometry, axis = self._geometry, self._interface.axis

        def flux_at(x: tuple[Array, ...], t: Array, u: States) -> Array:
            value = link.flux(geometry.pde.named(u), geometry.positions(t, x), t)
            if isinstance(value, dict | tuple | list):
                raise InputError("an exchange's flux must give one number or field.")
            return geometry.field("an exchange's flux", value)[None]

        x = self._interface.surface.x
        before = Coefficient(partial(flux_at, x), geometry)
        if axis is None or before.is_the_same_everywhere:
            return lambda t, u: before.in_cells(t, u)[0]
        # The flux may read fields, which have a value on each side of a face.
        near_faces = tuple(own - (each == axis) * geometry.spacing[axis] for each, own in enumerate(x))
        after, is_before = (
            Coefficient(partial(flux_at, near_faces), geometry),
            ends_before(geometry, link, axis),
        )
        return lambda t, u: jnp.where(
            is_before, before.in_cells(t, u)[0], self._beside(after.in_cells(t, self._beside(u, -1))[0], 1)
        )

    def _evaluated(self, t: Array, states: Sequence[Array]) -> list[Array]:
        shape = self._geometry.grid.shape
        u = jnp.stack([jnp.broadcast_to(state, shape) for state in states])
        return [
            jnp.where(area > 0, jnp.broadcast_to(flux(t, u), shape), 0)
            for area, flux in zip(self._interface.areas, self._fluxes, strict=True)
        ]

    def _areas_of(self, species: int) -> list[Array]:
        interface = self._interface
        return [
            area for link, area in zip(interface.links, interface.areas, strict=True) if species in link.ends
        ]

    def _net(self, species: int, fluxes: Sequence[Array]) -> Array:
        """What these fluxes bring to a species, for each unit of the area that it has here."""
        interface, areas = self._interface, self._areas_of(species)
        widest = reduce(jnp.maximum, areas)
        parts = [
            link.ends[species] * (1 if len(areas) == 1 else area / jnp.where(widest > 0, widest, 1)) * flux
            for link, area, flux in zip(interface.links, interface.areas, fluxes, strict=True)
            if species in link.ends
        ]
        return reduce(jnp.add, parts)

    def _approach(self, t: Array, u: States, species: int, rise: Array | None = None) -> _Approach:
        """A diffusion that is a function is read half way up the state's `rise` to the interface."""
        geometry, axis, shares = self._geometry, self._interface.axis, self._shares[species]
        if geometry.compartments.pools[species]:
            volume = geometry.volume[species]
            return _Approach(level(volume * u[species], volume), None)
        states = [u[species]]
        if axis is not None:
            states.append(neighbours(u, geometry.periodic)[2 * axis + 1][species])
        if self._transport is None or self._fixed[species] is None:
            return _Approach(_weighted(shares, states), self._fixed[species])
        diffusions, stretch = self._diffusion(t, u, species, rise), self._stretch(t)
        for step, drift in enumerate(self._drift(t, u, species)):
            # A layer that a flow piles up within half a cell is not resolved, and counts as that thick.
            carried = (1 - 2 * step) * self._at_edge[species] * self._interface.surface.depth * drift / stretch
            diffusion = jnp.hypot(diffusions[step], carried)
            diffusions[step] = diffusion - carried / 2
            states[step] *= (diffusion + carried / 2) / diffusions[step]
        diffusions = [stretch * own for own in diffusions]
        return _Approach(_weighted(shares, states), self._resistance(species, diffusions))

    def _resistance(self, species: int, diffusions: list[Array]) -> Array | None:
        if not (self._geometry.compartments.is_bulk(species) and self._areas_of(species)):
            return None
        squares = [share**2 for share in self._shares[species]]
        return self._interface.surface.depth * _weighted(squares, [1 / own for own in diffusions])

    def _sides(self, species: int) -> tuple[list[Array | float], Array | float]:
        """The shares of the cells on each side, and the part of the interface that is the species's own edge.

        At its edge a species comes from the inside alone. Within its domain it comes from both sides.
        """
        geometry, interface, axis = self._geometry, self._interface, self._interface.axis
        if axis is None:
            return [1.0], 1.0
        links = [link for link in interface.links if species in link.ends] or interface.links
        contact = reduce(jnp.maximum, [geometry.contact(link, axis) for link in links])
        drop, cover = fall(geometry, species, axis), share_of(geometry.cover, species)
        is_within = (jnp.minimum(cover, cover - drop) > 0) & (contact > jnp.abs(drop))
        at_edge = jnp.where(is_within, jnp.abs(drop) / jnp.where(is_within, contact, 1), 1)
        near, far = self._fixed_diffusion(species)
        before = at_edge * (drop > 0) + (1 - at_edge) * (0.5 if near.size == 1 else near / (near + far))
        before = lax.optimization_barrier(before)
        return [before, 1 - before], at_edge

    def _fixed_diffusion(self, species: int) -> list[Array]:
        pde = self._geometry.pde
        field = self._geometry.field("the diffusion", pde.each("the diffusion", pde.fixed_diffusion)[species])
        return [_above_zero(self._beside(field, step)) for step in self._steps]

    def _diffusion(self, t: Array, u: States, species: int, rise: Array | None) -> list[Array]:
        assert self._transport is not None
        if (function := self._transport.diffusions[species]) is None:
            return self._fixed_diffusion(species)
        halfway = [
            u if rise is None else u.at[species].add(self._beside(rise, -step) / 2) for step in self._steps
        ]
        return [
            _above_zero(self._beside(function.in_cells(t, own)[0], step)) for step, own in enumerate(halfway)
        ]

    def _unfrozen(self, t: Array, u: States, approaches: list[_Approach]) -> list[_Approach]:
        """An empty cell's diffusion may be zero, and let nothing in. That nearer the interface does."""
        assert self._transport is not None
        states, better = [own.state for own in approaches], list(approaches)
        fluxes, linear = jax.linearize(partial(self._evaluated, t), states)
        for species, (state, resistance) in enumerate(approaches):
            function = self._transport.diffusions[species]
            if function is None or not function.reads_state or resistance is None:
                continue
            nudge = [jnp.full_like(own, index == species) for index, own in enumerate(states)]
            slope = -self._net(species, linear(nudge))
            rise = jnp.where(slope > 0, self._net(species, fluxes) / (1 / resistance + jnp.abs(slope)), 0)
            better[species] = self._approach(t, u, species, jnp.maximum(rise, -jnp.abs(state)))
        return better

    def _drift(self, t: Array, u: States, species: int) -> list[Array]:
        """The velocity along the normal in the cells on each side, if the species has one."""
        velocity = None if self._transport is None else self._transport.velocity_in_cells(t, u, species)
        if velocity is None:
            return []
        normal, lengths = self._interface.surface.normal, self._geometry.stretch(t)
        if lengths is not None:
            stretch = self._stretch(t)
            normal = tuple(part / (length * stretch) for part, length in zip(normal, lengths, strict=True))
        return [_weighted(normal, [self._beside(part, step) for part in velocity]) for step in self._steps]

    def _stretch(self, t: Array) -> Array | float:
        """What growth has made of the area for each unit of volume."""
        lengths = self._geometry.stretch(t)
        if lengths is None:
            return 1.0
        parts = zip(self._interface.surface.normal, lengths, strict=True)
        return jnp.sqrt(sum((part / length) ** 2 for part, length in parts))

    def _beside(self, field: Array, step: int) -> Array:
        axis = self._interface.axis
        return field if axis is None else self._geometry.beside(field, axis, step)


def _above_zero(diffusion: Array) -> Array:
    return jnp.where(diffusion > 0, diffusion, 0) + jnp.finfo(diffusion.dtype).eps ** 2


def _weighted(weights: Sequence[Array | float], fields: Sequence[Array]) -> Array:
    return reduce(jnp.add, (weight * field for weight, field in zip(weights, fields, strict=True)))


def _fixed_point(function: Callable[[list[Array]], list[Array]], zeros: list[Array]) -> list[Array]:
    """Where the linearisation of `function` about zero gives what it takes, by elimination in each cell."""
    values, linear = jax.linearize(function, zeros)
    every = range(len(zeros))
    columns = [linear([own + (each == column) for each, own in enumerate(zeros)]) for column in every]
    rows = [[(row == column) - columns[column][row] for column in every] + [values[row]] for row in every]
    for pivot in every:
        scale = 1 / jnp.maximum(rows[pivot][pivot], _LEAST_PIVOT)
        rows[pivot] = [scale * entry for entry in rows[pivot]]
        for row in every:
            if row != pivot:
                factor = rows[row][pivot]
                rows[row] = [entry - factor * own for entry, own in zip(rows[row], rows[pivot], strict=True)]
    return [row[-1] for row in rows]
