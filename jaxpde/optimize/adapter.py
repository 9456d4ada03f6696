"""Local methods that know no bounds, made to respect them."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxpde.optimize.local import LocalMethod, State, Status
from jaxpde.optimize.unbounded import into_box, out_of_box
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

Loss = Callable[[Array], Array]

_LEAST_GAIN = 1e-3  # in units of log-likelihood, over a method's patience


class Move(NamedTuple):
    """One iteration: a point that it evaluated, the value there, and where it goes on.

    `slope` is the gradient that it went by, if it has one.
    """

    seen: Array
    value: Array
    following: Array
    inner: PyTree
    evaluations: ArrayLike
    finished: ArrayLike
    slope: ArrayLike = 0.0


class Unbounded(LocalMethod):
    """A method that searches all of space, which `into_box` folds into the bounds. It sees the mean loss."""

    @abc.abstractmethod
    def _begin(self, z: Array) -> PyTree: ...

    @abc.abstractmethod
    def _move(self, loss: Loss, z: Array, inner: PyTree) -> Move: ...

    @abc.abstractmethod
    def _patience(self, size: int) -> int:
        """How many iterations may pass without a gain."""

    def init(self, x: Float[ArrayLike, " n"], *, near_optimum: bool = False) -> State:
        shapes = jax.eval_shape(lambda z: eqx.filter((z, self._begin(z)), eqx.is_array), np.asarray(x, float))
        return State.at(x, None, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))

    def step(self, objective: Objective, box: Box, state: State, tolerance: Array) -> State:
        z = out_of_box(jnp.asarray(state.x), box)
        first, static = eqx.partition((z, self._begin(z)), eqx.is_array)
        z, inner = eqx.combine(_choose(state.iterations == 0, first, state.memory), static)
        move = self._move(lambda z: objective(into_box(z, box), tolerance) / objective.count, z, inner)
        reached = move.value * objective.count
        is_better = (reached < state.value) & jnp.isfinite(reached)
        value, iterations = jnp.where(is_better, reached, state.value), state.iterations + 1
        due = iterations % self._patience(z.size) == 0
        gain = (state.earlier - value) / objective.likelihood_unit(value)
        is_lost = ~jnp.isfinite(move.following).all()
        has_failed = ~jnp.isfinite(move.slope).all() | (is_lost & (iterations == 1))
        status = jnp.select(
            [
                has_failed | ((is_lost | due) & ~jnp.isfinite(value)),
                move.finished | (due & (gain <= _LEAST_GAIN)),
                is_lost,
                iterations >= self.max_iterations,
            ],
            [Status.FAILED, Status.CONVERGED, Status.STALLED, Status.ITERATION_LIMIT],
            Status.RUNNING,
        )
        new = State(
            x=jnp.where(is_better, into_box(move.seen, box), state.x),
            value=value,
            curvature=None,
            memory=eqx.filter((move.following, move.inner), eqx.is_array),
            earlier=jnp.where(due, value, state.earlier),
            iterations=iterations,
            evaluations=state.evaluations + move.evaluations,
            status=status,
        )
        return _choose(state.status == Status.RUNNING, new, state)


def _choose(condition: Array, first: PyTree, second: PyTree) -> PyTree:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other).astype(other.dtype), first, second)
