"""The verb `profile`, and its result."""

import dataclasses
import math
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxpde.api.analysing import Fit, analysing
from jaxpde.api.derived import with_derived
from jaxpde.api.fit_result import FitResult
from jaxpde.api.fitting import check_options
from jaxpde.api.saving import save
from jaxpde.errors import InputError, check_level
from jaxpde.findings import Finding
from jaxpde.inference.pinning import PinnedFits
from jaxpde.inference.profiles import Profile, Profiler, Side, crossing
from jaxpde.inference.quantities import Wanted
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.optimize.arguments import LocalLike
from jaxpde.optimize.local import Status
from jaxpde.optimize.search import local_method
from jaxpde.report.analyses import format_profiles
from jaxpde.report.analysis_plots import plot_profiles
from jaxpde.report.progress import progress_bar
from jaxpde.report.tabular import Tabular
from jaxpde.results.checkpoints import CheckpointFolder
from jaxpde.results.checks import profile_findings
from jaxpde.results.record import Analyses, IntervalRecord, ProfileRecord
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.remote import ExecutorLike

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_RESTARTS = 3


class Interval(NamedTuple):
    """An end that is never reached is `None`."""

    lower: float | None
    upper: float | None
    level: float


class Curve(NamedTuple):
    """A quantity's values in order, the rise in deviance at each, and the rise that ends its interval."""

    estimate: float
    values: np.ndarray
    rise: np.ndarray
    threshold: float
    is_log: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Profiles(Tabular):
    """Profile likelihoods, followed as far as `level` needs. It prints as a table.

    `fit` is the fit that they surround. It is a new one if they found a better optimum, by `gain`.
    """

    fit: FitResult
    level: float
    adjust: bool
    gain: float
    _profiles: list[Profile]
    _uncertainty: Uncertainty
    _least: float

    def intervals(self, level: float | None = None, *, adjust: bool | None = None) -> dict[str, Interval]:
        """Each quantity's interval, at a level up to the one profiled. `adjust=False` gives the textbook's."""
        level, adjust = self.level if level is None else level, self.adjust if adjust is None else adjust
        check_level(level)
        if level > self.level or adjust > self.adjust:
            raise InputError("the profiles do not reach that far. Give this level and adjustment to profile.")
        end = partial(self._end, level=level, adjust=adjust)
        return {
            each.quantity.label: Interval(end(each, each.sides[0]), end(each, each.sides[1]), level)
            for each in self._profiles
        }

    @property
    def open_ends(self) -> dict[str, dict[str, str]]:
        """For each interval with an open end, why its `"lower"` or `"upper"` one is."""
        reasons = {
            each.quantity.label: {
                name: f"it ends only because of the bounds of {side.bounds}" if side.bounds else side.end
                for name, side in zip(("lower", "upper"), each.sides, strict=True)
                if self._end(each, side, self.level, self.adjust) is None
            }
            for each in self._profiles
        }
        return {label: own for label, own in reasons.items() if own}

    @property
    def curves(self) -> dict[str, Curve]:
        curves = {}
        for quantity, direction, (below, above) in self._profiles:
            points = [*below.points[:0:-1], *above.points]
            curves[quantity.label] = Curve(
                float(quantity.value(quantity.locate(self.fit.problem.layout.coordinates, self.fit.x)[0])),
                quantity.value(np.array([point.position for point in points])),
                self._rise([point.objective for point in points]),
                self._uncertainty.threshold(direction, self.level, self.adjust),
                quantity.is_log,
            )
        return curves

    def plot(self) -> "Figure":
        """A Matplotlib figure with a panel for each quantity."""
        return plot_profiles(self._records(), self.fit.problem.units)

    def to_pandas(self) -> "pandas.DataFrame":
        """Each quantity's estimate and interval. An open end is NaN."""
        import pandas

        rows = {label: own.as_dict() for label, own in self._records().items()}
        table = pandas.DataFrame.from_dict(rows, orient="index").rename_axis("quantity")
        return table[["estimate", *Interval._fields]].astype(float)

    @property
    def findings(self) -> list[Finding]:
        """What the profiles add to the fit's findings."""
        return profile_findings(self._records())

    def save(self, folder: str | PathLike[str]) -> None:
        """Add `intervals` and `profiles` to the summary.json in the fit's `folder`, and to its report."""
        save(self.fit, Path(folder), Analyses(intervals=self._by_name(), profiles=self._records()))

    def _records(self) -> dict[str, ProfileRecord]:
        intervals, textbook, reasons = self.intervals(), self.intervals(adjust=False), self.open_ends
        return {
            label: ProfileRecord(
                **curve._asdict(),
                **intervals[label]._asdict(),
                adjusted=self.adjust,
                textbook=IntervalRecord(**textbook[label]._asdict()),
                open=reasons.get(label, {}),
            )
            for label, curve in self.curves.items()
        }

    def __repr__(self) -> str:
        return format_profiles(self._records(), self.gain)

    def _by_name(self) -> dict[str, IntervalRecord]:
        """An array whose free entries are all profiled has its ends in its own shape, under its name."""
        layout, intervals = self.fit.problem.layout, self.intervals()
        labels, natural, whole = layout.labels(), layout.natural(self.fit.x), {}
        for name, slots in layout.coordinates.slots.items():
            free = [slot for block in jax.tree.leaves(slots) for slot in block.flat if layout.is_free[slot]]
            if free and all(labels[slot] in intervals for slot in free):
                lower, upper = natural.copy(), natural.copy()
                lower[free], upper[free], _ = np.array([intervals.pop(labels[slot]) for slot in free], float).T
                whole[name] = Interval(layout.named(lower)[name], layout.named(upper)[name], self.level)
        ordered = {name: whole[name] for name in layout.names if name in whole} | intervals
        return {name: IntervalRecord(**interval._asdict()) for name, interval in ordered.items()}

    def _rise(self, objectives: Any) -> np.ndarray:
        return np.maximum(self.fit.problem.full.deviance_between(self._least, np.asarray(objectives)), 0)

    def _end(self, profile: Profile, side: Side, level: float, adjust: bool) -> float | None:
        threshold = self._uncertainty.threshold(profile.direction, level, adjust)
        if side.bounds and self._rise(side.unbounded_peak) < threshold:
            return None
        (other,) = (each for each in profile.sides if each is not side)
        position = crossing(
            side, other, lambda objectives: np.sqrt(self._rise(objectives)), math.sqrt(threshold)
        )
        return None if position is None else float(profile.quantity.value(position))


