"""Steps of fourth order for stiff reaction–diffusion systems. Neither kind forms a matrix.

An exponential step needs only products with the Jacobian, and is exact for linear systems. Where its series
would grow too long, a Rosenbrock step takes over, whose cost does not depend on the stiffness.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics import chebyshev
from jaxpde.numerics.error_control import Controls, error_norm, reaction_rates, time_margin, transport_rates
from jaxpde.numerics.krylov import attainable
from jaxpde.numerics.linearised import Linearised
from jaxpde.numerics.runge_kutta import combine, square_table
from jaxpde.numerics.stencil import States, blocks_of, largest
from jaxpde.numerics.stepping import Stepper

_FAINT = 1e-3  # of a species's size: a cell with less may lie ahead of a front
_SOLVES_AT_A_FRONT = 1e-9  # the tolerance of each of two passes
_STEPS_AT_A_FRONT = 3e-4  # the loosest tolerance: long implicit steps fatten the tail that sets a front's speed

# RODAS of Hairer and Wanner. A row for each stage: its time, and its multiple of ∂rate/∂t.
_GAMMA = 0.25
_STAGE_TIMES = ((0, 0.25), (0.386, -0.1043), (0.21, 0.1035), (0.63, -0.0362), (1, 0), (1, 0))
_STAGE_STATES = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1),
)
_STAGE_RATES = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)


class _StepStart(NamedTuple):
    """The system at the beginning of a step of length `dt`.

    - `rate_at(share, change)`: its rate a share of the way on, with the state moved by `change`.
    - `rate`, `jacobian`: that at the beginning, and the product with its derivative by the state.
    - `drift`: its derivative by the share, or `None` if it does not depend on time.
    - `weights`: one over each species's size, for measuring errors.
    """

    rate_at: Callable[[ArrayLike, States], States]
    rate: States
    drift: States | None
    jacobian: Callable[[States], States]
    dt: Array
    weights: Array
    tolerance: Array


def _step(t: Array, dt: Array, u: States, controls: Controls) -> tuple[States, Array]:
    system, dt = controls.system, dt.astype(u.dtype)
    frozen, state, floor, tolerance = lax.stop_gradient((system, u, controls.floor, controls.tolerance))

    # Inputs are read just inside the step, so they may jump on either end. The shortest steps see one time
    # only, and so pass any jump.
    margin = jnp.minimum(time_margin(t, dt, u.dtype), dt / 2)

    def rate_at(share: ArrayLike, change: States) -> States:
        return system.rate(t + margin + share * (dt - 2 * margin), u + change)

    nothing = jnp.zeros_like(u)
    rate, jacobian = jax.linearize(partial(rate_at, 0.0), nothing)
    drift = (
        jax.jvp(lambda share: rate_at(share, nothing), (0.0,), (1.0,))[1] if system.depends_on_time else None
    )
    blocks = blocks_of(partial(frozen.local, t + margin), state)
    transport, radius = transport_rates(frozen).max(), (transport_rates(frozen) + reaction_rates(blocks)).max()
    sizes = largest(state) + floor + largest(lax.stop_gradient(rate)) / (radius + 1 / dt)
    sizes = jnp.where(sizes > 0, sizes, jnp.where(sizes.max() > 0, sizes.max(), 1))
    start = _StepStart(rate_at, rate, drift, jacobian, dt, 1 / sizes, tolerance)
    # The Rosenbrock step costs about as much as a series of this length, and less if only reactions are stiff.
    terms, for_transport = (jnp.sqrt(dt * fastest * jnp.log(10 / tolerance)) for fastest in (radius, transport))
    is_short = terms < jnp.minimum(200 + 3 * for_transport, 0.8 * chebyshev.MAX_TERMS)
    has_front = controls.may_grow & ((jnp.abs(state) < _FAINT * sizes) & (frozen.volume > 0)).any()
    # Under vmap both kinds run, so the one that is not wanted is given nothing to do.
    change, error = lax.cond(
        is_short,
        lambda: _exponential(start, jnp.where(is_short, 1.02 * radius + 0.1 / dt, 1 / dt)),
        lambda: _rosenbrock(start, Linearised(frozen, blocks, sizes), state, has_front, ~is_short),
    )
    return u + change, error_norm(*lax.stop_gradient((error, u + change, largest(state), dt, controls)))


STIFF = Stepper(_step, order=4, max_steps=20_000)


def _exponential(start: _StepStart, radius: Array) -> tuple[States, States]:
    """The method exprb42 of Luan, with the remainder at the step's end as an estimate of the error."""
    z = radius * start.dt * chebyshev.nodes()
    whole, early = _phis(z), _phis(0.75 * z)
    # For each series, its share of the state at three quarters of the step, and at the end.
    functions = [(0.75 * early[0], whole[0]), (0 * z, 32 / 9 * whole[2]), (0 * z, 6 * whole[3])]
    if start.drift is not None:
        functions.insert(0, (0.75**2 * early[1], whole[1]))
    leading = len(functions) - 2

    def remainder(share: Array, change: States) -> States:
        linear = start.rate + start.jacobian(change) + (0 if start.drift is None else share * start.drift)
        return start.rate_at(share, change) - linear

    def stage(carry: tuple[Array, States, States], row: tuple) -> tuple[tuple, None]:
        (changes, last, error), (index, coefficients) = carry, row
        is_estimate = index > leading
        given = start.rate if start.drift is None else jnp.where(index == 0, start.drift, start.rate)
        rest = remainder(jnp.where(is_estimate, 1, 0.75), jnp.where(is_estimate, changes[1], changes[0]))
        vector = start.dt * jnp.where(index < leading, given, rest) - is_estimate * 16 / 9 * last
        size = lax.stop_gradient(jnp.abs(vector * start.weights).max())
        # The leading series converge even for a vector of zeros, whose derivative need not be zero.
        tolerance = 0.02 * start.tolerance / jnp.maximum(size, index < leading) * jnp.where(is_estimate, 3, 1)
        series = chebyshev.Series(coefficients, radius, tolerance, start.weights)
        sums, cut = chebyshev.sum_series(start.jacobian, vector, series)
        error += lax.stop_gradient(is_estimate * jnp.abs(sums[1]) + 0.1 * cut * size / start.weights)
        return (changes + ~is_estimate * sums, vector, error), None

    table = chebyshev.coefficients(jnp.array(functions)).astype(start.rate.dtype)
    nothing = jnp.zeros_like(start.rate)
    (changes, _, error), _ = lax.scan(
        stage, (jnp.stack([nothing] * 2), nothing, nothing), (np.arange(len(table)), table)
    )
    return changes[1], error


