"""Many local searches, from cheap surrogates for the objective to the true one.

Every start is scored again on the full data, and goes on if that disagrees with it (see `tightening`).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxpde.optimize.descent import Descent
from jaxpde.optimize.local import State, Status
from jaxpde.optimize.tightening import must_repeat, tightened
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

# Called with a stage's name, how many of its starts are done, how many there are, and the best value yet.
Progress = Callable[[str, int, int, float], None]

# All in units of log-likelihood.
_SAME_OPTIMUM, _TWINS = 0.1, 1e-3
_SOLVER_ERROR = 1.0
_HOPELESS = 100.0
# The coarsest level may rank optima wrongly, so this many go on from it however far behind they are.
_RUNNERS_UP = 2
_TIGHTENING = 30  # a whole local search is repeated, so it had better be once
_SAME_POINT = 0.05  # in natural units, for a method that has no curvature to judge by


class Run(NamedTuple):
    """Where one start ended. `loss` and `penalty` are of the full data at the tight tolerance."""

    x: np.ndarray
    loss: float
    penalty: float
    status: Status
    iterations: int

    @property
    def objective(self) -> float:
        return np.inf if self.status == Status.FAILED else self.loss + self.penalty


class Multistart:
    """The search from given points within a box. It explores the surrogates at once, and finishes when asked.

    Starts that meet on a surrogate go on as one. Those far behind the best stop there, and are only scored.
    """

    def __init__(self, descent: Descent, points: np.ndarray, box: Box, tolerance: float, progress: Progress):
        self.descent, self.box, self.tolerance, self.progress = descent, box, tolerance, progress
        points = np.clip(points, box.lower, box.upper)
        distinct, self._leaders = np.unique(points, axis=0, return_index=True, return_inverse=True)[1:]
        self._leaders = distinct[self._leaders]
        self._states = {start: descent.method.init(points[start]) for start in sorted(distinct)}
        self._iterations = np.zeros(len(points), int)
        self._finished: dict[int, Run] = {}
        for level, objective in enumerate(descent.levels[:-1] or descent.levels):
            self._explore(level)
            if objective is not descent.levels[-1]:
                self._thin_out(objective, _RUNNERS_UP if level == 0 else 0)
            else:
                self._join_twins(objective)
            self.explored_count = int(objective.count)

    @property
    def best_start(self) -> int:
        return min(self._states, key=lambda start: _rank(self._states[start]))

    @property
    def best_explored(self) -> State:
        """The best state on the last level explored, which has `explored_count` values."""
        return self._states[self.best_start]

    def finish(self, starts: Sequence[int]) -> list[Run]:
        """These starts' ends on the full data."""
        pending = sorted(set(self._leaders[list(starts)].tolist()) - self._finished.keys())
        outrun = [start for start in pending if self._states[start].status == Status.OUTRUN]
        going = [start for start in pending if start not in outrun]
        self._finished.update(
            zip(outrun, scored(self.descent, [self._states[start] for start in outrun]), strict=True)
        )
        self._finished.update(zip(going, self._polish([self._states[start] for start in going]), strict=True))
        runs = [self._finished[self._leaders[start]] for start in starts]
        return [
            run._replace(iterations=run.iterations + int(self._iterations[start]))
            for start, run in zip(starts, runs, strict=True)
        ]

    def _explore(self, level: int) -> None:
        going = [start for start, state in self._states.items() if state.status != Status.OUTRUN]
        states = [self._states[start] for start in going]
        if level:
            states = [self.descent.method.init(state.x, near_optimum=True) for state in states]
        report = partial(self.progress, "narrowing" if level else "exploring")
        for start, state in zip(
            going,
            self.descent.run(states, [self.box] * len(states), self.tolerance, report, level),
            strict=True,
        ):
            self._states[start] = state
            self._iterations[self._leaders == start] += int(state.iterations)

    def _thin_out(self, objective: Objective, runners_up: int) -> None:
        kept: list[int] = []
        for start in sorted(self._states, key=lambda start: _rank(self._states[start])):
            state = self._states[start]
            if state.status == Status.OUTRUN:
                continue
            if self._joins(start, kept, objective, _SAME_OPTIMUM):
                continue
            kept.append(start)
            best = self._states[kept[0]].value
            is_behind = state.value - best > _HOPELESS * objective.likelihood_unit(best)
            if is_behind and len(kept) > 1 + runners_up and state.status != Status.FAILED:
                self._states[start] = state._replace(status=Status.OUTRUN)

    def _join_twins(self, objective: Objective) -> None:
        """Ends that no data could tell apart are scored once, as the earliest, so later starts change none."""
        kept: list[int] = []
        for start in list(self._states):
            if not self._joins(start, kept, objective, _TWINS):
                kept.append(start)

    def _joins(self, start: int, leaders: list[int], objective: Objective, margin: float) -> bool:
        """Let a start go on as the first of the `leaders` that it coincides with, if there is one."""
        margin = margin * objective.likelihood_unit(self._states[start].value)
        for leader in leaders:
            if _coincide(self.box, self._states[leader], self._states[start], margin):
                self._leaders[self._leaders == start] = leader
                del self._states[start]
                return True
        return False

    def _polish(self, states: list[State], tolerance: float | None = None) -> list[Run]:
        """Continue on the full data, score, and repeat at a tighter tolerance where the scores differ."""
        descent = self.descent
        if not states:
            return []
        iterations = [0] * len(states)
        if tolerance or len(descent.levels) > 1:
            resumed = [descent.method.init(state.x, near_optimum=True) for state in states]
            report = partial(self.progress, "tightening" if tolerance else "polishing")
            states = descent.run(resumed, [self.box] * len(resumed), tolerance or self.tolerance, report, -1)
            iterations = [int(state.iterations) for state in states]
        runs = scored(descent, states)
        used = tolerance or self.tolerance
        misled = [place for place, run in enumerate(runs) if self._was_misled(states[place], run, used)]
        again = self._polish([states[place] for place in misled], tightened(used, _TIGHTENING))
        for place, run in zip(misled, again, strict=True):
            runs[place] = run
        return [
            run._replace(iterations=run.iterations + count) for run, count in zip(runs, iterations, strict=True)
        ]

    def _was_misled(self, state: State, run: Run, tolerance: float) -> bool:
        allowed = _SOLVER_ERROR * self.descent.problem.full.likelihood_unit(state.value)
        return run.status != Status.FAILED and must_repeat(tolerance, run.objective - state.value, allowed)


def scored(descent: Descent, states: Sequence[State]) -> list[Run]:
    """Each state as a run, with its exact score."""
    scores = descent.score([state.x for state in states])
    return [
        Run(
            np.asarray(state.x),
            float(loss),
            float(penalty),
            Status(state.status if np.isfinite(loss + penalty) else Status.FAILED),
            0,
        )
        for state, (loss, penalty) in zip(states, scores, strict=True)
    ]


def _rank(state: State) -> float:
    return np.inf if state.status in (Status.FAILED, Status.OUTRUN) else float(state.value)


def _coincide(box: Box, first: State, second: State, margin: float) -> bool:
    gap = abs(float(first.value) - float(second.value))  # NumPy would warn of two infinite values
    if not gap <= margin or Status.FAILED in (first.status, second.status):
        return False
    apart = np.subtract(first.x, second.x)
    if first.curvature is None:
        return bool(np.abs(apart / box.unit).max() < _SAME_POINT)
    return all(abs(apart @ state.curvature @ apart) / 2 <= margin for state in (first, second))
