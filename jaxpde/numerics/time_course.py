"""Reaction–diffusion systems in time."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike

from jaxpde.numerics import stencil
from jaxpde.numerics.diagnosis import is_diagnosing, note_failure
from jaxpde.numerics.equation import PerSpecies, ReactionDiffusion, Solution
from jaxpde.numerics.error_control import Controls, error_floor, reachable, stiffness, surveyed, time_margin
from jaxpde.numerics.feedback import may_grow
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.inputs_in_time import clearance_of
from jaxpde.numerics.locality import Structure
from jaxpde.numerics.padded_grids import without_padding
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.stencil import States, blocks_of, identity, inverted, largest
from jaxpde.numerics.stepping import Progress, Stepper, advance
from jaxpde.numerics.stiff import BANDED, EXPLICIT, MAX_STEPS, STIFF, is_too_stiff
from jaxpde.numerics.system import System
from jaxpde.numerics.times import STEPS_BETWEEN_BREAKPOINTS, STEPS_IN_SPAN, Times, check_times, is_known

_LONG_DECAYED = 1e-4  # of the time since the start
_UNBOUNDED = 1e6  # a failure at this many times the first size is put down to growth


def time_course(
    pde: ReactionDiffusion,
    initial: PerSpecies,
    times: Times,
    setting: Setting,
    *,
    start: ArrayLike = 0.0,
    breakpoints: Times = (),
) -> Solution:
    """The states of `pde` at `times`, along a new first axis, from `initial` at `start`.

    Each step's relative error stays below `setting.tolerance`. From where the solver fails, states are NaN.
    The times must not fall. They may be parameters.

    An input in time is found if it lasts 1/200 of the span from `start` to the last time. For a shorter one,
    give its beginning and end, or its peak, as `breakpoints`, in any order. They may be parameters, and the
    time of a jump has a derivative only if it is among them.

        def predict(p, setting):
            return time_course(ReactionDiffusion(p["D"]), setting.inputs["first"], [10, 20, 40], setting)
    """
    pde, marked = without_padding(pde, setting.cells)
    check_times(times, start, breakpoints)
    cells = Discretisation(pde, setting)
    system, state = cells.system(), cells.states("the initial state", initial)
    course = partial(_course, cells, system, state, times, start, breakpoints)
    # A plain call can see whether explicit steps suffice, and spare the compiling of implicit ones.
    is_plain_call = is_known((system, state, times, start, breakpoints, setting.tolerance))
    states = course(is_light=setting.light or is_plain_call)
    if is_plain_call and not setting.light and not jnp.isfinite(states).all():
        states = course(is_light=False)
    return marked(cells.solution(jnp.moveaxis(states, 1, 0)))


def _course(
    cells: Discretisation,
    system: System,
    state: States,
    times: Times,
    start: ArrayLike,
    breakpoints: Times,
    *,
    is_light: bool,
) -> Array:
    """The stacked states at each of the `times`."""
    state = lax.optimization_barrier(state)  # XLA takes seconds to work out a large constant's maximum
    structure = system.structure(state)
    system = dataclasses.replace(system, couples_cells=not structure.is_local)
    edges = jnp.append(jnp.asarray(start, float), jnp.asarray(times, float))
    named = jnp.ravel(jnp.asarray(breakpoints if system.depends_on_time else (), float))
    frozen, first, marks, breaks = lax.stop_gradient((system, state, edges, named))
    span = marks[-1] - marks[0]
    # Steps end on every stop. An output comes before a breakpoint at the same time.
    stops = jnp.append(marks[1:], jnp.clip(breaks, marks[0], marks[-1]))
    order: Any = jnp.argsort(stops, stable=True) if named.size else slice(None)
    ends = stops[order]
    beginnings = jnp.append(marks[0], ends[:-1])
    delays = jnp.append(jnp.zeros(len(marks) - 1), _delays(named, edges))[order] if named.size else None

    stepper = _stepper_for(system, structure, is_light)
    sizes = largest(first)
    probes, largest_size, first_step = marks[:1], sizes.max(), 0.01 * span
    if system.depends_on_time:
        probes = jnp.concatenate(
            [jnp.linspace(marks[0], marks[-1], STEPS_IN_SPAN + 1), ends, (beginnings + ends) / 2]
        )
        largest_size = jnp.maximum(largest_size, _size_of_inputs(frozen, first, probes, span))
    floor, tolerance = error_floor(sizes, largest_size), reachable(cells.setting.tolerance, cells.dtype)
    clearance = None
    if system.depends_on_time:
        rate = jax.make_jaxpr(frozen.unsymmetric)(marks[0], first)
        clearance = clearance_of(rate, first, marks[0], span, lax.stop_gradient(tolerance))
    has_reaction = cells.pde.reaction is not None
    reacts = has_reaction or bool(cells.pde.exchange)
    grows = jnp.asarray(reacts)
    if stepper is STIFF and reacts:
        grows = may_grow(frozen, jnp.where(sizes > 0, sizes, 1), probes)

    def reach(carry: tuple[States, Array], row: Any) -> tuple[tuple[States, Array], States]:
        (state, next_step), (beginning, end, delay) = carry, row
        length = (end - beginning).astype(cells.dtype)
        controls = Controls(
            system, floor, length, tolerance, grows, marks[0], marks[-1], jnp.asarray(has_reaction)
        )
        state, next_step = advance(
            stepper,
            state,
            controls,
            start=beginning,
            end=end,
            first_step=next_step,
            tolerance=tolerance,
            longest_step=_longest_step(beginning, breaks, span) if named.size else jnp.inf,
            clearance=clearance,
            on_failure=partial(_explain, controls, largest_size, is_light) if is_diagnosing() else None,
        )
        if named.size:
            # A later jump leaves the earlier rate at work for longer.
            before, after = (_rate_beside(frozen, side, end, state, span) for side in (-1, 1))
            state += delay.astype(cells.dtype) * (before - after)
        return (state, next_step), state

    has_known_times = is_known((times, start))
    if not has_known_times:
        state = _at_times(-1, state[None], edges[:1], frozen, marks)[0]
    _, states = lax.scan(reach, (state, first_step), (beginnings, ends, delays))
    if named.size:
        states = jnp.where(jnp.isnan(breaks).any(), jnp.nan, states[jnp.argsort(order)[: len(marks) - 1]])
    if not has_known_times:
        is_valid = jnp.cumsum(~(jnp.diff(marks) >= 0)) == 0
        states = jax.vmap(jnp.where, (0, 0, None))(
            is_valid, _at_times(1, states, edges[1:], frozen, marks), jnp.nan
        )
    return states


def _stepper_for(system: System, structure: Structure, is_light: bool) -> Stepper:
    if is_light:
        return EXPLICIT._replace(is_plain=structure.is_plain)
    if structure.is_local and system.is_banded:
        return BANDED._replace(is_plain=structure.is_plain)
    return STIFF


def _explain(
    controls: Controls, size: Array, is_light: bool, has_failed: Array, u: States, progress: Progress
) -> None:
    """Note the first reason that fits. `u` is the last good state, and `size` that of the start."""
    system, t = lax.stop_gradient(controls.system), progress.time
    reasons = {
        "the initial state was not finite": ~jnp.isfinite(u).all(),
        "the state grew without bound": (size > 0) & (jnp.abs(u).max() > _UNBOUNDED * size),
        "the rate was not finite, or a diffusion was negative": ~(
            jnp.isfinite(system.rate(t, u)).all() & jnp.isfinite(stiffness(system, t, u))
        ),
        "the system was too stiff for a light solve": is_light
        & is_too_stiff(surveyed(controls, t, u), is_light=True),
        f"it took more than {MAX_STEPS:,} steps from one time to the next": progress.attempts >= MAX_STEPS,
        "the rate was not finite, or without bound, just beyond this time": jnp.array(True),
    }
    # After a failure, later spans make no attempt.
    is_unexplained = has_failed & (progress.attempts > 0)
    for reason, fits in reasons.items():
        note_failure("time_course", is_unexplained & fits, reason, t)
        is_unexplained &= ~fits


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at_times(sign: int, states: Array, times: Array, system: System, marks: Array) -> Array:
    """`states`, with the first derivatives by their `times`, which the stepper leaves out.

    `marks` are the start and all the times of the course.
    """
    return states


@partial(_at_times.defjvp, symbolic_zeros=True)
def _at_times_jvp(sign: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (states, times, system, marks), (tangent, delays, *_) = primals, tangents
    if isinstance(delays, SymbolicZero):
        return states, tangent

    def change(t: Array, delay: Array, u: States) -> States:
        rate = _rate_beside(system, -sign, t, u, marks[-1] - marks[0])
        if sign > 0:
            rate = _without_fast_modes(system, t, u, rate, _LONG_DECAYED * (t - marks[0]))
        return sign * delay.astype(u.dtype) * rate

    changes = jax.vmap(change)(times, delays, states)
    return states, changes if isinstance(tangent, SymbolicZero) else tangent + changes


def _without_fast_modes(system: System, t: Array, u: States, rate: States, time: Array) -> States:
    """The `rate` without the reactions' modes that decay within `time`. They only magnify the state's error.

    With R an implicit Euler step of that length, R²(3 − 2R) is of second order at both extremes.
    """
    t, u, time = lax.stop_gradient((t, u, time))
    blocks = blocks_of(partial(system.local, t), u)
    step = partial(stencil.times, inverted(identity(blocks) - time.astype(u.dtype) * blocks))
    return step(step(3 * rate - 2 * step(rate)))


def _longest_step(t: Array, breakpoints: Array, span: Array) -> Array:
    before = jnp.max(breakpoints, where=breakpoints <= t, initial=-jnp.inf)
    after = jnp.min(breakpoints, where=breakpoints > t, initial=jnp.inf)
    # Breakpoints that differ only by rounding leave no room for several steps.
    return jnp.maximum((after - before) / STEPS_BETWEEN_BREAKPOINTS, time_margin(t, span, t.dtype))


def _size_of_inputs(system: System, u: States, times: Array, span: Array) -> Array:
    """A low estimate of how far the inputs in time move the state.

    Without it, an empty system would follow the far tail of a bell through hundreds of decades.
    """
    at_first = system.unmixed(times[0], u)
    changes = lax.map(lambda t: jnp.abs(system.unmixed(t, u) - at_first).max(), times)
    change = jnp.max(changes, where=jnp.isfinite(changes), initial=0)
    return (change / (stiffness(system, times[0], u) + STEPS_IN_SPAN / span)).astype(u.dtype)


def _delays(breakpoints: Array, edges: Array) -> Array:
    """Zeros, whose derivatives are those of the times of the jumps. A time that is named twice counts once."""
    times, marks = lax.stop_gradient((breakpoints, edges))
    delays = breakpoints - times - jnp.where(times == marks[0], edges[0] - marks[0], 0)
    repeats = jnp.isclose(times[:, None], times[None], rtol=1e-14, atol=0).sum(axis=1)
    return jnp.where((times >= marks[0]) & (times < marks[-1]), delays / jnp.maximum(repeats, 1), 0)


def _rate_beside(system: System, side: int, t: Array, u: States, span: Array) -> States:
    """The rate just before `t`, for a `side` of −1, or just after. It is not differentiated."""
    t, u = lax.stop_gradient((t, u))
    return jnp.nan_to_num(system.rate(t + side * time_margin(t, span, u.dtype), u), posinf=0, neginf=0)
