"""The default local method: damped Newton steps within bounds.

It runs in NumPy, so that none of it is compiled with a model. All arrays have a leading axis of starts.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxpde.optimize.local import Method, State, Status
from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.layout import Box
from jaxpde.runtime.evaluator import Evaluator, Jacobians

_TRIALS = 24
_CORRECTIONS = 4
_PATIENCE = 10
# A step must gain this share of what the quadratic promised. Lucky long steps land in rugged country.
_LEAST_GAIN = 0.4


class _Memory(NamedTuple):
    """A negative `damping` is a share of the largest curvature, which the first step finds.

    `gradient` is that at the state's point, or NaN if it and the curvature have yet to be evaluated there.
    """

    damping: np.ndarray
    gradient: np.ndarray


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

    def init(self, x: Float[ArrayLike, " n"], *, near_optimum: bool = False) -> State:
        size = np.shape(x)[-1]
        memory = _Memory(np.asarray(-1e-9 if near_optimum else -0.1), np.full(size, np.nan))
        return State.at(x, np.zeros((size, size)), memory)

    @np.errstate(all="ignore")  # a search visits points where nothing is finite
    def iterate(self, evaluator: Evaluator, box: Box, state: State, tolerance: float) -> State:
        """One linearisation of each running start, and as many trial steps as it takes to go downhill."""
        here, jacobians = Quadratic(state.value, state.memory.gradient, state.curvature), []
        is_unknown = np.isnan(here.gradient).any(axis=1)
        if is_unknown.any():
            found, jacobians = evaluator.quadratic(state.x[is_unknown], tolerance)
            here = _with_rows(here, is_unknown, found)
        model = _LocalModel(box, state.x, here)
        likelihood_unit = evaluator.objective.likelihood_unit(here.value)
        converged = model.promise <= self.converged_below * likelihood_unit
        damping = state.memory.damping
        damping = np.maximum(np.where(damping < 0, -damping * model.largest, damping), 1e-15 * model.largest)
        x, reached, evaluations = state.x, here, state.evaluations + is_unknown
        trying, accepted = model.is_finite, np.zeros(len(x), bool)
        for tries in range(_TRIALS):
            if not trying.any():
                break
            move = model.solve(damping, model.slope)
            along = _dot(move, _times(model.bend, move))
            expected = -_dot(move, model.slope) - along / 2
            if jacobians:
                enough = here.value - 0.9 * expected
                move, value, spent = _follow_valley(
                    evaluator, jacobians, tolerance, model, damping, move, enough
                )
                trial = Quadratic(value, np.full_like(move, np.nan), here.curvature)
            else:
                found, spent = (
                    evaluator.quadratic(model.after(move)[trying], tolerance)[0],
                    np.ones(len(x), int),
                )
                trial = _with_rows(here, trying, found)
            gain = (here.value - trial.value) / expected
            succeeds = trying & (expected > 0) & (gain > _LEAST_GAIN) & np.isfinite(trial.value)
            # A damping far below the curvature along the step would be raised many times to no effect.
            raised = np.fmax(3 * damping, 0.1 * along / _dot(move, move) if tries >= 2 else 0)
            lowered = damping * np.maximum(1 / 3, 1 - (2 * gain - 1) ** 3)
            damping = np.where(succeeds, lowered, np.where(trying, raised, damping))
            x = np.where(succeeds[:, None], model.after(move), x)
            reached = _with_rows(reached, succeeds, Quadratic(*(part[succeeds] for part in trial)))
            evaluations, accepted = evaluations + trying * spent, accepted | succeeds
            trying = trying & ~succeeds & ~converged
        iterations = state.iterations + 1
        due = iterations % _PATIENCE == 0
        stalled = ~accepted | (due & (state.earlier - reached.value <= self.stalled_below * likelihood_unit))
        status = np.full(len(x), Status.RUNNING, int)
        status[iterations >= self.max_iterations] = Status.ITERATION_LIMIT
        status[stalled] = Status.STALLED
        status[converged] = Status.CONVERGED
        status[~model.is_finite] = Status.FAILED
        return State(
            x=x,
            value=reached.value,
            curvature=reached.curvature,
            memory=_Memory(damping, reached.gradient),
            earlier=np.where(due, reached.value, state.earlier),
            iterations=iterations,
            evaluations=evaluations,
            status=status,
        )


class _LocalModel:
    """A convex quadratic around `x`, in natural units, without the entries that a bound holds.

    `promise` is the gain of an undamped step, and `largest` the scale of the damping.
    """

    def __init__(self, box: Box, x: np.ndarray, quadratic: Quadratic):
        value, gradient, curvature = quadratic
        self._box, self._x = box, x
        self.is_finite = np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        is_pressed = ((x <= box.lower) & (gradient >= 0)) | ((x >= box.upper) & (gradient <= 0))
        self._held = is_pressed | ~self.is_finite[:, None]
        self.slope = self.scaled(gradient)
        self._lowest, self._highest = (
            np.where(self._held, 0, (bound - x) / box.unit) for bound in (box.lower, box.upper)
        )
        # Negative eigenvalues are mirrored.
        eigenvalues, vectors = np.linalg.eigh(_without(self._held, curvature * _outer(box.unit)))
        sizes, rows = np.abs(eigenvalues), np.ascontiguousarray(vectors.swapaxes(1, 2))
        self.bend = (vectors * sizes[:, None]) @ rows
        floor = 1e-14 * sizes.max(axis=1, keepdims=True) + np.finfo(float).tiny
        self.promise = 0.5 * np.sum(_times(rows, self.slope) ** 2 / (sizes + floor), axis=1)
        self.largest = np.maximum(self.bend.diagonal(0, 1, 2), np.abs(self.slope)).max(axis=1)

    def scaled(self, gradient: np.ndarray) -> np.ndarray:
        return np.where(self._held, 0, gradient * self._box.unit)

    def after(self, move: np.ndarray) -> np.ndarray:
        """The points that a `move` leads to. One that ends on a bound does so exactly."""
        lower, upper, unit = self._box
        inside = np.minimum(np.maximum(self._x + move * unit, lower), upper)
        bounded = np.where(move <= self._lowest, lower, np.where(move >= self._highest, upper, inside))
        return np.where(self._held, self._x, bounded)

    def solve(self, damping: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The damped step within the box: entries that leave it are pinned, and the rest is solved again."""
        identity = np.eye(slope.shape[1])
        matrix = self.bend + np.maximum(damping, np.finfo(float).tiny)[:, None, None] * identity
        move, pinned = np.zeros_like(slope), self._lowest == self._highest
        while True:
            kept = np.where(pinned, move, 0)
            system = _without(pinned, matrix) + pinned[:, None] * identity
            move = _solved(system, np.where(pinned, kept, -slope - _times(matrix, kept)))
            outside = ~pinned & ((move < self._lowest) | (move > self._highest))
            move, pinned = np.minimum(np.maximum(move, self._lowest), self._highest), pinned | outside
            if not outside.any():
                return move


