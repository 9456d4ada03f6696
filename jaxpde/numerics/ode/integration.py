"""The loop around a method's steps: error control, the switch to an implicit method, and derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.failures import errors_as_nan
from jaxpde.numerics.linear_map import Loop, run_loop
from jaxpde.numerics.ode.methods import Method, Rate, from_diffrax, largest, rosenbrock

RUNNING, STIFF, TOO_MANY_STEPS, STALLED = range(4)

_MOST_STEPS = 500_000  # besides one for each stop, and more for a method of low order
REASONS = {
    STIFF: "the system is too stiff for an explicit method",
    TOO_MANY_STEPS: f"over {_MOST_STEPS:,} steps did not reach the last time",
    STALLED: "no step is short enough: a state grows without bound, or the rate is not a number",
}

_SMALL = 1e-4  # of a state's largest size: below that, its errors count as absolute
_ROUNDING = 32 * np.finfo(float).eps
_SAFETY = 0.9  # of the longest step that the error, or stability, would allow
_MOST_PASSES = 4
_MOST_ROUNDS = 8
_FEW_INPUTS = 48  # for more, a true reverse pass is worth its compiling
_CHECKPOINTS = 32

# A system is stiff once stability has cut this many explicit steps short, and would call for so many more.
_SHORT_STEPS = 100
_STEPS_WORTH_A_SWITCH = 1_000
_STEPS_WORTH_COMPILING = 3_000


class Equation(NamedTuple):
    """dy/dt = rate(constants, t, y), for a vector y, and how to solve it.

    - `rate`: it closes over no traced value. If it `is_plain`, `one_kernel` can hold it.
    - `methods`: the one to begin with, for the status `RUNNING`, and perhaps one for `STIFF`.
    - `patience`: the system is stiff if stability would cut more explicit steps short than this.
    """

    rate: Callable[[list[Array], Array, Array], Array]
    is_plain: bool
    methods: dict[int, Method]
    patience: float


def choose_methods(
    solver: diffrax.AbstractSolver | None, size: int, *, light: bool
) -> tuple[dict[int, Method], float]:
    """The `methods` and the `patience` of an equation with `size` states."""
    if solver is not None:
        return {RUNNING: from_diffrax(solver)}, np.inf
    explicit = from_diffrax(diffrax.Tsit5())
    # An implicit step inverts a matrix, so a large system waits longer.
    patience = min(max(size**2, _STEPS_WORTH_A_SWITCH), _MOST_STEPS / 10)
    if light:
        return {RUNNING: explicit}, max(patience, _STEPS_WORTH_COMPILING)
    return {RUNNING: explicit, STIFF: rosenbrock(size)}, patience


class Intervals(NamedTuple):
    """For each interval between two stops: the longest step, and the times between which the rate is read."""

    longest_step: Array
    earliest: Array
    latest: Array


class Outcome(NamedTuple):
    """The state at each stop, which is NaN if it was not reached, and why and when the solve ended."""

    states: AnyArray
    status: AnyArray
    time: AnyArray


class _Controls(NamedTuple):
    """What is not differentiated. `sizes` are the states' sizes, as far as they are known beforehand."""

    intervals: Intervals
    tolerance: Array
    sizes: Array


class _Fastest(NamedTuple):
    """The pattern of states that changes fastest, and its rate."""

    rate: Array
    mode: Array


class _Progress(NamedTuple):
    """`peaks` are the states' largest sizes. `short_steps` counts those that stability has cut short."""

    y: Array
    t: Array
    has_arrived: Array
    next_step: Array
    peaks: Array
    fastest: _Fastest
    steps: Array
    short_steps: Array
    status: Array


