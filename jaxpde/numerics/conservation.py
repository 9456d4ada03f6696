"""Totals that neither the reactions nor the boundaries change.

A steady state is then one of a family, and the Jacobian is singular. A term that pulls each total to its
initial value picks the right member, and is zero there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.stencil import (
    CellMatrices,
    States,
    Stencil,
    jitter,
    largest,
    made_up_states,
    shifted,
    times,
)
from jaxpde.numerics.system import System, inverse_of

_LEVELS_FOR_EACH_SPECIES = 16


class InOneDomain(eqx.Module):
    """Projections on the sums of species that are conserved in each cell, and in each connected region.

    Both carry the rate of the pull. `regions` labels the cells, or is `None` if they are all connected.
    """

    in_cells: CellMatrices
    in_regions: CellMatrices
    initial: States
    volume: Array
    regions: Array | None

    def pull(self, u: States) -> States:
        lack = self.initial - u
        mean = lax.cond(self.in_regions.any(), lambda: self._mean(lack), lambda: 0 * lack)
        return (self.volume > 0) * (times(self.in_cells, lack) + times(self.in_regions, mean))

    def blocks(self) -> CellMatrices:
        """The Jacobian of `pull` for changes that are the same in all cells."""
        return (self.volume > 0)[None] * -(self.in_cells + self.in_regions)

    def _mean(self, u: States) -> States:
        if self.regions is None:
            grid = range(1, u.ndim)
            if self.volume.size > 1:
                u = u * (self.volume / self.volume.mean(grid, keepdims=True))
            return jnp.broadcast_to(u.mean(grid, keepdims=True), u.shape)
        total = partial(jax.ops.segment_sum, segment_ids=self.regions.ravel(), num_segments=self.regions.size)
        volume = jnp.broadcast_to(self.volume, u.shape).reshape(len(u), -1).T
        sizes = total(volume)
        means = total(volume * u.reshape(len(u), -1).T) / jnp.where(sizes > 0, sizes, 1)
        return means[self.regions.ravel()].T.reshape(u.shape)


class AcrossCompartments(eqx.Module):
    """Conserved sums of the amounts of species that each have their own volume.

    Each row of `weights` is one sum, or zero. It has `regions` of its own: a ligand may be conserved in a whole
    tissue, and a kinase in each of its cells.
    """

    weights: Float[Array, "sums species"]
    regions: Int[Array, "sums *grid"]
    initial: States
    volume: Array
    rate: Array

    def pull(self, u: States) -> States:
        lack = jnp.tensordot(self.weights, self.volume * (self.initial - u), 1, precision="highest")
        lacks, capacities = (jax.vmap(_totals)(each, self.regions) for each in (lack, self._capacities()))
        mean = lacks * inverse_of(capacities)
        return self.rate * (self.volume > 0) * jnp.tensordot(self.weights.T, mean, 1, precision="highest")

    def blocks(self) -> CellMatrices:
        """The Jacobian that `pull` would have if each cell were a region."""
        pairs = self.weights.T[:, None] * self.weights.T[None]
        coupling = jnp.tensordot(pairs, inverse_of(self._capacities()), 1)
        return -self.rate * (self.volume > 0)[:, None] * coupling * self.volume[None]

    def _capacities(self) -> Array:
        return jnp.tensordot(self.weights**2, self.volume, 1)


Conservation: TypeAlias = InOneDomain | AcrossCompartments


def find_conservation(cells: Discretisation, system: System, initial: States) -> Conservation:
    """A sum of species is conserved if its rate vanishes at states of every magnitude."""
    if len(system.volume) > 1:
        return _across_compartments(system, initial, cells.volume)
    pde, rate = cells.pde, _rate_of_pull(system, initial)
    in_cells, in_regions = _projections(partial(system.unmixed, 0), initial, pde.immobile())
    is_whole = pde.domain is None and cells.diffusion.size == len(initial) and system.has_fixed_transport
    regions = None if is_whole else _links(system, initial).regions()
    if regions is not None and pde.domain is not None and not system.has_fixed_transport and any(cells.is_open):
        # An island that no boundary reaches keeps all that its reactions keep.
        on_islands = _projections(partial(system.local, 0), initial, pde.immobile())[1]
        in_regions = jnp.where(_is_reached(system, initial, regions)[None, None], in_regions, on_islands)
    return InOneDomain(rate * (in_cells + 0 * in_regions), rate * in_regions, initial, system.volume, regions)


def _projections(
    rate: Callable[[States], States], like: States, immobile: Sequence[bool]
) -> tuple[CellMatrices, CellMatrices]:
    """On the sums of `immobile` species that a `rate` keeps in every cell, and on the others it keeps."""
    species, states, rates_at = len(like), made_up_states(like), jax.vmap(rate)
    # A rate that overflows would poison the derivatives, even if it were then left out.
    is_finite = jnp.isfinite(lax.stop_gradient(rates_at(states))).all(axis=1, keepdims=True)
    rates = jnp.moveaxis(rates_at(jnp.where(is_finite, states, 1)), 1, 0).reshape(species, -1)
    mixtures = _mixtures(rates, jnp.abs(rates))

    def conserved(chosen: np.ndarray) -> Array:
        return _conserved(mixtures, chosen).reshape(species, species, *[1] * (like.ndim - 1))

    in_cells = conserved(np.array(immobile)) if any(immobile) else jnp.zeros((), like.dtype)
    in_regions = conserved(np.ones(species, bool)) - in_cells
    return in_cells, in_regions * (jnp.trace(in_regions).sum() > 0.5)


def _is_reached(system: System, like: States, regions: Array) -> Array:
    """For each cell, whether anything can cross a boundary of its region."""
    crossing = _at_all_levels(lambda u: jnp.abs(system.unmixed(0, u) - system.local(0, u)) > 0, system, like)
    return _totals(crossing.any(axis=(0, 1)).astype(like.dtype), regions) > 0


def _totals(field: Array, regions: Array) -> Array:
    """In each cell, the total over its region."""
    return jax.ops.segment_sum(field.ravel(), regions.ravel(), regions.size)[regions]


def _mixtures(rates: Array, magnitudes: Array) -> Array:
    """A few random sums of the columns of `rates`, each of which is measured by its largest magnitude."""
    most = lax.stop_gradient(magnitudes.max(axis=0, keepdims=True))
    rates = jnp.where(most < jnp.inf, rates, 0) / jnp.where((most > 0) & (most < jnp.inf), most, 1)
    return rates @ jitter(jnp.zeros((rates.shape[1], 2 * len(rates)), rates.dtype))


def _conserved(mixtures: Array, chosen: np.ndarray | Array) -> Array:
    """The projection on the sums of the `chosen` species that vanish in all the mixtures."""
    own = chosen[:, None] * mixtures
    inverse = jnp.linalg.pinv(own, rtol=1e4 * jnp.finfo(own.dtype).eps)
    projection = jnp.diag(chosen) - own @ inverse
    return projection * (jnp.trace(projection) > 0.5)


def _rate_of_pull(system: System, initial: States) -> Array:
    """At this rate the pull makes the system neither stiffer nor more singular."""
    stencil = system.stencil
    if not system.has_fixed_transport:
        stencil = system.stencil_at(0, (system.volume > 0) * (initial + largest(initial)) / 3)
    rate = stencil.slowest_rate()
    return jnp.where(rate > 0, rate, 1)


def _links(system: System, like: States) -> Stencil:
    """Its faces are positive where a species can pass at some state."""
    if system.has_fixed_transport:
        return system.stencil

    def passing(u: States) -> tuple[Array, ...]:
        stencil = system.stencil_at(0, u)
        flows = stencil.flows or stencil.faces
        return tuple(
            (faces > 0) | (jnp.abs(flow) > 0) for faces, flow in zip(stencil.faces, flows, strict=True)
        )

    faces = tuple(each.any(axis=0) for each in _at_all_levels(passing, system, like))
    return Stencil(faces, (), system.stencil.periodic)


def _at_all_levels(function: Callable[[States], Any], system: System, like: States) -> Any:
    """`function` of made-up states of every magnitude, in each of which a species varies threefold."""
    shape = (_LEVELS_FOR_EACH_SPECIES * len(like), len(like), *[1] * (like.ndim - 1))
    pattern = (system.volume > 0) * (1 + jitter(like) / 2)
    return lax.map(lambda levels: function(levels * pattern), 10 ** (6 * jitter(jnp.zeros(shape, like.dtype))))


def _across_compartments(system: System, initial: States, volume: Array) -> AcrossCompartments:
    """Species join in turn, from the least mobile, and each adds one sum at most.

    So a sum takes in no species that would merge its regions needlessly.
    """
    species, grid = len(initial), range(1, initial.ndim)
    links = _links(system, initial)
    is_open = [jnp.broadcast_to(faces > 0, initial.shape) for faces in links.faces]
    is_pool = np.array(system.pools or [False] * species)
    mobility = jnp.where(is_pool, jnp.inf, sum(faces.sum(grid) for faces in is_open))
    order = jnp.argsort(mobility)
    has_joined = jnp.argsort(order)[None] <= jnp.arange(species)[:, None]
    projections = jax.vmap(partial(_conserved, _total_rates(system, initial, volume)))(has_joined)
    added = jnp.diff(projections, axis=0, prepend=jnp.zeros_like(projections[:1]))
    weights = added[jnp.arange(species), order] * (jnp.trace(added, axis1=1, axis2=2) > 0.5)[:, None]
    # Where a species is alone, even a weight from rounding would tie it to its initial state.
    is_part = jnp.abs(weights) > jnp.finfo(weights.dtype).eps ** 0.5 * jnp.abs(weights).max(
        axis=1, keepdims=True
    )

    def regions(is_part: Array) -> Array:
        is_mobile = jnp.expand_dims(is_part & (mobility > 0), grid)
        lives, faces = is_mobile & (system.volume > 0), []
        for axis, periodic in enumerate(links.periodic):
            beyond = shifted(lives, -1, axis + 1, periodic)
            is_interface = (lives & ~beyond).any(axis=0) & (beyond & ~lives).any(axis=0)
            faces.append((is_mobile & is_open[axis]) | is_interface)
        labels = Stencil(tuple(faces), (), links.periodic).regions()
        return jnp.where((is_part & is_pool).any(), 0, labels)

    labels = lax.map(regions, is_part)
    return AcrossCompartments(is_part * weights, labels, initial, volume, _rate_of_pull(system, initial))


def _total_rates(system: System, like: States, volume: Array) -> Array:
    """Mixtures of the rates at which each species's whole amount changes."""
    grid = range(1, like.ndim)

    @jax.checkpoint
    def totals(u: States) -> tuple[Array, Array]:
        is_finite = jnp.isfinite(lax.stop_gradient(system.unmixed(0, u))).all()
        rates = jnp.where(is_finite, volume * system.unmixed(0, jnp.where(is_finite, u, 1)), 0)
        net, gross = rates.sum(grid), jnp.abs(rates).sum(grid)
        return jnp.where(jnp.abs(net) > 100 * jnp.finfo(net.dtype).eps * gross, net, 0), gross

    net, gross = _at_all_levels(totals, system, like)
    return _mixtures(net.T, gross.T)
