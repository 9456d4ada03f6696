"""The convergence of evolution strategies, after figure 5 of Fomekong-Nanfack et al."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpde.errors import InputError
from jaxpde.report.figures import colour, literal, panels


def plot_convergence(results: Any) -> Any:
    """The best value so far against the evaluations, for a fit by a strategy, or a dict of named ones.

    Thin lines are runs, and thick ones their mean. Values are those that the search saw.
    """
    named = results if isinstance(results, Mapping) else {"": results}
    figure, (axis,) = panels(1, size=(5.5, 3.6))
    for index, (name, result) in enumerate(named.items()):
        if not result.convergence:
            raise InputError("only an evolution strategy has generations to plot.")
        runs = result.convergence
        spent = max((run.evaluations for run in runs), key=len)
        best = np.array(
            [np.pad(np.fmin.accumulate(run.values), (0, len(spent) - len(run.values)), "edge") for run in runs]
        )
        axis.plot(spent, best.T, color=colour(index), linewidth=0.5, alpha=0.4)
        axis.plot(spent, best.mean(axis=0), color=colour(index), linewidth=2, label=literal(name))
        axis.set(xlabel="Evaluations", ylabel="Objective", yscale="log" if np.all(best > 0) else "linear")
    if isinstance(results, Mapping):
        axis.legend(frameon=False)
    return figure
