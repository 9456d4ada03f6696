"""Whether reactions can amplify a change, as their Jacobian in each cell tells."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.stencil import Blocks, States, blocks_of, diagonal_of, jitter, on_diagonal

_MOST_SPECIES = 8  # the test doubles in cost with each species
_CELLS_IN_A_ROUND = 512


def finds_feedback(
    system: System, sizes: Array, times: Array, *, signed: ArrayLike = False, beyond_logistic: bool = False
) -> Array:
    """Whether there is positive feedback in a round of made-up states at any of `times`.

    Most states are about as large as `sizes`, and some up to a million times larger or smaller. If `signed`, half
    are negative. `beyond_logistic` leaves out growth that is in proportion to a species, or slower.
    """
    shape = (len(sizes), *system.stencil.shape)
    like = jnp.zeros((-(-_CELLS_IN_A_ROUND // math.prod(shape[1:])), *shape), sizes.dtype)

    def at_state(t: Array, noise: States) -> Array:
        local = partial(system.local, t)
        u = sizes * 10 ** (noise + 5 * noise**5 - 0.5)
        u = jnp.where(signed & (jnp.sin(1e3 * noise) < 0), -u, u)
        blocks = blocks_of(local, u)
        if beyond_logistic:
            per_capita = jnp.where(signed, 0, jnp.maximum(jnp.nan_to_num(local(u) / u), 0))
            blocks -= on_diagonal(1.001 * per_capita)
        return _has_positive_feedback(blocks)

    def in_round(index: Array) -> Array:
        return jax.vmap(partial(at_state, times[index]))(jitter(like, skip=index * like.size)).any()

    return lax.map(in_round, jnp.arange(len(times))).any()


def _has_positive_feedback(blocks: Blocks) -> Array:
    """Whether, in any cell, some set of species amplifies its own change while the others are held still.

    That is a negative principal minor of −blocks. Each pivot is tested both without its species and with it
    eliminated, which covers all the minors. Too many species to test count as a yes.
    """
    if len(blocks) > _MOST_SPECIES:
        return jnp.array(True)
    # A conserved total makes a minor zero, which rounding must not turn negative.
    rounding = 100 * jnp.finfo(blocks.dtype).eps * jnp.abs(diagonal_of(blocks))
    matrices = (on_diagonal(rounding) - blocks).reshape(len(blocks), len(blocks), -1)
    found = jnp.array(False)
    while len(matrices):
        pivot, rest = matrices[:1, :1], matrices[1:, 1:]
        found |= (pivot < 0).any()
        through_pivot = matrices[1:, :1] * matrices[:1, 1:] / jnp.maximum(pivot, jnp.finfo(pivot.dtype).tiny)
        matrices = jnp.concatenate([rest, rest - through_pivot], axis=-1)
    return found
