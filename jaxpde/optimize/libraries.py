"""The optimisers of optax and optimistix as local methods that respect bounds."""

import abc
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from jaxpde.errors import InputError, unknown
from jaxpde.optimize.local import LocalMethod, State, Status
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.optimize.unbounded import into_box, out_of_box
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

Loss = Callable[[Array], Array]

_SIMPLEX_EDGE = 0.1  # in natural units


class _Move(NamedTuple):
    """One iteration of a library: a point that it evaluated, the value there, and where it goes on."""

    seen: Array
    value: Array
    following: Array
    inner: PyTree
    evaluations: ArrayLike
    finished: ArrayLike


class _Library(LocalMethod):
    """A library searches all of space, which `into_box` folds into the bounds. It sees the mean loss."""

    @abc.abstractmethod
    def _begin(self, z: Array) -> PyTree: ...

    @abc.abstractmethod
    def _move(self, loss: Loss, z: Array, inner: PyTree) -> _Move: ...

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
        gain = (state.earlier - value) / objective.nat(value)
        is_lost = ~jnp.isfinite(move.following).all()
        status = jnp.select(
            [
                (is_lost | due) & ~jnp.isfinite(value),
                move.finished | (due & (gain <= 1e-3)),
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


class Optax(_Library):
    """An optax optimiser. Its steps are in the parameters' natural units."""

    optimiser: Any = eqx.field(static=True, kw_only=True)
    max_iterations: np.ndarray = eqx.field(default=5000, converter=np.int64)

    def _begin(self, z: Array) -> PyTree:
        return self.optimiser.init(z)

    def _patience(self, size: int) -> int:
        return 10 if _searches_lines(jax.eval_shape(self._begin, np.zeros(size))) else 100

    def _move(self, loss: Loss, z: Array, inner: PyTree) -> _Move:
        import optax

        searches = _searches_lines(inner)
        value, slope = (
            optax.value_and_grad_from_state(loss)(z, state=inner) if searches else jax.value_and_grad(loss)(z)
        )
        update, inner = optax.with_extra_args_support(self.optimiser).update(
            slope, inner, z, value=value, grad=slope, value_fn=loss
        )
        return _Move(z, value, z + update, inner, optax.tree.get(inner, "num_linesearch_steps", 1), False)


def _searches_lines(inner: PyTree) -> bool:
    import optax

    return all(optax.tree.get(inner, name) is not None for name in ("value", "grad"))


class Optimistix(_Library):
    """An optimistix minimiser, which stops by its own tolerances or when it gains no more."""

    solver: Any = eqx.field(kw_only=True)
    max_iterations: np.ndarray = eqx.field(default=20_000, converter=np.int64)

    def _begin(self, z: Array) -> PyTree:
        import optimistix

        number = jax.ShapeDtypeStruct((), z.dtype)
        inner = self.solver.init(_with_aux(jnp.sum), z, None, {}, number, None, frozenset())
        if not isinstance(self.solver, optimistix.NelderMead):
            return inner
        # Its own first simplex is flat: it spans two dimensions only.
        corners = z[None] + _SIMPLEX_EDGE * jnp.eye(z.size + 1, z.size, -1)
        return eqx.tree_at(lambda inner: inner.simplex, inner, corners)

    def _patience(self, size: int) -> int:
        return 100 + 20 * size

    def _move(self, loss: Loss, z: Array, inner: PyTree) -> _Move:
        import optimistix

        following, inner, _ = self.solver.step(_with_aux(loss), z, None, {}, inner, frozenset())
        done, result = self.solver.terminate(_with_aux(loss), following, None, {}, inner, frozenset())
        is_sound, value = result == optimistix.RESULTS.successful, loss(following)
        return _Move(
            following,
            value,
            jnp.where(is_sound, following, jnp.nan),
            inner,
            2,
            done & is_sound & jnp.isfinite(value),
        )


def _with_aux(loss: Loss) -> Callable[[Array, None], tuple[Array, None]]:
    def evaluate(z: Array, _: None) -> tuple[Array, None]:
        value = loss(z)
        return jnp.where(jnp.isnan(value), jnp.inf, value), None

    return evaluate


NAMES = ("newton", "lbfgs", "adam", "bfgs", "nelder-mead")


def as_local_method(given: Any) -> LocalMethod:
    """A local method from its name, an optax optimiser, or an optimistix minimiser."""
    if isinstance(given, LocalMethod):
        return given
    if isinstance(given, str):
        return _named(given.lower())
    if hasattr(given, "init") and hasattr(given, "update"):
        return Optax(optimiser=given)
    import optimistix

    if isinstance(given, optimistix.AbstractMinimiser):
        return Optimistix(solver=given)
    raise InputError(
        f"a local method is an optax optimiser, an optimistix minimiser, or one of {', '.join(NAMES)}; got "
        f"{type(given).__name__}. For least squares, newton is Levenberg–Marquardt with bounds."
    )


@cache  # the same object each time, so that a second fit compiles nothing
def _named(name: str) -> LocalMethod:
    if name not in NAMES:
        raise unknown("local method", name, NAMES)
    if name == "newton":
        return BoundedNewton()
    if name in ("lbfgs", "adam"):
        import optax

        schedule = optax.exponential_decay(0.1, transition_steps=1000, decay_rate=0.1)
        return Optax(optimiser=optax.lbfgs(memory_size=20) if name == "lbfgs" else optax.adam(schedule))
    import optimistix

    return Optimistix(
        solver=(optimistix.BFGS if name == "bfgs" else optimistix.NelderMead)(rtol=1e-9, atol=1e-9)
    )
