"""Newton's method, globalised by implicit steps in a pseudo-time that grow until they are Newton steps.

Long steps also settle on unstable states. So unless a state is provably stable, it is disturbed, and followed
again with steps that resolve growth and oscillation. That leads back to it, or on to a stable one.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.stencil import Blocks, States, jitter, largest, times, worst_case

_MAX_STEPS = 800
DISTURBANCE = 0.01


class Balance(Protocol):
    @property
    def system(self) -> System: ...
    def rate(self, u: States) -> States: ...
    def blocks(self, u: States) -> Blocks: ...
    def is_contracting(self, u: States, scale: Array) -> Array: ...


class _Path(NamedTuple):
    """`dt` is 0 before a first step. While `newton_reach` is positive, steps are Newton's, and no longer."""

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
    return jnp.where(sizes > 0, sizes, jnp.where(sizes.max() > 0, 1e-6 * sizes.max(), 1e-9))


def relax(
    balance: Balance, start: States, tolerance: Array, non_negative: bool, disturbance: ArrayLike = DISTURBANCE
) -> States:
    """A stable state, or NaN. Where there are several, it need not be the one that `start` leads to."""
    # A Newton step leaves a hundredth of its length as error.
    goal = jnp.clip(30 * tolerance, 1e3 * jnp.finfo(start.dtype).eps, 1e-3)

    def advance(path: _Path) -> _Path:
        path = _step(balance, path, goal, non_negative)
        return lax.cond(path.converged & ~path.disturbed, disturb, lambda path: path, path)

    def disturb(path: _Path) -> _Path:
        scale, noise = sizes_of(path.u, 1e-6 * path.peak), disturbance * jitter(path.u)
        moved = (balance.system.volume > 0) * (path.u * (1 + noise) + 0.1 * scale * jnp.abs(noise))
        stable = balance.is_contracting(path.u, scale)
        return _begin(jnp.where(stable, path.u, moved), path.peak, True, stable)._replace(steps=path.steps)

    first = _begin(start, sizes_of(start, 0), False, False)
    end = lax.while_loop(lambda path: ~path.converged & (path.steps < _MAX_STEPS), advance, first)
    return jnp.where(end.converged, end.u, jnp.nan)


def _begin(u: States, peak: Array, disturbed: ArrayLike, converged: ArrayLike) -> _Path:
    zero = jnp.zeros((), u.dtype)
    return _Path(
        u, 0 * u, zero, zero, zero, peak, jnp.asarray(disturbed), jnp.zeros((), int), jnp.asarray(converged)
    )


def _step(balance: Balance, path: _Path, goal: Array, non_negative: bool) -> _Path:
    u, is_newton = path.u, path.newton_reach > 0
    blocks, scale = balance.blocks(u), sizes_of(u, 1e-6 * path.peak)
    rate, jacobian = jax.linearize(balance.rate, u)
    dt = jnp.where(path.dt > 0, path.dt, 0.3 / _fastest_growth(balance, blocks, scale))
    # Implicit Euler damps oscillations that should grow. So after the disturbance this is BDF2.
    ratio = jnp.where(path.disturbed & (path.last_dt > 0) & ~is_newton, dt / path.last_dt, 0)
    shift = jnp.where(is_newton, 0, (1 + 2 * ratio) / (1 + ratio) / dt)
    push = rate + ratio / (1 + ratio) * path.velocity
    move = Linearised(balance.system, blocks, scale).solver(jacobian, shift, 3e-3)(push)
    moved = jnp.maximum(u + move, 1e-3 * u) if non_negative else u + move
    scale = sizes_of(moved, scale)
    length = jnp.abs(move / scale).max()
    kept, surprise = _compare(move / dt / scale, path.velocity / scale)
    is_compared = (path.last_dt > 0) & (length > 1e-11)
    surprise = jnp.where(is_compared, surprise / jnp.where(path.disturbed, 0.35, 0.8), 0)
    accepted = jnp.where(is_newton, length < path.newton_reach, surprise < 3) & jnp.isfinite(length)
    growth = jnp.minimum(1 / surprise, jnp.where(path.disturbed, 2, 5))
    has_settled = (length < jnp.where(path.disturbed, 10 * jnp.minimum(goal, 1e-8), 0.1)) & (
        (kept < 0.3) | ~is_compared
    )
    has_settled &= path.last_dt > 0
    reach = jnp.where(is_newton, jnp.maximum(length, goal), has_settled * jnp.where(path.disturbed, 1e-3, 0.3))
    is_step_in_time = accepted & ~is_newton
    is_hopeless = ~jnp.isfinite(rate).all()
    return _Path(
        u=jnp.where(accepted, moved, u),
        velocity=jnp.where(is_step_in_time, (moved - u) / dt, path.velocity),
        dt=dt * jnp.where(is_newton, 1, jnp.where(accepted, growth, 0.25)),
        # After repeated failures, the velocity that steps are compared with is itself in doubt.
        last_dt=jnp.where(
            is_step_in_time, dt, jnp.where(accepted | (dt < 0.05 * path.last_dt), 0, path.last_dt)
        ),
        newton_reach=jnp.where(accepted, reach, 0),
        peak=jnp.where(accepted, jnp.maximum(path.peak, scale), path.peak),
        disturbed=path.disturbed,
        steps=jnp.where(is_hopeless, _MAX_STEPS, path.steps + 1),
        converged=is_newton & (length <= goal),
    )


def _compare(velocity: States, before: States) -> tuple[Array, Array]:
    """The share of the earlier velocity that is left, and how much the velocity turned, grew or reversed."""
    norm = jnp.maximum(jnp.vdot(before, before), jnp.finfo(before.dtype).tiny)
    kept = jnp.vdot(velocity, before) / norm
    turned = jnp.sqrt(jnp.maximum(jnp.vdot(velocity, velocity) / norm - kept**2, 0))
    return kept, jnp.max(jnp.array([turned, kept - 1, -4 * kept, 0]))


def _fastest_growth(balance: Balance, blocks: Blocks, scale: Array) -> Array:
    """A bound on how fast any disturbance grows, or else the slowest rate in the system."""
    bound = (times(worst_case(blocks), scale) / scale).max()
    slow = balance.system.stencil.slowest_rate() + 1e-3 * jnp.abs(jnp.diagonal(blocks)).max()
    return jnp.where(jnp.maximum(bound, slow) > 0, jnp.maximum(bound, slow), 1)
