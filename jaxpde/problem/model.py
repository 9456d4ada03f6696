"""What a model knows beyond its equations. It needs no JAX, so stored results can use it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from jaxpde.errors import InputError
from jaxpde.findings import Finding
from jaxpde.problem.fields import Fields

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plot(NamedTuple):
    """A picture for the report, under a `title` and above a `caption`. `draw()` gives its figure."""

    title: str
    draw: Callable[[], "Figure"]
    caption: str = ""


class Model:
    """A model's own checks and plots. Subclass it, and give an instance as `Problem(..., model=...)`.

    In its methods, `p` has the best values by name, and `fields` each experiment's data and prediction.

        class Cooling(jp.Model):
            def check(self, p, fields):
                if p["rate"] < 0.1:
                    yield jp.Finding("too_short", "doubt", "The sample has hardly cooled. Measure for longer.")

    `natural_bounds` lists bounds that are answers in themselves, and raise no doubt, as `("share", "upper")`.
    `nuisance` names parameters that are no answer: their bounds raise no doubt, they are profiled only on
    request, and the printed table of several experiments leaves them out.
    """

    natural_bounds: ClassVar[frozenset[tuple[str, str]]] = frozenset()
    nuisance: ClassVar[frozenset[str]] = frozenset()

    def derived(self) -> Mapping[str, Callable[[Mapping[str, Any]], Any]]:
        """JAX functions of the named values, by name. A fit, its profiles and its samples report each one."""
        return {}

    def check(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> Iterable[Finding]:
        """Findings that join those of the fit, and so decide whether it is trusted."""
        return ()

    def plots(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> Mapping[str, Plot]:
        """Pictures by name. Each is in the report, and is the result's method `plot_NAME()`."""
        return {}

    def plot_experiment(self, fields: Fields) -> "Figure | None":
        """An experiment's data beside the model, if the usual picture does not suit them."""
        return None

    def coordinates(self, experiment: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The times and the positions of an experiment's data, for `Fields`.

        Each row has a position. Each row has a time too, or else each column.
        """
        return None

    def inputs_following(
        self, inputs: Mapping[str, np.ndarray], changed: Mapping[str, np.ndarray]
    ) -> Mapping[str, np.ndarray]:
        """Those of an experiment's `inputs` that must change too, when a fit predicts with some `changed`."""
        return {}

    # The rest serves built-in models that have a file format of their own.

    name: ClassVar[str] = ""  # of its folder, which can restore it from its `details`
    result_file: ClassVar[str | None] = None  # what `write_result` writes, in place of maps and points
    reports_rms: ClassVar[bool] = False  # under any noise model

    def details(self) -> dict[str, Any]:
        """What its plots need, for the summary."""
        return {}

    def stored_values(self, section: str | None) -> Mapping[str, Any]:
        """The parameters in a section of its file, by default the fitted ones."""
        if section is not None:
            raise InputError(f"the problem's file stores no parameters, so it has no section ${section}.")
        return {}

    def write_result(self, path: Path, p: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def write_predictions(self, path: Path, predictions: Sequence[np.ndarray]) -> None:
        raise NotImplementedError
