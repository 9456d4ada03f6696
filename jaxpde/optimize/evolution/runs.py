"""Independent runs of a strategy, kept honest by rescoring.

A search feeds on the errors of a loose tolerance. So after each leg its best individual is scored at the tight
tolerance in float64. Only that value counts, and where the two differ the leg is run again more accurately.
"""

import dataclasses
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Report
from jaxpde.optimize.evolution.generations import LONGEST_LEG, Breeder, Harvest, Leg, Plan
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.optimize.lanes import Job, Lanes, Program
from jaxpde.problem.layout import Layout
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem

_NEVER = 2**30
_FINEST_IN_FLOAT32 = 1e-5


@dataclasses.dataclass
class Lineage:
    """One run so far. `curve` is each generation's best value, as the search saw it.

    `best` and `value` are the best of the rescored individuals. `champions` are every island's of every leg.
    """

    strategy: Strategy
    plan: Plan
    tolerance: float
    best: np.ndarray
    value: float = np.inf
    evaluations: int = 0
    curve: list[float] = dataclasses.field(default_factory=list)
    records: dict[int, float] = dataclasses.field(default_factory=dict)
    champions: list[np.ndarray] = dataclasses.field(default_factory=list)

    @property
    def evaluations_per_generation(self) -> int:
        return int(np.prod(self.plan.first.shape[:2]))

    def next_leg(self, objective: Objective) -> int:
        """How many generations to run before the next check: none once it has ended."""
        strategy, done = self.strategy, len(self.curve)
        # In units of log-likelihood. For least squares, handing over takes a gain of less than 2%.
        window, least = (50, 0.01 * objective.count) if strategy.hands_over else (200, 0.1)
        earlier = [value for generation, value in self.records.items() if generation <= done - window]
        may_stop = strategy.hands_over or strategy.generations is None
        if may_stop and earlier and not earlier[-1] > self.value + least * objective.nat(self.value):
            return 0
        return min(LONGEST_LEG - done % LONGEST_LEG, strategy.most_generations - done) if done else 1

    def accept(self, harvest: Harvest, generations: int, exact: float, objective: Objective) -> bool:
        """Take up a leg, unless its best value was false. Then it is to be run again, more accurately."""
        seen = harvest.values.min()
        self.evaluations += generations * self.evaluations_per_generation + 1
        # An error may be a unit of log-likelihood, 0.2% of a sum of squares, or a quarter of the leg's gain.
        allowed = max(1, 1e-3 * objective.count) * objective.nat(seen)
        allowed = max(allowed, (self.value - exact) / 4) if np.isfinite(self.value) else 10 * allowed
        if np.isfinite(seen) and not abs(exact - seen) <= allowed and self.tolerance > TIGHT_TOLERANCE:
            self.tolerance = max(self.tolerance / 10, TIGHT_TOLERANCE)
            return False
        self.curve += harvest.curve[:generations].tolist()
        self.champions += list(harvest.champions[np.isfinite(harvest.values)])
        if exact < self.value:
            self.best, self.value = harvest.champions[harvest.values.argmin()], exact
        self.records[len(self.curve)] = self.value
        return True

    def to_polish(self) -> list[np.ndarray]:
        """The best individual, and champions from all over the run.

        Early ones are worse, but often lie in smoother country, where a local method gets further.
        """
        count = self.strategy.polished or (6 if self.strategy.hands_over else 1)
        pool = self.champions or [self.best]
        return [self.best, *(pool[int(len(pool) * (pick / (count - 1)) ** 2)] for pick in range(count - 1))]


def begin(
    problem: Problem, strategy: Strategy, seed: int, run: int, tolerance: float, first: Any = None
) -> Lineage:
    """A run that depends on the seed and its number alone. `first` are named values for one individual."""
    layout, random = problem.layout, np.random.default_rng([seed, run])
    algorithm = strategy.built(layout.size)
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
    plan = Plan(
        random.integers(2**32, size=2, dtype=np.uint32),
        x,
        _params(algorithm, strategy, layout, x),
        np.asarray(strategy.migration_interval, int),
        np.asarray(strategy.migration_patience or (20 if strategy.hands_over else _NEVER), int),
    )
    return Lineage(strategy, plan, tolerance, x[0, 0])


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
    for name in strategy.settings.keys() - set(names):
        raise unknown("setting", name, names)
    try:
        changes = {
            name: np.asarray(value, np.result_type(getattr(params, name)))
            for name, value in strategy.settings.items()
        }
    except (TypeError, ValueError) as error:
        raise InputError(f"an algorithm's settings must be numbers; got {dict(strategy.settings)}.") from error
    return jax.device_get(params.replace(**changes))


def evolve(problem: Problem, lineages: Sequence[Lineage], lanes: Lanes, report: Report) -> None:
    """Run lineages of one shape to their ends, on the problem's coarsest stand-in."""
    objective, strategy = problem.coarsest(), lineages[0].strategy
    first = lineages[0]
    # On a CPU a few small solves gain from a vmap, and large ones do not.
    width = (8 if objective.count <= 4096 else 1) if lanes.on_cpu else first.evaluations_per_generation
    breeder = Breeder(strategy.built(problem.n_parameters), objective, problem.layout.box, width)
    blank = breeder.blank(first.plan)
    suits_float32 = all(getattr(each.predict, "suits_float32", False) for each in problem.experiments)
    screens = suits_float32 if strategy.float32 is None else strategy.float32
    (rescore,), compiling = lanes.compile(Job(_exact, objective, first.best)), threading.Lock()

    @cache
    def compiled(dtype: type) -> Program:
        own = dataclasses.replace(breeder, objective=problem.coarsest(dtype))
        return lanes.compile(Job(Breeder.breed, own, Leg(first.plan, blank, 1, 1.0)))[0]

    total = sum(lineage.strategy.most_generations for lineage in lineages)
    done = dict.fromkeys(map(id, lineages), 0)

    def work(batch: Sequence[Lineage]) -> list[None]:
        colonies = [blank] * len(batch)
        while (
            any(counts := [lineage.next_leg(objective) for lineage in batch]) and not lanes.cancelled.is_set()
        ):
            is_rough = screens and all(lineage.tolerance >= _FINEST_IN_FLOAT32 for lineage in batch)
            with compiling:
                breed = compiled(np.float32 if is_rough else np.float64)
            legs = zip(batch, colonies, counts, strict=True)
            harvests = breed(
                [Leg(lineage.plan, colony, count, lineage.tolerance) for lineage, colony, count in legs]
            )
            scores = rescore([harvest.champions[harvest.values.argmin()] for harvest in harvests])
            for place, (lineage, count) in enumerate(zip(batch, counts, strict=True)):
                if count and lineage.accept(harvests[place], count, float(scores[place]), objective):
                    colonies[place], is_running = harvests[place].colony, lineage.next_leg(objective) > 0
                    done[id(lineage)] = len(lineage.curve) if is_running else lineage.strategy.most_generations
            report(sum(done.values()), total, min(lineage.value for lineage in lineages))
        return [None] * len(batch)

    lanes.map(work, lineages)


def _exact(objective: Objective, x: Array) -> Array:
    return objective(x, jax.numpy.asarray(TIGHT_TOLERANCE))
