"""Preconditioned Krylov methods, stopped by their error and NaN unless they converge.

JAX's own judge by the residual, which says little on a fine grid, and return their last iterate without a word.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.stencil import States

MAX_CYCLES = 400


class _Iterate(NamedTuple):
    u: States
    residual: States
    direction: States
    image: States
    overlap: Array
    length: Array
    cycles: Array
    finished: Array


def bicgstab(
    apply: Callable[[States], States],
    precondition: Callable[[States], States],
    b: States,
    tolerance: ArrayLike,
    weights: ArrayLike = 1.0,
    max_cycles: int = MAX_CYCLES,
) -> tuple[States, Array]:
    """The solution of apply(u) = b, and how often the preconditioner ran. `weights` even out the species.

    The loop takes half an iteration at a time, so the preconditioner is compiled once.
    """
    b, size, tolerance = _scaled(b, weights, tolerance)

    def dot(first: States, second: States) -> Array:
        return jnp.vdot(first * weights**2, second)

    def half_step(now: _Iterate) -> _Iterate:
        along_residual = now.cycles % 2 == 1
        move = precondition(jnp.where(along_residual, now.residual, now.direction))
        image = apply(move)
        probe = jnp.where(along_residual, image, b)
        length = _quotient(dot(probe, now.residual), dot(probe, image))
        u, residual = now.u + length * move, now.residual - length * image

        def turn() -> tuple[States, States, Array, Array]:
            overlap = dot(b, residual)
            kept = _quotient(overlap * now.length, now.overlap * length)
            # The preconditioned residual is about the error before this step.
            is_close = (dot(move, move) <= tolerance**2 * dot(u, u)) & (
                dot(residual, residual) <= tolerance * first
            )
            return residual + kept * (now.direction - length * now.image), now.image, overlap, is_close

        direction, image, overlap, finished = lax.cond(
            along_residual, turn, lambda: (now.direction, image, now.overlap, ~jnp.isfinite(length))
        )
        return _Iterate(u, residual, direction, image, overlap, length, now.cycles + 1, finished)

    first = dot(b, b)
    start = _Iterate(0 * b, b, b, b, first, jnp.ones((), b.dtype), jnp.zeros((), int), ~(size > 0))
    return _converged(half_step, start, size, max_cycles)


def conjugate_gradients(
    apply: Callable[[States], States], precondition: Callable[[States], States], b: States, tolerance: ArrayLike
) -> tuple[States, Array]:
    """As `bicgstab`, for a symmetric matrix. It takes fewer cycles, and bears a preconditioner's rounding.

    It gives NaN as soon as the matrix proves not to be positive definite.
    """
    b, size, tolerance = _scaled(b, 1.0, tolerance)

    def step(now: _Iterate) -> _Iterate:
        move = precondition(now.residual)
        direction = move - _quotient(jnp.vdot(move, now.image), now.overlap) * now.direction
        image = apply(direction)
        overlap = jnp.vdot(direction, image)
        length = jnp.where(overlap < 0, jnp.nan, _quotient(jnp.vdot(direction, now.residual), overlap))
        u, residual = now.u + length * direction, now.residual - length * image
        change = jnp.maximum(jnp.vdot(move, move), length**2 * jnp.vdot(direction, direction))
        is_close = (change <= tolerance**2 * jnp.vdot(u, u)) & (
            jnp.vdot(residual, residual) <= tolerance * first
        )
        return _Iterate(
            u, residual, direction, image, overlap, length, now.cycles + 1, is_close | ~jnp.isfinite(length)
        )

    first, zero = jnp.vdot(b, b), jnp.zeros((), b.dtype)
    return _converged(step, _Iterate(0 * b, b, b, b, zero, zero, jnp.zeros((), int), ~(size > 0)), size)


def attainable(tolerance: ArrayLike, dtype: DTypeLike) -> Array:
    """The tolerance, as far as rounding lets an iteration meet it."""
    return jnp.maximum(tolerance, 100 * jnp.finfo(dtype).eps).astype(dtype)


def _scaled(b: States, weights: ArrayLike, tolerance: ArrayLike) -> tuple[States, Array, Array]:
    size = jnp.abs(b * weights).max()
    return b / jnp.where(size > 0, size, 1), size, attainable(tolerance, b.dtype)


def _converged(
    step: Callable[[_Iterate], _Iterate], start: _Iterate, size: Array, max_cycles: int = MAX_CYCLES
) -> tuple[States, Array]:
    end = lax.while_loop(lambda now: ~now.finished & (now.cycles < max_cycles), step, start)
    return jnp.where(end.finished, end.u * size, jnp.nan), end.cycles


def _quotient(above: Array, below: Array) -> Array:
    return jnp.where(below == 0, 0, above / below)
