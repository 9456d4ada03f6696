"""Profile likelihoods: all quantities and both sides step together, each refitted at every point."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from jaxpde.inference.pinning import PinnedFits
from jaxpde.inference.quantities import Quantity
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.inference.walk import STRIDE, End, ProfilePoint, Walk
from jaxpde.optimize.multistart import Progress, Run
from jaxpde.problem.layout import Box

_BETTER = 0.05  # of the threshold
_FARTHEST = 1e4  # natural units, on a linear scale without a bound
_FARTHEST_LOG = 30.0
_UNEVEN = 3.0  # a ratio of the first roots on the two sides
_PRESSED = 2.0**2  # without the bound, the fit would lie two standard errors beyond it


class Side(NamedTuple):
    """The points to one side of the fit, from the fit outwards, and why they end.

    If other parameters were at `bounds` where it crossed, `unbounded_peak` is the highest objective that the
    profile reaches without those.
    """

    points: list[ProfilePoint]
    end: End
    bounds: str = ""
    unbounded_peak: float = math.inf


class Profile(NamedTuple):
    quantity: Quantity
    direction: np.ndarray
    sides: tuple[Side, Side]


class Profiler:
    """The profiles of these quantities. `lowest` is the best point that a run has met."""

    def __init__(self, fits: PinnedFits, quantities: list[Quantity], *, lift_bounds: bool):
        self._lifts_bounds = lift_bounds
        self.fits, self.problem, self.quantities = fits, fits.problem, quantities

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
        self.lowest = ProfilePoint(0.0, best.objective, best.x)
        self.fits.choose_scoring_tolerance(best)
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
        step = min(STRIDE * goal * uncertainty.standard_error(direction, adjust=False), unit / 2)
        step = max(step, 1e-9 * (unit + abs(position)))  # data without noise have no standard error to go by
        points = [best._replace(position=position)]
        # Another optimum below the threshold belongs in the interval, even beyond a ridge.
        rivals = [
            ProfilePoint(quantity.locate(layout.coordinates, run.x)[0], run.objective, run.x)
            for run in runs
            if self._root(run.objective) < goal
        ]
        farthest = max(rivals, key=lambda point: side * point.position)
        if side * (farthest.position - position) > 3 * step:
            points.append(farthest)
        walk = Walk(side, goal, limit, layout.box, points, heading, step)
        if math.isinf(goal):
            walk.end = End.TOO_FEW_VALUES
        return walk

    def _step(
        self, walks: list[tuple[Quantity, Walk]], report: Callable[..., None], *, is_bounded: bool
    ) -> bool:
        """One trial of every walk that goes on, if any does."""
        going = [(quantity, walk) for quantity, walk in walks if not walk.end]
        report(len(walks) - len(going), len(walks), math.nan)
        points = self.fits.trials(going, self._root) if going else []
        if is_bounded:
            self.lowest = min([self.lowest, *points], key=lambda point: point.objective)
        for (_, walk), point in zip(going, points, strict=True):
            walk.take(point, self._root)
        return bool(going)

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
        is_pressed = (box.touched(self.lowest.x) != 0) & (pressure > _PRESSED) & ~layout.coordinates.is_log
        again: dict[int, tuple[Quantity, Walk]] = {}
        names: dict[int, str] = {}
        for place, (quantity, walk) in enumerate(walks):
            lifted = ~self.problem.is_noise & ~is_pressed & (np.arange(layout.size) != quantity.entry)
            held = [lifted & (box.touched(point.x) != 0) for point in walk.points]
            if self._lifts_bounds and walk.crossed and held[-1].any():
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
        sides = [Side(walk.points, cast(End, walk.end)) for _, walk in walks]
        for place, (_, walk) in again.items():
            # A model that fails beyond a bound shows that the bound is a natural one.
            if walk.end not in (End.CROSSED, End.UNSOLVABLE):
                peak = max(point.objective for point in walk.points)
                sides[place] = sides[place]._replace(bounds=names[place], unbounded_peak=peak)
        return sides


def crossing(
    side: Side, other: Side, roots_of: Callable[[list[float]], np.ndarray], goal: float
) -> float | None:
    """The outermost position at which the roots of a `side`'s points rise through `goal`."""
    from scipy.interpolate import PchipInterpolator

    roots = roots_of([point.objective for point in side.points])
    if roots[-1] < goal or roots.min() >= goal:
        return None
    positions = np.array([point.position for point in side.points])
    rising = np.flatnonzero(np.diff(roots, prepend=np.inf) <= 0)[-1]
    if roots[rising] > goal:
        rising = np.flatnonzero(roots < goal)[-1]
        return float(np.interp(goal, roots[rising : rising + 2], positions[rising : rising + 2]))
    if rising == 0 and goal < roots[1] and len(other.points) > 1:
        # A textbook interval may end well within the first step, where it takes both sides to tell the slope.
        (behind,) = roots_of([other.points[1].objective])
        if roots[1] / _UNEVEN < behind < roots[1] * _UNEVEN:
            roots, positions = np.append(-behind, roots), np.append(other.points[1].position, positions)
    return float(PchipInterpolator(roots[rising:], positions[rising:])(goal))
