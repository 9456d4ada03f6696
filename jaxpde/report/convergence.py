"""The convergence of evolution strategies, after figure 5 of Fomekong-Nanfack et al."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jaxpde.errors import InputError
from jaxpde.report.figures import colour, literal, panels
from jaxpde.results.result_file import Convergence

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Evolving(Protocol):
    """A fit, fresh or stored."""

    @property
    def convergence(self) -> list[Convergence]: ...


def plot_convergence(results: Evolving | Mapping[str, Evolving]) -> "Figure":
    """The best value so far against the evaluations. `results` is a strategy's fit, or a dict of named ones.

    Thin lines are runs, and thick ones their mean. Values are those that the search saw.
    """
    named = results if isinstance(results, Mapping) else {"": results}
    return plot_runs({name: result.convergence for name, result in named.items()})


def plot_runs(named: Mapping[str, Sequence[Convergence]]) -> Any:
    if not all(named.values()):
        raise InputError("only an evolution strategy has generations to plot.")
    figure, (axis,) = panels(1, size=(5.2, 3.2))
    for index, (name, runs) in enumerate(named.items()):
        spent = max((run.evaluations for run in runs), key=len)
        best = np.array(
            [np.pad(np.fmin.accumulate(run.values), (0, len(spent) - len(run.values)), "edge") for run in runs]
        )
        axis.plot(spent, best.T, color=colour(index), linewidth=0.5, alpha=0.4)
        axis.plot(spent, best.mean(axis=0), color=colour(index), linewidth=2, label=literal(name))
    low, high = axis.dataLim.intervaly
    axis.set(xlabel="Evaluations", ylabel="Objective", yscale="log" if 0 < 10 * low < high else "linear")
    if any(named):
        axis.legend(frameon=False)
    return figure
