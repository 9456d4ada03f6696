"""Totals that neither the reactions nor the boundaries change.

A steady state is then one of a family, and the Jacobian is singular. A term that pulls each total to its
initial value picks the right member, and is zero there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxpde.numerics.compartments import CONTACT
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.stencil import (
    CellMatrices,
    States,
    Stencil,
    identity,
    jitter,
    largest,
    made_up_states,
    times,
)
from jaxpde.numerics.system import System, inverse_of

_LEVELS, _LEVELS_FOR_EACH_SPECIES = 32, 16
_ROUNDING_OF_SUMS = 2e-12  # over a whole grid, in double precision


class OnWholeGrid(eqx.Module):
    """Projections on the sums of species that are conserved in each cell, and in the whole grid.

    Both carry the rate of the pull.
    """

    in_cells: CellMatrices
    in_all: CellMatrices
    initial: States
    volume: Array

    def pull(self, u: States) -> States:
        lack = self.initial - u
        mean = lax.cond(self.in_all.any(), lambda: self._mean(lack), lambda: 0 * lack)
        return (self.volume > 0) * (times(self.in_cells, lack) + times(self.in_all, mean))

    def blocks(self) -> CellMatrices:
        """The Jacobian of `pull` for changes that are the same in all cells."""
        return (self.volume > 0)[None] * -(self.in_cells + self.in_all)

    def _mean(self, u: States) -> States:
        grid = range(1, u.ndim)
        if self.volume.size > 1:
            u = u * (self.volume / self.volume.mean(grid, keepdims=True))
        return jnp.broadcast_to(u.mean(grid, keepdims=True), u.shape)


class InRegions(eqx.Module):
    """Sums of the species' amounts that are conserved in parts of the grid.

    Each sum has `regions` of its own: a ligand may be conserved in a whole tissue, and a kinase in each of its
    cells. Its `weights` are the same throughout a region, and zero in one that does not conserve it.
    `pulls` is the rate of the pull over the region's capacity for the sum.
    """

    weights: Float[Array, "sums species *grid"]
    regions: Int[Array, "sums *grid"]
    pulls: Float[Array, "sums *grid"]
    initial: States
    volume: Array
    rate: Array

    def pull(self, u: States) -> States:
        def pulled() -> States:
            lacks = (self.weights * (self.volume * (self.initial - u))[None]).sum(axis=1)
            means = self.pulls * jax.vmap(_totals)(lacks, self.regions)
            return (self.volume > 0) * (self.weights * means[:, None]).sum(axis=0)

        return lax.cond(self.weights.any(), pulled, lambda: 0 * u)

    def blocks(self) -> CellMatrices:
        """The Jacobian that `pull` would have if each cell were a region."""
        shares = self.weights * inverse_of(_capacities(self.weights, self.volume))[:, None]
        coupling = (shares[:, :, None] * self.weights[:, None]).sum(axis=0)
        return -self.rate * (self.volume > 0)[:, None] * coupling * self.volume[None]


Conservation: TypeAlias = OnWholeGrid | InRegions


def find_conservation(cells: Discretisation, system: System, initial: States) -> Conservation:
    """A sum of species is conserved if its rate vanishes at states of every magnitude."""
    pde, rate = cells.pde, _rate_of_pull(system, initial)
    is_uniform = cells.diffusion.size == cells.decay.size == len(initial)
    if pde.domain is None and is_uniform and system.has_fixed_transport:
        in_cells, in_all = _projections(partial(system.unmixed, 0), initial, pde.immobile())
        return OnWholeGrid(rate * (in_cells + 0 * in_all), rate * in_all, initial, system.volume)
    weights, regions = _sums_in_regions(cells, system, initial)
    capacities = jax.vmap(_totals)(_capacities(weights, cells.volume), regions)
    return InRegions(weights, regions, rate * inverse_of(capacities), initial, cells.volume, rate)


def may_miss_a_total(cells: Discretisation, system: System, like: States) -> Array | None:
    """Whether a species has several islands that others or a reaction may join, or `None` if none can.

    A total may then take in only some of those islands, and `find_conservation` does not seek such.
    """
    has_fields = any(map(jnp.ndim, cells.pde.each("the diffusion", cells.pde.fixed_diffusion)))
    may_differ = len(like) > 1 and (len(system.volume) > 1 or has_fields)
    if not may_differ and (cells.pde.domain is None or cells.has_local_reaction()):
        return None

    def is_split(is_open: tuple[Array, ...]) -> Array:
        own = Stencil(tuple(faces[None] for faces in is_open), (), system.stencil.periodic)
        labels, is_linked = own.regions(), jnp.stack(is_open).any(axis=0)
        return (is_linked & (labels != (is_linked * labels).max())).any()

    return lax.map(is_split, _open_faces(system, like)).any()


def _projections(
    rate: Callable[[States], States], like: States, immobile: Sequence[bool]
) -> tuple[CellMatrices, CellMatrices]:
    """On the sums of `immobile` species that a `rate` keeps in every cell, and on the others it keeps."""
    species, states, rates_at = len(like), made_up_states(like), jax.vmap(rate)
    # A rate that overflows would poison the derivatives, even if it were then left out.
    is_finite = jnp.isfinite(lax.stop_gradient(rates_at(states))).all(axis=1, keepdims=True)
    rates = jnp.moveaxis(rates_at(jnp.where(is_finite, states, 1)), 1, 0).reshape(species, -1)
    mixtures = _mixtures(rates)

    def conserved(chosen: np.ndarray) -> Array:
        return _conserved(mixtures, chosen).reshape(species, species, *[1] * (like.ndim - 1))

    in_cells = conserved(np.array(immobile)) if any(immobile) else jnp.zeros((), like.dtype)
    in_all = conserved(np.ones(species, bool)) - in_cells
    return in_cells, in_all * (jnp.trace(in_all).sum() > 0.5)


def _totals(field: Array, regions: Array) -> Array:
    """In each cell, the total over its region. Leading axes of the `field` are kept."""
    by_cell, labels = field.reshape(-1, regions.size).T.astype(float), regions.ravel()
    return jax.ops.segment_sum(by_cell, labels, labels.size)[labels].T.reshape(field.shape).astype(field.dtype)


def _capacities(weights: Array, volume: Array) -> Array:
    return (weights**2 * volume[None]).sum(axis=1)


def _mixtures(rates: Array) -> Array:
    """A few random sums of the columns of `rates`, each of which is measured by its largest magnitude."""
    most = lax.stop_gradient(jnp.abs(rates).max(axis=0, keepdims=True))
    rates = jnp.where(most < jnp.inf, rates, 0) / jnp.where((most > 0) & (most < jnp.inf), most, 1)
    return rates @ jitter(jnp.zeros((rates.shape[1], 2 * len(rates)), rates.dtype))


def _conserved(mixtures: Array, chosen: np.ndarray) -> Array:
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


def _open_faces(system: System, like: States) -> tuple[Array, ...]:
    """For each axis, whether each species can pass each cell's far face at some state."""
    if system.has_fixed_transport:
        return tuple(jnp.broadcast_to(faces > 0, like.shape) for faces in system.stencil.faces)

    def passing(levels: Array) -> tuple[Array, ...]:
        stencil = system.stencil_at(0, _state_at(levels, system, like))
        flows = stencil.flows or stencil.faces
        return tuple(
            (faces > 0) | (jnp.abs(flow) > 0) for faces, flow in zip(stencil.faces, flows, strict=True)
        )

    return tuple(each.any(axis=0) for each in lax.map(passing, _levels(like)))


