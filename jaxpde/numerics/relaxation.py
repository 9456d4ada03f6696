"""Pseudo-transient continuation (Kelley and Keyes 1998): implicit steps that grow until they are Newton's.

Long steps also settle on unstable states. So unless a state is provably stable, it is disturbed, and followed
again with steps that resolve growth and oscillation. That leads back to it, or on to a stable one.
A light solve only tests the first state that it finds, and gives up if that fails.

The steps' control has the usual form (Hairer and Wanner, Solving Ordinary Differential Equations II, IV.8),
with the turning of the velocity as its error. The constants are empirical.
Lengths are relative to each species's size.
"""

from functools import partial
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.kernels import reduced
from jaxpde.numerics.linearised import Linearised, own_rates
from jaxpde.numerics.pools import mixed
from jaxpde.numerics.smearing import smearing_at
from jaxpde.numerics.stability import StabilityTest
from jaxpde.numerics.stencil import States, jitter, times, worst_case
from jaxpde.numerics.system import System

_MAX_STEPS, _MAX_UNDISTURBED_STEPS = 800, 200
DISTURBANCE = 0.01
_SEEDING = 0.1  # of the disturbance, added also where a species is absent

# A species's size is at least this share of its peak so far. One that is empty gets it of the largest.
_SMALLEST_SHARE = 1e-6
_SIZE_OF_NOTHING = 1e-9  # if all are empty
_LEAST_LEFT = 1e-3  # of a value after one step, to keep it positive: the fraction-to-the-boundary rule

# Newton's method is inexact (Dembo, Eisenstat and Steihaug 1982). With this forcing term a step leaves about a
# hundredth of its length as error, so the last may be longer than the tolerance.
_FORCING = 3e-3
_FORCING_IN_TIME = 0.1  # a step in pseudo-time of a light solve only has to head the right way
_GOAL_OVER_TOLERANCE, _LOOSEST_GOAL, _GOAL_OVER_ROUNDING = 30, 1e-3, 1e3
# That holds only if the last step changes no value by more than a share of itself. Where uptake saturates
# early, a nearly empty cell can hold a front back, so that one step is short and the next is long again.
_LINEAR_SHARE, _NEGLIGIBLE_LEAP = 0.1, 1e-8

# The steps in pseudo-time. Those after the disturbance must resolve its growth, so they are more careful.
_FIRST_STEP = 0.3  # of the time in which the fastest disturbance grows by e
_TURN, _DISTURBED_TURN = 0.8, 0.35  # the change of velocity that a step aims at
_REVERSAL_WEIGHT = 4  # a velocity that reverses shows an overshoot
_REJECTED_ABOVE = 3  # times that aim
_GROWTH, _DISTURBED_GROWTH, _SHRINKING = 5, 2, 0.25
_FORGET_BELOW = 0.05  # of the last accepted step: after such failures its velocity is itself in doubt
_ROUNDING = 1e-11  # a shorter step has no direction to compare
_SLOW_REACTION = 1e-3  # of the fastest reaction: the rate to go by where nothing grows

# Newton's steps take over once a step is this short, and leaves less than this share of the velocity.
_SETTLED, _DISTURBED_SETTLED_OVER_GOAL, _DISTURBED_LOOSEST_GOAL = 0.1, 10, 1e-8
_VELOCITY_LEFT = 0.3
_NEWTON_REACH, _DISTURBED_NEWTON_REACH = 0.3, 1e-3  # the longest first step of Newton's


# Whether values are kept at or above zero: everywhere or nowhere, or by cell and species.
Bounded = bool | Array


class SteadyEquation(Protocol):
    """The equation rate(u) = 0. `is_contracting` proves stability."""

    @property
    def system(self) -> System: ...
    @property
    def has_steering_loop(self) -> Array | None: ...
    def rate(self, u: States) -> States: ...
    def linearised(self, u: States, scale: Array) -> Linearised: ...
    def is_contracting(self, u: States, scale: Array) -> Array: ...


class Relaxed(NamedTuple):
    """The `last` state, whether it `is_stable`, whether any was steady, and how large each species got."""

    last: States
    is_stable: Array
    was_steady: Array
    peak: Array

    @property
    def u(self) -> States:
        return jnp.where(self.is_stable, self.last, jnp.nan)


