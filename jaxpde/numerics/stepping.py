"""Time stepping under error control, differentiable in both modes.

The adaptive loop records the times of its accepted steps. Derivatives replay those steps, so they skip
the rejected ones and never pass through the controller. The reverse pass stores a fixed number of
checkpoints, whatever the number of steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.numerics.linear_map import linear_map

_CHECKPOINTS = 48
MAX_STEPS = _CHECKPOINTS**2


class Stepper(NamedTuple):
    """A one-step method.

    `step(t, dt, state, args)` gives the next state and the size of its local error, relative to the
    state. That error shrinks as dt to the power `order`. `step` must not close over traced values.
    """

    step: Callable[[Array, Array, PyTree, PyTree], tuple[PyTree, Array]]
    order: int


class _Span(NamedTuple):
    start: Array
    end: Array
    first_step: Array
    tolerance: Array


class _Tape(NamedTuple):
    times: Array
    steps: Array


def advance(
    stepper: Stepper,
    state: PyTree,
    args: PyTree,
    *,
    start: ArrayLike,
    end: ArrayLike,
    first_step: ArrayLike,
    tolerance: ArrayLike,
) -> tuple[PyTree, Array]:
    """The state at `end`, and the step to try next.

    The state is NaN if `MAX_STEPS` attempts do not get there. `start` and `end` are not differentiated.
    """
    span = lax.stop_gradient(
        _Span(*(jnp.asarray(value, float) for value in (start, end, first_step, tolerance)))
    )
    return _advance(stepper, state, args, span)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _advance(stepper: Stepper, state: PyTree, args: PyTree, span: _Span) -> tuple[PyTree, Array]:
    return _adapt(stepper, state, args, span, record=False)[:2]


@_advance.defjvp
def _advance_jvp(stepper: Stepper, primals: Any, tangents: Any) -> Any:
    state, args, span = primals
    final, next_step, tape = _adapt(stepper, state, args, span, record=True)
    tangent = linear_map(
        partial(_push_forward, stepper),
        partial(_pull_back, stepper),
        (state, args, tape),
        tangents[:2],
        final,
    )
    return (final, next_step), (tangent, jnp.zeros_like(next_step))


def _adapt(
    stepper: Stepper, state: PyTree, args: PyTree, span: _Span, *, record: bool
) -> tuple[PyTree, Array, _Tape]:
    shortest = 1e-14 * (span.end - span.start)

    def unfinished(carry: Any) -> Array:
        _, t, wanted, attempts, _ = carry
        return (t < span.end) & (attempts < MAX_STEPS) & (wanted > shortest)

    def attempt(carry: Any) -> Any:
        state, t, wanted, attempts, tape = carry
        # Equal steps up to the end leave no sliver there.
        remaining = jnp.ceil((span.end - t) / wanted - 0.01)
        arrival = jnp.where(remaining > 1, t + (span.end - t) / remaining, span.end)
        candidate, error = stepper.step(t, arrival - t, state, args)
        ratio = lax.stop_gradient(jnp.nan_to_num(error / span.tolerance, nan=jnp.inf))
        accepted = ratio <= 1
        proposed = (arrival - t) * jnp.clip(0.85 * ratio ** (-1 / stepper.order), 0.1, 5.0)
        # A step that the end cut short says nothing against a longer one.
        wanted = jnp.where((ratio < 0.1) & (remaining <= 1), jnp.maximum(proposed, wanted), proposed)
        if record:
            tape = _Tape(tape.times.at[tape.steps + 1].set(arrival), tape.steps + accepted)
        state = jax.tree.map(partial(jnp.where, accepted), candidate, state)
        return state, jnp.where(accepted, arrival, t), wanted, attempts + 1, tape

    blank = _Tape(jnp.full(MAX_STEPS + 1 if record else 1, span.start), jnp.zeros((), int))
    state, t, wanted, _, tape = lax.while_loop(
        unfinished, attempt, (state, span.start, span.first_step, 0, blank)
    )
    arrived = t >= span.end
    # After a failure, one NaN step spoils the derivatives too, and a step of zero ends later spans at once.
    tape = _Tape(jnp.where(arrived, tape.times, jnp.nan), jnp.where(arrived, tape.steps, 1))
    state = jax.tree.map(lambda leaf: jnp.where(arrived, leaf, jnp.nan), state)
    return state, jnp.where(arrived, wanted, 0.0), tape


def _taped_step(stepper: Stepper, tape: _Tape, index: Array, state: PyTree, args: PyTree) -> PyTree:
    return stepper.step(tape.times[index], tape.times[index + 1] - tape.times[index], state, args)[0]


def _push_forward(stepper: Stepper, constants: Any, tangents: Any) -> PyTree:
    state, args, tape = constants

    def replay(state: PyTree, args: PyTree) -> PyTree:
        return lax.fori_loop(
            0, tape.steps, lambda index, now: _taped_step(stepper, tape, index, now, args), state
        )

    return jax.jvp(replay, (state, args), tangents)[1]


def _pull_back(stepper: Stepper, constants: Any, cotangent: PyTree) -> tuple[PyTree, PyTree]:
    state, args, tape = constants
    stride = jnp.maximum(1, -(-tape.steps // _CHECKPOINTS))
    blank = jax.tree.map(lambda leaf: jnp.zeros((_CHECKPOINTS, *leaf.shape), leaf.dtype), state)

    def stored(buffer: PyTree, slot: Array) -> PyTree:
        return jax.tree.map(lambda leaves: leaves[slot], buffer)

    def store(buffer: PyTree, state: PyTree, first: Array | int, slots: Array, gap: Array | int) -> PyTree:
        """`buffer` with the states before steps first, first + gap, ... in its leading slots."""

        def put(buffer: PyTree, slot: Array | int, state: PyTree) -> PyTree:
            return jax.tree.map(lambda leaves, leaf: leaves.at[slot].set(leaf), buffer, state)

        def step(offset: Array, carry: Any) -> Any:
            state = _taped_step(stepper, tape, first + offset, carry[0], args)
            return state, put(carry[1], offset // gap + 1, state)

        return lax.fori_loop(0, (slots - 1) * gap, step, (state, put(buffer, 0, state)))[1]

    stretches = -(-tape.steps // stride)
    checkpoints = store(blank, state, 0, stretches, stride)

    def undo_stretch(done: Array, carry: Any) -> Any:
        cotangents, states = carry
        stretch = stretches - 1 - done
        first = stretch * stride
        length = jnp.minimum(stride, tape.steps - first)
        states = store(states, stored(checkpoints, stretch), first, length, 1)

        def undo_step(done: Array, cotangents: Any) -> Any:
            offset = length - 1 - done
            _, pull = jax.vjp(partial(_taped_step, stepper, tape, first + offset), stored(states, offset), args)
            on_state, on_args = pull(cotangents[0])
            return on_state, jax.tree.map(jnp.add, cotangents[1], on_args)

        return lax.fori_loop(0, length, undo_step, cotangents), states

    cotangents = cotangent, jax.tree.map(jnp.zeros_like, args)
    return lax.fori_loop(0, stretches, undo_stretch, (cotangents, blank))[0]
