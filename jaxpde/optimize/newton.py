"""The default local method: damped Newton steps within bounds.

It runs in NumPy, so that none of it is compiled with a model. All arrays have a leading axis of starts.
"""

import time
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PyTree

from jaxpde.optimize.damped_step import LocalModel, dot, times
from jaxpde.optimize.local import Method, State, Status
from jaxpde.optimize.noise_levels import at_best_levels, noise_levels
from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.layout import Box
from jaxpde.runtime.evaluator import Evaluator, Jacobians

_TRIALS = 24
_CORRECTIONS = 4
_PATIENCE = 10
_FIRST_DAMPING, _DAMPING_NEAR_OPTIMUM = 0.1, 1e-9  # of the largest curvature
# A step must gain this share of what the quadratic promised. Lucky long steps land in rugged country.
_LEAST_GAIN = 0.4
_GOOD_ENOUGH = 0.9  # a step that gains this share is not corrected
_SAME_STEP = 0.01  # of its length: a rejected step is not tried again with less change


class _Memory(NamedTuple):
    """A negative `damping` is a share of the largest curvature, which the first step finds.

    `gradient` is that at the state's point, or NaN if it and the curvature have yet to be evaluated there.
    `rejections` counts the steps that have failed in this iteration.
    """

    damping: np.ndarray
    gradient: np.ndarray
    rejections: np.ndarray


class BoundedNewton(Method):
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

    def with_precision(self, converged_below: float) -> "BoundedNewton":
        """A copy with another `converged_below`."""
        return eqx.tree_at(lambda method: method.converged_below, self, np.asarray(converged_below, float))

    def init(self, x: Float[ArrayLike, " n"], *, near_optimum: bool = False) -> State:
        size = np.shape(x)[-1]
        damping = np.asarray(-_DAMPING_NEAR_OPTIMUM if near_optimum else -_FIRST_DAMPING)
        return State.at(x, np.zeros((size, size)), _Memory(damping, np.full(size, np.nan), np.asarray(0)))

    def advance(
        self, evaluator: Evaluator, state: State, box: Box, tolerance: float, limit: int, seconds: float
    ) -> State:
        """Move the running starts on for about `seconds`, and to no more than `limit` iterations."""
        end, state = time.perf_counter() + seconds, jax.tree.map(np.array, state)
        rounds = _Rounds(self, evaluator, tolerance)
        while (running := np.flatnonzero(state.is_running(limit))).size:
            own_box, own = jax.tree.map(lambda leaf: leaf[running], (box, state))
            moved = rounds.take(own_box, own)
            for whole, rows in zip(jax.tree.leaves(state), jax.tree.leaves(moved), strict=True):
                whole[running] = rows
            if time.perf_counter() > end:
                break
        return state


