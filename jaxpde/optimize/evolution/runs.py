"""Independent runs of a strategy, in epochs. After each, its best individual is rescored (see `tightening`)."""

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.setting import FINEST_IN_FLOAT32, TIGHT_TOLERANCE
from jaxpde.optimize.descent import Report
from jaxpde.optimize.evolution.generations import (
    LONGEST_EPOCH,
    Epoch,
    EpochResult,
    GenerationLoop,
    Islands,
    RunSettings,
)
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.optimize.tightening import must_repeat, tightened
from jaxpde.problem.layout import Layout
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes, fitting_accelerator
from jaxpde.runtime.programs import Job, Program

_NEVER = 2**30
_SETTLED = 10  # generations whose best values agree
# A run ends when so many generations gain less than so many units of log-likelihood.
_PATIENCE, _LEAST_GAIN = 200, 0.1
_HYBRID_PATIENCE, _HYBRID_LEAST_GAIN = 50, 0.01  # for each value, which is 2% of a sum of squares


class RunState(NamedTuple):
    """What a run has done so far. `curve` is each generation's best value, as the search saw it.

    `best` and `value` are the best of the rescored individuals, and `records` has that value after each epoch,
    beside its last generation. `elites` are every island's of every epoch.
    """

    islands: Islands
    tolerance: float
    best: np.ndarray
    value: float
    evaluations: int
    curve: np.ndarray
    records: np.ndarray
    elites: np.ndarray


class StrategyRun(NamedTuple):
    """One independent run of a strategy."""

    strategy: Strategy
    settings: RunSettings
    state: RunState

    @property
    def evaluations_per_generation(self) -> int:
        return int(np.prod(self.settings.first.shape[:2]))

    def has_died(self, objective: Objective) -> bool:
        """Whether its population turned NaN on the way. Some algorithms do once they have converged."""
        curve = self.state.curve
        living = curve[~np.isnan(curve)]
        if len(living) == len(curve):
            return False
        last = living[-_SETTLED:]
        if len(last) < _SETTLED or not np.isfinite(last).all():
            return True
        # A sum of squares of exact data falls to rounding errors, which never agree.
        rounding = np.finfo(float).eps * np.abs(living[np.isfinite(living)]).max()
        return bool(np.ptp(last) > objective.likelihood_unit(last.min()) + rounding)

    def next_epoch(self, objective: Objective) -> int:
        """How many generations to run before the next check: none once it has ended."""
        strategy, value, done = self.strategy, self.state.value, len(self.state.curve)
        if np.isnan(self.state.curve).any():
            return 0
        window, least = _PATIENCE, _LEAST_GAIN
        if strategy.hands_over:
            window, least = _HYBRID_PATIENCE, _HYBRID_LEAST_GAIN * objective.count
        earlier = [record for generation, record in self.state.records if generation <= done - window]
        may_stop = strategy.hands_over or strategy.generations is None
        if may_stop and earlier and not earlier[-1] > value + least * objective.likelihood_unit(value):
            return 0
        return min(LONGEST_EPOCH - done % LONGEST_EPOCH, strategy.most_generations - done) if done else 1

    def after(self, result: EpochResult, generations: int, exact: float, objective: Objective) -> RunState:
        """The state with an epoch added. If its best value was false, it is to be run again more accurately."""
        seen, spent = result.values.min(), generations * self.evaluations_per_generation + 1
        state = self.state._replace(evaluations=self.state.evaluations + spent)
        # An error may be a unit of log-likelihood, 0.2% of a sum of squares, or a quarter of the epoch's gain.
        allowed = max(1, 1e-3 * objective.count) * objective.likelihood_unit(seen)
        allowed = max(allowed, (state.value - exact) / 4) if np.isfinite(state.value) else 10 * allowed
        if np.isfinite(seen) and must_repeat(state.tolerance, exact - seen, allowed):
            return state._replace(tolerance=tightened(state.tolerance))
        if exact < state.value:
            state = state._replace(best=result.elites[result.values.argmin()], value=exact)
        return state._replace(
            islands=result.islands,
            curve=(curve := np.append(state.curve, result.curve[:generations])),
            records=np.vstack([state.records, [len(curve), state.value]]),
            elites=np.vstack([state.elites, result.elites[np.isfinite(result.values)]]),
        )

    def to_polish(self) -> list[np.ndarray]:
        """The best individual, and elites from all over the run.

        Early ones are worse, but often lie in smoother country, where a local method gets further.
        """
        count, best = self.strategy.polished or (6 if self.strategy.hands_over else 1), self.state.best
        pool = list(self.state.elites) or [best]
        return [best, *(pool[int(len(pool) * (pick / (count - 1)) ** 2)] for pick in range(count - 1))]


