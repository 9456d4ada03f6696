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
        if not result.evolved:
            raise InputError("only an evolution strategy has generations to plot.")
        objective, longest = result.requested.coarsest(), max(len(run.curve) for run in result.evolved)
        best = np.array(
            [
                np.pad(np.fmin.accumulate(run.curve), (0, longest - len(run.curve)), "edge")
                for run in result.evolved
            ]
        )
        best = best if objective.is_likelihood else np.sqrt(best / objective.count)
        spent = result.evolved[0].evaluations_per_generation * np.arange(1, longest + 1)
        axis.plot(spent, best.T, color=colour(index), linewidth=0.5, alpha=0.4)
        axis.plot(spent, best.mean(axis=0), color=colour(index), linewidth=2, label=literal(name))
        axis.set(
            xlabel="Evaluations", ylabel="Objective" if objective.is_likelihood else "√(objective / values)"
        )
    if isinstance(results, Mapping):
        axis.legend(frameon=False)
    return figure
