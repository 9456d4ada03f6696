"""Solving with shift − Jacobian, as Newton's method and implicit time steps do."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics import banded, wide_bands
from jaxpde.numerics.krylov import MAX_CYCLES, bicgstab, conjugate_gradients
from jaxpde.numerics.multigrid import build_multigrid, cycle, rough_cycle, scaled_multigrid
from jaxpde.numerics.pools import mixed
from jaxpde.numerics.stencil import CellMatrices, States, Stencil, identity, times
from jaxpde.numerics.system import System

LinearMap = Callable[[States], States]
# Of the map to invert, and of a right-hand side.
_Inverse = Callable[[LinearMap, States], States]

# In place of a zero on the diagonal. An unknown that nothing acts on then stays put, unless it is pushed.
_NEARLY_ZERO = 1e-100
_MAX_CYCLES_WITH_FLOW = 2000  # an eddy with no diffusion takes several hundred


class Linearised(NamedTuple):
    """A system's Jacobian at one state, and the species' sizes. None of it is differentiated.

    - `blocks`: the reactions' Jacobian in each cell.
    - `stencil`: the conductances and flows at that state.
    - `transport`: the Jacobian of all transport, or `None` if the stencil is that.
    - `smearing`: a diffusion and a decay that act on the solution, as the shift does. `stencil` has its faces.

    If it `is_exact`, the blocks and the transport are the whole Jacobian, and a line is solved directly.
    Otherwise they only make the preconditioner, so reactions may couple cells.
    If it `is_definite`, shift − Jacobian should be symmetric and positive definite. That allows a quicker
    method, which gives NaN where it is not definite.
    """

    system: System
    blocks: CellMatrices
    sizes: Array
    stencil: Stencil
    transport: LinearMap | None
    is_exact: bool
    is_definite: bool = False
    smearing: Stencil | None = None

    @classmethod
    def at(
        cls, system: System, t: ArrayLike, u: States, blocks: CellMatrices, sizes: Array, *, is_exact: bool
    ) -> "Linearised":
        transport = None
        if not system.has_fixed_transport:
            transport = jax.linearize(lambda u: system.rate(t, u) - system.local(t, u), u)[1]
        return cls(system, blocks, sizes, system.stencil_at(t, u), transport, is_exact)

    def near_a_stable_state(self) -> "Linearised":
        """There the exact matrix of one species is definite, if it only diffuses."""
        return self._replace(is_definite=self.is_exact and len(self.blocks) == 1 and self.transport is None)

    def smeared(self, smearing: Stencil) -> "Linearised":
        faces = tuple(own + added for own, added in zip(self.stencil.faces, smearing.faces, strict=True))
        return self._replace(stencil=dataclasses.replace(self.stencil, faces=faces), smearing=smearing)

    def without_steering(self, is_wanted: Array) -> "Linearised":
        """If that `is_wanted`, the transport of each species does not respond to the others."""
        transport, unit = self.transport, identity(self.blocks)
        if transport is None or len(unit) == 1:
            return self

        def apart(u: States) -> States:
            return own_rates(jax.vmap(transport)(unit * u[None]))

        return self._replace(transport=partial(lax.cond, is_wanted, apart, transport))

    def apply(self, u: States) -> States:
        """The Jacobian times `u`, as far as the blocks and the transport tell."""
        if self.transport is not None:
            return times(self.blocks, u) + self.transport(u)
        return times(self.blocks, u) - self._loss(self.stencil, u)

    def transport_rates(self) -> Array:
        """The rate at which molecules leave each cell."""
        return (self.stencil.conductance() + self.stencil.leak()) * self.system.inverse_volume

    def solver(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike) -> LinearMap:
        """The inverse of shift − jacobian, differentiable in both modes. It gives NaN if it fails."""
        forwards, backwards = self._inverses(shift, tolerance, (False, True))
        return lambda b: lax.custom_linear_solve(partial(self._times, jacobian, shift), b, forwards, backwards)

    def solve(self, jacobian: LinearMap, shift: ArrayLike, tolerance: ArrayLike, b: States) -> States:
        """As `solver`, where no derivative is taken. It is traced in half the time."""
        (inverse,) = self._inverses(shift, tolerance, (False,))
        return inverse(partial(self._times, jacobian, shift), b)

    def _loss(self, stencil: Stencil, u: States) -> States:
        return (stencil.outflow(u) + stencil.leak() * u) * self.system.inverse_volume

    def _times(self, jacobian: LinearMap, shift: ArrayLike, u: States) -> States:
        """The matrix of a solve times `u`."""
        product = shift * u - jacobian(u)
        if self.smearing is not None:
            product += self._loss(self.smearing, u)
        if any(self.system.pools):
            # No rate depends on the differences between a pool's cells, which would leave the matrix singular.
            product += jnp.abs(own_rates(self.blocks)) * (u - mixed(u, self.system.volume, self.system.pools))
        return product

    def _inverses(self, shift: ArrayLike, tolerance: ArrayLike, transposes: Sequence[bool]) -> list[_Inverse]:
        is_line = len(self.stencil.faces) == 1
        if self.is_definite and not is_line:
            return [self._by_conjugate_gradients(shift, tolerance, transposed) for transposed in transposes]
        if is_line and self.transport is not None:
            by_bands = self._wide_bands(shift)
            preconditioners: list[LinearMap] = [partial(by_bands, transposed) for transposed in transposes]
        else:
            preconditioners = [self._by_stencil(shift, transposed) for transposed in transposes]
        return [self._inverse(*pair, tolerance) for pair in zip(preconditioners, transposes, strict=True)]

    def _inverse(self, precondition: LinearMap, transposed: bool, tolerance: ArrayLike) -> _Inverse:
        if self.is_exact and self.system.is_banded:
            return lambda _, b: precondition(b)
        weights, volume = self.sizes if transposed else 1 / self.sizes, self.system.volume
        most = _MAX_CYCLES_WITH_FLOW if self.stencil.flows else MAX_CYCLES
        return lambda apply, b: bicgstab(apply, precondition, (volume > 0) * b, tolerance, weights, most)[0]

    def _by_conjugate_gradients(self, shift: ArrayLike, tolerance: ArrayLike, transposed: bool) -> _Inverse:
        """The matrix is symmetric once each row is weighted by its cell's volume."""
        volume = self.system.volume
        sink = volume * (jnp.abs(self.blocks[0]) + shift)
        scale, multigrid = scaled_multigrid(self.stencil, sink, self.system.aspect)
        precondition = rough_cycle(multigrid)

        def forwards(apply: LinearMap, b: States) -> States:
            weights = scale * volume
            return conjugate_gradients(lambda u: weights * apply(u), precondition, weights * b, tolerance)[0]

        def backwards(apply: LinearMap, b: States) -> States:
            weights = scale * (volume > 0)
            return (
                volume
                * conjugate_gradients(
                    lambda u: weights * apply(volume * u), precondition, weights * b, tolerance
                )[0]
            )

        return backwards if transposed else forwards

    def _by_stencil(self, shift: ArrayLike, transposed: bool) -> LinearMap:
        """About the inverse, from the matrix whose rows are weighted by the volumes."""
        volume = self.system.volume
        approximate = (self._banded if len(self.stencil.faces) == 1 else self._multigrid)(shift, transposed)
        return lambda b: volume * approximate(b) if transposed else approximate(volume * b)

    def _banded(self, shift: ArrayLike, transposed: bool) -> LinearMap:
        """Exact, but for the link between the ends of a ring. Single precision would lose a slow decay."""
        stencil, volume, unit = self.stencil, self.system.volume, identity(self.blocks)
        near, far = (side.astype(float) for side in stencil.sides(0))
        matrix = volume[:, None] * (shift * unit - self._blocks_within_cells())
        if transposed:
            matrix = matrix.swapaxes(0, 1)
        matrix += unit * (near + far + stencil.leak())[None]
        factors = banded.factor(jnp.where((unit > 0) & (matrix == 0), _NEARLY_ZERO, matrix), -near, -far)
        return lambda b: banded.solve(factors, ((volume > 0) * b).astype(float)).astype(b.dtype)

    def _wide_bands(self, shift: ArrayLike) -> Callable[[bool, States], States]:
        """The solve with the matrix or its transpose. It is exact if the transport is local."""
        system, dtype = self.system, self.blocks.dtype
        is_inside, (species, _, cells) = system.volume > 0, self.blocks.shape
        line, blocks = wide_bands.Line(species, cells, self.stencil.periodic[0]), self._blocks_within_cells()
        transport = self.transport if system.has_local_transport else None

        def apply(u: States) -> States:
            u = jnp.where(is_inside, u, 0)
            single = u.astype(dtype)
            loss = self._loss(self.stencil, single) if transport is None else -transport(single)
            if transport is not None and self.smearing is not None:
                loss += self._loss(self.smearing, single)
            return jnp.where(is_inside, shift * u - times(blocks, u) + loss, 0)

        # The value that a flow carries depends on two cells upwind.
        bands = wide_bands.bands_of(apply, line, reach=2 if self.stencil.flows else 1)
        factors = wide_bands.factor(
            bands._replace(diagonal=jnp.where(bands.diagonal == 0, _NEARLY_ZERO, bands.diagonal))
        )

        def solve(transposed: bool, b: States) -> States:
            vector = line.vector(jnp.where(is_inside, b, 0).astype(float))
            solution = wide_bands.solve(factors.transposed() if transposed else factors, vector)
            return line.states(solution).astype(dtype)

        return solve

    def _multigrid(self, shift: ArrayLike, transposed: bool) -> LinearMap:
        # Multigrid needs a definite matrix, so autocatalysis counts as decay.
        blocks = self._blocks_apart_from_pools()
        blocks = jnp.where(identity(blocks) > 0, jnp.abs(blocks) + shift, -blocks)
        multigrid = build_multigrid(self.stencil, self.system.volume[:, None] * blocks, self.system.aspect)
        return partial(cycle, multigrid.transposed() if transposed else multigrid)

    def _blocks_apart_from_pools(self) -> CellMatrices:
        """What enters a pool is spread over all its cells, and hardly comes back to where it left."""
        if not any(self.system.pools):
            return self.blocks
        is_pool = np.array(self.system.pools)
        is_cut = is_pool[:, None] & ~is_pool[None]
        return jnp.where(is_cut.reshape(identity(self.blocks).shape), 0, self.blocks)

    def _blocks_within_cells(self) -> CellMatrices:
        """An exchange leaves entries for species that live in the next cell. Only coarser cells hold both."""
        blocks, volume = self._blocks_apart_from_pools(), self.system.volume
        return blocks if len(volume) == 1 else jnp.where(volume[None] > 0, blocks, 0)


def own_rates(blocks: CellMatrices) -> States:
    """The diagonals, by slices, which compile faster than `jnp.diagonal`'s gather."""
    return jnp.stack([blocks[species, species] for species in range(len(blocks))])
