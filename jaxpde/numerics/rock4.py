"""Explicit steps of fourth order whose stages grow as the root of the stiffness: Abdulle's ROCK4.

All stages have one form, so the program holds a single evaluation of the rate, and compiles quickly.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.error_control import Controls, error_norm, stiffness_and_sizes, time_margin
from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.stencil import States
from jaxpde.numerics.stepping import Stepper, repeat

STAGES = (5, 6, 7, 8, 9, 10, 12, 14, 16, 19, 22, 26, 31, 37, 44, 52, 62, 74)
TABLE = Path(__file__).with_suffix(".csv")

_MOST_EVALUATIONS = 1e5  # if stability alone needs more, implicit steps repay their compiling
_ROUNDING_GROWTH = 0.02  # the last stages multiply rounding errors by less than this times (step · stiffness)⁴


class Stage(NamedTuple):
    """A row of the table. `slope` is the step times the rate at the `share` of it that the stage has reached.

    The state and the last move each gain multiples of the move and the slope. The slopes also add up to an estimate
    of the error. That for inputs in time includes both ends of the step, for which each method has one more row.
    """

    share: Any
    state_by_move: Any
    state_by_slope: Any
    move_by_move: Any
    move_by_slope: Any
    error: Any
    error_with_inputs: Any


class _Registers(NamedTuple):
    state: States
    move: States
    error: States
    slope: States


def reach(stages: Any) -> Any:
    """The largest step times stiffness at which so many stages are stable. They damp by a quarter or more."""
    return 0.335 * (stages**2 - 8)


@cache
def table() -> np.ndarray:
    """The methods' rows, one method after the other."""
    return np.loadtxt(TABLE, delimiter=",")


def _step(
    t: Array, dt: Array, u: States, controls: Controls, *, reversible: bool = False
) -> tuple[States, Array]:
    system, dt = controls.system, dt.astype(u.dtype)
    frozen, state = lax.stop_gradient((controls, u))
    margin = jnp.minimum(time_margin(t, dt, u.dtype), dt / 2)
    radius, sizes = stiffness_and_sizes(frozen.system, t + margin, state)
    radius *= 1.02
    clean = lax.sqrt(lax.sqrt(frozen.tolerance / (_ROUNDING_GROWTH * jnp.finfo(u.dtype).eps)))
    limit = jnp.minimum(clean, reach(STAGES[-1]))
    is_too_stiff = radius * frozen.whole_span > _MOST_EVALUATIONS * lax.sqrt(reach(3.0) * limit)

    too_short = reach(np.array(STAGES[:-1], u.dtype)) < dt * radius
    first_row = jnp.sum(too_short * (np.array(STAGES[:-1]) + 1))
    count = STAGES[0] + system.depends_on_time + jnp.sum(too_short * np.diff(STAGES))
    count = jnp.where(is_too_stiff | (dt * radius > limit), 0, count)
    nothing = jnp.zeros_like(u)
    registers, args = (
        _Registers(u, nothing, nothing, nothing),
        (system, first_row, t + margin, dt - 2 * margin, dt),
    )
    registers = repeat(_evaluate, count, registers, args, reversible=reversible)
    final, _, error, _ = _updated(registers, _row(first_row + count - 1, u.dtype), system)
    # To the controller, a step near the limit is one whose error is near the tolerance.
    least = jnp.where(is_too_stiff, jnp.inf, frozen.tolerance * (dt * radius / limit) ** 4)
    after = lax.stop_gradient(final)
    return final, jnp.maximum(error_norm(error, after, sizes, dt, frozen), least)


def _evaluate(index: Array, registers: _Registers, args: tuple[Any, ...]) -> _Registers:
    """The slope comes last: XLA would compute it anew for each register, were it not what the loop hands on."""
    system, first_row, beginning, length, dt = args
    dtype, row = registers.state.dtype, first_row + index
    registers = _updated(registers, _row(row - 1, dtype), system)
    return registers._replace(
        slope=dt * system.rate(beginning + _row(row, dtype).share * length, registers.state)
    )


def _updated(registers: _Registers, stage: Stage, system: System) -> _Registers:
    state, move, error, slope = registers
    return _Registers(
        state + (stage.state_by_move * move + stage.state_by_slope * slope),
        stage.move_by_move * move + stage.move_by_slope * slope,
        error + (stage.error_with_inputs if system.depends_on_time else stage.error) * lax.stop_gradient(slope),
        slope,
    )


def _row(index: Array, dtype: np.dtype) -> Stage:
    row = lax.dynamic_index_in_dim(table().astype(dtype), index, keepdims=False, allow_negative_indices=False)
    return Stage(*jnp.unstack(row))


ROCK4 = Stepper(_step, order=4, max_steps=20_000, reversible_step=lambda *args: _step(*args, reversible=True))
