"""Explicit Runge–Kutta pairs: Tsitouras's of orders 5 and 4, and Bogacki and Shampine's of 3 and 2."""

from collections.abc import Callable, Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.numerics.stepping import Stepper

Derivative = Callable[[Array, Array, PyTree], Array]
Floor = Callable[[PyTree], Array]

_STAGES = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401, -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081, 2.324710524099774),
)
_ERROR = (
    0.0017800110522257773,
    0.0008164344596567463,
    -0.007880878010261994,
    0.1447110071732629,
    -0.5823571654525552,
    0.45808210592918686,
    -0.015151515151515152,
)


def tsit5(derivative: Derivative, floor: Floor) -> Stepper:
    """A stepper for dy/dt = derivative(t, y, args). Errors count relative to |y| + floor(args)."""
    return Stepper(
        partial(_step, derivative, floor), order=5, max_steps=2304, pull_back=partial(_pull_back, derivative)
    )


def bs3(derivative: Derivative, floor: Floor) -> Stepper:
    """As `tsit5`, for the state (y, dy/dt). At loose tolerances it is both cheaper and more accurate."""
    return Stepper(partial(_short_step, derivative, floor), order=3, max_steps=2304)


def square_table(rows: Sequence[Sequence[float]], dtype: np.dtype) -> np.ndarray:
    """A triangle of coefficients, filled up with zeros."""
    return np.array([(*row, *[0.0] * (len(rows) - len(row))) for row in rows], dtype)


def combine(weights: Sequence[float] | np.ndarray | Array, slopes: Array) -> Array:
    terms = [weight * slope for weight, slope in zip(weights, slopes, strict=True)]
    return sum(terms[1:], terms[0])


def _step(
    derivative: Derivative, floor: Floor, t: Array, dt: Array, y: Array, args: PyTree
) -> tuple[Array, Array]:
    t, dt = t.astype(y.dtype), dt.astype(y.dtype)
    final, slopes = _take_stages(derivative, t, dt, y, args, len(_STAGES))
    error = dt * (combine(_ERROR[:-1], slopes) + _ERROR[-1] * derivative(t + dt, final, args))
    return final, _relative(error, final, floor(args))


def _tableau(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The share of the step at which each slope is taken, and the slopes' weights in the state after each."""
    table = square_table(_STAGES, dtype)
    return np.append(0, table[:-1].sum(axis=1)).astype(dtype), table


def _take_stages(
    derivative: Derivative, t: Array, dt: Array, y: Array, args: PyTree, stages: int
) -> tuple[Array, Array]:
    """The state after so many `stages`, and their slopes."""
    nodes, table = _tableau(y.dtype)

    # A loop, not unrolled: XLA would fuse the stages and recompute each in all later ones, at 8 times the cost.
    def evaluate(carry: tuple[Array, Array], row: PyTree) -> tuple[tuple[Array, Array], None]:
        (stage, slopes), (index, node, weights) = carry, row
        slopes = lax.dynamic_update_index_in_dim(slopes, derivative(t + node * dt, stage, args), index, 0)
        return (y + combine(dt * weights, slopes), slopes), None

    blank = jnp.zeros((stages, *y.shape), y.dtype)
    return lax.scan(evaluate, (y, blank), (np.arange(stages), nodes[:stages], table[:stages, :stages]))[0]


def _pull_back(
    derivative: Derivative, t: Array, dt: Array, y: Array, moving: PyTree, fixed: PyTree, on_final: Array
) -> tuple[Array, PyTree]:
    """The stages in reverse order. JAX's own reverse would rewrite the cotangents of all slopes at each."""
    t, dt = t.astype(y.dtype), dt.astype(y.dtype)
    nodes, table = _tableau(y.dtype)
    _, slopes = _take_stages(derivative, t, dt, y, eqx.combine(moving, fixed), len(table) - 1)

    def undo(carry: PyTree, row: PyTree) -> tuple[PyTree, None]:
        (on_state, on_states, on_moving), (index, node, of_slopes, in_states) = carry, row
        on_states = lax.dynamic_update_index_in_dim(on_states, on_state, index, 0)
        _, pull = jax.vjp(
            lambda state, moving: derivative(t + node * dt, state, eqx.combine(moving, fixed)),
            y + combine(dt * of_slopes, slopes),
            moving,
        )
        on_state, more = pull(combine(dt * in_states, on_states))
        return (on_state, on_states, jax.tree.map(jnp.add, on_moving, more)), None

    first = on_final, jnp.zeros((len(table), *y.shape), y.dtype), jax.tree.map(jnp.zeros_like, moving)
    rows = np.arange(len(table)), nodes, np.pad(table[:-1, :-1], ((1, 0), (0, 0))), table.T
    (on_state, on_states, on_moving), _ = lax.scan(undo, first, rows, reverse=True)
    return combine(np.ones(len(table), y.dtype), on_states) + on_state, on_moving


def _short_step(
    derivative: Derivative, floor: Floor, t: Array, dt: Array, state: tuple[Array, Array], args: PyTree
) -> tuple[tuple[Array, Array], Array]:
    y, first = state
    t, dt = t.astype(y.dtype), dt.astype(y.dtype)
    second = derivative(t + dt / 2, y + dt / 2 * first, args)
    third = derivative(t + 0.75 * dt, y + 0.75 * dt * second, args)
    final = y + dt * (2 / 9 * first + 1 / 3 * second + 4 / 9 * third)
    last = derivative(t + dt, final, args)
    error = dt * (-5 / 72 * first + 1 / 12 * second + 1 / 9 * third - 1 / 8 * last)
    return (final, last), _relative(error, final, floor(args))


def _relative(error: Array, y: Array, floor: Array) -> Array:
    return jnp.sqrt(jnp.mean((error / (jnp.abs(y) + floor)).ravel() ** 2))
