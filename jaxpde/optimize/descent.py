"""The local method, compiled for one problem and run from many points."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.adapter import Unbounded
from jaxpde.optimize.local import LocalMethod, State, Status
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job, Program

# Called with how many starts are done, how many there are, and the best value yet.
Report = Callable[[int, int, float], None]

_MOST_STEPS_PER_CALL = 10_000


class _Segment(NamedTuple):
    """Up to `steps` iterations of one start's search: what one call of the compiled program does."""

    state: State
    box: Box
    tolerance: AnyArray
    steps: AnyArray


class Descent:
    """Local searches and exact scores of one problem. Other bounds or tolerances compile nothing.

    Without a method it only scores. A method that follows the gradient takes it in reverse mode. It turns to
    forward mode if the model lacks that, and for any start whose reverse gradient is not finite.
    """

    def __init__(self, problem: Problem, method: LocalMethod | None, lanes: Lanes, *, surrogates: bool = True):
        self.problem, self.lanes = problem, lanes
        self.method: Any = method
        self.evaluations = 0
        self.levels = [*(problem.surrogates if surrogates else ()), problem.full]
        self._may_turn_forward = isinstance(method, Unbounded)
        scoring = Job(_parts, (problem.full, np.asarray(TIGHT_TOLERANCE)), np.zeros(problem.n_parameters))
        try:
            *self._programs, self._score = lanes.compile(*self._jobs(self.levels if method else []), scoring)
        except NO_SUCH_MODE:
            if not self._may_turn_forward:
                raise
            self._programs, (self._score,) = self._forward_programs, lanes.compile(scoring)
            self._may_turn_forward = False

    def _jobs(self, levels: list[Objective]) -> Iterator[Job]:
        for level in levels:
            segment = _Segment(
                self.method.init(np.zeros(self.problem.n_parameters)), self.problem.layout.box, 1.0, 1
            )
            yield Job(_iterate, (self.method, level), segment, level.has_costly_jacobian)

    @cached_property
    def _forward_programs(self) -> list[Program]:
        return self.lanes.compile(*self._jobs([level.in_forward_mode() for level in self.levels]))

    def score(self, points: Sequence[ArrayLike]) -> list[tuple[float, float]]:
        """The loss on the full data at the tight tolerance, and the penalty."""
        self.evaluations += len(points)
        return self.probe(points)

    def probe(self, points: Sequence[ArrayLike]) -> list[tuple[float, float]]:
        """`score`, for points that are no part of a search."""
        return self.lanes.map(self._score, points)

    def run(
        self,
        states: Sequence[State],
        boxes: Sequence[Box],
        tolerance: float,
        report: Report,
        level: int,
        *,
        limit: int = 2**30,
    ) -> list[State]:
        """Step each state within its box until it stops or has made `limit` iterations, on one of `levels`."""
        ended = self._run(self._programs[level], states, boxes, tolerance, report, limit)
        # Where the value is finite, it was the gradient that failed.
        failed = [
            place
            for place, each in enumerate(ended)
            if each.status == Status.FAILED and np.isfinite(each.value)
        ]
        if failed and self._may_turn_forward and self.problem.affords_jacobian:
            restarts = [self.method.init(ended[place].x) for place in failed]
            own = [boxes[place] for place in failed]
            again = self._run(self._forward_programs[level], restarts, own, tolerance, report, limit)
            for place, state in zip(failed, again, strict=True):
                ended[place] = state
        return ended

    def _run(
        self,
        iterate: Program,
        states: Sequence[State],
        boxes: Sequence[Box],
        tolerance: float,
        report: Report,
        limit: int,
    ) -> list[State]:
        values, running = np.full(len(states), np.inf), np.ones(len(states), bool)

        def work(places: Sequence[int]) -> list[State]:
            own, steps = [boxes[place] for place in places], 4

            def advance(batch: list[State]) -> list[State]:
                nonlocal steps
                batch, seconds = iterate.timed(
                    [
                        _Segment(state, box, tolerance, min(steps, limit - int(state.iterations)))
                        for state, box in zip(batch, own, strict=True)
                    ]
                )
                steps = int(np.clip(steps * self.lanes.seconds_per_call / seconds, 1, _MOST_STEPS_PER_CALL))
                return batch

            def goes_on(batch: list[State]) -> bool:
                values[places] = [state.value for state in batch]
                running[places] = [
                    state.status == Status.RUNNING and state.iterations < limit for state in batch
                ]
                report(int(np.sum(~running)), len(states), np.fmin.reduce(values))
                return bool(running[places].any())

            task = iterate, own, tolerance, limit
            return self.lanes.run_checkpointed(task, [states[place] for place in places], advance, goes_on)

        report(0, len(states), np.inf)
        ended = self.lanes.map(work, list(range(len(states))))
        self.evaluations += sum(int(state.evaluations) for state in ended)
        return ended


def _iterate(shared: tuple[LocalMethod, Objective], segment: _Segment) -> State:
    method, objective = shared
    return lax.while_loop(
        lambda state: (
            (state.status == Status.RUNNING) & (state.iterations < segment.state.iterations + segment.steps)
        ),
        lambda state: method.step(objective, segment.box, state, segment.tolerance),
        segment.state,
    )


def _parts(shared: tuple[Objective, Array], x: Array) -> tuple[Array, Array]:
    objective, tolerance = shared
    return objective.parts(objective.coordinates.natural(x), tolerance)
