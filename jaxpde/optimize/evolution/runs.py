"""Independent runs of a strategy, kept honest by rescoring.

A search feeds on the errors of a loose tolerance. So after each leg its best individual is scored at the tight
tolerance in float64. Only that value counts, and where the two differ the leg is run again more accurately.
"""

import dataclasses
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.setting import FINEST_IN_FLOAT32, TIGHT_TOLERANCE
from jaxpde.optimize.descent import Report
from jaxpde.optimize.evolution.generations import LONGEST_LEG, Breeder, Harvest, Leg, Plan
from jaxpde.optimize.evolution.strategy import Strategy
from jaxpde.problem.layout import Layout
from jaxpde.problem.objective import Objective
from jaxpde.problem.problem import Problem
from jaxpde.runtime.lanes import Lanes, fitting_accelerator
from jaxpde.runtime.programs import Job, Program

_NEVER = 2**30
_SETTLED = 10  # generations whose best values agree


class Course(NamedTuple):
    """What a run has done so far. `curve` is each generation's best value, as the search saw it.

    `best` and `value` are the best of the rescored individuals, and `records` has that value after each leg,
    beside its last generation. `champions` are every island's of every leg.
    """

    colony: Any
    tolerance: float
    best: np.ndarray
    value: float
    evaluations: int
    curve: np.ndarray
    records: np.ndarray
    champions: np.ndarray


class Lineage(NamedTuple):
    """One run."""

    strategy: Strategy
    plan: Plan
    course: Course

    @property
    def evaluations_per_generation(self) -> int:
        return int(np.prod(self.plan.first.shape[:2]))

    def has_died(self, objective: Objective) -> bool:
        """Whether its population turned NaN on the way. Some algorithms do once they have converged."""
        curve = self.course.curve
        living = curve[~np.isnan(curve)]
        if len(living) == len(curve):
            return False
        last = living[-_SETTLED:]
        if len(last) < _SETTLED or not np.isfinite(last).all():
            return True
        # A sum of squares of exact data falls to rounding errors, which never agree.
        rounding = np.finfo(float).eps * np.abs(living[np.isfinite(living)]).max()
        return bool(np.ptp(last) > objective.likelihood_unit(last.min()) + rounding)

    def next_leg(self, objective: Objective) -> int:
        """How many generations to run before the next check: none once it has ended."""
        strategy, value, done = self.strategy, self.course.value, len(self.course.curve)
        if np.isnan(self.course.curve).any():
            return 0
        # In units of log-likelihood. For least squares, handing over takes a gain of less than 2%.
        window, least = (50, 0.01 * objective.count) if strategy.hands_over else (200, 0.1)
        earlier = [record for generation, record in self.course.records if generation <= done - window]
        may_stop = strategy.hands_over or strategy.generations is None
        if may_stop and earlier and not earlier[-1] > value + least * objective.likelihood_unit(value):
            return 0
        return min(LONGEST_LEG - done % LONGEST_LEG, strategy.most_generations - done) if done else 1

    def after(self, harvest: Harvest, generations: int, exact: float, objective: Objective) -> Course:
        """The course with a leg added. If its best value was false, it is to be run again more accurately."""
        seen, spent = harvest.values.min(), generations * self.evaluations_per_generation + 1
        course = self.course._replace(evaluations=self.course.evaluations + spent)
        # An error may be a unit of log-likelihood, 0.2% of a sum of squares, or a quarter of the leg's gain.
        allowed = max(1, 1e-3 * objective.count) * objective.likelihood_unit(seen)
        allowed = max(allowed, (course.value - exact) / 4) if np.isfinite(course.value) else 10 * allowed
        if np.isfinite(seen) and not abs(exact - seen) <= allowed and course.tolerance > TIGHT_TOLERANCE:
            return course._replace(tolerance=max(course.tolerance / 10, TIGHT_TOLERANCE))
        if exact < course.value:
            course = course._replace(best=harvest.champions[harvest.values.argmin()], value=exact)
        return course._replace(
            colony=harvest.colony,
            curve=(curve := np.append(course.curve, harvest.curve[:generations])),
            records=np.vstack([course.records, [len(curve), course.value]]),
            champions=np.vstack([course.champions, harvest.champions[np.isfinite(harvest.values)]]),
        )

    def to_polish(self) -> list[np.ndarray]:
        """The best individual, and champions from all over the run.

        Early ones are worse, but often lie in smoother country, where a local method gets further.
        """
        count, best = self.strategy.polished or (6 if self.strategy.hands_over else 1), self.course.best
        pool = list(self.course.champions) or [best]
        return [best, *(pool[int(len(pool) * (pick / (count - 1)) ** 2)] for pick in range(count - 1))]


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
    empty = np.zeros(0), np.zeros((0, 2)), np.zeros((0, layout.size))
    return Lineage(strategy, plan, Course(None, tolerance, x[0, 0], np.inf, 0, *empty))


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


