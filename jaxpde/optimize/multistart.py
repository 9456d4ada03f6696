"""Many local searches, from a cheap stand-in for the objective to the true one.

An optimiser exploits the errors of any stand-in, whether a coarse grid or a loose tolerance. So every
start is scored again on the full data at the tight tolerance, and goes on if the two values disagree.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.newton import BoundedNewton, State, Status
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem

# Called with a stage's name, how many of its starts are done, how many there are, and the best value yet.
Progress = Callable[[str, int, int, float], None]

# Both in units of log-likelihood.
_SAME_OPTIMUM = 0.1
_SOLVER_ERROR = 1.0

_SECONDS_BETWEEN_REPORTS = 0.2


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
    """The search of one problem from given points. Its stages run when first asked for."""

    def __init__(
        self,
        problem: Problem,
        points: np.ndarray,
        *,
        method: BoundedNewton,
        tolerance: float,
        lanes: Lanes,
        progress: Progress,
    ):
        self.problem, self.points, self.method, self.tolerance = problem, points, method, tolerance
        self.lanes, self.progress = lanes, progress
        self.evaluations = 0
        self._finished: dict[int, Run] = {}

    @cached_property
    def explored(self) -> list[State]:
        """Each start's end on the coarse level, or on the full one if the problem has no other."""
        states = [self.method.init(point) for point in self.points]
        return self._descend("exploring", self.problem.coarse or self.problem.full, states, self.tolerance)

    def best_explored(self) -> int:
        return int(np.argmin([np.inf if state.status == Status.FAILED else state.value for state in self.explored]))

    def finish(self, starts: Sequence[int]) -> list[Run]:
        """These starts' ends on the full data. Starts that met on the coarse level go on as one."""
        leaders = self._leaders
        pending = sorted({leaders[start] for start in starts} - self._finished.keys())
        self._finished.update(zip(pending, self._polish([self.explored[start] for start in pending]), strict=True))
        runs = [self._finished[leaders[start]] for start in starts]
        return [
            run._replace(iterations=run.iterations + int(self.explored[start].iterations))
            for start, run in zip(starts, runs, strict=True)
        ]

    @cached_property
    def _leaders(self) -> list[int]:
        """For each start, the first one that reached the same coarse optimum."""
        coarse = self.problem.coarse
        leaders: list[int] = []
        for start, state in enumerate(self.explored):
            same = (other for other in sorted(set(leaders)) if coarse and _coincide(coarse, self.explored[other], state))
            leaders.append(next(same, start))
        return leaders

    def _polish(self, states: list[State]) -> list[Run]:
        full, tolerance = self.problem.full, self.tolerance
        iterations = np.zeros(len(states), int)
        runs: dict[int, Run] = {}
        pending, on_full_data = list(range(len(states))), self.problem.coarse is None
        while pending:
            if not on_full_data:
                resumed = [self.method.init(states[place].x, near_optimum=True) for place in pending]
                for place, state in zip(pending, self._descend("polishing", full, resumed, tolerance), strict=True):
                    states[place] = state
                    iterations[place] += state.iterations
            for place, (loss, penalty) in zip(pending, self._rescore([states[place] for place in pending]), strict=True):
                status = Status(states[place].status) if np.isfinite(loss + penalty) else Status.FAILED
                runs[place] = Run(np.asarray(states[place].x), float(loss), float(penalty), status, int(iterations[place]))
            if tolerance <= TIGHT_TOLERANCE:
                break
            pending = [place for place in pending if _was_misled(full, states[place], runs[place])]
            tolerance, on_full_data = max(tolerance / 30, TIGHT_TOLERANCE), False
        return [runs[place] for place in range(len(states))]

    def _rescore(self, states: list[State]) -> list[tuple[float, float]]:
        self.evaluations += len(states)
        score = self.lanes.compile(_parts, (self.problem.full, np.asarray(TIGHT_TOLERANCE)), states[0].x)
        return self.lanes.map(score, [state.x for state in states])

    def _descend(self, stage: str, objective: Objective, states: list[State], tolerance: float) -> list[State]:
        self.progress(stage, 0, len(states), np.inf)
        shared = self.method, objective, self.problem.layout.box, np.asarray(tolerance, float)
        iterate = self.lanes.compile(_iterate, shared, (states[0], 1))
        latest = list(states)

        def work(places: Sequence[int]) -> list[State]:
            batch, steps = [states[place] for place in places], 1
            while any(state.status == Status.RUNNING for state in batch) and not self.lanes.cancelled.is_set():
                began = time.perf_counter()
                batch = iterate([(state, steps) for state in batch])
                steps = int(np.clip(steps * _SECONDS_BETWEEN_REPORTS / (time.perf_counter() - began), 1, 1000))
                for place, state in zip(places, batch, strict=True):
                    latest[place] = state
                done = sum(state.status != Status.RUNNING for state in latest)
                self.progress(stage, done, len(latest), np.fmin.reduce([state.value for state in latest]))
            return batch

        ended = self.lanes.map(work, range(len(states)))
        self.evaluations += sum(int(state.evaluations) for state in ended)
        return ended


def _iterate(method: BoundedNewton, objective: Objective, box: Box, tolerance: Array, lane: tuple[State, Array]) -> State:
    first, steps = lane
    return lax.while_loop(
        lambda state: (state.status == Status.RUNNING) & (state.iterations < first.iterations + steps),
        lambda state: method.step(objective, box, state, tolerance),
        first,
    )


def _parts(objective: Objective, tolerance: Array, x: Array) -> tuple[Array, Array]:
    return objective.parts(objective.coordinates.natural(x), tolerance)


def _coincide(objective: Objective, first: State, second: State) -> bool:
    if Status.FAILED in (first.status, second.status):
        return False
    apart = np.subtract(first.x, second.x)
    gaps = first.value - second.value, apart @ first.curvature @ apart / 2, apart @ second.curvature @ apart / 2
    return bool(np.abs(gaps).max() <= _SAME_OPTIMUM * objective.nat(first.value))


def _was_misled(objective: Objective, state: State, run: Run) -> bool:
    return run.status != Status.FAILED and abs(run.objective - state.value) > _SOLVER_ERROR * objective.nat(state.value)
