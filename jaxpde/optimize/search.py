"""A whole search: starts or a strategy, then local searches, then finer grids."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np

from jaxpde.errors import SolveError
from jaxpde.findings import Finding, note
from jaxpde.optimize.arguments import LocalLike
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.optimize.fallback import has_mixture, search_with_fallback
from jaxpde.optimize.libraries import as_local_method
from jaxpde.optimize.local import Method, State, Status
from jaxpde.optimize.multistart import Multistart, Progress, Run, scored
from jaxpde.optimize.resolution import GridCheck
from jaxpde.optimize.starts import latin_hypercube
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes

if TYPE_CHECKING:  # it imports evosax, which takes a second
    from jaxpde.optimize.evolution.runs import StrategyRun

LOCAL_TOLERANCE, GLOBAL_TOLERANCE = 1e-5, 1e-3
_RACE_ITERATIONS = 40
_MOST_REFITS = 3


class Evolved(NamedTuple):
    """A strategy's run before any local search: its best individual, and each generation's best value."""

    run: Run
    curve: np.ndarray
    evaluations_per_generation: int


class Outcome(NamedTuple):
    """`problem` is the one that the runs belong to. `evolved` is empty for a multistart."""

    problem: Problem
    runs: list[Run]
    evolved: list[Evolved]
    evaluations: int
    mixture_fell_back: bool


class Search(NamedTuple):
    """Without a `strategy` it is a multistart. Without a `local` method a strategy's best stay as they are."""

    strategy: Strategy | None
    local: Method | None
    starts: int
    seed: int
    tolerance: float | None
    refine: bool

    def settings(self) -> dict[str, Any]:
        """As plain values, for the record."""
        method = "multistart" if self.strategy is None else self.strategy.name
        return self._asdict() | {
            "method": method,
            "strategy": self.strategy and self.strategy.options(),
            "local": self.local and self.local.settings(),
        }

    def run(self, descent: Descent, first: Mapping[str, Any] | None, progress: Progress) -> Outcome:
        """`first` are named values for the first start, or for one individual of the first run."""
        problem, lanes = descent.problem, descent.lanes
        points: Any
        notes = []
        if self.strategy is None:
            points, evolved, evaluations = latin_hypercube(problem.layout, self.starts, self.seed), [], 0
            if first is not None:
                points[0] = problem.layout.nearest(first, otherwise=points[0])
        else:
            strategy_runs = self._evolve(self.strategy, problem, first, lanes, progress)
            evaluations = sum(int(each.state.evaluations) for each in strategy_runs)
            evolved = unpolished(descent, strategy_runs)
            notes = self._notes_on_dead_runs(evolved)
            points = (
                self._race(descent, [each.to_polish() for each in strategy_runs], progress)
                if self.local
                else None
            )
        if self.local is None:
            fitted, runs = problem, [each.run for each in evolved]
        else:
            fitted, runs = search_with_fallback(descent, points, self.tolerance or LOCAL_TOLERANCE, progress)
        fell_back = has_mixture(problem) and not has_mixture(fitted)
        if notes:
            fitted = fitted.replace(notes=[*fitted.findings, *notes])
        outcome = Outcome(fitted, runs, evolved, evaluations + descent.evaluations, fell_back)
        return self._refined(outcome, lanes, progress) if self.local and self.refine else outcome

    def _notes_on_dead_runs(self, evolved: list[Evolved]) -> list[Finding]:
        """A note on the runs whose population turned NaN, or an error if nothing else is left."""
        dead = [each for each in evolved if each.run.status == Status.FAILED and np.isnan(each.curve).any()]
        if not dead:
            return []
        generation = 1 + min(int(np.isnan(each.curve).argmax()) for each in dead)
        text = (
            f"the strategy's population turned NaN in {len(dead)} of {len(evolved)} runs, first in generation "
            f"{generation}. Try another algorithm, or another size of population."
        )
        if self.local is None and len(dead) == len(evolved):
            raise SolveError(text)
        return [note("strategy", text[0].upper() + text[1:])]

    def _evolve(
        self,
        strategy: Strategy,
        problem: Problem,
        first: Mapping[str, Any] | None,
        lanes: Lanes,
        progress: Progress,
    ) -> list["StrategyRun"]:
        from jaxpde.optimize.evolution.runs import begin, evolve

        strategy_runs = [
            begin(problem, strategy, self.seed, run, self.tolerance or GLOBAL_TOLERANCE, None if run else first)
            for run in range(self.starts)
        ]
        progress("evolving", 0, self.starts * strategy.most_generations, np.inf)
        return evolve(problem, strategy_runs, lanes, partial(progress, "evolving"))

    def _race(self, descent: Descent, entrants: list[list[np.ndarray]], progress: Progress) -> np.ndarray:
        """For each run, the entrant that leads after a short local search."""
        if len(entrants[0]) == 1:
            return np.concatenate(entrants)
        states = [descent.method.init(x) for own in entrants for x in own]
        box, tolerance = descent.problem.layout.box, self.tolerance or LOCAL_TOLERANCE
        states = descent.run(
            states, [box] * len(states), tolerance, partial(progress, "racing"), 0, limit=_RACE_ITERATIONS
        )
        values = np.nan_to_num([state.value for state in states], nan=np.inf).reshape(len(entrants), -1)
        return np.array([states[run * values.shape[1] + own.argmin()].x for run, own in enumerate(values)])

    def _refined(self, outcome: Outcome, lanes: Lanes, progress: Progress) -> Outcome:
        """Move every run to finer grids, until those are fine enough for the best."""
        check = GridCheck(is_fitted=True)
        for _ in range(_MOST_REFITS):
            layout, runs = outcome.problem.layout, outcome.runs
            problem = check.resolved(outcome.problem, layout.natural(min(runs, key=_objective).x))
            if problem.grids == outcome.problem.grids:
                return outcome._replace(problem=problem)
            descent = Descent(problem, self.local, lanes, surrogates=False)
            search = Multistart(
                descent,
                np.array([run.x for run in runs]),
                layout.box,
                self.tolerance or LOCAL_TOLERANCE,
                lambda _, *counts: progress("refining", *counts),
            )
            ends = zip(runs, search.finish(range(len(runs))), strict=True)
            runs = [new._replace(iterations=new.iterations + old.iterations) for old, new in ends]
            outcome = outcome._replace(
                problem=problem, runs=runs, evaluations=outcome.evaluations + descent.evaluations
            )
        return outcome


def unpolished(descent: Descent, strategy_runs: list["StrategyRun"]) -> list[Evolved]:
    """Each run's best individual, scored on the full data. One whose population died has failed."""
    coarsest = descent.problem.coarsest()
    states = [
        State.at(each.state.best, None, None)._replace(
            status=Status.FAILED if each.has_died(coarsest) else Status.UNPOLISHED
        )
        for each in strategy_runs
    ]
    runs = scored(descent, states)
    return [
        Evolved(run, each.state.curve, each.evaluations_per_generation)
        for run, each in zip(runs, strategy_runs, strict=True)
    ]


def local_method(problem: Problem, given: LocalLike | None, iterations: int | None) -> Method:
    """The method given, or the one that suits the problem, with any other limit on its iterations."""
    if given is None:
        given = "newton" if problem.affords_jacobian else "lbfgs"
    method = as_local_method(given)
    if iterations is None:
        return method
    method = eqx.tree_at(lambda method: method.max_iterations, method, np.asarray(iterations, int))
    method.__check_init__()
    return method


def _objective(run: Run) -> float:
    return run.objective
