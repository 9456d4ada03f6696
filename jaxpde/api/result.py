"""What every result can tell from its numbers alone, and a result as its folder keeps it."""

import abc
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpde.api.tabular import Tabular
from jaxpde.errors import InputError
from jaxpde.io.atomic import write_text
from jaxpde.models.circuit.plots import plot_network
from jaxpde.report.fit_plots import plot_fit, plot_residuals, plot_starts
from jaxpde.report.image_plots import plot_recovery
from jaxpde.report.page import render_report
from jaxpde.report.table import Entry, entries_of, format_fit
from jaxpde.results.result_check import read_checked
from jaxpde.results.result_file import Convergence, Fields
from jaxpde.results.run_folder import REPORT, RESULT, folder_of
from jaxpde.results.summary import plain, read_run
from jaxpde.results.written import record

if TYPE_CHECKING:
    import pandas

    from jaxpde.api.fit_result import FitResult
    from jaxpde.api.scoring import Source


class Start(NamedTuple):
    """Where one start ended. A failed one has no objective."""

    objective: float | None
    status: str
    parameters: dict[str, Any]
    iterations: int


class Result(Tabular):
    """A fit, fresh or stored. It prints as a table."""

    @abc.abstractmethod
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json."""

    @property
    @abc.abstractmethod
    def fields(self) -> list[Fields]:
        """Each experiment's data, best model, residuals and outliers."""

    @property
    @abc.abstractmethod
    def convergence(self) -> list[Convergence]:
        """Each run's generations, if the method was a strategy."""

    @property
    def outlier_probability(self) -> list[np.ndarray]:
        """For each experiment, each value's probability of being an outlier, and NaN where it is not used."""
        return [each.outlier_probability for each in self.fields]

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each number of each parameter."""
        import pandas

        return pandas.DataFrame(entries_of(self.summary()), columns=Entry._fields).set_index("parameter")

    def plot(self, experiment: int = 0) -> Any:
        """A Matplotlib figure of the data, the model, the residuals and the outliers, or of gene patterns."""
        return plot_fit(self.summary(), experiment, self._fields_of(experiment))

    def plot_residuals(self, experiment: int = 0) -> Any:
        """Their histogram, with the noise model and any components of it."""
        return plot_residuals(self.summary(), experiment, self._fields_of(experiment))

    def plot_recovery(self, experiment: int = 0) -> Any:
        """For a series of frames, the recovery curve and kymographs."""
        return plot_recovery(self._fields_of(experiment))

    def plot_starts(self) -> Any:
        """The waterfall of the starts."""
        return plot_starts(self.summary())

    def plot_network(self) -> Any:
        """For a gene circuit, who regulates whom."""
        return plot_network(self.summary())

    def report(self, path: str | PathLike[str]) -> None:
        """Write the report, as one HTML page."""
        write_text(Path(path), render_report(plain(self.summary()), self.fields, self.convergence))

    def __repr__(self) -> str:
        return format_fit(self.summary())

    def _fields_of(self, experiment: int) -> Fields:
        if experiment not in range(len(self.fields)):
            raise InputError(f"the experiment must be 0 to {len(self.fields) - 1}; got {experiment!r}.")
        return self.fields[experiment]


class StoredResult(Result):
    """The fit in a run folder, from its stored numbers. Nothing in the folder is run, and JAX is not loaded."""

    def __init__(self, folder: str | PathLike[str]):
        self._summary = read_run(folder)
        self.folder: Path = folder_of(folder)
        self.objective: float = self._summary["objective"]
        self.bic: float = self._summary["bic"]
        self.aic: float = self._summary["aic"]
        self.parameters = self._as_arrays(self._summary["parameters"])

    def summary(self) -> dict[str, Any]:
        return self._summary

    @property
    def fields(self) -> list[Fields]:
        return self._arrays[0]

    @property
    def convergence(self) -> list[Convergence]:
        return self._arrays[1]

    @property
    def starts(self) -> list[Start]:
        return [
            Start(each["objective"], each["status"], self._as_arrays(each["parameters"]), each["iterations"])
            for each in self._summary["starts"]
        ]

    @property
    def predictions(self) -> list[np.ndarray]:
        return [each.prediction for each in self.fields]

    def rebuild(self, problem: "Source | None" = None) -> "FitResult":
        """The fit with its problem, which is built again. That runs the model's Python file, if it has one.

        A problem that was built or changed in Python is not stored, and must be given.
        """
        from jaxpde.api.rebuilding import rebuilt

        return rebuilt(self, problem)

    @cached_property
    def _arrays(self) -> tuple[list[Fields], list[Convergence]]:
        return read_checked(self.folder / RESULT, self._summary)

    def _as_arrays(self, named: dict[str, Any]) -> dict[str, Any]:
        local = {block["name"] for block in self._summary["layout"] if block["index"] is not None}
        return {
            name: [np.array(own, float)[()] for own in value] if name in local else np.array(value, float)[()]
            for name, value in named.items()
        }


def read_result(folder: str | PathLike[str]) -> StoredResult:
    """The fit in a run folder. It runs none of the model's code."""
    return StoredResult(folder)


def write_report(folder: str | PathLike[str]) -> Path:
    """Write a run folder's report.html again from its stored numbers, and return its path."""
    result = StoredResult(folder)
    result.report(path := result.folder / REPORT)
    record(result.folder, [path])
    return path