def integrate(
    equation: Equation, y: Array, constants: list[Array], edges: Array, intervals: Intervals, tolerance: Array
) -> Outcome:
    """The course from `y` at the first of `edges`, with a stop at each of the others."""
    magnitudes = jnp.abs(y)
    guess = jnp.where(magnitudes > 0, magnitudes, 0.01 * jnp.where(magnitudes.any(), magnitudes.max(), 1))
    controls = lax.stop_gradient(_Controls(intervals, jnp.maximum(tolerance, 10 * _ROUNDING), guess))

    def record(controls: _Controls, y: Array, arguments: Any) -> tuple[Array, Any, _Controls]:
        outcome, sizes = _resolved(equation, controls, y, arguments)
        return outcome.states, outcome[1:], controls._replace(sizes=sizes)

    def replay(controls: _Controls, y: Array, arguments: Any, *, is_reversible: bool = False) -> Array:
        return _one_pass(equation, controls, y, arguments, is_reversible=is_reversible)[0].states

    def pull_back(controls: _Controls, y: Array, moving: Any, fixed: Any, cotangent: Array) -> Any:
        def states(y: Array, moving: Any) -> Array:
            return replay(controls, y, eqx.combine(moving, fixed), is_reversible=True)

        def forwards(inputs: Array) -> Array:
            y, moving = unravel(inputs)
            return jnp.vdot(cotangent, run_loop(loop, controls, y, eqx.combine(moving, fixed), like)[0])

        inputs, unravel = ravel_pytree((y, moving))
        if inputs.size <= _FEW_INPUTS:
            return unravel(jax.jacfwd(forwards)(inputs))
        with errors_as_nan():
            return jax.vjp(states, y, moving)[1](cotangent)

    is_plain = equation.is_plain and all(method.is_plain for method in equation.methods.values())
    loop = Loop(lambda *given: record(*given)[:2], record, replay, pull_back, is_plain)
    blank = _blank(y, edges)
    like = blank.states, blank[1:]
    states, notes = run_loop(loop, controls, y, (constants, edges), like)
    return Outcome(states, *notes)


def _blank(y: Array, edges: Array) -> Outcome:
    return Outcome(np.zeros((len(edges) - 1, len(y))), np.asarray(RUNNING), np.zeros(()))


def _resolved(equation: Equation, controls: _Controls, y: Array, arguments: Any) -> tuple[Outcome, Array]:
    """The course, and the sizes that it was solved with.

    A state that starts at zero may be in any unit. If it stays far below the size that was guessed for it,
    its errors went unseen, and the solve is repeated.
    """

    def repeat(carry: Any) -> Any:
        before, sizes_before, sizes, passes = carry
        outcome, peaks = _one_pass(equation, controls._replace(sizes=sizes), y, arguments, is_reversible=False)
        # No steps can follow a state that holds only the others' rounding errors.
        is_rounding = jnp.all((sizes == sizes_before) | (sizes < 1e3 * _ROUNDING * largest(peaks)))
        is_futile = (passes > 0) & is_rounding & (outcome.status > STIFF)
        is_unseen = (peaks > 1e-100) & (peaks < 10 * _SMALL * sizes) & (outcome.status == RUNNING)
        kept = jax.tree.map(partial(jnp.where, is_futile), (before, sizes_before), (outcome, sizes))
        return *kept, jnp.where(is_unseen, peaks, sizes), jnp.where(is_unseen.any(), passes + 1, _MOST_PASSES)

    first = _blank(y, arguments[1]), controls.sizes, controls.sizes, 0
    return lax.while_loop(lambda carry: carry[-1] < _MOST_PASSES, repeat, first)[:2]


