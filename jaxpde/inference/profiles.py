"""Profile likelihoods: all quantities and both sides step together, each refitted at every point."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jaxpde.inference.quantities import Quantity, tethered
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.inference.walk import Point, Walk
from jaxpde.numerics.setting import TIGHT_TOLERANCE
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.lanes import Lanes
from jaxpde.optimize.local import LocalMethod, State, Status
from jaxpde.optimize.multistart import Progress, Run
from jaxpde.optimize.newton import BoundedNewton
from jaxpde.problem.layout import Box
from jaxpde.problem.problem import Problem

_FIRST_TOLERANCE = 1e-5
_NEWTON_ITERATIONS = 60
# Shares of the threshold.
_SOLVER_ERROR, _BETTER = 0.05, 0.05
_FARTHEST = 1e4  # natural units, on a linear scale without a bound
_FARTHEST_LOG = 30.0


class Side(NamedTuple):
    """The points to one side of the fit, from the fit outwards, and why they end.

    If other parameters were at `bounds` where it crossed, `unbounded_peak` is the highest objective that the
    profile reaches without those.
    """

    points: list[Point]
    end: str
    bounds: str = ""
    unbounded_peak: float = math.inf


class Profile(NamedTuple):
    quantity: Quantity
    direction: np.ndarray
    sides: tuple[Side, Side]


class Profiler:
    """The local method, compiled for the profiles of these quantities. `lowest` is the best point of a run."""

    def __init__(
        self, problem: Problem, quantities: list[Quantity], method: LocalMethod, lanes: Lanes, inflation: float
    ):
        self.problem, self.quantities = problem, quantities
        self._derived = [quantity for quantity in quantities if quantity.entry is None]
        self._extra = 3 * bool(self._derived)
        self._iterations = 2**30
        if isinstance(method, BoundedNewton):
            # The step that promises so little is still taken, and leaves a far smaller error.
            method = eqx.tree_at(lambda method: method.converged_below, method, np.asarray(0.04 * inflation))
            self._iterations = _NEWTON_ITERATIONS
        fitted = tethered(problem, self._derived) if self._derived else problem
        self.descent, self._tolerance = Descent(fitted, method, lanes, stand_ins=False), _FIRST_TOLERANCE

    def refit(self, x: np.ndarray) -> Run:
        """The optimum nearest `x`."""
        start = np.append(np.zeros(self._extra), x)
        box = self._extended(self.problem.layout.box, start)
        state = self.descent.method.init(start, near_optimum=True)
        (state,) = self._descend([state], [box])
        ((loss, penalty),) = self.descent.score([state.x])
        return Run(
            state.x[self._extra :], float(loss), float(penalty), Status(state.status), int(state.iterations)
        )

    def run(
        self,
        runs: Sequence[Run],
        uncertainty: Uncertainty,
        threshold: Callable[[np.ndarray], float],
        progress: Progress,
        *,
        stops_at_better: bool,
    ) -> tuple[list[Profile], np.ndarray | None]:
        """The profiles around the best of `runs`, and any point on them that is clearly better than it.

        With `stops_at_better`, such a point ends the work at once, and no profiles are returned.
        """
        best = min(runs, key=lambda run: run.objective)
        self.lowest = Point(0.0, best.objective, best.x)
        directions = [
            quantity.locate(self.problem.layout.coordinates, best.x)[1] for quantity in self.quantities
        ]
        goals = [math.sqrt(threshold(direction)) for direction in directions]
        walks = [
            (quantity, self._walk(quantity, side, goal, runs, uncertainty))
            for quantity, goal in zip(self.quantities, goals, strict=True)
            for side in (-1, 1)
        ]

        def better() -> np.ndarray | None:
            gain = self.problem.full.deviance_between(self.lowest.objective, best.objective)
            return self.lowest.x if gain > _BETTER * min(goals) ** 2 else None

        while self._step(walks, partial(progress, "profiling"), is_bounded=True):
            if stops_at_better and better() is not None:
                return [], better()
        sides = self._without_bounds(walks, uncertainty, partial(progress, "checking bounds"))
        pairs = zip(sides[::2], sides[1::2], strict=True)
        return list(map(Profile, self.quantities, directions, pairs)), better()

    def _descend(self, states: list[State], boxes: list[Box], **limit: int) -> list[State]:
        return self.descent.run(states, boxes, self._tolerance, lambda *_: None, -1, **limit)

    def _root(self, objective: float) -> float:
        if not np.isfinite(objective):
            return math.inf
        return math.sqrt(max(self.problem.full.deviance_between(self.lowest.objective, objective), 0))

    def _walk(
        self, quantity: Quantity, side: int, goal: float, runs: Sequence[Run], uncertainty: Uncertainty
    ) -> Walk:
        layout, best = self.problem.layout, self.lowest
        position, direction = quantity.locate(layout.coordinates, best.x)
        unit = float(np.linalg.norm(direction * layout.box.unit)) or 1.0
        reach = _FARTHEST_LOG if quantity.is_log else _FARTHEST * max(unit, abs(position))
        limit = position + side * reach
        if quantity.entry is not None and np.isfinite(bound := layout.box[side > 0][quantity.entry]):
            limit = float(bound)
        null = uncertainty.spectrum.null
        spread = uncertainty.covariance(adjust=False) if uncertainty.determines(direction) else null @ null.T
        heading = spread @ direction / (direction @ spread @ direction or 1.0)
        step = min(0.34 * goal * uncertainty.standard_error(direction, adjust=False), unit / 2) or unit / 100
        points = [best._replace(position=position)]
        # Another optimum below the threshold belongs in the interval, even beyond a ridge.
        rivals = [
            Point(quantity.locate(layout.coordinates, run.x)[0], run.objective, run.x)
            for run in runs
            if self._root(run.objective) < goal
        ]
        farthest = max(rivals, key=lambda point: side * point.position)
        points += [farthest] * (side * (farthest.position - position) > 3 * step)
        walk = Walk(side, goal, limit, layout.box, points, heading, step)
        walk.end = "too few values are left to estimate the noise" if math.isinf(goal) else walk.end
        return walk

    def _step(
        self, walks: list[tuple[Quantity, Walk]], report: Callable[..., None], *, is_bounded: bool
    ) -> bool:
        """One trial of every walk that goes on, if any does."""
        going = [(quantity, walk) for quantity, walk in walks if not walk.end]
        report(len(walks) - len(going), len(walks), math.nan)
        points = self._fitted(going) if going else []
        if is_bounded:
            self.lowest = min([self.lowest, *points], key=lambda point: point.objective)
        for (_, walk), point in zip(going, points, strict=True):
            walk.take(point, self._root)
        return bool(going)

    def _fitted(self, walks: list[tuple[Quantity, Walk]]) -> list[Point]:
        """Each walk's trial, scored exactly. If the solver misled a fit, it and all later ones are tighter."""
        starts, boxes = map(list, zip(*(self._pinned(*each) for each in walks), strict=True))
        descent, points, pending = self.descent, {}, list(range(len(walks)))
        while pending:
            states = [descent.method.init(starts[place], near_optimum=True) for place in pending]
            own = [boxes[place] for place in pending]
            states = self._descend(states, own, limit=self._iterations)
            # An unfinished fit must not end an interval.
            unfinished = [
                order
                for order, (place, state) in enumerate(zip(pending, states, strict=True))
                if state.status == Status.RUNNING and 1 <= self._root(state.value) / walks[place][1].goal < 1.2
            ]
            resumed = self._descend(
                [states[order] for order in unfinished], [own[order] for order in unfinished]
            )
            for order, state in zip(unfinished, resumed, strict=True):
                states[order] = state
            slack = [np.append(np.zeros(self._extra), state.x[self._extra :]) for state in states]
            misled = []
            for place, state, scores in zip(pending, states, descent.score(slack), strict=True):
                (quantity, walk), x, exact = walks[place], state.x[self._extra :], float(sum(scores))
                position = quantity.locate(self.problem.layout.coordinates, x)[0]
                is_sound = np.isfinite(exact + position) and state.status != Status.FAILED
                points[place], starts[place] = Point(position, exact if is_sound else math.inf, x), state.x
                seen = state.value - (0.5 * state.x[2] * (position - state.x[1]) ** 2 if self._extra else 0)
                error = abs(self.problem.full.deviance_between(exact, seen)) if is_sound else 0
                is_relevant = min(self._root(exact), self._root(seen)) < 2 * walk.goal
                misled += [place] * bool(is_relevant and error > _SOLVER_ERROR * walk.goal**2)
            pending = misled if self._tolerance > TIGHT_TOLERANCE else []
            self._tolerance = max(self._tolerance / 10, TIGHT_TOLERANCE) if pending else self._tolerance
        return [points[place] for place in range(len(walks))]

    def _pinned(self, quantity: Quantity, walk: Walk) -> tuple[np.ndarray, Box]:
        """The start and the box of a walk's trial."""
        position, x = walk.trial()
        spring, box = np.zeros(self._extra), Box(*map(np.array, walk.box))
        if quantity.entry is not None:
            x[quantity.entry] = box.lower[quantity.entry] = box.upper[quantity.entry] = position
        else:
            # Stiff enough to land within a percent of the step, however steep the profile is at its threshold.
            nat = self.problem.full.nat(self.lowest.objective)
            spring[:] = 1 + self._derived.index(quantity), position, 100 * nat * (walk.goal / walk.step) ** 2
        start = np.append(spring, x)
        return start, self._extended(box, start)

    def _extended(self, box: Box, start: np.ndarray) -> Box:
        spring = start[: self._extra]
        return Box(
            np.append(spring, box.lower),
            np.append(spring, box.upper),
            np.append(np.ones_like(spring), box.unit),
        )

    def _without_bounds(
        self, walks: list[tuple[Quantity, Walk]], uncertainty: Uncertainty, report: Callable[..., None]
    ) -> list[Side]:
        """Walk again without bounds wherever a profile crossed with another parameter at one."""
        layout = self.problem.layout
        box, labels = layout.box, np.array(layout.free_labels(), object)
        # The noise's bounds define it. And a linear bound that the data press on has shaped the fit itself.
        pressure = (
            uncertainty.gradient**2 * np.diag(uncertainty.covariance(adjust=False)) / uncertainty.inflation
        )
        is_pressed = (box.touched(self.lowest.x) != 0) & (pressure > 4) & ~layout.coordinates.is_log
        again: dict[int, tuple[Quantity, Walk]] = {}
        names: dict[int, str] = {}
        for place, (quantity, walk) in enumerate(walks):
            lifted = ~self.problem.is_noise & ~is_pressed & (np.arange(layout.size) != quantity.entry)
            held = [lifted & (box.touched(point.x) != 0) for point in walk.points]
            if walk.crossed and held[-1].any():
                names[place] = ", ".join(labels[held[-1]][:3])
                free = max((index for index, each in enumerate(held) if not each.any()), default=0)
                last, following = walk.points[free : free + 2]
                step = abs(following.position - last.position)
                wide = Box(np.where(lifted, -np.inf, box.lower), np.where(lifted, np.inf, box.upper), box.unit)
                before = walk.points[free - 1] if free else following
                heading = (last.x - before.x) / (last.position - before.position or 1.0)
                again[place] = (
                    quantity,
                    Walk(walk.side, walk.goal, walk.limit, wide, walk.points[: free + 1], heading, step),
                )
        while again and self._step(list(again.values()), report, is_bounded=False):
            pass
        sides = [Side(walk.points, walk.end) for _, walk in walks]
        for place, (_, walk) in again.items():
            # A model that fails beyond a bound shows that the bound is a natural one.
            if not walk.crossed and "solved" not in walk.end:
                peak = max(point.objective for point in walk.points)
                sides[place] = sides[place]._replace(bounds=names[place], unbounded_peak=peak)
        return sides


def crossing(side: Side, roots: np.ndarray, goal: float) -> float | None:
    """The outermost position at which the roots of a side's points rise through `goal`."""
    from scipy.interpolate import PchipInterpolator

    if roots[-1] < goal or roots.min() >= goal:
        return None
    positions = np.array([point.position for point in side.points])
    rising = np.flatnonzero(np.diff(roots, prepend=np.inf) <= 0)[-1]
    if roots[rising] > goal:
        rising = np.flatnonzero(roots < goal)[-1]
        return float(np.interp(goal, roots[rising : rising + 2], positions[rising : rising + 2]))
    return float(PchipInterpolator(roots[rising:], positions[rising:])(goal))
