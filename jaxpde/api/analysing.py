"""What `profile` and `sample` do first: find the fit, and the folder for what they learn."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from jaxpde.api.fit_result import FitResult
from jaxpde.api.saving import writing_to
from jaxpde.api.stored_result import StoredResult
from jaxpde.results.checkpoints import CheckpointFolder
from jaxpde.results.run_folder import locked
from jaxpde.runtime.lanes import Lanes
from jaxpde.runtime.remote import connected

Fit = FitResult | StoredResult | str | PathLike[str]


@contextmanager
def analysing(
    fit: Fit, command: str, out: str | PathLike[str] | None, width: int | None, executor: Any
) -> Iterator[tuple[FitResult, Path | None, Lanes]]:
    """A fit, the locked folder for what is learnt of it, and lanes that keep their checkpoints there.

    The folder is by default the one that the fit came from.
    """
    folder = None if out is None else Path(out)
    with ExitStack() as stack:
        if not isinstance(fit, FitResult):
            stored = fit if isinstance(fit, StoredResult) else StoredResult(fit)
            if folder is None:
                stack.enter_context(locked(folder := stored.folder))
            fit = StoredResult(stored.folder).rebuild()
        if folder is not None:
            stack.enter_context(
                writing_to(folder, fit.requested, fit.origin.identity, with_samples=command == "sample")
            )
        lanes = Lanes(
            width,
            footprint=fit.problem.full.footprint,
            executor=stack.enter_context(connected(executor)),
            checkpoints=CheckpointFolder(folder, command) if folder else None,
        )
        yield fit, folder, lanes
