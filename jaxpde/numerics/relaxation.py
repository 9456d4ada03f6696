"""Pseudo-transient continuation (Kelley and Keyes 1998): implicit steps that grow until they are Newton's.

Long steps also settle on unstable states. So unless a state is provably stable, it is disturbed, and followed
again with steps that resolve growth and oscillation. That leads back to it, or on to a stable one.

The steps' control has the usual form (Hairer and Wanner, Solving Ordinary Differential Equations II, IV.8),
with the turning of the velocity as its error. The constants are empirical.
Lengths are relative to each species's size.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.stencil import CellMatrices, States, jitter, largest, times, worst_case

_MAX_STEPS = 800
DISTURBANCE = 0.01
_SEEDING = 0.1  # of the disturbance, added also where a species is absent

# A species's size is at least this share of its peak so far. One that is empty gets it of the largest.
_SMALLEST_SHARE = 1e-6
_SIZE_OF_NOTHING = 1e-9  # if all are empty
_LEAST_LEFT = 1e-3  # of a value after one step, to keep it positive: the fraction-to-the-boundary rule

# Newton's method is inexact (Dembo, Eisenstat and Steihaug 1982). With this forcing term a step leaves about a
# hundredth of its length as error, so the last may be longer than the tolerance.
_FORCING = 3e-3
_GOAL_OVER_TOLERANCE, _LOOSEST_GOAL, _GOAL_OVER_ROUNDING = 30, 1e-3, 1e3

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


class SteadyEquation(Protocol):
    """The equation rate(u) = 0. `blocks` are its reactions' Jacobian, and `is_contracting` proves stability."""

    @property
    def system(self) -> System: ...
    def rate(self, u: States) -> States: ...
    def blocks(self, u: States) -> CellMatrices: ...
    def is_contracting(self, u: States, scale: Array) -> Array: ...


class _Iterate(NamedTuple):
    """The iteration between two steps.

    - `velocity`, `last_dt`: those of the last accepted step in time. `last_dt` is 0 if there is none to go by.
    - `dt`: the next step in time, or 0 before the first.
    - `newton_reach`: while it is positive, steps are Newton's, and a longer one is rejected.
    - `peak`: each species's largest size so far.
    - `disturbed`: whether this is the second pass, which tests the stability.
    """

    u: States
    velocity: States
    dt: Array
    last_dt: Array
    newton_reach: Array
    peak: Array
    disturbed: Array
    steps: Array
    converged: Array


def sizes_of(u: States, least: ArrayLike) -> Array:
    """Each species's largest value, kept off zero, shaped to broadcast."""
    sizes = jnp.maximum(largest(u), least)
    return jnp.where(
        sizes > 0, sizes, jnp.where(sizes.max() > 0, _SMALLEST_SHARE * sizes.max(), _SIZE_OF_NOTHING)
    )


def relax(
    equation: SteadyEquation,
    start: States,
    tolerance: Array,
    non_negative: bool,
    disturbance: ArrayLike = DISTURBANCE,
) -> States:
    """A stable state, or NaN. Where there are several, it need not be the one that `start` leads to."""
    goal = jnp.clip(
        _GOAL_OVER_TOLERANCE * tolerance, _GOAL_OVER_ROUNDING * jnp.finfo(start.dtype).eps, _LOOSEST_GOAL
    )

    def advance(now: _Iterate) -> _Iterate:
        now = _step(equation, now, goal, non_negative)
        return lax.cond(now.converged & ~now.disturbed, disturb, lambda now: now, now)

    def disturb(now: _Iterate) -> _Iterate:
        scale, noise = sizes_of(now.u, _SMALLEST_SHARE * now.peak), disturbance * jitter(now.u)
        moved = (equation.system.volume > 0) * (now.u * (1 + noise) + _SEEDING * scale * jnp.abs(noise))
        stable = equation.is_contracting(now.u, scale)
        return _begin(jnp.where(stable, now.u, moved), now.peak, True, stable)._replace(steps=now.steps)

    first = _begin(start, sizes_of(start, 0), False, False)
    end = lax.while_loop(lambda now: ~now.converged & (now.steps < _MAX_STEPS), advance, first)
    return jnp.where(end.converged, end.u, jnp.nan)


