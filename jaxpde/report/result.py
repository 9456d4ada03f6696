"""What every fit can tell from its record and its arrays, whether it is fresh or stored."""

import abc
import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError, SolveError
from jaxpde.findings import Finding
from jaxpde.inference.combinations import Identifiability
from jaxpde.io.atomic import write_text
from jaxpde.problem.fields import Censored, Fields, State
from jaxpde.problem.model import Model
from jaxpde.report.fit_plots import plot_fit, plot_residuals, plot_starts
from jaxpde.report.image_plots import plot_recovery
from jaxpde.report.page import render_report
from jaxpde.report.state_plots import plot_states
from jaxpde.report.table import Entry, blocks_of, entries_of, format_fit
from jaxpde.report.tabular import Tabular
from jaxpde.results.record import DerivedRecord, Record
from jaxpde.results.result_file import Arrays, Convergence

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_NO_ERRORS = (
    "the run has no standard errors. Its findings say why, and rebuild() computes any that were too costly."
)


class Start(NamedTuple):
    """Where one start ended. A failed one has no objective."""

    objective: float | None
    status: str
    parameters: dict[str, Any]
    iterations: int


class Result(Tabular):
    """A fit, fresh or stored. It prints as a table. Each of its model's own plots is a method `plot_NAME()`."""

    folder: Path | None = None  # that it was read from

    @property
    @abc.abstractmethod
    def record(self) -> Record:
        """All its numbers and findings, typed. `summary()` has the same as plain values."""

    @property
    @abc.abstractmethod
    def fields(self) -> list[Fields]:
        """Each experiment's data, best model, residuals and outliers."""

    @property
    @abc.abstractmethod
    def convergence(self) -> list[Convergence]:
        """Each run's generations, if the method was a strategy."""

    @property
    @abc.abstractmethod
    def model(self) -> Model: ...

    @abc.abstractmethod
    def _states_of(self, experiment: int) -> list[State]:
        """Those that the experiment with this index shows."""

    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""
        return self.record.as_dict()

    @property
    def parameters(self) -> dict[str, Any]:
        """The best values by name, in natural units, fixed ones too."""
        return self.record.arrays(self.record.parameters)

    def standard_errors(self, *, adjust: bool = True) -> dict[str, Any]:
        """By name, in natural units: 0 where fixed, and infinite where the data say nothing.

        `adjust=False` gives the textbook ones, which take all values to be independent, and all experiments
        to have exactly the same parameters.
        """
        errors = self.record.standard_errors if adjust else self.record.textbook_errors
        if errors is None:
            raise SolveError(_NO_ERRORS)
        return self.record.arrays(errors, missing=math.inf)

    @property
    def derived(self) -> dict[str, DerivedRecord]:
        """What the model derives, each with its `value`, `standard_error`, `lower` and `upper`."""
        return dict(self.record.derived)

    @property
    def identifiability(self) -> Identifiability:
        """The combinations of parameters that the data determine, and the changes that they leave open."""
        if self.record.identifiability is None:
            raise SolveError(_NO_ERRORS)
        return Identifiability(**self.record.identifiability.as_dict())

    @property
    def findings(self) -> list[Finding]:
        """What the readers, the model and the checks have to say."""
        return self.record.findings

    @property
    def trusted(self) -> bool:
        """Whether no finding is a doubt."""
        return self.record.trusted

    @property
    def objective(self) -> float:
        return self.record.objective

    @property
    def bic(self) -> float:
        return self.record.bic

    @property
    def aic(self) -> float:
        return self.record.aic

    @property
    def starts(self) -> list[Start]:
        """Each start's end, in the order of the starts."""
        record = self.record
        return [
            Start(each.objective, each.status, record.arrays(each.parameters), each.iterations)
            for each in record.starts
        ]

    @property
    def starts_at_best(self) -> int:
        """How many starts ended within half a unit of log-likelihood of the best."""
        return self.record.starts_at_best

    @property
    def at_bound(self) -> dict[str, str]:
        """The fitted entries that lie at a bound, each with `"lower"` or `"upper"`."""
        return dict(self.record.at_bound)

    @property
    def censored(self) -> Censored:
        """How many values were too dark to measure, and how many were saturated."""
        return Censored(self.record.censored.below, self.record.censored.above)

    @property
    def mixture_fell_back(self) -> bool:
        """Whether the outlier mixture gave way to plain log-normal noise."""
        return self.record.mixture_fell_back

    @property
    def predictions(self) -> list[np.ndarray]:
        """The best model of each experiment."""
        return [each.prediction for each in self.fields]

    @property
    def outlier_probability(self) -> list[np.ndarray]:
        """For each experiment, that of each value. It is NaN where a value is not used."""
        return [each.outlier_probability for each in self.fields]

    @property
    def states(self) -> list[dict[str, np.ndarray]]:
        """For each experiment, the best model's hidden states by name, if it was given `states`."""
        return [
            {state.name: state.values for state in self._states_of(index) if not state.is_input}
            for index in range(len(self.fields))
        ]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each number of each parameter."""
        import pandas

        entries = entries_of(self.record, blocks_of(self.record))
        return pandas.DataFrame(entries, columns=Entry._fields).set_index("parameter")

    def plot(self, experiment: int = 0) -> "Figure":
        """The data of the `experiment` with this index, beside the model, the residuals and the outliers."""
        return plot_fit(self.record, experiment, self._fields_of(experiment), self.model)

    def plot_residuals(self, experiment: int = 0) -> "Figure":
        """The histogram of an `experiment`'s residuals, with the noise model and any components of it."""
        return plot_residuals(self.record, experiment, self._fields_of(experiment))

    def plot_recovery(self, experiment: int = 0) -> "Figure":
        """For an `experiment` that is a series of frames, the recovery curve and kymographs."""
        return plot_recovery(self._fields_of(experiment))

    def plot_states(self, experiment: int = 0) -> "Figure":
        """The best model's hidden states in the `experiment` with this index, and its inputs."""
        self._fields_of(experiment)
        if not (states := self._states_of(experiment)):
            raise InputError(
                "the experiment shows no states. Give it states=lambda p, setting: {...}, a dict of arrays."
            )
        return plot_states(states)

    def plot_starts(self) -> "Figure":
        """The waterfall of the starts."""
        return plot_starts(self.record)

    def report(self, path: str | PathLike[str]) -> None:
        """Write the report to `path`, as one HTML page."""
        states = {index: self._states_of(index) for index in range(len(self.fields))}
        arrays = Arrays(self.fields, self.convergence, states=states)
        write_text(Path(path), render_report(self.record, arrays, self.model, self.parameters))

    def __getattr__(self, name: str) -> Callable[[], "Figure"]:
        if not name.startswith("plot_"):
            # Also reached when a property fails with an AttributeError, which this raises again.
            return object.__getattribute__(self, name)
        plots = self.model.plots(self.parameters, self.fields)
        if name.removeprefix("plot_") not in plots:
            raise AttributeError(f"the model has no {name}. Its own plots are: {', '.join(plots) or 'none'}.")
        return plots[name.removeprefix("plot_")].draw

    def __repr__(self) -> str:
        return format_fit(self.record)

    def _fields_of(self, experiment: int) -> Fields:
        if experiment not in range(len(self.fields)):
            raise InputError(f"the experiment must be 0 to {len(self.fields) - 1}; got {experiment!r}.")
        return self.fields[experiment]
