"""The progress bar."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from jaxpde.optimize.multistart import Progress


@contextmanager
def progress_bar(shown: bool) -> Iterator[Progress]:
    """A function that shows a search's stage on standard error, from any thread."""
    if not shown:
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = [
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[best]}"),
        progress.TimeElapsedColumn(),
    ]
    # In a notebook, Rich can redraw a bar only with the widgets.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    with progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
        tasks: dict[str, progress.TaskID] = {}

        def show(stage: str, done: int, total: int, best: float) -> None:
            if stage not in tasks:
                tasks[stage] = bar.add_task(stage, best="")
            bar.update(
                tasks[stage],
                completed=done,
                total=total,
                best=f"best {best:.7g}" if math.isfinite(best) else "",
            )

        yield show