def _phis(z: Array) -> list[Array]:
    """φ₁ to φ₄, where φₖ(z) = Σ zⁿ / (n + k)!."""
    is_small = z > -1
    small, large = jnp.where(is_small, z, 0), jnp.where(is_small, -1, z)
    phis, closed = [], jnp.exp(large)
    for k in range(1, 5):
        closed = (closed - 1 / math.factorial(k - 1)) / large
        taylor = jnp.polyval(np.array([1 / math.factorial(n + k) for n in range(17, -1, -1)]), small, unroll=18)
        phis.append(jnp.where(is_small, taylor, closed))
    return phis


def _rosenbrock(
    start: _StepStart, linearised: Linearised, state: States, has_front: Array, is_wanted: Array
) -> tuple[States, States]:
    """The method RODAS.

    Multigrid spreads its error over the whole grid, through walls too, and ahead of a front that would grow.
    There the solves are refined, and a cell stays empty unless its change stands out from what error is left.
    """
    stages, dtype = len(_STAGE_TIMES), start.rate.dtype
    shift = 1 / (_GAMMA * start.dt)
    tolerance = jnp.minimum(0.03 * start.tolerance, jnp.where(has_front, _SOLVES_AT_A_FRONT, 1e-4))
    solve_once = linearised.solver(start.jacobian, shift, tolerance)

    def solve(push: States) -> States:
        def correct(move: States, is_needed: Array) -> tuple[States, Array]:
            correction = solve_once(is_needed * (push - shift * move + start.jacobian(move)))
            return move + correction, lax.stop_gradient(jnp.abs(correction * start.weights).max())

        move, lengths = lax.scan(correct, jnp.zeros_like(push), is_wanted & jnp.array([True, has_front]))
        # The iteration only estimates its error, and in the mean over the cells.
        noise = 100 * attainable(tolerance, dtype) * lengths[-1]
        return jnp.where(jnp.maximum(jnp.abs(move), jnp.abs(state)) * start.weights < noise, 0, move)

    on_states, on_rates = square_table(_STAGE_STATES, dtype), square_table(_STAGE_RATES, dtype)

    def stage(moves: Array, row: tuple) -> tuple[Array, None]:
        index, (share, on_drift), on_states, on_rates = row
        push = start.rate_at(share, combine(on_states, moves)) + combine(on_rates, moves) / start.dt
        push += 0 if start.drift is None else on_drift * start.drift
        return moves.at[index].set(solve(push)), None

    rows = np.arange(stages), np.array(_STAGE_TIMES, dtype), on_states, on_rates
    moves, _ = lax.scan(stage, jnp.zeros((stages, *start.rate.shape), dtype), rows)
    strictness = jnp.where(has_front, jnp.maximum(start.tolerance / _STEPS_AT_A_FRONT, 1), 1)
    return combine(on_states[-1], moves) + moves[-1], strictness * moves[-1]
