"""A reaction–diffusion system on a grid, by cell-centred finite volumes of second order."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import in_series
from jaxpde.numerics.crossing import Crossing
from jaxpde.numerics.equation import PerSpecies, ReactionDiffusion, Solution, is_zero
from jaxpde.numerics.geometry import Geometry, share_of
from jaxpde.numerics.interfaces import find_interfaces
from jaxpde.numerics.jaxprs import hoisted
from jaxpde.numerics.locality import structure_of
from jaxpde.numerics.openings import find_openings, inflow_of, leaks_of, passage
from jaxpde.numerics.overlaps import by_layers
from jaxpde.numerics.pools import level, mixed
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.singularities import finite_at_zero
from jaxpde.numerics.stencil import States, Stencil, neighbours
from jaxpde.numerics.system import System, inverse_of
from jaxpde.numerics.transport import Transport


class Discretisation:
    """The terms of volume·du/dt = volume·local + inflow − leak·u − outflow.

    `diffusion` and `stencil` leave out the diffusions that are functions. If `steady`, functions of time are
    held at t = 0, and flows carry values that suit a steady state.
    """

    def __init__(self, pde: ReactionDiffusion, setting: Setting, *, steady: bool = False):
        self.pde, self.setting, self.grid, self.dtype = pde, setting, setting.cells, setting.dtype
        self.geometry = geometry = Geometry(pde, setting, is_steady=steady)
        self.shape, self.spacing, self.volume = geometry.shape, geometry.spacing, geometry.volume
        self.conditions, self.pools = geometry.conditions, geometry.compartments.pools
        given = {"decay": pde.decay, "source": pde.source, "diffusion": pde.fixed_diffusion}
        self._given = {
            name: pde.stacked(f"the {name}", own, self.grid, self.dtype) for name, own in given.items()
        }
        self.decay, self.source, diffusion = map(geometry.inside, self._given.values())
        self.diffusion = _unless_negative(diffusion)
        self._openings = list(find_openings(geometry))
        self._passages = [
            passage(
                geometry,
                opening,
                self.diffusion[opening.species],
                is_mobile=self.diffusion[opening.species] > 0,
            )
            for opening in self._openings
        ]
        # A uniform diffusion stays a factor of its own, so that its derivatives need no arrays of faces.
        self._is_uniform = self._given["diffusion"].size == self.shape[0]
        self._diffusivity = _unless_negative(self._given["diffusion"]) if self._is_uniform else self.diffusion
        faces = tuple(map(self._faces, range(self.grid.ndim)))
        self.stencil = Stencil(faces, leaks_of(geometry, self._passages), geometry.periodic)

    @property
    def is_open(self) -> list[bool]:
        """For each species, whether any of its boundaries is."""
        return [any(own.species == species for own in self._openings) for species in range(self.shape[0])]

    def states(self, role: str, given: PerSpecies) -> States:
        stacked = self.pde.stacked(role, given, self.grid, self.dtype)
        return mixed(jnp.broadcast_to(self.geometry.inside(stacked), self.shape), self.volume, self.pools)

    def solution(self, states: Array) -> Solution:
        """`states` as the user sees them. Other axes may lie between that of the species and the grid's."""
        if not any(self.pools):
            return self.pde.named(states)
        each = zip(states, self.volume, self.pools, strict=True)
        return self.pde.named([level(size * own, size) if is_pool else own for own, size, is_pool in each])

    def local(self, t: Array, u: States, crossings: Sequence[Crossing] = ()) -> States:
        """The rates of change that do not come from transport within a species's domain."""
        geometry, u = self.geometry, mixed(u, self.volume, self.pools)
        rates = jnp.zeros_like(u)
        if self.pde.reaction is not None:
            rates = self._reactions(t, geometry.inside(u))
        if not is_zero(self.pde.source):
            rates += self._given["source"] if self._given["source"].size == len(u) else self.source
        if not is_zero(self.pde.decay):
            rates -= u * (self._given["decay"] if self._given["decay"].size == len(u) else self.decay)
        if self.pde.growth is not None:
            rates -= u * geometry.dilution(t)
        rates = mixed(jnp.broadcast_to(geometry.inside(rates), u.shape), self.volume, self.pools)
        if not crossings:
            return rates
        return rates + self._exchanged(t, u, crossings)

    def has_local_reaction(self) -> bool:
        """Whether the user's reaction acts within each cell, whatever pools and exchanges do."""
        if self.pde.reaction is None:
            return True
        t, like = jnp.zeros((), self.dtype), jnp.zeros(self.shape, self.dtype)
        return structure_of(partial(self._reaction, t), like).is_local

    def inflow(self, t: Array) -> Array:
        """What enters through the boundaries, apart from the leak, if the transport is fixed."""
        return inflow_of(self.geometry, self._passages, t)

    def system(self) -> System:
        """The equations as a pytree, with every array that the user's functions close over as a leaf."""
        leak, inverse_volume = self.stencil.leak(), inverse_of(self.volume)
        stencil = Stencil(self.geometry.areas, (), self.stencil.periodic) if self._is_uniform else self.stencil
        sides = [side * inverse_volume for axis in range(self.grid.ndim) for side in stencil.sides(axis)]
        transport = None
        if not self.pde.has_fixed_transport:
            transport = Transport(self.geometry, self.diffusion, self.stencil.faces, self._openings)
        crossings = [Crossing(self.geometry, own, transport) for own in find_interfaces(self.geometry)]

        def mixing(u: States) -> States:
            if transport is not None and not transport.leaves_a_fixed_part:
                return jnp.zeros_like(u)
            beside = neighbours(u, stencil.periodic)
            total = reduce(jnp.add, (side * (other - u) for side, other in zip(sides, beside, strict=True)))
            return self._diffusivity * total if self._is_uniform else total

        def terms(t: Array, u: States) -> tuple[Any, ...]:
            t = jnp.zeros((), self.dtype) if self.geometry.is_steady else t
            unmixed = local = self.local(t, u, crossings)
            frozen = None
            if transport is None:
                if self._openings:
                    unmixed = local + (self.inflow(t) - leak * u) * inverse_volume
                unsymmetric = unmixed
            else:
                outflow, inflow, frozen = transport.at(t, u)
                if self._openings:
                    unmixed = local + (inflow - frozen.stencil.leak() * u) * inverse_volume
                unsymmetric = unmixed - outflow * inverse_volume
            symmetric = self.volume * mixing(u * inverse_volume)
            return unsymmetric + mixing(u), unmixed, local, symmetric, unsymmetric, frozen

        arguments = np.zeros((), self.dtype), jax.ShapeDtypeStruct(self.shape, self.dtype)
        traced, shapes = jax.make_jaxpr(terms, return_shape=True)(*arguments)
        traced = hoisted(traced)
        jaxpr = traced.jaxpr.replace(
            constvars=[],
            invars=[*traced.jaxpr.constvars, *traced.jaxpr.invars],
            debug_info=traced.jaxpr.debug_info.with_unknown_names(),
        )
        return System(
            [jnp.asarray(array) for array in traced.consts],
            *lax.stop_gradient((self.stencil, self.volume)),
            jaxpr,
            self.grid.aspect,
            varying=None if transport is None else jax.tree.structure(shapes[-1]),
            hides_stiffness=transport is not None and transport.hides_stiffness,
            has_local_transport=transport is None or transport.is_local,
            pools=self.pools,
        )

    def _exchanged(self, t: Array, u: States, crossings: Sequence[Crossing]) -> States:
        gains = [jnp.zeros_like(own) for own in u]
        for crossing in crossings:
            for species, gain in crossing.gains(t, u):
                gains[species] += gain
        for species, is_pool in enumerate(self.pools):
            volume = share_of(self.volume, species)
            if is_pool:
                gains[species] = jnp.where(volume == 0, 0, level(gains[species], volume))
            else:
                gains[species] *= inverse_of(volume)
        rates = jnp.stack(gains)
        return rates if self.pde.growth is None else rates / self.geometry.relative_sizes(t)

    def _reactions(self, t: Array, u: States) -> Array:
        """Each species's rate, for the whole of its volume in each cell."""
        geometry, reaction = self.geometry, partial(finite_at_zero(self._reaction, t, u), t)
        if len(geometry.cover) == 1 and not any(self.pools):
            return reaction(u)
        cover, masks = geometry.layers()
        rates = by_layers(reaction, u, cover, masks) if len(masks) > 1 else reaction(u)
        if not any(self.pools):
            return rates
        # What a pool gains in the space where it reacts is diluted in all its volume.
        dilution = geometry.space * inverse_of(self.volume) / geometry.relative_sizes(t)
        return rates * jnp.where(geometry.along(0, np.array(self.pools)), dilution, 1)

    def _reaction(self, t: Array, u: States) -> Array:
        geometry = self.geometry
        rates = self._reaction_at(geometry.positions(t), t, u)
        for species in geometry.chains:
            is_own = geometry.along(0, np.arange(len(u)) == species)
            rates = jnp.where(is_own, self._reaction_at(geometry.places(species, t), t, u), rates)
        return rates

    def _reaction_at(self, x: tuple[Array, ...], t: Array, u: States) -> Array:
        pde = self.pde
        assert pde.reaction is not None
        reaction = pde.reaction(pde.named(u), x, t)
        if pde.species is not None and not isinstance(reaction, dict):
            raise InputError(f"the reaction must return a dict of rates for {', '.join(pde.species)}.")
        return pde.stacked("the reaction", reaction, self.grid, self.dtype)

    def _faces(self, axis: int) -> Array:
        areas = self.geometry.areas[axis]
        if self._is_uniform:
            return areas * self._diffusivity
        return areas * 2 * in_series(self.diffusion, self.geometry.beside(self.diffusion, axis, 1))


def _unless_negative(diffusion: Array) -> Array:
    return jnp.where(diffusion >= 0, diffusion, jnp.nan)
