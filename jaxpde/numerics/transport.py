"""Transport that changes with the state or the time: nonlinear diffusion, flows, taxis, and a growing domain.

Each is a flux through the faces, so what one cell loses its neighbour gains.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import Outflow, in_series
from jaxpde.numerics.coefficients import Coefficient, face_states, mean_of
from jaxpde.numerics.equation import is_zero
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.inputs_in_time import has_overshot
from jaxpde.numerics.openings import (
    Opening,
    Passage,
    diffusion_beside,
    inflow_of,
    leaks_of,
    passage,
    rise_to_outlet,
)
from jaxpde.numerics.stencil import States, Stencil
from jaxpde.numerics.stored import far_and_near
from jaxpde.numerics.system import FrozenTransport
from jaxpde.numerics.upwind import carried

# A solver's error can take a state just past the zero of its diffusion: by up to this share of the largest.
_OVERSHOOT = 0.01
_OVERFILL = 1e-3  # the share by which a flow that crowding stops may pass that limit


class Faces(NamedTuple):
    """One species at each cell's far face along one axis. A part that it does not have is `None`.

    `conductance` is of its varying diffusion, and `flow` is the `velocity` in the same units. Where
    `is_ill_posed`, the diffusion is truly negative.
    """

    conductance: Array | None
    is_ill_posed: Array | None
    velocity: Array | None
    flow: Array | None


class Transport:
    """The varying terms of an equation.

    `diffusion` and `fixed` are the values and the conductances of the diffusions that are no functions.
    """

    def __init__(self, geometry: Geometry, diffusion: Array, fixed: tuple[Array, ...], openings: list[Opening]):
        pde = geometry.pde
        self.geometry, self._fixed_diffusion, self._fixed, self._openings = geometry, diffusion, fixed, openings
        self.diffusions = [
            self._coefficient(partial(self._read, "the diffusion", species, given)) if callable(given) else None
            for species, given in enumerate(pde.each("the diffusion", pde.diffusion))
        ]
        self.velocities = [
            None if given is None else self._coefficient(partial(self._read_velocity, species, given))
            for species, given in enumerate(pde.each("the velocity", pde.velocity, None))
        ]
        self.sensitivities = [
            {
                signal: self._coefficient(partial(self._read, "the taxis", species, chi))
                for signal, chi in own.items()
            }
            for species, own in enumerate(pde.sensitivities())
        ]

    @property
    def hides_stiffness(self) -> bool:
        """Whether it may be stiffer than its conductances and flows tell, as cross-diffusion is."""
        signals = {signal for own in self.sensitivities for signal in own}
        of_flows = [*self.velocities, *(chi for own in self.sensitivities for chi in own.values())]
        return (
            any(self.sensitivities[signal] for signal in signals)
            or any(each is not None and each.reads_state for each in of_flows)
            or any(each is not None and not each.is_local for each in self.diffusions)
        )

    @property
    def is_local(self) -> bool:
        """Whether the user's functions act within each cell."""
        chis = [chi for own in self.sensitivities for chi in own.values()]
        return all(each.is_local for each in (*self.diffusions, *self.velocities, *chis) if each is not None)

    @property
    def leaves_a_fixed_part(self) -> bool:
        """Whether any diffusion between cells is not among these terms."""
        pde = self.geometry.pde
        return pde.growth is None and not all(map(is_zero, pde.each("the diffusion", pde.fixed_diffusion)))

    def at(self, t: Array, u: States) -> tuple[States, Array, FrozenTransport]:
        """What each cell loses to others by these terms, its inflow from outside, and all the transport."""
        geometry = self.geometry
        faces = [[self._faces(t, u, species, axis) for axis in range(u.ndim - 1)] for species in range(len(u))]
        passages = [self._passage(t, u, own, faces[own.species][own.axis].velocity) for own in self._openings]
        frozen = self._frozen(u, faces, passages)
        return self._outflow(u, faces), inflow_of(geometry, passages, t), frozen

    def velocity_in_cells(self, t: Array, u: States, species: int) -> list[Array] | None:
        """For each axis, the mean of a species's velocity at each cell's open faces. It includes the taxis."""
        geometry, means = self.geometry, []
        for axis in range(u.ndim - 1):
            if (velocity := self._faces(t, u, species, axis).velocity) is None:
                return None
            is_open = share_of(geometry.areas[axis], species) > 0
            total = velocity + geometry.beside(velocity, axis, -1)
            means.append(jnp.where(is_open & geometry.beside(is_open, axis, -1), total / 2, total))
        return means

    def _passage(self, t: Array, u: States, opening: Opening, velocity: Array | None) -> Passage:
        geometry, function = self.geometry, self.diffusions[opening.species]
        if function is None:
            diffusion = self._fixed_diffusion[opening.species]
        else:
            diffusion = diffusion_beside(geometry, opening, function, t, u)
        is_mobile = function is not None or velocity is not None or diffusion > 0
        lengths = geometry.stretch(t)
        found = passage(geometry, opening, diffusion, is_mobile=is_mobile, velocity=velocity, lengths=lengths)
        if isinstance(opening.condition, Outflow) and found.loss is not None:
            return found._replace(loss=found.loss * rise_to_outlet(geometry, opening, u[opening.species]))
        return found

    def _frozen(self, u: States, faces: list[list[Faces]], passages: list[Passage]) -> FrozenTransport:
        def stacked(fields: list[Any]) -> States:
            return jnp.stack([jnp.broadcast_to(jnp.asarray(own, u.dtype), u.shape[1:]) for own in fields])

        def conductance(species: int, axis: int) -> Array:
            own = faces[species][axis]
            if own.conductance is None:
                return share_of(self._fixed[axis], species)
            return (
                own.conductance
                if own.is_ill_posed is None
                else jnp.where(own.is_ill_posed, jnp.nan, own.conductance)
            )

        axes, species = range(u.ndim - 1), range(len(u))
        conductances = tuple(stacked([conductance(each, axis) for each in species]) for axis in axes)
        stencil = Stencil(conductances, leaks_of(self.geometry, passages), self.geometry.periodic)
        if all(own[0].flow is None for own in faces):
            return FrozenTransport(stencil, None)
        flows = [[0 if own[axis].flow is None else own[axis].flow for own in faces] for axis in axes]
        return FrozenTransport(stencil, tuple(map(stacked, flows)))

    def _outflow(self, u: States, faces: list[list[Faces]]) -> States:
        """What each cell loses to its neighbours."""
        geometry, losses = self.geometry, []
        for species, own in enumerate(u):
            parts = []
            for axis, (conductance, _, _, flow) in enumerate(faces[species]):
                fluxes = []
                if conductance is not None:
                    fluxes.append(conductance * (own - geometry.beside(own, axis, 1)))
                if flow is not None:
                    fluxes.append(flow * carried(geometry, own, flow > 0, species, axis))
                if fluxes:
                    parts.append(jnp.subtract(*far_and_near(reduce(jnp.add, fluxes), axis)))
            losses.append(reduce(jnp.add, parts) if parts else jnp.zeros_like(own))
        return jnp.stack(losses)

    def _faces(self, t: Array, u: States, species: int, axis: int) -> Faces:
        geometry = self.geometry
        area, lengths = share_of(geometry.areas[axis], species), geometry.stretch(t)
        conductance = is_ill_posed = flow = None
        if (function := self.diffusions[species]) is not None:
            diffusion, is_ill_posed = self._diffusion(function, t, u, axis, area > 0)
            conductance = area * diffusion
        elif lengths is not None:
            conductance = share_of(self._fixed[axis], species)
        if lengths is not None and conductance is not None:
            conductance = conductance * lengths[axis] ** -2
        distance = geometry.distance(species, axis)
        size = distance if lengths is None else distance * lengths[axis]
        velocity = self._velocity(t, u, species, axis, size)
        if velocity is not None:
            velocity = jnp.where(area > 0, velocity, 0)
            flow = velocity * (area * (distance**2 / size))
        return Faces(conductance, is_ill_posed, velocity, flow)

    def _diffusion(
        self, function: Coefficient, t: Array, u: States, axis: int, is_open: Array
    ) -> tuple[Array, Array]:
        """The diffusion at the faces, and where it is negative by more than a solver's error."""
        own, other = function.at_faces(t, u, axis)
        least = lax.stop_gradient(jnp.where(is_open, jnp.minimum(own, other)[0], 0))
        is_ill_posed = least < -_OVERSHOOT * jnp.abs(least).max()
        if function.reads_state:
            is_ill_posed &= (face_states(self.geometry, u, axis) >= 0).all(axis=0)
        sides = [jnp.where(is_open & ~has_overshot(side[0]), side[0], 0) for side in (own, other)]
        if other is own:
            return sides[0], is_ill_posed
        return 2 * in_series(*sides) if function.is_local else (sides[0] + sides[1]) / 2, is_ill_posed

    def _velocity(self, t: Array, u: States, species: int, axis: int, size: Array) -> Array | None:
        geometry, parts = self.geometry, []
        if (given := self.velocities[species]) is not None:
            parts.append(
                self._driving(given, t, u, species, axis, partial(geometry.through_faces, species, axis))
            )
        for signal, chi in self.sensitivities[species].items():
            rise = geometry.beside(u[signal], axis, 1) - u[signal]
            rise = jnp.where(share_of(geometry.areas[axis], signal) > 0, rise, 0)
            parts.append(self._driving(chi, t, u, species, axis, partial(_times, (1 / size) * rise)))
        return reduce(jnp.add, parts) if parts else None

    def _driving(
        self,
        function: Coefficient,
        t: Array,
        u: States,
        species: int,
        axis: int,
        speed: Callable[[Array], Array],
    ) -> Array:
        """The `speed` that a function's value gives a species at the faces along an axis."""
        geometry = self.geometry
        if not (function.reads[species] and function.is_local):
            return speed(mean_of(*function.at_faces(t, u, axis)))
        # Where crowding slows a flow, the mean state would let it overfill a cell. So the species is read on
        # both sides, and the speed is chosen as Godunov's flux is: a full cell takes nothing in.
        u = function.in_range(t, u)
        is_open, means = share_of(geometry.areas[axis], species) > 0, list(face_states(geometry, u, axis))

        def on_side(is_near: Array) -> tuple[Array, Array]:
            own = carried(geometry, u[species], is_near, species, axis, small=_OVERFILL)
            own = jnp.where(is_open, own, u[species])
            states = function.in_range(t, jnp.stack([*means[:species], own, *means[species + 1 :]]))
            return own, speed(mean_of(*function.at_states(t, states, axis)))

        (near, far), (first, second) = jax.vmap(on_side)(jnp.array([True, False]))
        sign = lax.stop_gradient(jnp.sign(far - near) * jnp.sign(second - first))
        return (first + second - sign * (second - first)) / 2

    def _coefficient(self, function: Callable[[Array, States], Array]) -> Coefficient:
        return Coefficient(function, self.geometry)

    def _value(self, species: int, given: Any, t: Array, u: States) -> Any:
        if not callable(given):
            return given
        return given(self.geometry.pde.named(u), self.geometry.places(species, t), t)

    def _read(self, role: str, species: int, given: Any, t: Array, u: States) -> Array:
        value = self._value(species, given, t, u)
        if isinstance(value, Mapping | tuple | list):
            raise InputError(
                f"{role} must give one number or field. For several species, give a dict with a function "
                "for each."
            )
        return self.geometry.field(role, value)[None]

    def _read_velocity(self, species: int, given: Any, t: Array, u: States) -> Array:
        grid, value = self.geometry.grid, self._value(species, given, t, u)
        if isinstance(value, Mapping):
            value = self.geometry.pde.each("the velocity", value, (0.0,) * grid.ndim)[species]
        if isinstance(value, tuple | list):
            components = list(value)
        elif jnp.ndim(value) == grid.ndim + 1 or (grid.ndim > 1 and jnp.ndim(value) == 1):
            components = list(jnp.asarray(value))
        else:
            components = [value]
        if len(components) != grid.ndim:
            raise InputError(
                f"the velocity needs a number or a field for each of the grid's {grid.ndim} axes, in their "
                f"order, such as (vy, vx) on a plane; got {len(components)}."
            )
        fields = [self._read("the velocity", species, component, t, u)[0] for component in components]
        return jnp.stack(jnp.broadcast_arrays(*fields))


def _times(slope: Array, chi: Array) -> Array:
    return chi[0] * slope
