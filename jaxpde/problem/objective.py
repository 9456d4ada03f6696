"""The objective of a whole problem at one fidelity, as a pytree that compiled programs take as data."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.expansion import Quadratic, exact_expansion
from jaxpde.problem.layout import Coordinates, Values
from jaxpde.problem.term import Term

Penalty = Callable[[Values], Array]


class Priors(NamedTuple):
    """Normal priors on the entries `place` of the search vector."""

    place: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


class Objective(eqx.Module):
    """The data's loss plus penalties and priors.

    Each of `stacks` holds terms of one structure along a leading axis, and is compiled once for all of them.
    `revision` is that of the penalties.
    """

    coordinates: Coordinates
    stacks: tuple[Term, ...]
    penalties: tuple[Penalty, ...]
    priors: Priors
    revision: str = eqx.field(static=True)

    def __call__(self, x: Float[Array, " free"], tolerance: Array) -> Float[Array, ""]:
        return sum(self.parts(self.coordinates.natural(x), tolerance), jnp.zeros(()))

    def parts(self, natural: Array, tolerance: Array) -> tuple[Array, Array]:
        """The data's loss, and the sum of penalties and priors."""
        losses = [_map(lambda term: term.value(natural, tolerance), stack).sum() for stack in self.stacks]
        return sum(losses, jnp.zeros(())), self.regularisation(natural)

    def cost_and_violation(self, x: Float[Array, " free"], tolerance: Array) -> tuple[Array, Array]:
        """The objective in two other parts. The second sums the penalties whose `is_constraint` is true."""
        constraints = tuple(penalty for penalty in self.penalties if getattr(penalty, "is_constraint", False))
        rest = tuple(penalty for penalty in self.penalties if not getattr(penalty, "is_constraint", False))
        values = self.coordinates.named(self.coordinates.natural(x))
        violation = sum((penalty(values) for penalty in constraints), jnp.zeros(()))
        return dataclasses.replace(self, penalties=rest)(x, tolerance), violation

    def terms(self) -> list[Term]:
        """The members of the stacks, which share their memory."""
        return [
            _member(stack, place) for stack in self.stacks for place in range(len(stack.observations.count))
        ]

    def in_forward_mode(self) -> "Objective":
        """The same objective, with its gradient taken in forward mode wherever a model has that.

        It serves models that have no reverse mode, and those in which an unused NaN spoils it.
        """
        stacks = tuple(
            dataclasses.replace(stack, passes=stack.passes._replace(mode="forward"))
            if stack.passes.mode == "both"
            else stack
            for stack in self.stacks
        )
        return dataclasses.replace(self, stacks=stacks)

    @property
    def has_costly_jacobian(self) -> bool:
        return any(stack.passes.is_costly for stack in self.stacks)

    @property
    def footprint(self) -> int:
        """The size of the largest field that an evaluation makes, in numbers."""
        return max(stack.footprint for stack in self.stacks)

    @property
    def is_likelihood(self) -> bool:
        return self.stacks[0].noise.is_likelihood

    @property
    def count(self) -> AnyArray:
        """The number of values that enter the loss."""
        return sum(stack.observations.count.sum() for stack in self.stacks)

    def likelihood_unit(self, value: AnyArray) -> AnyArray:
        """The change in the objective that is worth one unit of log-likelihood, near `value`.

        It puts every tolerance on a statistical scale, whatever the units of the data.
        """
        if self.is_likelihood:
            return np.ones(())
        return 2 * abs(value) / self.count

    def deviance_between(self, best: AnyArray, value: AnyArray) -> AnyArray:
        """Twice the log-likelihood by which `value` is worse than `best`. Least squares estimates σ at each."""
        if self.is_likelihood:
            return 2 * (value - best)
        module, tiny = jnp if isinstance(value, jax.Array) else np, np.finfo(float).tiny
        return self.count * (module.log(value + tiny) - module.log(best + tiny))

    def regularisation(self, natural: Array) -> Array:
        values = self.coordinates.named(natural)
        z = (self.coordinates.search(natural)[self.priors.place] - self.priors.mean) / self.priors.sd
        prior = jnp.sum(0.5 * z**2 + jnp.log(np.sqrt(2 * np.pi) * self.priors.sd))
        return sum((penalty(values) for penalty in self.penalties), prior)

    def regularisation_quadratic(self, x: Array) -> Quadratic:
        """The sum of penalties and priors to second order."""
        return exact_expansion(lambda x: self.regularisation(self.coordinates.natural(x)), x)


def _member(stack: Term, place: int) -> Term:
    return jax.tree.map(lambda leaf: leaf[place, ...] if eqx.is_array(leaf) else leaf, stack)


def _map(function: Callable[[Term], Array], stack: Term) -> Array:
    if len(stack.observations.count) == 1:
        return function(_member(stack, 0))
    arrays, static = eqx.partition(stack, eqx.is_array)
    return lax.map(lambda member: function(eqx.combine(member, static)), arrays)
