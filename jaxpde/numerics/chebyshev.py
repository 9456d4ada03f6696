"""Functions of a stiff Jacobian times a vector, as Chebyshev series.

The number of terms grows as the square root of the stiffness. The recurrence also runs backwards, so the
reverse pass of a derivative stores nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.numerics.direct import cosine_coefficients
from jaxpde.numerics.linear_map import Loop, run_loop
from jaxpde.numerics.stencil import States

MAX_TERMS = 512
_TERMS_BETWEEN_CHECKS = 4

# A `jax.tree_util.Partial`, so that the arrays in it can be differentiated.
Operator = Callable[[States], States]


class Series(NamedTuple):
    """Rows of `coefficients`, for an operator whose spectrum lies near [−radius, 0].

    The sum stops when its relative error is below `tolerance`. `weights` even out the species.
    """

    coefficients: Array
    radius: Array
    tolerance: Array
    weights: Array


def nodes() -> np.ndarray:
    """The points of [−1, 0] at which `coefficients` takes a function."""
    return -(np.sin(np.pi * (np.arange(MAX_TERMS) + 0.5) / (2 * MAX_TERMS)) ** 2)


def coefficients(values: Array) -> Array:
    return cosine_coefficients(values) * np.append(1, np.full(MAX_TERMS - 1, 2)) / MAX_TERMS


def sum_series(operator: Operator, vector: States, series: Series) -> tuple[Array, Array]:
    """Each row's function of the operator times the vector, and their error relative to the vector."""
    loop = Loop(lambda *given: _record(*given)[:2], _record, _replay, _pull_back)
    like = _weighted(series, 0, vector), jnp.zeros((), vector.dtype)
    return run_loop(loop, lax.stop_gradient(series), vector, operator, like)


def _record(series: Series, vector: States, operator: Operator) -> tuple[Array, Array, Any]:
    (term, move, sums), count, error = _converge(operator, vector, series)
    return sums, error, (series, count, term, move)


def _weighted(series: Series, index: Any, term: States) -> Array:
    return series.coefficients[:, index].reshape(-1, *[1] * term.ndim) * term[None]


def _turn(series: Series, index: Any, operator: Operator, term: States) -> States:
    """The change in the difference of successive terms, T[n+1] − 2T[n] + T[n−1]."""
    return jnp.where(index > 0, 4, 2) / series.radius * operator(term)


def _add_terms(series: Series, operator: Operator, first: Any, last: Any, carry: Any) -> Any:
    def add_term(index: Array, carry: Any) -> Any:
        term, move, sums = carry
        move += _turn(series, index, operator, term)
        return term + move, move, sums + _weighted(series, index + 1, term + move)

    return lax.fori_loop(first, last, add_term, carry)


def _first_term(series: Series, vector: States) -> tuple[States, States, Array]:
    return vector, jnp.zeros_like(vector), _weighted(series, 0, vector)


def _converge(operator: Operator, vector: States, series: Series) -> tuple[Any, Any, Array]:
    rounding = jnp.finfo(vector.dtype).eps
    sizes = jnp.abs(series.coefficients).max(axis=0)
    tails = jnp.append(jnp.cumsum(jnp.where(sizes > rounding, sizes, 0)[::-1])[-2::-1], 0) + rounding
    size = jnp.abs(lax.stop_gradient(vector) * series.weights).max()

    def unfinished(carry: Any) -> Array:
        _, count, error = carry
        return (
            (error > series.tolerance) & (tails[count] > rounding) & (count < MAX_TERMS - _TERMS_BETWEEN_CHECKS)
        )

    def go_on(carry: Any) -> Any:
        terms, count, _ = carry
        terms = _add_terms(series, operator, count, count + _TERMS_BETWEEN_CHECKS, terms)
        # Terms grow where the spectrum leaves the interval, as it does for oscillations and instabilities.
        last = lax.stop_gradient(terms[0])
        growth = jnp.maximum(jnp.abs(last * series.weights).max() / jnp.where(size > 0, size, 1), 1)
        return terms, count + _TERMS_BETWEEN_CHECKS, tails[count + _TERMS_BETWEEN_CHECKS] * growth

    return lax.while_loop(unfinished, go_on, (_first_term(series, vector), 0, tails[0]))


def _replay(tape: Any, vector: States, operator: Operator) -> Array:
    series, count, _, _ = tape
    return _add_terms(series, operator, 0, count, _first_term(series, vector))[2]


def _pull_back(tape: Any, _: States, moving: PyTree, fixed: PyTree, on_sums: Array) -> tuple[States, PyTree]:
    series, count, term, move = tape

    def on_own_term(index: Any) -> States:
        return jax.linear_transpose(partial(_weighted, series, index), term)(on_sums)[0]

    def undo_term(done: Array, carry: Any) -> Any:
        term, move, on_term, on_move, on_moving = carry
        index, term = count - 1 - done, term - move
        on_term += on_own_term(index + 1)
        on_move += on_term
        turn, pull = jax.vjp(
            lambda moving, term: _turn(series, index, eqx.combine(moving, fixed), term), moving, term
        )
        more_on_moving, more_on_term = pull(on_move)
        return (
            term,
            move - turn,
            on_term + more_on_term,
            on_move,
            jax.tree.map(jnp.add, on_moving, more_on_moving),
        )

    start = term, move, *jax.tree.map(jnp.zeros_like, (term, move, moving))
    _, _, on_term, _, on_moving = lax.fori_loop(0, count, undo_term, start)
    return on_term + on_own_term(0), on_moving
