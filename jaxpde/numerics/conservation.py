"""Totals that neither the reactions nor the boundaries change.

A steady state is then one of a family, and the Jacobian is singular. A term that pulls each total to its
initial value picks the right member, and is zero there.
"""

from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.stencil import CellMatrices, States, jitter, times
from jaxpde.numerics.system import System

_FEWEST_PROBES = 256


class Conservation(eqx.Module):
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
            return jnp.broadcast_to(u.mean(axis=range(1, u.ndim), keepdims=True), u.shape)
        total = partial(jax.ops.segment_sum, segment_ids=self.regions.ravel(), num_segments=self.regions.size)
        volume = jnp.broadcast_to(self.volume, u.shape).reshape(len(u), -1).T
        sizes = total(volume)
        means = total(volume * u.reshape(len(u), -1).T) / jnp.where(sizes > 0, sizes, 1)
        return means[self.regions.ravel()].T.reshape(u.shape)


def find_conservation(
    system: System, initial: States, immobile: Sequence[bool], is_whole: bool
) -> Conservation:
    """A sum of species is conserved if its rate vanishes at states of every magnitude."""
    species, stencil = len(initial), system.stencil
    probes = -(-_FEWEST_PROBES // initial[0].size)
    states = 10 ** (6 * jitter(jnp.broadcast_to(initial, (probes, *initial.shape))))
    rates_at = jax.vmap(partial(system.unmixed, 0))
    # A rate that overflows would poison the derivatives, even if it were then left out.
    is_finite = jnp.isfinite(lax.stop_gradient(rates_at(states))).all(axis=1, keepdims=True)
    rates = jnp.moveaxis(rates_at(jnp.where(is_finite, states, 1)), 1, 0).reshape(species, -1)
    largest = lax.stop_gradient(jnp.abs(rates).max(axis=0, keepdims=True))
    rates = jnp.where(largest < jnp.inf, rates, 0) / jnp.where((largest > 0) & (largest < jnp.inf), largest, 1)
    mixtures = rates @ jitter(jnp.zeros((rates.shape[1], 2 * species), rates.dtype))

    def conserved(chosen: np.ndarray) -> Array:
        own = chosen[:, None] * mixtures
        inverse = jnp.linalg.pinv(own, rtol=1e4 * jnp.finfo(own.dtype).eps)
        projection = jnp.diag(chosen) - own @ inverse
        return (projection * (jnp.trace(projection) > 0.5)).reshape(species, species, *[1] * len(stencil.shape))

    in_cells = conserved(np.array(immobile)) if any(immobile) else jnp.zeros((), initial.dtype)
    in_regions = conserved(np.ones(species, bool)) - in_cells
    in_regions *= jnp.trace(in_regions).sum() > 0.5
    # At this rate the pull makes the system neither stiffer nor more singular.
    rate = stencil.slowest_rate()
    rate = jnp.where(rate > 0, rate, 1)
    regions = None if is_whole else stencil.regions()
    return Conservation(rate * (in_cells + 0 * in_regions), rate * in_regions, initial, system.volume, regions)
