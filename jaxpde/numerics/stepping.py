"""Time stepping under error control, differentiable in both modes.

Tangents ride along in the adaptive loop, and never pass through the controller. For a reverse pass the loop
records the times of its accepted steps. That pass stores a fixed number of checkpoints, however many steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PyTree

from jaxpde.numerics.inputs_in_time import Clearance
from jaxpde.numerics.linear_map import Loop, run_loop

_CHECKPOINTS = 32

Step = Callable[[Array, Array, PyTree, PyTree], tuple[PyTree, Array]]


class Stepper(NamedTuple):
    """A one-step method.

    `step(t, dt, state, args)` gives the next state and the size of its local error, relative to the
    state. That error shrinks as dt to the power `order`. `step` must not close over traced values.

    - `pull_back(t, dt, state, moving, fixed, cotangent)`: the cotangents of the state and of the `args` that
      move, for a step that JAX cannot reverse.
    - `is_plain`: whether `one_kernel` can hold the step.
    """

    step: Step
    order: int
    max_steps: int
    pull_back: Callable[..., tuple[PyTree, PyTree]] | None = None
    is_plain: bool = False


class Progress(NamedTuple):
    """How far the steps came, the step to try next, and the number of attempts."""

    time: Array
    next_step: Array
    attempts: Array


class _Span(NamedTuple):
    start: Array
    end: Array
    first_step: Array
    longest_step: Array
    tolerance: Array
    clearance: Clearance | None


class _Tape(NamedTuple):
    times: Array
    steps: Array

    def step(self, index: Array) -> tuple[Array, Array]:
        """When a step began, and its length."""
        return self.times[index], self.times[index + 1] - self.times[index]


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
    clearance: Clearance | None = None,
    on_failure: Callable[[Array, PyTree, Progress], None] | None = None,
) -> tuple[PyTree, Array]:
    """The state at `end`, and the step to try next.

    The state is NaN if `stepper.max_steps` attempts do not get there. `start` and `end` are not differentiated.
    No step is longer than `longest_step`, or than the `clearance` of the inputs in time allows.
    `on_failure(has_failed, state, progress)` is given the last good state, to explain a failure with.
    """
    limits = (jnp.asarray(value, float) for value in (start, end, first_step, longest_step, tolerance))
    span = lax.stop_gradient(_Span._make([*limits, clearance]))
    loop = Loop(
        lambda *given: _adapt(stepper, *given, record=False)[:2],
        partial(_adapt, stepper, record=True),
        partial(_replay, stepper),
        partial(_pull_back, stepper),
        stepper.is_plain,
    )
    state, progress = run_loop(loop, span, state, args, (state, Progress(span.end, span.end, jnp.int32(0))))
    has_failed = ~(progress.time >= span.end)
    if on_failure is not None:
        on_failure(has_failed, lax.stop_gradient(state), progress)
    # The factor spoils the derivatives too, and a step of zero ends later spans at once.
    spoiler = jnp.where(has_failed, jnp.nan, 1)
    state = jax.tree.map(lambda leaf: leaf * spoiler.astype(leaf.dtype), state)
    return state, jnp.where(has_failed, 0.0, progress.next_step)


def _adapt(
    stepper: Stepper, span: _Span, state: PyTree, args: PyTree, *, record: bool
) -> tuple[PyTree, Progress, Any]:
    def unfinished(carry: tuple[PyTree, Progress, Any]) -> Array:
        t, wanted, attempts = carry[1]
        shortest = 1e-15 * jnp.abs(t) + 1e-25 * (span.end - span.start)
        return (t < span.end) & (attempts < stepper.max_steps) & (wanted > shortest)

    def attempt(carry: tuple[PyTree, Progress, Any]) -> tuple[PyTree, Progress, Any]:
        state, (t, wanted, attempts), tape = carry
        longest = span.longest_step
        if span.clearance is not None:
            longest = jnp.minimum(longest, span.clearance.longest_step(t))
        # Equal steps up to the end leave no sliver there.
        remaining = jnp.ceil((span.end - t) / jnp.minimum(wanted, longest) - 0.01)
        arrival = jnp.where(remaining > 1, t + (span.end - t) / remaining, span.end)
        candidate, error = stepper.step(t, arrival - t, state, args)
        ratio = lax.stop_gradient(error) / span.tolerance
        accepted = ratio <= 1
        factor = jnp.where(ratio < jnp.inf, jnp.clip(0.85 * ratio ** (-1 / stepper.order), 0.1, 5.0), 0.1)
        proposed = (arrival - t) * factor
        # A step that the end cut short says nothing against a longer one.
        wanted = jnp.where((ratio < 0.1) & (remaining <= 1), jnp.maximum(proposed, wanted), proposed)
        if tape is not None:
            times = lax.dynamic_update_index_in_dim(tape.times, arrival, tape.steps + 1, 0)
            tape = _Tape(times, tape.steps + accepted)
        state = jax.tree.map(partial(jnp.where, accepted), candidate, state)
        return state, Progress(jnp.where(accepted, arrival, t), wanted, attempts + 1), tape

    blank = _Tape(jnp.full(stepper.max_steps + 1, span.start), jnp.zeros((), int)) if record else None
    first = Progress(span.start, span.first_step, jnp.zeros((), np.int32))
    state, progress, tape = lax.while_loop(unfinished, attempt, (state, first, blank))
    if tape is not None:
        # After a failure, one NaN step spoils all the cotangents.
        arrived = progress.time >= span.end
        tape = _Tape(jnp.where(arrived, tape.times, jnp.nan), jnp.where(arrived, tape.steps, 1))
    return state, progress, tape


def _buffer(like: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros((_CHECKPOINTS, *leaf.shape), leaf.dtype), like)


def _put(buffer: PyTree, slot: Any, state: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaves, leaf: lax.dynamic_update_index_in_dim(leaves, leaf, slot, 0), buffer, state
    )


def _stored(buffer: PyTree, slot: Array) -> PyTree:
    return jax.tree.map(lambda leaves: lax.dynamic_index_in_dim(leaves, slot, keepdims=False), buffer)


def _replay(stepper: Stepper, tape: _Tape, state: PyTree, args: PyTree) -> PyTree:
    return lax.fori_loop(0, tape.steps, lambda index, now: stepper.step(*tape.step(index), now, args)[0], state)


def _pull_back(
    stepper: Stepper, tape: _Tape, state: PyTree, moving: PyTree, fixed: PyTree, cotangent: PyTree
) -> tuple[PyTree, PyTree]:
    def pull_step(t: Array, dt: Array, state: PyTree, cotangent: PyTree) -> tuple[PyTree, PyTree]:
        if stepper.pull_back is not None:
            return stepper.pull_back(t, dt, state, moving, fixed, cotangent)
        _, pull = jax.vjp(
            lambda state, moving: stepper.step(t, dt, state, eqx.combine(moving, fixed))[0], state, moving
        )
        return pull(cotangent)

    def replay(buffer: PyTree, state: PyTree, first: Any, last: Array, slot: Callable[[Any], Array]) -> PyTree:
        """`buffer`, with the state before each step from `first` to `last` put in that step's slot."""

        def take_step(index: Array, carry: Any) -> Any:
            state, _ = stepper.step(*tape.step(index), carry[0], eqx.combine(moving, fixed))
            return state, _put(carry[1], slot(index + 1), state)

        return lax.fori_loop(first, last, take_step, (state, _put(buffer, slot(first), state)))[1]

    # Steps that all fit in the buffer make one stretch.
    stride = jnp.where(tape.steps <= _CHECKPOINTS, _CHECKPOINTS, -(-tape.steps // _CHECKPOINTS))
    blank = _buffer(state)
    last = jnp.maximum(tape.steps - 1, 0) // stride * stride
    checkpoints = replay(blank, state, 0, last, lambda index: -(-index // stride))

    def undo_stretch(carry: Any) -> Any:
        """Undo as many steps before `end` as follow one checkpoint and fit in the buffer."""
        end, cotangents, states = carry
        checkpoint = (end - 1) // stride
        begin = jnp.maximum(checkpoint * stride, end - _CHECKPOINTS)
        states = replay(
            states,
            _stored(checkpoints, checkpoint),
            checkpoint * stride,
            end - 1,
            lambda index: index % _CHECKPOINTS,
        )

        def undo_step(done: Array, cotangents: Any) -> Any:
            index = end - 1 - done
            on_state, on_moving = pull_step(
                *tape.step(index), _stored(states, index % _CHECKPOINTS), cotangents[0]
            )
            return on_state, jax.tree.map(jnp.add, cotangents[1], on_moving)

        return begin, lax.fori_loop(0, end - begin, undo_step, cotangents), states

    first = tape.steps, (cotangent, jax.tree.map(jnp.zeros_like, moving)), blank
    return lax.while_loop(lambda carry: carry[0] > 0, undo_stretch, first)[1]