class _Iterate(NamedTuple):
    """The iteration between two steps.

    - `velocity`, `last_dt`: those of the last accepted step in time. `last_dt` is 0 if there is none to go by.
    - `dt`: the next step in time, or 0 before the first.
    - `newton_reach`: while it is positive, steps are Newton's, and a longer one is rejected.
    - `largest`, `peak`: each species's largest value now, and its largest size so far.
    - `disturbed`: whether this is the second pass, which tests the stability.
    """

    u: States
    velocity: States
    dt: Array
    last_dt: Array
    newton_reach: Array
    largest: Array
    peak: Array
    disturbed: Array | bool
    steps: Array
    converged: Array

    @property
    def sizes(self) -> Array:
        return _off_zero(jnp.maximum(self.largest, _SMALLEST_SHARE * self.peak))


class _Measures(NamedTuple):
    """A step, relative to the `sizes` after it.

    - `length`, `leap`: the longest change, and the most by which one exceeds a share of its cell's value.
    - `square`, `overlap`, `earlier_square`: the dot products of the step and the one at the earlier velocity.
    - `is_hopeless`: whether a rate was not finite before it.
    """

    largest: Array
    sizes: Array
    length: Array
    leap: Array
    square: Array
    overlap: Array
    earlier_square: Array
    is_hopeless: Array


def sizes_of(u: States, least: ArrayLike) -> Array:
    """Each species's largest value, kept off zero, shaped to broadcast."""
    return _off_zero(jnp.maximum(_largest(u), least))


def at_least(u: States, least: ArrayLike, is_bounded: Bounded) -> States:
    if isinstance(is_bounded, bool):
        return jnp.maximum(u, least) if is_bounded else u
    return jnp.where(is_bounded, jnp.maximum(u, least), u)


def _largest(u: States) -> Array:
    return reduced(range(1, u.ndim), maxima=[jnp.abs(u)])[0]


def _off_zero(sizes: Array) -> Array:
    (most,) = reduced([0], maxima=[sizes])
    return jnp.where(sizes > 0, sizes, jnp.where(most > 0, _SMALLEST_SHARE * most, _SIZE_OF_NOTHING))


def relax(
    equation: SteadyEquation,
    start: States,
    tolerance: Array,
    non_negative: Bounded,
    disturbance: ArrayLike = DISTURBANCE,
) -> Relaxed:
    """A stable state. Where there are several, it need not be the one that `start` leads to."""
    goal = _goal(tolerance)

    def advance(now: _Iterate) -> _Iterate:
        linearised, rate = equation.linearised(now.u, now.sizes), equation.rate(now.u)
        jacobian = linearised.apply if linearised.is_exact else jax.linearize(equation.rate, now.u)[1]
        dt, shift, push = _implicit_step(now, linearised, rate)
        move = _smeared(now, linearised, rate, shift).solve(jacobian, shift, _FORCING, push)
        move = _saturated(equation, now.u, linearised, shift, move)
        now = _judged(now, linearised.sizes, rate, dt, move, goal, non_negative)
        return lax.cond(now.converged & jnp.logical_not(now.disturbed), disturb, lambda now: now, now)

    def disturb(now: _Iterate) -> _Iterate:
        system, scale, noise = equation.system, now.sizes, disturbance * jitter(now.u)
        moved = (system.volume > 0) * (now.u * (1 + noise) + _SEEDING * scale * jnp.abs(noise))
        moved = mixed(moved, system.volume, system.pools)
        stable = equation.is_contracting(now.u, scale)
        return _begin(jnp.where(stable, now.u, moved), now.peak, True, stable)._replace(steps=now.steps)

    first = _begin(start, sizes_of(start, 0), False, False)
    end = lax.while_loop(lambda now: ~now.converged & (now.steps < _MAX_STEPS), advance, first)
    return Relaxed(end.u, end.converged, jnp.asarray(end.disturbed), end.peak)