def _levels(like: States) -> Array:
    """Along a new first axis, levels of every magnitude for each species."""
    shape = (_LEVELS + _LEVELS_FOR_EACH_SPECIES * len(like), len(like), *[1] * (like.ndim - 1))
    return 10 ** (6 * jitter(jnp.zeros(shape, like.dtype)))


def _state_at(levels: Array, system: System, like: States) -> States:
    """A made-up state in which each species varies threefold about its level."""
    return levels * (system.volume > 0) * (1 + jitter(like) / 2)


def _sums_in_regions(cells: Discretisation, system: System, like: States) -> tuple[Array, Array]:
    """The weights and the regions of one sum for each species, which takes in only less mobile ones.

    It is first sought in the regions that all of those connect. Then it is sought in the smaller regions that
    only its own members connect, so that a species with no part in it does not merge two cells of a tissue.
    """
    species, grid, periodic = len(like), tuple(range(1, like.ndim)), system.stencil.periodic
    is_open, geometry = _open_faces(system, like), cells.geometry
    is_pool = np.expand_dims(system.pools or [False] * species, grid)
    mobility = jnp.where(is_pool.ravel(), jnp.inf, sum(faces.sum(grid) for faces in is_open))
    order = jnp.argsort(mobility)
    ranks = jnp.expand_dims(jnp.argsort(order), grid)
    mixtures, magnitudes = _mixtures_in_cells(system, like, cells.volume)
    contacts = [
        (np.array(list(link.ends)), [geometry.contact(link, axis) > 0 for axis in range(len(periodic))])
        for link in geometry.compartments.links
        if link.at == CONTACT
    ]

    def regions_of(is_member: Array) -> Array:
        faces = [(is_member & own).any(axis=0) for own in is_open]
        for ends, touches in contacts:
            faces = [
                own | (touch & is_member[ends].all(axis=0)) for own, touch in zip(faces, touches, strict=True)
            ]
        labels = Stencil(tuple(own[None] for own in faces), (), periodic).regions()
        return jnp.where((is_member & is_pool).any(), 0, labels)

    def stays_within(regions: Array) -> Array:
        leaves = jnp.broadcast_to(is_pool & (regions != regions.max()).any(), like.shape)
        for axis, faces in enumerate(is_open):
            crosses = faces & (regions != jnp.roll(regions, -1, axis))[None]
            leaves |= crosses | jnp.roll(crosses, 1, axis + 1)
        return _totals(leaves.astype(float), regions) == 0

    def sum_of(rank: Array) -> tuple[Array, Array]:
        @jax.checkpoint
        def seek(_: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
            regions = regions_of((found[0] != 0) | (ranks == rank))
            may_join = (ranks < rank) & stays_within(regions)
            net, gross = _totals(mixtures, regions), _totals(magnitudes, regions)
            return _vanishing_sum(net, gross, may_join, order, order[rank], like.dtype), regions

        everyone = jnp.broadcast_to(ranks <= rank, like.shape).astype(like.dtype)
        return lax.fori_loop(0, min(species, 2), seek, (everyone, jnp.zeros(like.shape[1:], jnp.int32)))

    return lax.map(sum_of, jnp.arange(species))


def _mixtures_in_cells(system: System, like: States, volume: Array) -> tuple[Array, Array]:
    """Random sums, over made-up states, of what each cell gains of each species, and the terms' sizes."""
    levels = _levels(like)
    shares = jitter(jnp.zeros((len(levels), len(like) + 2, *[1] * (like.ndim - 1))), skip=levels.size)

    @jax.checkpoint
    def add(sums: tuple[Array, Array], own: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        u = _state_at(own[0], system, like)
        is_finite = jnp.isfinite(lax.stop_gradient(volume * system.unmixed(0, u))).all()
        gains = jnp.where(is_finite, volume * system.unmixed(0, jnp.where(is_finite, u, 1)), 0).astype(float)
        gains *= inverse_of(lax.stop_gradient(jnp.abs(gains).max()))
        return (sums[0] + gains[:, None] * own[1][None], sums[1] + lax.stop_gradient(gains) ** 2), None

    nothing = jnp.zeros((len(like), shares.shape[1], *like.shape[1:])), jnp.zeros(like.shape)
    mixtures, squares = lax.scan(add, nothing, (levels, shares))[0]
    return mixtures, jnp.sqrt(lax.stop_gradient(squares))


def _vanishing_sum(
    mixtures: Float[Array, "species mixtures *grid"],
    magnitudes: States,
    may_join: Bool[Array, "species *grid"],
    order: Array,
    last: Array,
    dtype: np.dtype,
) -> States:
    """In each cell, weights with which others cancel the mixtures of the species `last`, or else zeros.

    This is Gram and Schmidt's method, with the species in this `order`.
    """
    rounding = max(100 * float(jnp.finfo(dtype).eps), _ROUNDING_OF_SUMS)

    def exceeds_rounding(left: Array, weights: Array) -> Array:
        return jnp.abs(left).max(axis=0) > rounding * (jnp.abs(weights) * magnitudes).sum(axis=0)

    def eliminate(rows: tuple[Array, Array], species: Array) -> tuple[tuple[Array, Array], None]:
        left, weights = (each[species] for each in rows)
        is_used = may_join[species] & exceeds_rounding(left, weights)
        unit = is_used[None] * left / jnp.where(is_used, (left**2).sum(axis=0), 1)[None]
        overlaps = (rows[0] * unit[None]).sum(axis=1, keepdims=True)
        return (rows[0] - overlaps * left[None], rows[1] - overlaps * weights[None]), None

    each_alone = jnp.broadcast_to(identity(magnitudes[None]), (len(order), *magnitudes.shape))
    left, weights = (each[last] for each in lax.scan(eliminate, (mixtures, each_alone), order)[0])
    # Where a species is alone, even a weight from rounding would tie it to its initial state.
    is_part = jnp.abs(weights) * magnitudes > rounding * (jnp.abs(weights) * magnitudes).sum(axis=0)[None]
    is_part |= each_alone[last] > 0
    return jnp.where(is_part & ~exceeds_rounding(left, weights)[None], weights, 0).astype(dtype)
