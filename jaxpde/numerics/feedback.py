"""Whether reactions can amplify a change, as their Jacobian in each cell tells."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.relaxation import sizes_of
from jaxpde.numerics.stencil import (
    CellMatrices,
    States,
    acts_within_cells,
    blocks_of,
    diagonal_of,
    identity,
    jitter,
    largest,
    on_diagonal,
    worst_case,
)
from jaxpde.numerics.system import System

_MOST_SPECIES = 8  # the test doubles in cost with each species
_CELLS_IN_A_ROUND = 512
_ROUNDS_FOR_RIVALS = 8
_CELLS_AT_INTERFACES = 512


def may_grow(system: System, sizes: Array, times: Array) -> Array:
    """Whether there is positive feedback at any of `times`, in made-up states around `sizes`."""

    def at_time(t: Array, noise: States) -> Array:
        return _has_positive_feedback(blocks_of(partial(system.local, t), _spread(sizes, noise)))

    return _in_any_round(system, len(times), lambda index, noise: at_time(times[index], noise))


def may_have_rivals(system: System, start: States, found: States, *, at_interfaces: bool = False) -> Array:
    """Whether there may be other stable states than `found`, which was reached from `start`.

    Several need positive feedback, beyond the growth in proportion to a species of the logistic law. It is
    sought in made-up states of all sizes, and close to these two, since a switch may be narrow. With a
    diffusion that depends on the state, even logistic growth can have several.

    If some terms act only `at_interfaces`, few cells show them, so more states are tried.
    """
    local, sizes = partial(system.local, 0), sizes_of(found, largest(start))
    is_signed = ((start < 0) | (found < 0)).any()

    def in_round(index: Array, noise: States) -> Array:
        u = _around(start, found, sizes, is_signed, index, noise)
        if system.transport_reads_state.conductances:
            return _has_positive_feedback(blocks_of(local, u))
        per_capita = jnp.where(is_signed, 0, jnp.maximum(jnp.nan_to_num(local(u) / u), 0))
        blocks = blocks_of(local, u)
        logistic = jnp.clip(diagonal_of(blocks), 0, 1.001 * per_capita)
        return _has_positive_feedback(blocks - on_diagonal(logistic))

    typical = jnp.broadcast_to(sizes, start.shape)
    is_local = acts_within_cells(local, blocks_of(local, typical), typical, sizes)
    rounds = _rounds_for_interfaces(start) if at_interfaces else _ROUNDS_FOR_RIVALS
    return _in_any_round(system, rounds, in_round) | ~is_local | jnp.isnan(found).any()


def may_have_rivals_across_compartments(system: System, start: States, found: States) -> Array:
    """As `may_have_rivals`, where exchanges or pools couple cells, and nothing else does."""
    sizes, is_signed = sizes_of(found, largest(start)), ((start < 0) | (found < 0)).any()

    def in_round(index: Array, noise: States) -> Array:
        return ~only_moves_or_removes(system, _around(start, found, sizes, is_signed, index, noise))

    return _in_any_round(system, _rounds_for_interfaces(start), in_round) | jnp.isnan(found).any()


def only_moves_or_removes(system: System, u: States) -> Array:
    """Whether in every cell, a disturbance loses at least the amount that it passes on to other species.

    The total of its magnitude then never grows. Reactions must couple cells only by exchanges and pools.
    """
    pull = jax.vjp(partial(system.local, 0), u)[1]
    (on_amounts,) = jax.vmap(pull)(
        jnp.broadcast_to(identity(u[None]) * system.volume[None], (len(u), *u.shape))
    )
    rounding = 100 * jnp.finfo(u.dtype).eps * jnp.abs(on_amounts).sum(axis=0)
    return (worst_case(on_amounts).sum(axis=0) <= rounding).all()


def _around(
    start: States, found: States, sizes: Array, is_signed: Array, index: Array, noise: States
) -> States:
    """A made-up state: by turns close to `start`, close to `found`, and of any size."""
    far = _spread(sizes, noise) * jnp.sign(1e3 * noise - jnp.round(1e3 * noise))
    close = jnp.where(index % 4 == 0, start, found) + sizes * noise**7
    u = jnp.where(index % 4 < 2, close, far)
    return jnp.where(is_signed, u, jnp.abs(u))


def _rounds_for_interfaces(like: States) -> int:
    """An interface has about as many cells as a section of the grid."""
    cells = like[0].size
    in_a_round = max(cells, _CELLS_IN_A_ROUND) / max(like.shape[1:])
    return max(_ROUNDS_FOR_RIVALS, math.ceil(_CELLS_AT_INTERFACES / in_a_round))


def _in_any_round(system: System, rounds: int, test: Callable[[Array, States], Array]) -> Array:
    """Whether `test(round, noise)` ever holds. A small grid gets several fields of noise in each round."""
    shape = system.stencil.shape
    copies = math.ceil(_CELLS_IN_A_ROUND / math.prod(shape))
    like = jnp.zeros((copies, len(system.stencil.faces[0]), *shape), system.volume.dtype)

    def in_round(index: Array) -> Array:
        return jax.vmap(partial(test, index))(jitter(like, skip=index * like.size)).any()

    return lax.map(in_round, jnp.arange(rounds)).any()


def _spread(sizes: Array, noise: States) -> States:
    """States that are mostly within a decade of `sizes`, and some as far as six."""
    return sizes * jnp.exp(math.log(10) * (noise + 5 * noise**5 - 0.5))


def _has_positive_feedback(blocks: CellMatrices) -> Array:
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
