"""Which of several stable states an initial state leads to."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.error_control import Controls, error_floor, reachable, stiffness
from jaxpde.numerics.relaxation import sizes_of
from jaxpde.numerics.stencil import States, largest
from jaxpde.numerics.stepping import advance
from jaxpde.numerics.stiff import BANDED, STIFF
from jaxpde.numerics.system import System

_TOLERANCE = 1e-7  # about how near the border of a basin a state may lie
_SETTLED = 1e-5  # a relative change in one window of time
_WINDOW_GROWTH = 4
_MAX_WINDOWS = 40
_CALM_WINDOWS = 3
_MANY_STEPS = 50


class _Progress(NamedTuple):
    """`change` is each species's in the last window. `calm` counts the quiet windows in a row."""

    u: States
    next_step: Array
    peak: Array
    change: Array
    calm: Array
    windows: Array


def follow(system: System, start: States, is_wanted: Array) -> States:
    """The time course from `start`, in ever longer windows until it has settled. It is NaN if it never does."""
    tolerance = reachable(_TOLERANCE, start.dtype)
    is_direct = system.is_banded and not system.couples_cells and not system.has_fixed_transport
    stepper = BANDED if is_direct else STIFF
    fastest = stiffness(system, 0, start)
    first_window = 1 / jnp.where(fastest > 0, fastest, 1).astype(float)
    floor = error_floor(largest(start), largest(start).max())

    def has_settled(now: _Progress) -> Array:
        return now.calm >= _CALM_WINDOWS

    def unfinished(now: _Progress) -> Array:
        return is_wanted & ~has_settled(now) & (now.windows < _MAX_WINDOWS) & jnp.isfinite(now.u).all()

    def take_window(now: _Progress) -> _Progress:
        # Under vmap, the members that have finished are given nothing to do.
        length = jnp.where(unfinished(now), first_window * float(_WINDOW_GROWTH) ** now.windows, 0)
        controls = Controls(system, floor, length.astype(start.dtype), tolerance, jnp.array(True))
        u, next_step = advance(
            stepper, now.u, controls, start=0, end=length, first_step=now.next_step, tolerance=tolerance
        )
        peak, change = jnp.maximum(now.peak, largest(u)), largest(u - now.u)
        sizes = sizes_of(u, 1e-3 * peak)
        # A slow drift is small too, but grows with the windows.
        is_slowing = (change <= now.change) | (change <= 100 * jnp.finfo(u.dtype).eps * sizes)
        is_small = (change <= jnp.maximum(_SETTLED, 10 * tolerance) * sizes).all()
        calm = jnp.where(is_small & is_slowing.all(), now.calm + 1, 0)
        # Around a damped oscillation the steps stay short, and their own error is all the change that is left.
        calm = jnp.where(is_small & (length > _MANY_STEPS * next_step), _CALM_WINDOWS, calm)
        return _Progress(u, next_step, peak, change, calm, now.windows + 1)

    none = jnp.zeros((), int)
    first = _Progress(start, first_window, largest(start), 0 * largest(start), none, none)
    end = lax.while_loop(unfinished, take_window, first)
    return jnp.where(has_settled(end), end.u, jnp.nan)