def _one_pass(
    equation: Equation, controls: _Controls, y: Array, arguments: Any, *, is_reversible: bool
) -> tuple[Outcome, Array]:
    """The course, and each state's largest size in it."""
    constants, edges = arguments
    start, finish = lax.stop_gradient((edges[0], edges[-1]))
    loop: Any = lax.while_loop
    if is_reversible:
        loop = partial(eqxi.while_loop, kind="checkpointed", checkpoints=_CHECKPOINTS)

    def reach(now: _Progress, row: tuple[Array, Intervals]) -> tuple[_Progress, Array]:
        end, interval = row
        task = _Task(equation, constants, controls, interval, end, start, finish, is_reversible)
        now = now._replace(has_arrived=jnp.asarray(False))
        # One loop after the other, as vmap would make both branches of a choice run at every step.
        for status, method in equation.methods.items():
            now = loop(partial(_is_under_way, status), partial(_attempt, task, method), now)
        return now, now.y * jnp.where(now.has_arrived, 1, jnp.nan)

    none = jnp.zeros((), int)
    first = _Progress(
        y=y,
        t=edges[0],
        has_arrived=jnp.asarray(False),
        next_step=1e-3 * (finish - start) + np.finfo(float).tiny,
        peaks=lax.stop_gradient(jnp.abs(y)),
        fastest=_Fastest(jnp.zeros(()), jnp.zeros_like(y)),
        steps=none,
        short_steps=none,
        status=none + RUNNING,
    )
    last, states = lax.scan(reach, first, (edges[1:], controls.intervals))
    status = jnp.where(last.has_arrived, RUNNING, last.status)
    return Outcome(states, status, lax.stop_gradient(last.t)), last.peaks


class _Task(NamedTuple):
    """To reach `end`, on the way from `start` to `finish`."""

    equation: Equation
    constants: list[Array]
    controls: _Controls
    interval: Intervals
    end: Array
    start: Array
    finish: Array
    is_reversible: bool


def _is_under_way(status: int, now: _Progress) -> Array:
    return (now.status == status) & ~now.has_arrived


def _attempt(task: _Task, method: Method, now: _Progress) -> _Progress:
    """Try one step. Its length is a fixed share of the way to the end, which gives derivatives by the times."""
    constants, end, t, y = lax.stop_gradient((task.constants, task.end, now.t, now.y))
    tolerance = task.controls.tolerance
    floor = _SMALL * jnp.maximum(now.peaks, task.controls.sizes)
    frozen_rate = _rate_from(task, constants, t)

    wanted, fastest = jnp.minimum(now.next_step, task.interval.longest_step), now.fastest
    is_short = is_stiff = jnp.asarray(False)
    if method.stability is not None:
        # At rest, no error tells that a step is unstable, and yet the derivatives would explode.
        # Where errors do tell, they keep a step near the limit, so one within half of it counts as short.
        limit, ambition = _SAFETY * method.stability, jnp.minimum(2 * wanted, end - t)
        fastest = _fastest_rate(frozen_rate, y, jnp.abs(y) + floor, fastest, harmless=limit / ambition)
        stable = limit / fastest.rate
        is_short, wanted = stable < ambition, jnp.minimum(wanted, stable)
        foreseen = now.short_steps + (task.finish - t) / stable
        is_stiff = is_short & (now.short_steps > _SHORT_STEPS) & (foreseen > task.equation.patience)
    # Equal steps up to the end leave no sliver there.
    remaining = jnp.maximum(jnp.ceil((end - t) / wanted - 0.01), 1)
    dt = (task.end - now.t) / remaining
    length = lax.stop_gradient(dt)

    rate, allowed = _rate_from(task, task.constants, now.t), tolerance * (jnp.abs(y) + floor)
    is_direct = not task.is_reversible and method.for_derivatives is None
    if is_direct:
        candidate, error = method.step(rate, dt, now.y, allowed)
    else:
        candidate, error = method.step(frozen_rate, length, y, allowed)
    reached, error = lax.stop_gradient((candidate, error))
    # A jump that is no breakpoint cannot be placed more closely than the time is rounded.
    blur = jnp.abs(reached - y) * _ROUNDING * jnp.abs(t) / jnp.where(length > 0, length, 1)
    ratios = jnp.abs(error) / (tolerance * (jnp.maximum(jnp.abs(y), jnp.abs(reached)) + floor) + blur)
    ratio = largest(jnp.where(jnp.isfinite(reached + error), ratios, jnp.inf))
    accepted = ratio <= 1
    if not is_direct:
        # A rejected step may hold NaN, which would spoil a reverse pass.
        again = method.for_derivatives or method.step
        candidate = _with_derivatives_of(again(rate, jnp.where(accepted, dt, 0), now.y, allowed)[0], reached)

    proposed = length * jnp.clip(_SAFETY * ratio ** (-1 / method.order), 0.1, 5.0)
    # A step that the end cut short says nothing against a longer one.
    proposed = jnp.where(accepted & (remaining == 1) & (ratio < 0.1), jnp.maximum(proposed, wanted), proposed)
    shortest = 0.1 * _ROUNDING * jnp.abs(t) + 1e-40 * (task.finish - task.start)
    status = jnp.where(is_stiff, STIFF, now.status)
    most_steps = _MOST_STEPS + len(task.controls.intervals.latest) + 100 * tolerance ** (-1 / method.order)
    status = jnp.where(now.steps > most_steps, TOO_MANY_STEPS, status)
    status = jnp.where(accepted | (proposed > shortest), status, STALLED)
    return _Progress(
        y=jnp.where(accepted, candidate, now.y),
        t=jnp.where(accepted, jnp.where(remaining == 1, task.end, now.t + dt), now.t),
        has_arrived=accepted & (remaining == 1),
        next_step=proposed,
        peaks=jnp.where(accepted, jnp.maximum(now.peaks, jnp.abs(reached)), now.peaks),
        fastest=fastest,
        steps=now.steps + 1,
        short_steps=now.short_steps + is_short,
        status=status,
    )


