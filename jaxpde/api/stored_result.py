"""A fit as its folder keeps it."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from jaxpde.models.stored import stored_model
from jaxpde.problem.fields import Fields, State
from jaxpde.problem.model import Model
from jaxpde.report.result import Result
from jaxpde.results.record import Record
from jaxpde.results.result_check import read_checked
from jaxpde.results.result_file import Arrays, Convergence
from jaxpde.results.run_folder import RESULT, folder_of
from jaxpde.results.summary import read_record

if TYPE_CHECKING:
    from jaxpde.api.fit_result import FitResult
    from jaxpde.api.scoring import Source


class StoredResult(Result):
    """The fit in a run `folder`, from its stored numbers. Nothing there is run, and JAX is not loaded."""

    def __init__(self, folder: str | PathLike[str]):
        self._record = read_record(folder)
        self.folder: Path = folder_of(folder)

    @property
    def record(self) -> Record:
        return self._record

    @property
    def fields(self) -> list[Fields]:
        return list(self._arrays.fields)

    @property
    def convergence(self) -> list[Convergence]:
        return list(self._arrays.convergence)

    @cached_property
    def model(self) -> Model:
        return stored_model(self._record, self._arrays.pictures)

    def rebuild(self, problem: "Source | None" = None) -> "FitResult":
        """The fit with its problem, which is built again. That runs the model's Python file, if it has one.

        A `problem` that was built or changed in Python is not stored, and must be given.
        """
        from jaxpde.api.rebuilding import rebuilt

        return rebuilt(self.folder, self._record, self.convergence, problem)

    def _states_of(self, experiment: int) -> list[State]:
        return list(self._arrays.states.get(experiment, ()))

    @cached_property
    def _arrays(self) -> Arrays:
        return read_checked(self.folder / RESULT, self._record)


def read_result(folder: str | PathLike[str]) -> StoredResult:
    """The fit in a run `folder`. It runs none of the model's code."""
    return StoredResult(folder)
