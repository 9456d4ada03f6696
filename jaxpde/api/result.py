"""What every result can tell from its numbers alone, and a result as its folder keeps it."""

import abc
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxpde.io.result_file import Convergence, Fields, read_arrays
from jaxpde.io.run_folder import RESULT, folder_of
from jaxpde.io.summary import read_run
from jaxpde.report.table import format_fit

if TYPE_CHECKING:
    from jaxpde.api.fit_result import FitResult
    from jaxpde.api.scoring import Source


class Start(NamedTuple):
    """Where one start ended. A failed one has no objective."""

    objective: float | None
    status: str
    parameters: dict[str, Any]
    iterations: int


class Result(abc.ABC):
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

    def __repr__(self) -> str:
        return format_fit(self.summary())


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

    @property
    def outlier_probability(self) -> list[np.ndarray]:
        return [each.outlier_probability for each in self.fields]

    def rebuild(self, problem: "Source | None" = None) -> "FitResult":
        """The fit with its problem, which is built again. That runs the model's Python file, if it has one.

        A problem that was built or changed in Python is not stored, and must be given.
        """
        from jaxpde.api.rebuilding import rebuilt

        return rebuilt(self, problem)

    @cached_property
    def _arrays(self) -> tuple[list[Fields], list[Convergence]]:
        return read_arrays(self.folder / RESULT)

    def _as_arrays(self, named: dict[str, Any]) -> dict[str, Any]:
        local = {block["name"] for block in self._summary["layout"] if block["index"] is not None}
        return {
            name: [np.array(own, float)[()] for own in value] if name in local else np.array(value, float)[()]
            for name, value in named.items()
        }


def read_result(folder: str | PathLike[str]) -> StoredResult:
    """The fit in a run folder. It runs none of the model's code."""
    return StoredResult(folder)
