"""The objective of a whole problem at one fidelity, as a pytree that compiled programs take as data."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from jaxpde.numerics.arrays import AnyArray
from jaxpde.problem.layout import Coordinates, Values
from jaxpde.problem.term import Quadratic, Term, expansion

Penalty = Callable[[Values], Array]
Jacobians = list[list[Array] | None]

_MANY_SOLVES = 10


class Priors(NamedTuple):
    """Normal priors on the entries `place` of the search vector."""

    place: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


class Objective(eqx.Module):
    """The data's loss plus penalties and priors.

    Each of `stacks` holds terms of one structure along a leading axis, and is compiled once for all of them.
    """

    coordinates: Coordinates
    stacks: tuple[Term, ...]
    penalties: tuple[Penalty, ...]
    priors: Priors

    def __call__(self, x: Float[Array, " free"], tolerance: Array) -> Float[Array, ""]:
        return sum(self.parts(self.coordinates.natural(x), tolerance), jnp.zeros(()))

    def parts(self, natural: Array, tolerance: Array) -> tuple[Array, Array]:
        """The data's loss, and the sum of penalties and priors."""
        losses = [_map(lambda term: term.value(natural, tolerance), stack).sum() for stack in self.stacks]
        return sum(losses, jnp.zeros(())), self._regularisation(natural)

    def cost_and_violation(self, x: Float[Array, " free"], tolerance: Array) -> tuple[Array, Array]:
        """The objective in two other parts. The second sums the penalties whose `is_constraint` is true."""
        constraints = tuple(penalty for penalty in self.penalties if getattr(penalty, "is_constraint", False))
        rest = tuple(penalty for penalty in self.penalties if not getattr(penalty, "is_constraint", False))
        values = self.coordinates.named(self.coordinates.natural(x))
        violation = sum((penalty(values) for penalty in constraints), jnp.zeros(()))
        return dataclasses.replace(self, penalties=rest)(x, tolerance), violation

    def quadratic(
        self,
        x: Float[Array, " free"],
        tolerance: Array,
        jacobians: Jacobians | None = None,
        *,
        roughly: bool = False,
    ) -> tuple[Quadratic, Jacobians]:
        """The value, the gradient and the curvature, and the predictions' Jacobians that they rest on.

        The curvature is Gauss–Newton for the data and exact for the rest. Given `jacobians` from a point
        nearby, it takes one solve: the value stays exact, and the gradient becomes approximate. So it
        does `roughly`, which takes the Jacobians in single precision if the model `suits_float32`.
        """
        coordinates = self.coordinates
        natural = coordinates.natural(x)
        is_log = coordinates.log_entries()
        # Fixed entries point past the end of the search vector, where their derivatives are dropped.
        place = jnp.full(natural.size, x.size).at[coordinates.free].set(jnp.arange(x.size))

        def expand(term: Term, jacobian: list[Array] | None) -> tuple[Quadratic, Array, list[Array]]:
            if jacobian is None and not (roughly and term.suits_float32):
                prediction, jacobian = term.linearise(natural, tolerance, roughly=roughly)
            else:
                prediction = term.prediction(term.parameters(natural), tolerance).ravel()
                jacobian = jacobian or term.rough_jacobian(natural, tolerance)
            own, _ = term.expand(natural, is_log, prediction, jacobian, for_search=True)
            return own, place[term.varied_slots()], jacobian

        total, used = self.regularisation_quadratic(x), []
        for stack, given in zip(self.stacks, jacobians or [None for _ in self.stacks], strict=True):
            own, index, jacobian = _map(expand, stack, given)
            used.append(jacobian)
            total = Quadratic(
                total.value + own.value.sum(),
                total.gradient.at[index].add(own.gradient, mode="drop"),
                total.curvature.at[index[:, :, None], index[:, None, :]].add(own.curvature, mode="drop"),
            )
        return total, used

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
        """Whether a Jacobian takes so many solves that a few more are well spent on making the most of it."""
        return any(sum(len(free) for _, free in stack.passes.solver) >= _MANY_SOLVES for stack in self.stacks)

    @property
    def footprint(self) -> int:
        """The size of the largest field that an evaluation makes, in numbers."""
        sizes = [stack.observations.chunks.low[0].size for stack in self.stacks]
        return max(sizes + [math.prod(grid.shape) for stack in self.stacks if (grid := stack.setting.grid)])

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

    def _regularisation(self, natural: Array) -> Array:
        values = self.coordinates.named(natural)
        z = (self.coordinates.search(natural)[self.priors.place] - self.priors.mean) / self.priors.sd
        prior = jnp.sum(0.5 * z**2 + jnp.log(np.sqrt(2 * np.pi) * self.priors.sd))
        return sum((penalty(values) for penalty in self.penalties), prior)

    def regularisation_quadratic(self, x: Array) -> Quadratic:
        """The share of penalties and priors in `quadratic`."""
        if not self.penalties and not self.priors.place.size:
            return jax.tree.map(jnp.asarray, Quadratic.zero(x.size))
        return expansion(lambda x: self._regularisation(self.coordinates.natural(x)), x)


def _map(function: Callable[..., PyTree], stack: Term, *more: PyTree) -> PyTree:
    arrays, static = eqx.partition((stack, *more), eqx.is_array)
    if len(stack.observations.count) == 1:
        member = eqx.combine(jax.tree.map(lambda leaf: leaf[0], arrays), static)
        return jax.tree.map(lambda leaf: leaf[None], function(*member))
    return lax.map(lambda member: function(*eqx.combine(member, static)), arrays)
