"""The result of a fit, with its problem."""

from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from jaxpde.api import recording
from jaxpde.api.fields import fields_of
from jaxpde.api.saving import Origin, origin_of, save
from jaxpde.inference.combinations import Identifiability
from jaxpde.inference.estimate import Estimate
from jaxpde.inference.identifiability import identify
from jaxpde.inference.uncertainty import Uncertainty
from jaxpde.optimize.descent import Descent
from jaxpde.optimize.multistart import Run
from jaxpde.optimize.search import Outcome
from jaxpde.problem.fields import Fields
from jaxpde.problem.layout import Values
from jaxpde.problem.model import Model
from jaxpde.problem.problem import Problem
from jaxpde.report.result import Result, Start
from jaxpde.results.record import Record, Seconds, Settings
from jaxpde.results.result_file import Convergence
from jaxpde.runtime.lanes import Lanes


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

    def with_run(self, run: Run) -> "FitResult":
        """A copy with one more `run`, such as one that a profile found."""
        outcome = self._outcome._replace(runs=[*self.runs, run])
        return FitResult(outcome, self.requested, self.settings, self.seconds, self._origin)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a run `folder`, as `fit` does with `out`."""
        save(self, Path(folder))

    @cached_property
    def record(self) -> Record:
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
        return identify(self.problem, self.x, self.uncertainty)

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
