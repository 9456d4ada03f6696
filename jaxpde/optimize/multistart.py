"""Many local searches, from a cheap stand-in for the objective to the true one.

An optimiser exploits the errors of any stand-in, whether a coarse grid or a loose tolerance. So every
start is scored again on the full data at the tight tolerance, and goes on if the two values disagree.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.newton import State, Status
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective

# Called with a stage's name, how many of its starts are done, how many there are, and the best value yet.
Progress = Callable[[str, int, int, float], None]

# Both in units of log-likelihood.
_SAME_OPTIMUM = 0.1
_SOLVER_ERROR = 1.0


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
    """The search from given points within a box. It explores at once, and finishes starts when asked."""

    def __init__(self, descent: Descent, points: np.ndarray, box: Box, tolerance: float, progress: Progress):
        self.descent, self.box, self.tolerance, self.progress = descent, box, tolerance, progress
        states = [descent.method.init(point) for point in np.clip(points, box.lower, box.upper)]
        self.explored = descent.run(states, box, tolerance, partial(progress, "exploring"), coarse=True)
        self.best_explored = int(
            np.argmin([np.inf if end.status == Status.FAILED else end.value for end in self.explored])
        )
        self._finished: dict[int, Run] = {}

    def finish(self, starts: Sequence[int]) -> list[Run]:
        """These starts' ends on the full data. Starts that met on the coarse level go on as one."""
        leaders = self._leaders
        pending = sorted({leaders[start] for start in starts} - self._finished.keys())
        self._finished.update(
            zip(pending, self._polish([self.explored[start] for start in pending]), strict=True)
        )
        runs = [self._finished[leaders[start]] for start in starts]
        return [
            run._replace(iterations=run.iterations + int(self.explored[start].iterations))
            for start, run in zip(starts, runs, strict=True)
        ]

    @cached_property
    def _leaders(self) -> list[int]:
        """For each start, the first one that reached the same coarse optimum."""
        coarse = self.descent.problem.coarse
        if coarse is None:
            return list(range(len(self.explored)))
        leaders: list[int] = []
        for start, state in enumerate(self.explored):
            same = (other for other in sorted(set(leaders)) if _coincide(coarse, self.explored[other], state))
            leaders.append(next(same, start))
        return leaders

    def _polish(self, states: list[State], tolerance: float | None = None) -> list[Run]:
        """Continue on the full data, score, and repeat at a tighter tolerance where the scores differ."""
        descent = self.descent
        if not states:
            return []
        iterations = [0] * len(states)
        if tolerance or descent.problem.coarse:
            resumed = [descent.method.init(state.x, near_optimum=True) for state in states]
            report = partial(self.progress, "tightening" if tolerance else "polishing")
            states = descent.run(resumed, self.box, tolerance or self.tolerance, report, coarse=False)
            iterations = [int(state.iterations) for state in states]
        runs = [
            Run(
                np.asarray(state.x),
                float(loss),
                float(penalty),
                Status(state.status) if np.isfinite(loss + penalty) else Status.FAILED,
                count,
            )
            for state, (loss, penalty), count in zip(
                states, descent.score([state.x for state in states]), iterations, strict=True
            )
        ]
        if (used := tolerance or self.tolerance) > TIGHT_TOLERANCE:
            misled = [
                place
                for place, pair in enumerate(zip(states, runs, strict=True))
                if _was_misled(descent.problem.full, *pair)
            ]
            again = self._polish([states[place] for place in misled], max(used / 30, TIGHT_TOLERANCE))
            for place, run in zip(misled, again, strict=True):
                runs[place] = run._replace(iterations=run.iterations + iterations[place])
        return runs


def _coincide(objective: Objective, first: State, second: State) -> bool:
    if Status.FAILED in (first.status, second.status):
        return False
    apart = np.subtract(first.x, second.x)
    gaps = (
        first.value - second.value,
        apart @ first.curvature @ apart / 2,
        apart @ second.curvature @ apart / 2,
    )
    return bool(np.abs(gaps).max() <= _SAME_OPTIMUM * objective.nat(first.value))


def _was_misled(objective: Objective, state: State, run: Run) -> bool:
    return run.status != Status.FAILED and abs(run.objective - state.value) > _SOLVER_ERROR * objective.nat(
        state.value
    )
