"""The local method, set up for one problem and run from many points."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, PyTree

from jaxpde import __version__
from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.adapter import Unbounded
from jaxpde.optimize.local import LocalMethod, Method, State, Status
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.problem.layout import Box
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.problem.sensitivity import NO_SUCH_MODE
from jaxpde.runtime.evaluator import Evaluator, evaluator_of
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.programs import Job, Program

# Called with how many starts are done, how many there are, and the best value yet.
Report = Callable[[int, int, float], None]

_MOST_STEPS_PER_CALL = 10_000


class _Runner(Protocol):
    """A method on one objective. It takes up to `capacity` starts at once, and `task` says what it computes."""

    capacity: int
    task: PyTree

    def advance(self, states: list[State], boxes: list[Box], tolerance: float, limit: int) -> list[State]:
        """Go on for a moment, and to no more than `limit` iterations."""


class Descent:
    """Local searches and exact scores of one problem. Other bounds or tolerances compile nothing.

    Without a method it only scores. A method that follows the gradient takes it in reverse mode. It turns to
    forward mode if the model lacks that, and for any start whose reverse gradient is not finite.
    """

    def __init__(self, problem: Problem, method: Method | None, lanes: Lanes, *, surrogates: bool = True):
        self.problem, self.lanes = problem, lanes
        self.method: Any = method
        self.evaluations = 0
        self.levels = [*(problem.surrogates if surrogates and method else ()), problem.full]
        self._may_turn_forward = isinstance(method, Unbounded)
        self._full = evaluator_of(problem, problem.full, lanes.width)
        self._on_full = lanes.caller(self._full)
        self._runners: Sequence[_Runner] = []
        if isinstance(method, BoundedNewton):
            evaluators = [evaluator_of(problem, level, lanes.width) for level in self.levels]
            lanes.prepare(program for each in evaluators for program in each.search_programs())
            callers = [*map(lanes.caller, evaluators[:-1]), self._on_full]
            self._runners = [_OnHost(method, *pair, lanes) for pair in zip(evaluators, callers, strict=True)]
        elif method is not None:
            try:
                self._runners = self._compiled(self.levels)
            except NO_SUCH_MODE:
                if not self._may_turn_forward:
                    raise
                self._runners, self._may_turn_forward = self._forward_runners, False
        lanes.prepare(self._full.scoring_programs())

    def _compiled(self, levels: list[Objective]) -> list["_Compiled"]:
        segment = _Segment(
            self.method.init(np.zeros(self.problem.n_parameters)), self.problem.layout.box, 1.0, 1
        )
        jobs = [
            Job(_step_repeatedly, (self.method, each), segment, each.has_costly_jacobian) for each in levels
        ]
        return [_Compiled(program, self.lanes) for program in self.lanes.compile(*jobs)]

    @cached_property
    def _forward_runners(self) -> list["_Compiled"]:
        return self._compiled([level.in_forward_mode() for level in self.levels])

    def score(self, points: Sequence[ArrayLike]) -> list[tuple[float, float]]:
        """The loss on the full data at the tight tolerance, and the penalty."""
        self.evaluations += len(points)
        return self.probe(points)

    def probe(
        self, points: Sequence[ArrayLike], tolerance: float = TIGHT_TOLERANCE
    ) -> list[tuple[float, float]]:
        """`score`, for points that are no part of a search."""

        def work(batch: Sequence[ArrayLike]) -> list[tuple[float, float]]:
            return list(zip(*self._on_full(Evaluator.parts, np.array(batch), tolerance), strict=True))

        return self.lanes.map(work, points, self._full.capacity)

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
        ended = self._run(self._runners[level], states, boxes, tolerance, report, limit)
        # Where the value is finite, it was the gradient that failed.
        failed = [
            place
            for place, each in enumerate(ended)
            if each.status == Status.FAILED and np.isfinite(each.value)
        ]
        if failed and self._may_turn_forward and self.problem.affords_jacobian:
            restarts = [self.method.init(ended[place].x) for place in failed]
            own = [boxes[place] for place in failed]
            again = self._run(self._forward_runners[level], restarts, own, tolerance, report, limit)
            for place, state in zip(failed, again, strict=True):
                ended[place] = state
        return ended

    def _run(
        self,
        runner: _Runner,
        states: Sequence[State],
        boxes: Sequence[Box],
        tolerance: float,
        report: Report,
        limit: int,
    ) -> list[State]:
        values, running = np.full(len(states), np.inf), np.ones(len(states), bool)

        def work(places: Sequence[int]) -> list[State]:
            own = [boxes[place] for place in places]

            def goes_on(batch: list[State]) -> bool:
                values[places] = [state.value for state in batch]
                running[places] = [state.is_running(limit) for state in batch]
                report(int(np.sum(~running)), len(states), np.fmin.reduce(values))
                return bool(running[places].any())

            return self.lanes.run_each_checkpointed(
                [(runner.task, box, tolerance, limit) for box in own],
                [states[place] for place in places],
                lambda batch: runner.advance(batch, own, tolerance, limit),
                goes_on,
            )

        report(0, len(states), np.inf)
        ended = self.lanes.map(work, list(range(len(states))), runner.capacity)
        self.evaluations += sum(int(state.evaluations) for state in ended)
        return ended


class _OnHost:
    """Newton's method, which calls an evaluator's programs from NumPy."""

    def __init__(self, method: BoundedNewton, evaluator: Evaluator, call: Callable[..., Any], lanes: Lanes):
        self._method, self._call, self._lanes = method, call, lanes
        self.capacity = evaluator.capacity
        self.task = __version__, method, evaluator

    def advance(self, states: list[State], boxes: list[Box], tolerance: float, limit: int) -> list[State]:
        state, box = (jax.tree.map(lambda *leaves: np.stack(leaves), *each) for each in (states, boxes))
        state = self._call(_advance, self._method, state, box, tolerance, limit, self._lanes.seconds_per_call)
        leaves, tree = jax.tree.flatten(state)
        return [jax.tree.unflatten(tree, own) for own in zip(*leaves, strict=True)]


def _advance(evaluator: Evaluator, method: BoundedNewton, *arguments: Any) -> State:
    return method.advance(evaluator, *arguments)


class _Segment(NamedTuple):
    """Up to `steps` iterations of one start's search: what one call of the compiled program does."""

    state: State
    box: Box
    tolerance: AnyArray
    steps: AnyArray


class _Compiled:
    """A `LocalMethod`, compiled in one program with the objective."""

    def __init__(self, program: Program, lanes: Lanes):
        self.task, self.capacity, self._lanes = program, lanes.width, lanes
        self._steps = 4

    def advance(self, states: list[State], boxes: list[Box], tolerance: float, limit: int) -> list[State]:
        steps = self._steps
        segments = [
            _Segment(state, box, tolerance, min(steps, limit - int(state.iterations)))
            for state, box in zip(states, boxes, strict=True)
        ]
        moved, seconds = self.task.timed(segments)
        taken = max(int(new.iterations - old.iterations) for new, old in zip(moved, states, strict=True))
        self._steps = int(np.clip(taken * self._lanes.seconds_per_call / seconds, 1, _MOST_STEPS_PER_CALL))
        return moved


def _step_repeatedly(shared: tuple[LocalMethod, Objective], segment: _Segment) -> State:
    method, objective = shared
    return lax.while_loop(
        lambda state: state.is_running(segment.state.iterations + segment.steps),
        lambda state: method.step(objective, segment.box, state, segment.tolerance),
        segment.state,
    )