def profile(
    fit: Fit,
    quantities: Wanted = None,
    *,
    level: float = 0.95,
    adjust: bool = True,
    lift_bounds: bool = True,
    local: LocalLike | None = None,
    width: int | None = None,
    executor: ExecutorLike | None = None,
    progress: bool = True,
    out: str | PathLike[str] | None = None,
) -> Profiles:
    """Profile likelihoods.

        print(jp.profile(result, ["D", "D/k"]).intervals())

    - `fit`: a result, or a run folder, which then gets the intervals.
    - `quantities`: by default every free parameter, and all that the model derives. Each is a name,
      an entry such as `"W[0, 1]"`, or an expression such as `"kappa*S0"`. A dict names expressions, or JAX
      functions of the named values.
    - `level`: of the intervals.
    - `adjust`: whether to allow for noise that neighbours share, scatter between experiments, and few values.
    - `lift_bounds`: whether to check that an interval would also end without the other parameters' bounds. Turn
      it off if the bounds are part of the model, or if the model is slow beyond them.
    - `local`, `width`, `executor`, `progress`, `out`: as in `fit`.
    """
    check_level(level)
    check_options(1, 0, None, width)
    with analysing(fit, "profile", out, width, executor) as (first, folder, lanes):
        found = _profiled(first, quantities, level, adjust, lift_bounds, local, lanes, progress)
        if folder is not None:
            found.save(folder)
            CheckpointFolder(folder, "profile").clear()  # finished profiles cannot be extended
    return found


def _profiled(
    first: FitResult,
    quantities: Wanted,
    level: float,
    adjust: bool,
    lift_bounds: bool,
    local: LocalLike | None,
    lanes: Lanes,
    progress: bool,
) -> Profiles:
    problem, result = first.problem, first
    wanted = with_derived(problem, first.x, quantities)
    with progress_bar(progress) as show:
        show("profiling", 0, 2 * len(wanted), math.nan)
        inflation = first.uncertainty.inflation if adjust else 1.0
        fits = PinnedFits(problem, wanted, local_method(problem, local, None), lanes, inflation)
        profiler = Profiler(fits, wanted, lift_bounds=lift_bounds)

        def refitted(result: FitResult, x: np.ndarray) -> FitResult:
            run = fits.refit(x)
            is_better = run.objective < result.objective - 0.01 * problem.full.likelihood_unit(result.objective)
            return result.with_run(run) if is_better else result

        if result.best.status != Status.CONVERGED:
            result = refitted(result, result.x)
        for restart in range(_MOST_RESTARTS + 1):
            threshold = partial(result.uncertainty.threshold, level=level, adjust=adjust)
            profiles, better = profiler.run(
                result.runs, result.uncertainty, threshold, show, stops_at_better=restart < _MOST_RESTARTS
            )
            if profiles or better is None:
                break
            result = refitted(result, better)
        uncertainty = result.uncertainty
        result = result if better is None else refitted(result, better)
    least = min(result.objective, profiler.lowest.objective)
    return Profiles(result, level, adjust, first.objective - result.objective, profiles, uncertainty, least)