def _begin(u: States, peak: Array, disturbed: ArrayLike, converged: ArrayLike) -> _Iterate:
    zero = jnp.zeros((), u.dtype)
    return _Iterate(
        u, 0 * u, zero, zero, zero, peak, jnp.asarray(disturbed), jnp.zeros((), int), jnp.asarray(converged)
    )


def _step(equation: SteadyEquation, now: _Iterate, goal: Array, non_negative: bool) -> _Iterate:
    u, is_newton = now.u, now.newton_reach > 0
    blocks, scale = equation.blocks(u), sizes_of(u, _SMALLEST_SHARE * now.peak)
    rate, jacobian = jax.linearize(equation.rate, u)
    dt = jnp.where(now.dt > 0, now.dt, _FIRST_STEP / _fastest_growth(equation, blocks, scale))
    # Implicit Euler damps oscillations that should grow. So after the disturbance this is BDF2.
    ratio = jnp.where(now.disturbed & (now.last_dt > 0) & ~is_newton, dt / now.last_dt, 0)
    shift = jnp.where(is_newton, 0, (1 + 2 * ratio) / (1 + ratio) / dt)
    push = rate + ratio / (1 + ratio) * now.velocity
    move = Linearised(equation.system, blocks, scale).solver(jacobian, shift, _FORCING)(push)
    moved = jnp.maximum(u + move, _LEAST_LEFT * u) if non_negative else u + move
    scale = sizes_of(moved, scale)
    length = jnp.abs(move / scale).max()
    kept, error = _change_of_velocity(move / dt / scale, now.velocity / scale)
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
    is_hopeless = ~jnp.isfinite(rate).all()
    return _Iterate(
        u=jnp.where(accepted, moved, u),
        velocity=jnp.where(is_step_in_time, (moved - u) / dt, now.velocity),
        dt=dt * jnp.where(is_newton, 1, jnp.where(accepted, growth, _SHRINKING)),
        last_dt=jnp.where(
            is_step_in_time, dt, jnp.where(accepted | (dt < _FORGET_BELOW * now.last_dt), 0, now.last_dt)
        ),
        newton_reach=jnp.where(accepted, reach, 0),
        peak=jnp.where(accepted, jnp.maximum(now.peak, scale), now.peak),
        disturbed=now.disturbed,
        steps=jnp.where(is_hopeless, _MAX_STEPS, now.steps + 1),
        converged=is_newton & (length <= goal),
    )


def _change_of_velocity(velocity: States, before: States) -> tuple[Array, Array]:
    """The share of the earlier velocity that is left, and how much the velocity turned, grew or reversed."""
    norm = jnp.maximum(jnp.vdot(before, before), jnp.finfo(before.dtype).tiny)
    kept = jnp.vdot(velocity, before) / norm
    turned = jnp.sqrt(jnp.maximum(jnp.vdot(velocity, velocity) / norm - kept**2, 0))
    return kept, jnp.max(jnp.array([turned, kept - 1, -_REVERSAL_WEIGHT * kept, 0]))


def _fastest_growth(equation: SteadyEquation, blocks: CellMatrices, scale: Array) -> Array:
    """A bound on how fast any disturbance grows, or else the slowest rate in the system."""
    bound = (times(worst_case(blocks), scale) / scale).max()
    slow = equation.system.stencil.slowest_rate() + _SLOW_REACTION * jnp.abs(jnp.diagonal(blocks)).max()
    return jnp.where(jnp.maximum(bound, slow) > 0, jnp.maximum(bound, slow), 1)
