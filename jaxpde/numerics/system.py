"""The equations on a grid as the solvers see them."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from jaxpde.numerics.locality import Structure, structure_of
from jaxpde.numerics.stencil import States, Stencil

_TERMS = 5  # the results of a system's program that come before those of its varying transport


class FrozenTransport(NamedTuple):
    """All transport at one time and state, with arrays of the states' whole shape.

    `flows` has, for each axis, the velocity times the area at each cell's far face, in the units of the
    `stencil`'s conductances. It is `None` if nothing flows. What flows out of the domain is among the leaks.
    A conductance is NaN where the diffusion is negative.
    """

    stencil: Stencil
    flows: tuple[Array, ...] | None


class StateDependence(NamedTuple):
    """Which parts of the transport between cells depend on the state."""

    conductances: bool
    flows: bool


class System(eqx.Module):
    """du/dt = rate(t, u). Derivatives pass through `constants`; the rest only helps to solve.

    `stencil` holds the diffusion that depends on neither the state nor the time. If there is other transport,
    `varying` is the structure of a `FrozenTransport`. If that `hides_stiffness`, the rate's Jacobian may be
    much larger than its conductances and flows. It `has_local_transport` if its coefficients are those of
    the cells next to each face. `pools` tells for each species whether it is well mixed: the rate reads it by
    its mean, and changes all its cells alike.
    """

    constants: list[Array]
    stencil: Stencil
    volume: Array
    jaxpr: Any = eqx.field(static=True)
    aspect: tuple[int, ...] = eqx.field(static=True)
    varying: Any = eqx.field(static=True, default=None)
    hides_stiffness: bool = eqx.field(static=True, default=False)
    has_local_transport: bool = eqx.field(static=True, default=True)
    pools: tuple[bool, ...] = eqx.field(static=True, default=())
    couples_cells: bool = eqx.field(static=True, default=False)  # whether its reactions are thought to

    @property
    def inverse_volume(self) -> Array:
        return inverse_of(self.volume)

    @property
    def depends_on_time(self) -> bool:
        time = self.jaxpr.invars[-2]
        return any(atom is time for equation in self.jaxpr.eqns for atom in equation.invars)

    @property
    def has_fixed_transport(self) -> bool:
        return self.varying is None

    @property
    def transport_reads_state(self) -> StateDependence:
        if self.has_fixed_transport:
            return StateDependence(False, False)
        places = range(len(self.jaxpr.outvars))
        stencil, flows = jax.tree.unflatten(self.varying, places[_TERMS:])

        def read_state(chosen: Sequence[int]) -> bool:
            return dce_jaxpr(self.jaxpr, [place in chosen for place in places])[1][-1]

        return StateDependence(read_state(stencil.faces), read_state(flows or ()))

    @property
    def is_banded(self) -> bool:
        """Whether the transport's Jacobian is solved exactly by bands. That of a fixed one on a ring is not."""
        if self.has_fixed_transport:
            return self.stencil.periodic == (False,)
        return len(self.stencil.periodic) == 1 and self.has_local_transport

    def structure(self, like: States) -> Structure:
        """Whether the reactions act within each cell, and whether `one_kernel` can hold the rate."""
        structure = structure_of(partial(self.unsymmetric, 0), like)
        if self.has_fixed_transport:
            return structure
        return structure._replace(is_local=structure_of(partial(self.local, 0), like).is_local)

    def stencil_at(self, t: Any, u: States) -> Stencil:
        """The transport with its flows, and with no conductance where the diffusion is negative."""
        if self.has_fixed_transport:
            return self.stencil
        stencil, flows = self.transport_at(t, u)
        faces = tuple(jnp.where(faces > 0, faces, 0) for faces in stencil.faces)
        return dataclasses.replace(stencil, faces=faces, flows=flows or ())

    def transport_at(self, t: Any, u: States) -> FrozenTransport:
        """It is not differentiated."""
        if self.has_fixed_transport:
            return FrozenTransport(self.stencil, None)
        system, t, u = lax.stop_gradient((self, t, u))
        return system.varying_transport(t, u)

    def varying_transport(self, t: Any, u: States) -> FrozenTransport:
        """As `transport_at` for a transport that is not fixed, but with derivatives."""
        return jax.tree.unflatten(self.varying, self._results(range(_TERMS, len(self.jaxpr.outvars)), t, u))

    def rate(self, t: Any, u: States) -> States:
        return self._term(0, t, u)

    def unmixed(self, t: Any, u: States) -> States:
        """The rate without any transport between cells."""
        return self._term(1, t, u)

    def local(self, t: Any, u: States) -> States:
        """The rate without any transport."""
        return self._term(2, t, u)

    def unsymmetric(self, t: Any, u: States) -> States:
        """The rate without the diffusion between cells that is in `stencil`."""
        return self._term(4, t, u)

    def pull_back(self, t: Any, u: States, on_rate: States) -> States:
        """The cotangent of `u`. Diffusion is symmetric, and runs faster as it is than as JAX transposes it."""
        (on_rest,) = jax.vjp(partial(self.unsymmetric, t), u)[1](on_rate)
        return on_rest + self._term(3, t, on_rate)

    def _term(self, place: int, t: Any, u: States) -> States:
        return self._results([place], t, u)[0]

    def _results(self, places: Sequence[int], t: Any, u: States) -> list[Array]:
        jaxpr, _ = dce_jaxpr(
            self.jaxpr, [each in places for each in range(len(self.jaxpr.outvars))], instantiate=True
        )
        return jaxpr_as_fun(ClosedJaxpr(jaxpr, []))(*self.constants, jnp.asarray(t, u.dtype), u)


def inverse_of(volume: Array) -> Array:
    return 1 / jnp.where(volume > 0, volume, 1)