@jax.custom_jvp
def _with_derivatives_of(other: Array, value: Array) -> Array:
    return value


_with_derivatives_of.defjvps(lambda tangent, *_: tangent, None)


def _rate_from(task: _Task, constants: list[Array], t: Array) -> Rate:
    """The rate in a step from `t`. At the interval's ends it is read just inside, on this side of a jump."""

    def rate(elapsed: Array, y: Array) -> Array:
        time = t + elapsed
        fixed = lax.stop_gradient(time)
        inside = jnp.minimum(jnp.maximum(fixed, task.interval.earliest), task.interval.latest)
        return task.equation.rate(constants, inside + (time - fixed), y)

    return rate


def _fastest_rate(rate: Rate, y: Array, scale: Array, before: _Fastest, harmless: Array) -> _Fastest:
    """The Jacobian's spectral radius, by a power iteration that goes on from step to step.

    A round takes two turns, as after one an oscillation would seem faster or slower than it is. A sudden rise
    beyond a `harmless` rate may only be a large state that feeds a small one, so more rounds must confirm it.
    """

    def turn(_: Array, vector: Array) -> Array:
        return jax.jvp(partial(rate, jnp.zeros(())), (y,), (scale * vector,))[1] / scale

    def one_round(carry: tuple[_Fastest, Array]) -> tuple[_Fastest, Array]:
        image = lax.fori_loop(0, 2, turn, carry[0].mode)
        size = largest(jnp.abs(image))
        is_usable = jnp.isfinite(size) & (size > 0)
        return _Fastest(jnp.where(is_usable, jnp.sqrt(size), 0), jnp.where(is_usable, image / size, 0)), carry[
            1
        ] + 1

    def is_in_doubt(carry: tuple[_Fastest, Array]) -> Array:
        found, rounds = carry
        return (rounds == 0) | ((found.rate > jnp.maximum(harmless, 2 * before.rate)) & (rounds < _MOST_ROUNDS))

    mode = before.mode + 1e-3 * np.cos(np.arange(len(y)) ** 2)  # finds a rate that has just become fast
    first = _Fastest(before.rate, mode / largest(jnp.abs(mode)))
    return lax.while_loop(is_in_doubt, one_round, (first, jnp.zeros((), int)))[0]