def relax_undisturbed(
    equation: SteadyEquation, start: States, tolerance: Array, non_negative: Bounded
) -> Relaxed:
    """The state that `relax` finds first, if a linear test shows it to be stable. The reactions must be local.

    The test takes its turns in the same loop as the steps, so that the linear solver is compiled once.
    """
    goal = _goal(tolerance)

    def advance(carry: tuple[_Iterate, StabilityTest]) -> tuple[_Iterate, StabilityTest]:
        now, test = carry
        now = now._replace(disturbed=False)  # known now, so the second pass is not compiled
        linearised, rate = equation.linearised(now.u, now.sizes), equation.rate(now.u)
        dt, shift, push = _implicit_step(now, linearised, rate)
        tested = test.at_sight(linearised)
        forcing = jnp.where(now.newton_reach > 0, _FORCING, _FORCING_IN_TIME).astype(dt.dtype)
        blocks, shift, forcing, push = jax.tree.map(
            partial(jnp.where, now.converged),
            tested.problem(linearised),
            (linearised.blocks, shift, forcing, push),
        )
        matrix = linearised._replace(blocks=blocks).near_a_stable_state()
        if test.has_loop is not None:
            matrix = matrix.without_steering(now.converged & (test.solves == 0))
        move = _smeared(now, matrix, rate, shift).solve(matrix.apply, shift, forcing, push)

        def take_step() -> tuple[_Iterate, StabilityTest]:
            limited = _saturated(equation, now.u, matrix, shift, move)
            return _judged(now, matrix.sizes, rate, dt, limited, goal, non_negative), test

        return lax.cond(now.converged, lambda: (carry[0], tested.after(matrix, move)), take_step)

    def unfinished(carry: tuple[_Iterate, StabilityTest]) -> Array:
        now, test = carry
        return jnp.where(now.converged, ~test.has_ended, now.steps < _MAX_UNDISTURBED_STEPS)

    first = (
        _begin(start, sizes_of(start, 0), False, False),
        StabilityTest.begin(start, equation.has_steering_loop),
    )
    end, test = lax.while_loop(unfinished, advance, first)
    return Relaxed(end.u, test.is_stable, end.converged, end.peak)


def _goal(tolerance: Array) -> Array:
    rounding = _GOAL_OVER_ROUNDING * jnp.finfo(tolerance.dtype).eps
    return jnp.clip(_GOAL_OVER_TOLERANCE * tolerance, rounding, _LOOSEST_GOAL)


def _begin(u: States, peak: Array, disturbed: ArrayLike, converged: ArrayLike) -> _Iterate:
    zero, steps = jnp.zeros((), u.dtype), jnp.zeros((), int)
    return _Iterate(
        u,
        jnp.zeros_like(u),
        zero,
        zero,
        zero,
        _largest(u),
        peak,
        jnp.asarray(disturbed),
        steps,
        jnp.asarray(converged),
    )


def _implicit_step(now: _Iterate, linearised: Linearised, rate: States) -> tuple[Array, Array, States]:
    """The step in time, and the shift and the right-hand side of its linear system."""
    is_newton = now.newton_reach > 0
    dt = lax.cond(now.dt > 0, lambda: now.dt, lambda: _FIRST_STEP / _fastest_growth(now, linearised))
    # Implicit Euler damps oscillations that should grow. So after the disturbance this is BDF2.
    ratio = jnp.where(now.disturbed & (now.last_dt > 0) & ~is_newton, dt / now.last_dt, 0)
    shift = jnp.where(is_newton, 0, (1 + 2 * ratio) / (1 + ratio) / dt)
    return dt, shift, rate + ratio / (1 + ratio) * now.velocity


def _smeared(now: _Iterate, linearised: Linearised, rate: States, shift: Array) -> Linearised:
    """Newton's steps and the tests of stability need the true matrix."""
    if linearised.system.has_fixed_transport:
        return linearised
    needs_truth = (now.newton_reach > 0) | now.disturbed | now.converged
    return linearised.smeared(smearing_at(linearised, now.u, rate, shift, ~needs_truth))


def _saturated(equation: SteadyEquation, u: States, before: Linearised, shift: Array, move: States) -> States:
    """The `move` with each rise cut by the factor by which it would raise that species's own rate of loss.

    A linear step fills binding sites past their capacity, where binding runs backwards and the steps get lost.
    For a bound species that is immobile, the cut rise is that of the true implicit step.
    """
    if len(u) == 1:
        return move
    after = equation.linearised(u + jnp.maximum(move, 0), before.sizes)
    old, new = (
        shift + before.transport_rates() + jnp.maximum(-own_rates(each.blocks), 0) for each in (before, after)
    )
    return jnp.where((move > 0) & (new > old) & (old > 0), move * (old / new), move)