def _follow_valley(
    evaluator: Evaluator,
    jacobians: Jacobians,
    tolerance: float,
    model: _LocalModel,
    damping: np.ndarray,
    move: np.ndarray,
    good_enough: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bend a straight step back into a curved valley. Returns the best step, its value, and the solves spent.

    The old Jacobian and the residuals after a step imply a slope at the step's foot. Solving again with that
    slope is geodesic acceleration, which is repeated while it helps.
    """
    best, least, spent = move, np.full(len(move), np.inf), np.zeros(len(move), int)
    goes_on = model.is_finite
    while goes_on.any():
        (reached, gradient, _), _ = evaluator.quadratic(model.after(move), tolerance, jacobians)
        corrected = model.solve(damping, model.scaled(gradient) - _times(model.bend, move))
        is_better = goes_on & (reached < least)
        best, least = np.where(is_better[:, None], move, best), np.where(is_better, reached, least)
        contracts = _dot(corrected - move, corrected - move) < _dot(move, move)
        spent = spent + goes_on
        goes_on = is_better & contracts & (spent <= _CORRECTIONS) & (reached > good_enough)
        move = np.where(goes_on[:, None], corrected, move)
    return best, least, spent


def _with_rows(quadratic: Quadratic, where: np.ndarray, rows: Quadratic) -> Quadratic:
    changed = Quadratic(*(part.copy() for part in quadratic))
    for part, own in zip(changed, rows, strict=True):
        part[where] = own
    return changed


def _solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A matrix that is singular to rounding gives NaN, and so a step that is rejected."""
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(vectors, np.nan)
        return np.concatenate(
            [_solved(*pair) for pair in zip(matrices[:, None], vectors[:, None], strict=True)]
        )


def _without(held: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.where(held[:, :, None] | held[:, None], 0, matrices)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None]


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices * vectors[:, None]).sum(axis=2)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=1)
