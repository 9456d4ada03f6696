"""Time stepping under error control, differentiable in both modes.

The adaptive loop records the times of its accepted steps. Derivatives replay those steps, so they skip
the rejected ones and never pass through the controller. The reverse pass stores a fixed number of
checkpoints, whatever the number of steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.numerics.linear_map import loop_tangent

_CHECKPOINTS = 32


class Stepper(NamedTuple):
    """A one-step method.

    `step(t, dt, state, args)` gives the next state and the size of its local error, relative to the
    state. That error shrinks as dt to the power `order`. `step` must not close over traced values.
    """

    step: Callable[[Array, Array, PyTree, PyTree], tuple[PyTree, Array]]
    order: int
    max_steps: int


class _Span(NamedTuple):
    start: Array
    end: Array
    first_step: Array
    longest_step: Array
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
    longest_step: ArrayLike = jnp.inf,
) -> tuple[PyTree, Array]:
    """The state at `end`, and the step to try next.

    The state is NaN if `stepper.max_steps` attempts do not get there. `start` and `end` are not differentiated.
    """
    span = lax.stop_gradient(
        _Span(*(jnp.asarray(value, float) for value in (start, end, first_step, longest_step, tolerance)))
    )
    return _advance(stepper, state, args, span)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _advance(stepper: Stepper, state: PyTree, args: PyTree, span: _Span) -> tuple[PyTree, Array]:
    return _adapt(stepper, state, args, span, record=False)[:2]


@partial(_advance.defjvp, symbolic_zeros=True)
def _advance_jvp(stepper: Stepper, primals: Any, tangents: Any) -> Any:
    state, args, span = primals
    final, next_step, tape = _adapt(stepper, state, args, span, record=True)
    tangent = loop_tangent(
        partial(_replay, stepper), partial(_pull_back, stepper), tape, (state, args), tangents[:2], final
    )
    return (final, next_step), (tangent, jnp.zeros_like(next_step))


def _adapt(
    stepper: Stepper, state: PyTree, args: PyTree, span: _Span, *, record: bool
) -> tuple[PyTree, Array, _Tape]:

    def shortest(t: Array) -> Array:
        return 1e-15 * jnp.abs(t) + 1e-25 * (span.end - span.start)

    def unfinished(carry: Any) -> Array:
        _, t, wanted, attempts, _ = carry
        return (t < span.end) & (attempts < stepper.max_steps) & (wanted > shortest(t))

    def attempt(carry: Any) -> Any:
        state, t, wanted, attempts, tape = carry
        # Equal steps up to the end leave no sliver there.
        remaining = jnp.ceil((span.end - t) / jnp.minimum(wanted, span.longest_step) - 0.01)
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

    blank = _Tape(jnp.full(stepper.max_steps + 1 if record else 1, span.start), jnp.zeros((), int))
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


def _replay(stepper: Stepper, tape: _Tape, state: PyTree, args: PyTree) -> PyTree:
    return lax.fori_loop(0, tape.steps, lambda index, now: _taped_step(stepper, tape, index, now, args), state)


def _pull_back(
    stepper: Stepper, tape: _Tape, state: PyTree, moving: PyTree, fixed: PyTree, cotangent: PyTree
) -> tuple[PyTree, PyTree]:
    def step(index: Array, state: PyTree, moving: PyTree) -> PyTree:
        return _taped_step(stepper, tape, index, state, eqx.combine(moving, fixed))

    stride = jnp.maximum(1, -(-tape.steps // _CHECKPOINTS))
    blank = jax.tree.map(lambda leaf: jnp.zeros((_CHECKPOINTS, *leaf.shape), leaf.dtype), state)

    def stored(buffer: PyTree, slot: Array) -> PyTree:
        return jax.tree.map(lambda leaves: leaves[slot], buffer)

    def replay(buffer: PyTree, state: PyTree, first: Any, last: Array, slot: Callable[[Any], Array]) -> PyTree:
        """`buffer`, with the state before each step from `first` to `last` put in that step's slot."""

        def put(buffer: PyTree, index: Any, state: PyTree) -> PyTree:
            return jax.tree.map(lambda leaves, leaf: leaves.at[slot(index)].set(leaf), buffer, state)

        def take_step(index: Array, carry: Any) -> Any:
            state = step(index, carry[0], moving)
            return state, put(carry[1], index + 1, state)

        return lax.fori_loop(first, last, take_step, (state, put(buffer, first, state)))[1]

    last = jnp.maximum(tape.steps - 1, 0) // stride * stride
    checkpoints = replay(blank, state, 0, last, lambda index: -(-index // stride))

    def undo_stretch(carry: Any) -> Any:
        """Undo as many steps before `end` as follow one checkpoint and fit in the buffer."""
        end, cotangents, states = carry
        checkpoint = (end - 1) // stride
        begin = jnp.maximum(checkpoint * stride, end - _CHECKPOINTS)
        states = replay(
            states,
            stored(checkpoints, checkpoint),
            checkpoint * stride,
            end - 1,
            lambda index: index % _CHECKPOINTS,
        )

        def undo_step(done: Array, cotangents: Any) -> Any:
            index = end - 1 - done
            _, pull = jax.vjp(partial(step, index), stored(states, index % _CHECKPOINTS), moving)
            on_state, on_moving = pull(cotangents[0])
            return on_state, jax.tree.map(jnp.add, cotangents[1], on_moving)

        return begin, lax.fori_loop(0, end - begin, undo_step, cotangents), states

    cotangents = cotangent, jax.tree.map(jnp.zeros_like, moving)
    return lax.while_loop(lambda carry: carry[0] > 0, undo_stretch, (tape.steps, cotangents, blank))[1]
