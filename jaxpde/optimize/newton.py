"""The default local method: damped Newton steps within bounds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from jaxpde.numerics.arrays import AnyArray
from jaxpde.optimize.local import LocalMethod, State, Status
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

_TRIALS = 24
_CORRECTIONS = 4
_PATIENCE = 10
# A step must gain this share of what the quadratic promised. Lucky long steps land in rugged country.
_LEAST_GAIN = 0.4


class _Trial(NamedTuple):
    x: Array
    value: Array
    damping: Array
    tries: Array
    evaluations: Array
    accepted: Array


class BoundedNewton(LocalMethod):
    """Levenberg–Marquardt for any noise model, with bounds.

    The damping acts in the parameters' natural units and follows Nielsen's gain-ratio rule. Negative
    curvature is mirrored. When a step meets a bound, the rest of it is solved again. Where a Jacobian
    costs many solves, each step is also corrected for the curve of the valley.

    - `max_iterations`: the most that one start may take.
    - `converged_below`: a start has converged when a full step promises less, in units of log-likelihood.
    - `stalled_below`: it has stalled when ten iterations gain less, or no step gains anything. That is the
      usual end in the long flat valleys of a model with many parameters.

    For example:

        fit(problem, local=BoundedNewton(max_iterations=2000, stalled_below=0.01))
    """

    max_iterations: np.ndarray
    converged_below: np.ndarray
    stalled_below: np.ndarray

    def __init__(self, *, max_iterations: int = 500, converged_below: float = 1e-4, stalled_below: float = 0.1):
        self.max_iterations = np.asarray(max_iterations, int)
        self.converged_below = np.asarray(converged_below, float)
        self.stalled_below = np.asarray(stalled_below, float)

    def init(self, x: Float[ArrayLike, " n"], *, near_optimum: bool = False) -> State:
        # The memory is the damping. A negative one is a share of the largest curvature, which a step finds.
        return State.at(x, np.zeros(np.shape(x)[-1:] * 2), np.asarray(-1e-9 if near_optimum else -0.1))

    def step(self, objective: Objective, box: Box, state: State, tolerance: Array) -> State:
        # One linearisation, and as many trial steps as it takes to go downhill.
        x = jnp.asarray(state.x)
        (value, gradient, curvature), jacobians = objective.quadratic(x, tolerance, roughly=True)
        finite = jnp.isfinite(value) & jnp.isfinite(gradient).all() & jnp.isfinite(curvature).all()
        held = ((x <= box.lower) & (gradient >= 0)) | ((x >= box.upper) & (gradient <= 0)) | ~finite
        slope = jnp.where(held, 0, gradient * box.unit)
        bend, promise = _make_convex(_without(held, curvature * jnp.outer(box.unit, box.unit)), slope)
        likelihood_unit = objective.likelihood_unit(value)
        converged = promise <= self.converged_below * likelihood_unit
        lowest, highest = (jnp.where(held, 0, (bound - x) / box.unit) for bound in (box.lower, box.upper))

        def after(move: Array) -> Array:
            inside = jnp.clip(x + move * box.unit, box.lower, box.upper)
            return jnp.select([held, move <= lowest, move >= highest], [x, box.lower, box.upper], inside)

        def revisit(move: Array) -> tuple[Array, Array]:
            (reached, gradient, _), _ = objective.quadratic(after(move), tolerance, jacobians)
            return reached, jnp.where(held, 0, gradient * box.unit) - bend @ move

        def attempt(last: _Trial) -> _Trial:
            solve = partial(_bounded_solve, bend + last.damping * jnp.eye(x.size), lowest, highest)
            move = solve(slope)
            expected = -move @ (slope + 0.5 * bend @ move)
            if objective.has_costly_jacobian:
                move, reached, spent = _follow_valley(move, revisit, solve, good_enough=value - 0.9 * expected)
            else:
                reached, spent = objective(after(move), tolerance), jnp.ones((), int)
            gain = (value - reached) / expected
            accepted = (expected > 0) & (gain > _LEAST_GAIN) & jnp.isfinite(reached)
            factor = jnp.where(accepted, jnp.maximum(1 / 3, 1 - (2 * gain - 1) ** 3), 3.0)
            # A damping far below the curvature along the step would be raised many times to no effect.
            effective = jnp.where(
                accepted | (last.tries < 2), 0, jnp.nan_to_num(0.1 * (move @ bend @ move) / (move @ move))
            )
            damping = jnp.maximum(last.damping * factor, effective)
            return _Trial(after(move), reached, damping, last.tries + 1, last.evaluations + spent, accepted)

        running = state.status == Status.RUNNING
        allowed = jnp.where(finite & running, jnp.where(converged, 1, _TRIALS), 0)
        largest = jnp.maximum(jnp.diag(bend).max(), jnp.abs(slope).max())
        damping = jnp.maximum(
            jnp.where(state.memory < 0, -state.memory * largest, state.memory), 1e-15 * largest
        )
        trial = lax.while_loop(
            lambda trial: ~trial.accepted & (trial.tries < allowed),
            attempt,
            _Trial(x, value, damping, jnp.zeros((), int), state.evaluations + 1, jnp.array(False)),
        )
        reached = jnp.where(trial.accepted, trial.value, value)
        iterations = state.iterations + 1
        due = iterations % _PATIENCE == 0
        stalled = ~trial.accepted | (due & (state.earlier - reached <= self.stalled_below * likelihood_unit))
        status = jnp.select(
            [~finite, converged, stalled, iterations >= self.max_iterations],
            [Status.FAILED, Status.CONVERGED, Status.STALLED, Status.ITERATION_LIMIT],
            Status.RUNNING,
        )
        new = State(
            x=jnp.where(trial.accepted, trial.x, x),
            value=reached,
            curvature=curvature,
            memory=trial.damping,
            earlier=jnp.where(due, reached, state.earlier),
            iterations=iterations,
            evaluations=trial.evaluations,
            status=status,
        )
        return jax.tree.map(lambda new, old: jnp.where(running, new, old), new, state)


def _without(held: Array, matrix: Array) -> Array:
    return jnp.where(held[:, None] | held[None, :], 0, matrix)


def _make_convex(curvature: Array, slope: Array) -> tuple[Array, Array]:
    """The curvature with its negative eigenvalues mirrored, and the gain that an undamped step promises."""
    eigenvalues, vectors = jnp.linalg.eigh(curvature)
    sizes = jnp.abs(eigenvalues)
    floor = 1e-14 * sizes.max() + np.finfo(float).tiny
    return (vectors * sizes[None, :]) @ vectors.T, 0.5 * jnp.sum((slope @ vectors) ** 2 / (sizes + floor))


def _bounded_solve(matrix: Array, lowest: Array, highest: Array, slope: Array) -> Array:
    """A step down the convex quadratic within a box: pin the entries that leave it, and solve again."""

    def solve(carry: AnyArray) -> AnyArray:
        move, pinned, _ = carry
        kept = jnp.where(pinned, move, 0)
        factor = jax.scipy.linalg.cho_factor(_without(pinned, matrix) + jnp.diag(pinned), lower=True)
        move = jax.scipy.linalg.cho_solve(factor, jnp.where(pinned, kept, -slope - matrix @ kept))
        outside = ~pinned & ((move < lowest) | (move > highest))
        return jnp.clip(move, lowest, highest), pinned | outside, outside.any()

    return lax.while_loop(lambda carry: carry[2], solve, (jnp.zeros_like(slope), lowest == highest, True))[0]


def _follow_valley(
    move: Array,
    revisit: Callable[[Array], tuple[Array, Array]],
    solve: Callable[[Array], Array],
    good_enough: Array,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Bend a straight step back into a curved valley. Returns the best step, its value, and the solves spent.

    `revisit` gives the value after a step, and the slope that the old Jacobian and the new residuals imply
    at its foot. Solving again with that slope is geodesic acceleration, repeated while it helps.
    """

    def correct(carry: AnyArray) -> AnyArray:
        move, best, least, spent, _ = carry
        reached, slope = revisit(move)
        corrected, better = solve(slope), reached < least
        contracts = jnp.linalg.norm(corrected - move) < jnp.linalg.norm(move)
        again = better & contracts & (spent < _CORRECTIONS) & (reached > good_enough)
        return corrected, jnp.where(better, move, best), jnp.where(better, reached, least), spent + 1, again

    return lax.while_loop(lambda carry: carry[4], correct, (move, move, jnp.inf, 0, True))[1:4]