def begin(
    problem: Problem,
    strategy: Strategy,
    seed: int,
    run: int,
    tolerance: float,
    first: Mapping[str, ArrayLike] | None = None,
) -> StrategyRun:
    """A run that depends on the seed and its number alone. `first` are named values for one individual."""
    layout, random = problem.layout, np.random.default_rng([seed, run])
    algorithm: Any = strategy.built(layout.size)
    shares = random.random(
        (
            strategy.n_islands,
            getattr(algorithm, "total_population_size", algorithm.population_size),
            layout.size,
        )
    )
    lower, upper = layout.finite_box()
    x = lower + shares * (upper - lower) if strategy.begin == "box" else layout.quantile(shares)
    if first is not None:
        x[0, 0] = layout.nearest(first, otherwise=x[0, 0])
    settings = RunSettings(
        random.integers(2**32, size=2, dtype=np.uint32),
        x,
        _params(algorithm, strategy, layout, x),
        np.asarray(strategy.migration_interval, int),
        np.asarray(strategy.migration_patience or (20 if strategy.hands_over else _NEVER), int),
    )
    empty = np.zeros(0), np.zeros((0, 2)), np.zeros((0, layout.size))
    # Their shapes take tracing, so `evolve` makes the islands, once for all its runs.
    no_islands = Islands(None, None, None, None)
    return StrategyRun(strategy, settings, RunState(no_islands, tolerance, x[0, 0], np.inf, 0, *empty))


def _params(algorithm: Any, strategy: Strategy, layout: Layout, x: np.ndarray) -> Any:
    params = algorithm.default_params
    if hasattr(params, "ranking_chance"):
        lower, upper = layout.finite_box()
        # The paper's rule, for a box as wide as the first generation.
        widths = np.maximum(12**0.5 * x.std(axis=(0, 1)), 0.1 * layout.box.unit)
        ends = {"lower": np.minimum(lower, x.min(axis=(0, 1))), "upper": np.maximum(upper, x.max(axis=(0, 1)))}
        params = params.replace(
            std_init=(widths / layout.size**0.5)[None], **{name: end[None] for name, end in ends.items()}
        )
    names = [field.name for field in dataclasses.fields(params) if field.name not in ("lower", "upper")]
    if strangers := strategy.settings.keys() - set(names):
        raise unknown("setting", min(strangers), names)
    try:
        changes = {
            name: np.asarray(value, np.result_type(getattr(params, name)))
            for name, value in strategy.settings.items()
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"an algorithm's settings must be numbers; got {dict(strategy.settings)}.") from error
    return jax.device_get(params.replace(**changes))


def evolve(problem: Problem, runs: Sequence[StrategyRun], lanes: Lanes, report: Report) -> list[StrategyRun]:
    """Runs of one shape, run to their ends on the problem's coarsest surrogate."""
    objective, (strategy, settings, state) = problem.coarsest(), runs[0]
    # On a CPU a few small solves gain from a vmap, and large ones do not.
    width = 8 if objective.count <= 4096 else 1
    width = width if lanes.on_cpu else fitting_accelerator(lanes.width * objective.footprint)
    loop = GenerationLoop(strategy.built(problem.n_parameters), objective, problem.layout.box, width)
    blank = loop.blank_islands(settings)
    suits_float32 = all(term.suits_float32 for term in problem.terms)
    screens = suits_float32 if strategy.float32 is None else strategy.float32
    (rescore,), compiling = lanes.compile(Job(_exact, objective, state.best)), threading.Lock()

    @cache
    def compiled(dtype: type) -> Program:
        own = dataclasses.replace(loop, objective=problem.coarsest(dtype))
        return lanes.compile(
            Job(GenerationLoop.run_epoch, own, Epoch(settings, blank, 1, 1.0), runs_long=True)
        )[0]

    def program_for(states: list[RunState]) -> Program:
        is_rough = screens and all(state.tolerance >= FINEST_IN_FLOAT32 for state in states)
        with compiling:
            return compiled(np.float32 if is_rough else np.float64)

    lengths = np.array([run.strategy.most_generations for run in runs])
    done, values = np.zeros_like(lengths), np.full(len(runs), np.inf)

    def work(places: Sequence[int]) -> list[StrategyRun]:
        def runs_at(states: list[RunState]) -> list[StrategyRun]:
            return [runs[place]._replace(state=own) for place, own in zip(places, states, strict=True)]

        def advance(states: list[RunState]) -> list[RunState]:
            batch = [(each, each.next_epoch(objective)) for each in runs_at(states)]
            results = program_for(states)(
                [Epoch(each.settings, each.state.islands, count, each.state.tolerance) for each, count in batch]
            )
            scores = rescore([result.elites[result.values.argmin()] for result in results])
            return [
                each.after(result, count, float(score), objective) if count else each.state
                for (each, count), result, score in zip(batch, results, scores, strict=True)
            ]

        def goes_on(states: list[RunState]) -> bool:
            is_running = [each.next_epoch(objective) > 0 for each in runs_at(states)]
            done[places] = np.where(is_running, [len(state.curve) for state in states], lengths[places])
            values[places] = [state.value for state in states]
            report(int(done.sum()), int(lengths.sum()), values.min())
            return any(is_running)

        own = [runs[place] for place in places]
        states = [each.state._replace(islands=blank) for each in own]
        rules = [(each.settings, each.strategy.hands_over, each.strategy.generations or 0) for each in own]
        return runs_at(lanes.run_checkpointed((program_for(states), rules), states, advance, goes_on))

    return lanes.map(work, list(range(len(runs))))


def _exact(objective: Objective, x: Array) -> Array:
    return objective(x, jax.numpy.asarray(TIGHT_TOLERANCE))
