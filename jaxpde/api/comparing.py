"""The verb `compare`, and its result."""

import dataclasses
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from jaxpde.errors import InputError
from jaxpde.report.analyses import SUBSTANTIAL, format_comparison
from jaxpde.report.analysis_plots import plot_comparison
from jaxpde.report.result import Result
from jaxpde.report.tabular import Tabular
from jaxpde.results.comparison import rank
from jaxpde.results.summary import read_record

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

Fit = Result | str | PathLike[str]


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """Fits of the same data, best first. It prints as a table.

    Each of `rows` has `run`, `n_parameters`, the textbook `bic` and `aic`, `adjusted_bic` and `adjusted_aic`,
    and the difference of each from the first row's, as `delta_bic` and so on. `per_experiment` has such rows
    for each experiment. The adjusted criteria count `inflation` values as one independent value.
    """

    rows: list[dict[str, Any]]
    per_experiment: dict[str, list[dict[str, Any]]]
    inflation: float
    adjust: bool

    @property
    def best(self) -> str:
        return self.rows[0]["run"]

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.rows).set_index("run")

    def plot(self) -> "Figure":
        """Each fit's BIC above the best. The dashed line is a substantial difference."""
        criteria = {"adjusted_bic": "Adjusted BIC"} if self.inflation > 1 else {}
        return plot_comparison(self.rows, criteria | {"bic": "BIC"}, SUBSTANTIAL)

    def __repr__(self) -> str:
        return format_comparison(self.rows, self.per_experiment, self.inflation, self.adjust)


def compare(fits: Mapping[str, Fit] | Iterable[Fit], *, adjust: bool = True) -> Comparison:
    """Rank `fits` or run folders by BIC. A dict names them. Of a folder, only the stored numbers are read.

    With `adjust` the order allows for noise that neighbours share. Fits to different data are refused.
    """
    if isinstance(fits, Mapping):
        named = dict(fits)
    else:
        listed = list(fits) if isinstance(fits, Iterable) and not isinstance(fits, str) else [fits]
        named = {
            f"fit {number}" if isinstance(fit, Result) else fspath(fit): fit
            for number, fit in enumerate(listed, start=1)
        }
    if len(named) < 2:
        raise InputError("a comparison needs at least two different fits.")
    records = {run: fit.record if isinstance(fit, Result) else read_record(fit) for run, fit in named.items()}
    return Comparison(*rank(records, adjust), adjust)