def _judged(
    now: _Iterate, scale: Array, rate: States, dt: Array, move: States, goal: Array, non_negative: Bounded
) -> _Iterate:
    """The iteration after the `move`, or ready to try a shorter one."""
    u, is_newton = now.u, now.newton_reach > 0
    moved = at_least(u + move, _LEAST_LEFT * u, non_negative)
    step = _measured(now, scale, rate, dt, move, moved)
    length, (kept, error) = step.length, _change_of_velocity(step)
    is_compared = (now.last_dt > 0) & (length > _ROUNDING)
    error = jnp.where(is_compared, error / jnp.where(now.disturbed, _DISTURBED_TURN, _TURN), 0)
    accepted = jnp.where(is_newton, length < now.newton_reach, error < _REJECTED_ABOVE) & jnp.isfinite(length)
    growth = jnp.minimum(1 / error, jnp.where(now.disturbed, _DISTURBED_GROWTH, _GROWTH))
    short = jnp.where(
        now.disturbed, _DISTURBED_SETTLED_OVER_GOAL * jnp.minimum(goal, _DISTURBED_LOOSEST_GOAL), _SETTLED
    )
    has_settled = (length < short) & ((kept < _VELOCITY_LEFT) | ~is_compared)
    has_settled &= now.last_dt > 0
    reach = jnp.where(
        is_newton,
        jnp.maximum(length, goal),
        has_settled * jnp.where(now.disturbed, _DISTURBED_NEWTON_REACH, _NEWTON_REACH),
    )
    is_step_in_time = accepted & ~is_newton
    rounding = _GOAL_OVER_ROUNDING * jnp.finfo(u.dtype).eps
    return _Iterate(
        u=jnp.where(accepted, moved, u),
        velocity=jnp.where(is_step_in_time, (moved - u) / dt, now.velocity),
        dt=dt * jnp.where(is_newton, 1, jnp.where(accepted, growth, _SHRINKING)),
        last_dt=jnp.where(
            is_step_in_time, dt, jnp.where(accepted | (dt < _FORGET_BELOW * now.last_dt), 0, now.last_dt)
        ),
        newton_reach=jnp.where(accepted, reach, 0),
        largest=jnp.where(accepted, step.largest, now.largest),
        peak=jnp.where(accepted, jnp.maximum(now.peak, step.sizes), now.peak),
        disturbed=jnp.asarray(now.disturbed),
        steps=jnp.where(step.is_hopeless, _MAX_STEPS, now.steps + 1),
        converged=is_newton & (length <= goal) & (step.leap <= jnp.maximum(_NEGLIGIBLE_LEAP, rounding)),
    )


def _measured(now: _Iterate, scale: Array, rate: States, dt: Array, move: States, moved: States) -> _Measures:
    """All in one pass over the cells, which compiles in two thirds of the time that one for each would."""
    step, before = move * (1 / scale), now.velocity * (dt / scale)
    *products, invalid, largest, longest, leap = reduced(
        range(1, move.ndim),
        sums=[step * step, step * before, before * before, jnp.where(jnp.isfinite(rate), 0, rate)],
        maxima=[jnp.abs(moved), jnp.abs(move), jnp.abs(move) - _LINEAR_SHARE * jnp.abs(now.u)],
    )
    sizes = jnp.maximum(largest, scale)
    rescaled = [product * (scale / sizes) ** 2 for product in products]
    totals = reduced([0], sums=[*rescaled, invalid], maxima=[longest / sizes, leap / sizes])
    square, overlap, earlier_square, invalid, length, leap = (total.reshape(()) for total in totals)
    return _Measures(largest, sizes, length, leap, square, overlap, earlier_square, invalid != 0)


def _change_of_velocity(step: _Measures) -> tuple[Array, Array]:
    """The share of the earlier velocity that is left, and how much the velocity turned, grew or reversed."""
    norm = jnp.maximum(step.earlier_square, jnp.finfo(step.square.dtype).tiny)
    kept = step.overlap / norm
    turned = jnp.sqrt(jnp.maximum(step.square / norm - kept**2, 0))
    return kept, jnp.maximum(turned, jnp.maximum(kept - 1, -_REVERSAL_WEIGHT * kept))


def _fastest_growth(now: _Iterate, linearised: Linearised) -> Array:
    """A bound on how fast any disturbance grows, or else the slowest rate in the system."""
    blocks, scale = linearised.blocks, linearised.sizes
    stencil = linearised.stencil
    bound, reaction, diffusion = (
        most.reshape(())
        for most in reduced(
            range(scale.ndim),
            maxima=[
                times(worst_case(blocks), scale) / scale,
                jnp.abs(own_rates(blocks)),
                stencil.conductance(),
            ],
        )
    )
    fastest = jnp.maximum(bound, diffusion / max(stencil.shape) ** 2 + _SLOW_REACTION * reaction)
    if any(linearised.system.transport_reads_state):
        # Steering can gather a species as fast as it moves.
        fastest = jnp.maximum(fastest, now.disturbed * linearised.transport_rates().max())
    return jnp.where(fastest > 0, fastest, 1)