def evolve(problem: Problem, lineages: Sequence[Lineage], lanes: Lanes, report: Report) -> list[Lineage]:
    """Lineages of one shape, run to their ends on the problem's coarsest surrogate."""
    objective, (strategy, plan, course) = problem.coarsest(), lineages[0]
    # On a CPU a few small solves gain from a vmap, and large ones do not.
    width = 8 if objective.count <= 4096 else 1
    width = width if lanes.on_cpu else fitting_accelerator(lanes.width * objective.footprint)
    breeder = Breeder(strategy.built(problem.n_parameters), objective, problem.layout.box, width)
    blank = breeder.blank(plan)
    suits_float32 = all(term.suits_float32 for term in problem.terms)
    screens = suits_float32 if strategy.float32 is None else strategy.float32
    (rescore,), compiling = lanes.compile(Job(_exact, objective, course.best)), threading.Lock()

    @cache
    def compiled(dtype: type) -> Program:
        own = dataclasses.replace(breeder, objective=problem.coarsest(dtype))
        return lanes.compile(Job(Breeder.breed, own, Leg(plan, blank, 1, 1.0), runs_long=True))[0]

    def program_for(courses: list[Course]) -> Program:
        is_rough = screens and all(course.tolerance >= FINEST_IN_FLOAT32 for course in courses)
        with compiling:
            return compiled(np.float32 if is_rough else np.float64)

    lengths = np.array([lineage.strategy.most_generations for lineage in lineages])
    done, values = np.zeros_like(lengths), np.full(len(lineages), np.inf)

    def work(places: Sequence[int]) -> list[Lineage]:
        def having(courses: list[Course]) -> list[Lineage]:
            return [lineages[place]._replace(course=own) for place, own in zip(places, courses, strict=True)]

        def advance(courses: list[Course]) -> list[Course]:
            batch = [(each, each.next_leg(objective)) for each in having(courses)]
            harvests = program_for(courses)(
                [Leg(each.plan, each.course.colony, count, each.course.tolerance) for each, count in batch]
            )
            scores = rescore([harvest.champions[harvest.values.argmin()] for harvest in harvests])
            return [
                each.after(harvest, count, float(score), objective) if count else each.course
                for (each, count), harvest, score in zip(batch, harvests, scores, strict=True)
            ]

        def goes_on(courses: list[Course]) -> bool:
            is_running = [each.next_leg(objective) > 0 for each in having(courses)]
            done[places] = np.where(is_running, [len(course.curve) for course in courses], lengths[places])
            values[places] = [course.value for course in courses]
            report(int(done.sum()), int(lengths.sum()), values.min())
            return any(is_running)

        own = [lineages[place] for place in places]
        courses = [each.course._replace(colony=blank) for each in own]
        rules = [(each.plan, each.strategy.hands_over, each.strategy.generations or 0) for each in own]
        return having(lanes.run_checkpointed((program_for(courses), rules), courses, advance, goes_on))

    return lanes.map(work, list(range(len(lineages))))


def _exact(objective: Objective, x: Array) -> Array:
    return objective(x, jax.numpy.asarray(TIGHT_TOLERANCE))
