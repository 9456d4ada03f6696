"""The result of a fit, with its problem."""

from collections.abc import Callable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.api import recording
from jaxpde.api.fields import fields_of
from jaxpde.api.predicting import BandOptions, Query, predict
from jaxpde.api.saving import Origin, origin_of, save
from jaxpde.api.states import states_of
from jaxpde.inference.beside_trees import identify_beside_trees
from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import Setting
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.search import Outcome
from jaxpde.problem.fields import Fields, State
from jaxpde.problem.layout import Values
from jaxpde.problem.model import Model
from jaxpde.problem.problem import Problem
from jaxpde.report.result import Result, Start
from jaxpde.results.record import Record, Seconds, Settings
from jaxpde.results.result_file import Convergence
from jaxpde.runtime.lanes import Lanes, one_blas_thread


class FitResult(Result):
    """The best fit, and how each start fared. It prints as a table.

    `problem` is the one that was fitted. It differs from `requested` if the outlier mixture fell back, or a
    grid was refined. Every objective is that of the full data at the tight tolerance. `evolved` has each run of
    a strategy as it was before the local search, and `settings` are `fit`'s options.

    Its record takes a Jacobian. So it is made on first use, and what needs none is answered without it.
    """

    def __init__(
        self,
        outcome: Outcome,
        requested: Problem,
        settings: Settings,
        seconds: Seconds,
        origin: Origin | None = None,
    ):
        self.requested, self.settings, self.seconds = requested, settings, seconds
        self.problem, self.runs, self.evolved = outcome.problem, outcome.runs, outcome.evolved
        self.evaluations = outcome.evaluations
        self.best = recording.best_of(self.runs)
        self._outcome, self._origin = outcome, origin
        self._estimate = Estimate(self.problem, self.best.x, self.best.loss)
        self._states: dict[int, list[State]] = {}

    def with_run(self, run: Run) -> "FitResult":
        """A copy with one more `run`, such as one that a profile found."""
        outcome = self._outcome._replace(runs=[*self.runs, run])
        return FitResult(outcome, self.requested, self.settings, self.seconds, self._origin)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a run `folder`, as `fit` does with `out`."""
        save(self, Path(folder))

    def predict(
        self,
        function: Callable[[dict[str, Any], Setting], Any] | None = None,
        *,
        experiment: int | str = 0,
        inputs: Mapping[str, ArrayLike] | None = None,
        times: ArrayLike | None = None,
        positions: ArrayLike | None = None,
        grid: Grid | None = None,
        level: float = 0.95,
        noise: bool = False,
        weights: ArrayLike | None = None,
        adjust: bool = True,
    ) -> Any:
        """The best model under other conditions, as a `Prediction` with a band from the fit's covariance.

            later = result.predict(times=[10, 20, 40])
            print(later.value, later.lower, later.upper)

        - `function(p, setting)`: what to compute in place of the experiment's model. If it gives a dict of
          arrays, the result is a dict of predictions.
        - `experiment`: the index or the name of the one whose model, inputs and own parameters are used.
        - `inputs`: arrays that replace some of its inputs.
        - `times`: short for the input that is called "times", "time" or "t".
        - `positions`: points that replace the experiment's `positions`, or at which a field is interpolated.
        - `grid`: other cells to solve and predict on. They have the fit's symmetry, unless they state another.
        - `level`: the band's level of confidence, at each value on its own.
        - `noise`: whether the band is for a new measurement, and not for the model's mean.
        - `weights`: those of such measurements, or 1/σ if the data's σ was given value by value.
        - `adjust`: whether to allow for shared noise and for scatter between experiments.
        """
        query = Query(function, dict(inputs or {}), times, positions, grid)
        return predict(self._estimate, experiment, query, BandOptions(level, noise, weights, adjust))

    def _states_of(self, experiment: int) -> list[State]:
        if experiment not in self._states:
            self._states[experiment] = states_of(self._estimate, experiment)
        return self._states[experiment]

    @cached_property
    def record(self) -> Record:
        with one_blas_thread():
            return recording.record_of(
                self._outcome, self._estimate, lambda: self.fields, self.settings, self.seconds
            )

    @cached_property
    def fields(self) -> list[Fields]:
        return [fields_of(self._estimate, index) for index in range(len(self.problem.experiments))]

    @property
    def convergence(self) -> list[Convergence]:
        return [
            Convergence(each.evaluations_per_generation * np.arange(1, len(each.curve) + 1), each.curve)
            for each in self.evolved
        ]

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def x(self) -> np.ndarray:
        """The best search vector."""
        return self.best.x

    @property
    def uncertainty(self) -> Uncertainty:
        """The covariance of the search vector, and the dependence between neighbours that went into it."""
        return self._estimate.uncertainty

    @cached_property
    def origin(self) -> Origin:
        """What a run folder knows the problem by."""
        return self._origin or origin_of(Descent(self.requested, None, Lanes()))

    @property
    def parameters(self) -> Values:
        return self._estimate.values

    def standard_errors(self, *, adjust: bool = True) -> Values:
        return self._estimate.standard_errors(adjust)

    @property
    def identifiability(self) -> Identifiability:
        return identify_beside_trees(self.problem, self.x, self.uncertainty)

    @property
    def objective(self) -> float:
        return self.best.objective

    @property
    def bic(self) -> float:
        return recording.information_criteria(self._estimate)[0]

    @property
    def aic(self) -> float:
        return recording.information_criteria(self._estimate)[1]

    @property
    def starts(self) -> list[Start]:
        layout = self.problem.layout
        return [
            Start(
                run.objective if np.isfinite(run.objective) else None,
                str(run.status),
                layout.named(layout.natural(run.x)),
                run.iterations,
            )
            for run in self.runs
        ]

    @property
    def starts_at_best(self) -> int:
        return recording.starts_at_best(self._outcome)

    @property
    def at_bound(self) -> dict[str, str]:
        return dict(recording.at_bound(self._estimate))

    @property
    def mixture_fell_back(self) -> bool:
        return self._outcome.mixture_fell_back

    @cached_property
    def predictions(self) -> list[np.ndarray]:
        pairs = zip(self.problem.experiments, self._estimate.predictions, strict=True)
        return [experiment.placed(field) for experiment, field in pairs]
