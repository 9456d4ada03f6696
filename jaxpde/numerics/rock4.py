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
from jaxtyping import Array

from jaxpde.numerics.error_control import Controls, Survey, error_norm, margin_of_step
from jaxpde.numerics.stencil import States
from jaxpde.numerics.system import System

STAGES = (5, 6, 7, 8, 9, 10, 12, 14, 16, 19, 22, 26, 31, 37, 44, 52, 62, 74)
TABLE = Path(__file__).with_suffix(".csv")

_ROUNDING_GROWTH = 0.02  # a step multiplies rounding errors by less than this times (step · stiffness)⁴
_REACTIONS_PER_STAGE = 2.0  # errors keep step · stiffness near this for each stage, if reactions are stiff
# As counted against implicit steps, which must also be short while a flow carries anything. Truly it is five.
_STAGES_FOR_A_FLOW = 1.5
_LOOSEST = 1e-5  # as a tolerance: longer steps slow the growth in the tail that sets a front's speed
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
    """So many `rows` of the table make a step of `dt`. Inputs are read from `beginning` on, for a `length`."""

    first_row: Array
    rows: Array
    beginning: Array
    length: Array
    dt: Array

    def stage(self, index: Array) -> Stage:
        entries = table().astype(self.dt.dtype)
        row = lax.dynamic_index_in_dim(entries, self.first_row + index, 0, False, allow_negative_indices=False)
        return Stage(*jnp.unstack(row))

    def time(self, stage: Stage) -> Array:
        return self.beginning + stage.share * self.length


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
    if survey.steps_for_flows is not None:
        for_all = jnp.maximum(for_all, _STAGES_FOR_A_FLOW * survey.steps_for_flows)
    return for_all, survey.reactions / _REACTIONS_PER_STAGE


def step(
    t: Array, dt: Array, u: States, controls: Controls, survey: Survey, is_wanted: Array
) -> tuple[States, Array]:
    """The next state, and its relative error."""
    tolerance = survey.controls.tolerance
    plan, load = _planned(t, dt, survey, is_wanted)
    final, error, _ = _take_stages(plan, u, controls.system, keep=False)
    error = error_norm(*lax.stop_gradient((error, final)), survey, t, dt)
    strictness = jnp.maximum(survey.controls.has_reaction * tolerance / _LOOSEST, 1)
    # To the controller, a step near the longest is one whose error is near the tolerance.
    error = jnp.maximum(error * strictness, tolerance * load**4)
    return final, jnp.where(is_wanted, error, jnp.inf)


def _planned(t: Array, dt: Array, survey: Survey, is_wanted: Array) -> tuple[_Plan, Array]:
    """The stages that a step needs, and its length over that of the longest. A longer one gets none."""
    needed = 1.02 * dt * survey.stiffness
    load = needed / _longest_reach(survey.controls.tolerance)
    if survey.steps_for_flows is not None:
        load = jnp.maximum(load, dt * survey.steps_for_flows)
    too_short = reach(np.array(STAGES[:-1], dt.dtype)) < needed
    first_row = jnp.sum(too_short * (np.array(STAGES[:-1]) + 1))
    count = STAGES[0] + survey.controls.system.depends_on_time + jnp.sum(too_short * np.diff(STAGES))
    margin = margin_of_step(t, dt)
    return _Plan(first_row, jnp.where(is_wanted & (load <= 1), count, 0), t + margin, dt - 2 * margin, dt), load


def _longest_reach(tolerance: Array) -> Array:
    clean = lax.sqrt(lax.sqrt(tolerance / (_ROUNDING_GROWTH * jnp.finfo(tolerance.dtype).eps)))
    return jnp.minimum(clean, reach(STAGES[-1]))


def _take_stages(plan: _Plan, u: States, system: System, *, keep: bool) -> tuple[States, States, Any]:
    """The final state, its error, and if `keep` the states at the last stages."""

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
        return (state, move, error, plan.dt * system.rate(plan.time(plan.stage(index)), state)), kept

    # Registers that have tangents from the start save JAX a pass over the loop.
    nothing, kept = 0 * u, jnp.zeros((_KEPT, *u.shape), u.dtype) if keep else None
    registers, kept = lax.fori_loop(0, plan.rows, evaluate, ((u, nothing, jnp.zeros_like(u), nothing), kept))
    final, _, error = updated(plan.stage(plan.rows - 1), *registers)
    return final, error, kept


def pull_back(
    t: Array,
    dt: Array,
    u: States,
    moving: Controls,
    fixed: Controls,
    survey: Survey,
    is_wanted: Array,
    on_final: States,
) -> tuple[States, Controls]:
    """The cotangents of a step's state and of the controls that move.

    Earlier stages than those kept follow from later ones, to within the tolerance.
    """
    controls = eqx.combine(moving, fixed)
    plan, _ = _planned(t, dt, survey, is_wanted)
    *_, kept = _take_stages(plan, u, controls.system, keep=True)

    def undo(done: Array, carry: Any) -> Any:
        (later, state, slope), on_state, on_move, on_moving = carry
        index = plan.rows - 1 - done
        stage, following = plan.stage(index), plan.stage(index + 1)
        is_kept, time = done < _KEPT, plan.time(stage)
        move = (later - state - following.move_by_slope * slope) * (
            1 / jnp.where(is_kept, 1, following.move_by_move)
        )
        earlier = jnp.where(is_kept, lax.dynamic_index_in_dim(kept, index % _KEPT, 0, False), state - move)
        on_rate = dt * stage.state_by_slope * on_state + dt * stage.move_by_slope * on_move
        rate, pull = jax.vjp(lambda moving: eqx.combine(moving, fixed).system.rate(time, earlier), moving)
        return (
            (state, earlier, dt * rate),
            on_state + controls.system.pull_back(time, earlier, on_rate),
            stage.state_by_move * on_state + stage.move_by_move * on_move,
            jax.tree.map(jnp.add, on_moving, *pull(on_rate)),
        )

    # The step of a failed solve is NaN, and has no stages.
    nothing = 0 * dt * on_final
    first = (
        (nothing,) * 3,
        on_final + nothing,
        nothing,
        jax.tree.map(lambda leaf: jnp.full_like(leaf, 0 * dt), moving),
    )
    _, on_state, _, on_moving = lax.fori_loop(0, plan.rows, undo, first)
    return on_state, on_moving
