"""Implicit steps of fourth order, whose cost does not depend on the stiffness: the Rosenbrock method RODAS."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.error_control import Controls, Survey, error_norm, margin_of_step
from jaxpde.numerics.krylov import attainable
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.runge_kutta import combine, square_table
from jaxpde.numerics.stencil import States, largest

_OWN_ERROR = 0.1  # of the estimate, which is that of a method of third order
_FAINT = 1e-3  # of a species's size: a cell with less may lie ahead of a front
_SOLVES_AT_A_FRONT = 1e-9  # the tolerance of each of two passes
_STEPS_AT_A_FRONT = 3e-4  # the loosest tolerance: long implicit steps fatten the tail that sets a front's speed

# RODAS of Hairer and Wanner. A row for each stage: its time, and its multiple of ∂rate/∂t.
GAMMA = 0.25
STAGE_TIMES = ((0, 0.25), (0.386, -0.1043), (0.21, 0.1035), (0.63, -0.0362), (1, 0), (1, 0))
STAGE_STATES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1),
)
STAGE_RATES = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)


def step(
    t: Array, dt: Array, u: States, controls: Controls, survey: Survey, is_wanted: ArrayLike, *, is_direct: bool
) -> tuple[States, Array]:
    """The next state, and its relative error. `is_direct` says that banded solves are exact.

    Otherwise they iterate, and spread their error over the whole grid, through walls too. Ahead of a front that
    would grow. There they are refined, and a cell stays empty unless its change stands out from the error left.
    """
    system, margin = controls.system, margin_of_step(t, dt)
    frozen, state = survey.controls, lax.stop_gradient(u)

    def rate_at(share: ArrayLike, change: States) -> States:
        return system.rate(t + margin + share * (dt - 2 * margin), u + change)

    nothing = jnp.zeros_like(u)

    def jacobian(change: States) -> States:
        return jax.jvp(partial(system.rate, t + margin), (u,), (change,))[1]

    drift = (
        jax.jvp(lambda share: rate_at(share, nothing), (0.0,), (1.0,))[1] if system.depends_on_time else None
    )
    shift = 1 / (GAMMA * dt)
    linearised = partial(Linearised.at, frozen.system, t + margin, state, survey.blocks)
    if is_direct:
        has_front = frozen.may_grow
        solve = linearised(survey.sizes, is_exact=True).solver(jacobian, shift, 0.0)
    else:
        speeds = largest(frozen.system.rate(t + margin, state))
        sizes = survey.sizes + frozen.floor + speeds / (survey.stiffness + 1 / dt)
        sizes = jnp.where(sizes > 0, sizes, jnp.where(sizes.max() > 0, sizes.max(), 1))
        has_front = frozen.may_grow & ((jnp.abs(state) < _FAINT * sizes) & (frozen.system.volume > 0)).any()
        tolerance = jnp.minimum(0.03 * frozen.tolerance, jnp.where(has_front, _SOLVES_AT_A_FRONT, 1e-4))
        solve_once = linearised(sizes, is_exact=False).solver(jacobian, shift, tolerance)

        def solve(push: States) -> States:
            def correct(move: States, is_needed: Array) -> tuple[States, Array]:
                correction = solve_once(is_needed * (push - shift * move + jacobian(move)))
                return move + correction, lax.stop_gradient(jnp.abs(correction / sizes).max())

            move, lengths = lax.scan(correct, nothing, jnp.array([True, has_front]) & is_wanted)
            # The iteration only estimates its error, and in the mean over the cells.
            noise = 100 * attainable(tolerance, u.dtype) * lengths[-1]
            return jnp.where(jnp.maximum(jnp.abs(move), jnp.abs(state)) / sizes < noise, 0, move)

    on_states, on_rates = square_table(STAGE_STATES, u.dtype), square_table(STAGE_RATES, u.dtype)

    # The index is counted in the loop: a table of them would be batched by vmap, and its update be a scatter.
    def stage(carry: tuple[Array, Array], row: tuple) -> tuple[tuple[Array, Array], None]:
        (index, moves), ((share, on_drift), on_states, on_rates) = carry, row
        push = rate_at(share, combine(on_states, moves)) + combine(on_rates / dt, moves)
        push += 0 if drift is None else on_drift * drift
        return (index + 1, lax.dynamic_update_index_in_dim(moves, solve(push), index, 0)), None

    first: Any = 0, jnp.zeros((len(STAGE_TIMES), *u.shape), u.dtype)
    (_, moves), _ = lax.scan(stage, first, (np.array(STAGE_TIMES, u.dtype), on_states, on_rates))
    final = u + (combine(on_states[-1], moves) + moves[-1])
    strictness = jnp.where(has_front, jnp.maximum(frozen.tolerance / _STEPS_AT_A_FRONT, _OWN_ERROR), _OWN_ERROR)
    error = error_norm(*lax.stop_gradient((moves[-1], final)), survey, t, dt)
    return final, strictness * error
