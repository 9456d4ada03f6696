"""Explicit steps of fourth order whose stages grow as the root of the stiffness: Abdulle's ROCK4.

All stages have one form, so the program holds a single evaluation of the rate, and compiles quickly.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxpde.numerics.error_control import Controls, Survey, error_norm, margin_of_step
from jaxpde.numerics.finite_volumes import System
from jaxpde.numerics.linear_map import Loop, run_loop
from jaxpde.numerics.stencil import States

STAGES = (5, 6, 7, 8, 9, 10, 12, 14, 16, 19, 22, 26, 31, 37, 44, 52, 62, 74)
TABLE = Path(__file__).with_suffix(".csv")

_ROUNDING_GROWTH = 0.02  # a step multiplies rounding errors by less than this times (step · stiffness)⁴
_REACTIONS_PER_STAGE = 2.0  # errors keep step · stiffness near this for each stage, if reactions are stiff
_LOOSEST = 1e-4  # as a tolerance: longer steps slow the growth in the tail that sets a front's speed
_KEPT = 6  # the last stages, which are no recurrence that could run backwards


class Stage(NamedTuple):
    """A row of the table. The slope is the step times the rate, at the `share` of the step that it has reached.

    The state and the last move each gain multiples of the move and the slope. The slopes also add up to an
    estimate of the error. That for inputs in time includes the step's end, for which there is one more row.
    """

    share: Any
    state_by_move: Any
    state_by_slope: Any
    move_by_move: Any
    move_by_slope: Any
    error: Any
    error_with_inputs: Any


class _Plan(NamedTuple):
    """`count` rows of the table make a step of `dt`. Inputs are read from `beginning` on, for a `length`."""

    first_row: Array
    count: Array
    beginning: Array
    length: Array
    dt: Array

    def stage(self, index: Array) -> Stage:
        rows = table().astype(self.dt.dtype)
        row = lax.dynamic_index_in_dim(rows, self.first_row + index, 0, False, allow_negative_indices=False)
        return Stage(*jnp.unstack(row))

    def slope(self, stage: Stage, system: System, u: States) -> States:
        return self.dt * system.rate(self.beginning + stage.share * self.length, u)


def reach(stages: Any) -> Any:
    """The largest step times stiffness at which so many stages are stable. They damp by a quarter or more."""
    return 0.335 * (stages**2 - 8)


@cache
def table() -> np.ndarray:
    """The methods' rows, one method after the other."""
    return np.loadtxt(TABLE, delimiter=",")


def stages_in_unit_time(survey: Survey, tolerance: Array) -> tuple[Array, Array]:
    """About how many evaluations of the rate stability costs, and how many the reactions' stiffness does."""
    for_all = survey.stiffness / lax.sqrt(reach(3.0) * _longest_reach(tolerance))
    return for_all, survey.reactions / _REACTIONS_PER_STAGE


def step(
    t: Array, dt: Array, u: States, controls: Controls, survey: Survey, is_wanted: Array, *, reversible: bool
) -> tuple[States, Array]:
    """The next state, and its relative error. It takes longer to trace if it is `reversible`."""
    system, frozen = controls.system, lax.stop_gradient(controls)
    needed, longest = 1.02 * dt * survey.stiffness, _longest_reach(frozen.tolerance)
    too_short = reach(np.array(STAGES[:-1], u.dtype)) < needed
    first_row = jnp.sum(too_short * (np.array(STAGES[:-1]) + 1))
    count = STAGES[0] + system.depends_on_time + jnp.sum(too_short * np.diff(STAGES))
    margin = margin_of_step(t, dt)
    plan = _Plan(
        first_row, jnp.where(is_wanted & (needed <= longest), count, 0), t + margin, dt - 2 * margin, dt
    )
    final, error = run_loop(_STAGES, plan, u, system, (u, u)) if reversible else _run(plan, u, system)
    error = error_norm(*lax.stop_gradient((error, final)), survey, dt, frozen)
    error *= jnp.maximum(frozen.tolerance / _LOOSEST, 1)
    # To the controller, a step near the longest is one whose error is near the tolerance.
    return final, jnp.where(is_wanted, jnp.maximum(error, frozen.tolerance * (needed / longest) ** 4), jnp.inf)


def _longest_reach(tolerance: Array) -> Array:
    clean = lax.sqrt(lax.sqrt(tolerance / (_ROUNDING_GROWTH * jnp.finfo(tolerance.dtype).eps)))
    return jnp.minimum(clean, reach(STAGES[-1]))


def _run(plan: _Plan, u: States, system: System) -> tuple[States, States]:
    return _record(plan, u, system, keep=False)[:2]


def _record(plan: _Plan, u: States, system: System, *, keep: bool = True) -> tuple[States, States, Any]:
    """The final state, its error, and a tape with the states at the last stages."""

    def updated(stage: Stage, state: States, move: States, error: States, slope: States) -> tuple[States, ...]:
        on_error = stage.error_with_inputs if system.depends_on_time else stage.error
        return (
            state + (stage.state_by_move * move + stage.state_by_slope * slope),
            stage.move_by_move * move + stage.move_by_slope * slope,
            error + on_error * lax.stop_gradient(slope),
        )

    # The slope comes last: XLA would compute it anew for each of its uses, if the loop did not hand it on.
    def evaluate(index: Array, carry: Any) -> Any:
        registers, kept = carry
        state, move, error = updated(plan.stage(index - 1), *registers)
        if keep:
            kept = lax.dynamic_update_index_in_dim(kept, state, index % _KEPT, 0)
        return (state, move, error, plan.slope(plan.stage(index), system, state)), kept

    nothing, kept = jnp.zeros_like(u), jnp.zeros((_KEPT, *u.shape), u.dtype) if keep else None
    registers, kept = lax.fori_loop(0, plan.count, evaluate, ((u, nothing, nothing, nothing), kept))
    final, _, error = updated(plan.stage(plan.count - 1), *registers)
    return final, error, (plan, kept)


def _pull_back(tape: Any, _: States, moving: PyTree, fixed: PyTree, on_final: States) -> tuple[States, PyTree]:
    """The stages in reverse. Earlier states than those kept follow from later ones, to within the tolerance."""
    plan, kept = tape

    def undo(done: Array, carry: Any) -> Any:
        (later, state, slope), on_state, on_move, on_moving = carry
        index = plan.count - 1 - done
        stage, following = plan.stage(index), plan.stage(index + 1)
        is_kept = done < _KEPT
        move = (later - state - following.move_by_slope * slope) / jnp.where(is_kept, 1, following.move_by_move)
        earlier = jnp.where(is_kept, lax.dynamic_index_in_dim(kept, index % _KEPT, 0, False), state - move)
        slope, pull = jax.vjp(
            lambda u, moving: plan.slope(stage, eqx.combine(moving, fixed), u), earlier, moving
        )
        more_on_state, more_on_moving = pull(stage.state_by_slope * on_state + stage.move_by_slope * on_move)
        return (
            (state, earlier, slope),
            on_state + more_on_state,
            stage.state_by_move * on_state + stage.move_by_move * on_move,
            jax.tree.map(jnp.add, on_moving, more_on_moving),
        )

    nothing = jnp.zeros_like(on_final)
    first = (nothing,) * 3, on_final, nothing, jax.tree.map(jnp.zeros_like, moving)
    _, on_state, _, on_moving = lax.fori_loop(0, plan.count, undo, first)
    return on_state, on_moving


_STAGES = Loop(_run, _record, lambda tape, u, system: _run(tape[0], u, system)[0], _pull_back)