class _Rounds:
    """The method at work on one objective."""

    def __init__(self, method: BoundedNewton, evaluator: Evaluator, tolerance: float):
        self._method, self._evaluator, self._tolerance = method, evaluator, tolerance
        self._levels, self._likelihood_unit = noise_levels(evaluator), evaluator.objective.likelihood_unit

    @np.errstate(all="ignore")  # a search visits points where nothing is finite
    def take(self, box: Box, state: State) -> State:
        """One Jacobian for each start. A cheap one comes with each trial step; a costly one serves several."""
        jacobians: Jacobians = []
        if (is_unknown := np.isnan(state.memory.gradient).any(axis=1)).any():
            x, (value, gradient, curvature), jacobians = self._expanded(box, state.x)
            known = state._replace(x=x, value=value, curvature=curvature, evaluations=state.evaluations + 1)
            state = _chosen(is_unknown, known._replace(memory=state.memory._replace(gradient=gradient)), state)
        model = LocalModel(box, state.x, Quadratic(state.value, state.memory.gradient, state.curvature))
        if not jacobians:
            return self._attempt(model, jacobians, state)
        trying = np.ones(len(state.x), bool)
        while trying.any():
            moved = self._attempt(model, jacobians, state)
            state = _chosen(trying, moved, state)
            trying = state.memory.rejections > 0
        return state

    def _attempt(self, model: LocalModel, jacobians: Jacobians, state: State) -> State:
        """One trial step. An iteration ends when one succeeds, or when there is no point in another."""
        method, likelihood_unit = self._method, self._likelihood_unit(state.value)
        converged = model.promise <= method.converged_below * likelihood_unit
        damping, gradient, rejections = state.memory
        damping = np.maximum(np.where(damping < 0, -damping * model.largest, damping), 1e-15 * model.largest)
        move = model.solve(damping, model.slope)
        along = dot(move, times(model.bend, move))
        expected = -dot(move, model.slope) - along / 2
        spent = np.ones(len(move), int)
        if jacobians:
            enough = state.value - _GOOD_ENOUGH * expected
            x, least, spent = self._follow_valley(model, jacobians, damping, move, enough)
            reached = Quadratic(least, x * np.nan, state.curvature)
        elif self._evaluator.is_large and converged.all():  # the last step needs no Jacobian
            x = model.after(move)
            reached = Quadratic(np.add(*self._evaluator.parts(x, self._tolerance)), x * np.nan, state.curvature)
        else:
            x, reached, _ = self._expanded(model.box, model.after(move))
        gain = (state.value - reached.value) / expected
        accepted = (expected > 0) & (gain > _LEAST_GAIN) & np.isfinite(reached.value)
        # A damping far below the curvature along the step would be raised many times to no effect.
        is_too_low = rejections >= 2
        if not accepted.all():
            change = model.solve(3 * damping, model.slope) - move
            is_too_low |= dot(change, change) < _SAME_STEP**2 * dot(move, move)
        raised = np.fmax(3 * damping, np.where(is_too_low, 0.1 * along / dot(move, move), 0))
        lowered = damping * np.maximum(1 / 3, 1 - (2 * gain - 1) ** 3)
        value = _chosen(accepted, reached.value, state.value)
        has_ended = accepted | converged | ~model.is_finite | (rejections + 1 >= _TRIALS)
        iterations: np.ndarray = state.iterations + has_ended
        due = has_ended & (iterations % _PATIENCE == 0)
        is_slow = due & (state.earlier - value <= method.stalled_below * likelihood_unit)
        status: np.ndarray = np.where(
            iterations >= method.max_iterations, Status.ITERATION_LIMIT, Status.RUNNING
        )
        status[is_slow | (has_ended & ~accepted)] = Status.STALLED
        status[converged] = Status.CONVERGED
        status[~model.is_finite] = Status.FAILED
        return State(
            x=_chosen(accepted, x, state.x),
            value=value,
            curvature=_chosen(accepted, reached.curvature, state.curvature),
            memory=_Memory(
                damping=np.where(accepted, lowered, raised),
                gradient=_chosen(accepted, reached.gradient, gradient),
                rejections=np.where(has_ended, 0, rejections + 1),
            ),
            earlier=np.where(due, value, state.earlier),
            iterations=iterations,
            evaluations=state.evaluations + spent,
            status=status,
        )

    def _expanded(self, box: Box, points: np.ndarray) -> tuple[np.ndarray, Quadratic, Jacobians]:
        """The `points` with the noise at its best levels, the objective's model there, and any Jacobians."""
        shares, jacobians = self._evaluator.shares(points, self._tolerance)
        points, shares = at_best_levels(self._levels, points, shares, box)
        return points, self._evaluator.total(points, shares), jacobians

    def _follow_valley(
        self, model: LocalModel, jacobians: Jacobians, damping: np.ndarray, move: np.ndarray, enough: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Bend a straight step back into a curved valley. Gives the best end, its value, and the solves spent.

        The old Jacobian and the residuals after a step imply a slope at the step's foot. Solving again with
        that slope is geodesic acceleration, which is repeated while it helps and the value is above `enough`.
        """
        evaluator, goes_on = self._evaluator, model.is_finite
        best, least, spent = model.after(move), np.full(len(move), np.inf), np.zeros(len(move), int)
        while goes_on.any():
            points = model.after(move)
            reached, gradient = evaluator.revisit(points, self._tolerance, jacobians)
            is_better, spent = goes_on & (reached < least), spent + goes_on
            best, least = np.where(is_better[:, None], points, best), np.where(is_better, reached, least)
            goes_on = is_better & (spent <= _CORRECTIONS) & (reached > enough)
            if goes_on.any():
                corrected = model.solve(damping, model.scaled(gradient) - times(model.bend, move))
                goes_on &= dot(corrected - move, corrected - move) < dot(move, move)
                move = np.where(goes_on[:, None], corrected, move)
        return best, least, spent


def _chosen(where: np.ndarray, first: PyTree, second: PyTree) -> PyTree:
    """For each start, the first pytree's entries or the second's."""
    if where.all():
        return first
    return jax.tree.map(lambda one, other: np.where(where, one.T, other.T).T.copy(), first, second)
