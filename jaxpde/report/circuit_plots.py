"""Plots of gene circuits, after figures 3 and 4 of Fomekong-Nanfack et al. Each takes an `Ensemble`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpde.models.circuit.mutants import positions_of
from jaxpde.report.figures import colour, literal, panels

_KINDS = {"activation": colour(0), "repression": colour(1), "none": colour(6), "undetermined": colour(7)}


def plot_patterns(
    ensemble: Any, *, circuit: int = 0, genotype: int = 0, times: Sequence[float] | None = None, **changes: Any
) -> Any:
    """One circuit's levels at each time, with the data dashed. `changes` make a mutant, as in `predict`."""
    description = ensemble.circuit
    levels = ensemble.predict(genotype=genotype, times=times, fits=[ensemble.fits[circuit]], **changes)
    facts, frames = description.genotypes[genotype].facts, levels.groupby("time")
    figure, axes = panels(len(frames), sharex=True, sharey=True)
    for axis, (time, frame) in zip(axes, frames, strict=True):
        data = facts.rows(np.isclose(facts.time, time))
        order = np.argsort(data.lineage)
        for index, (gene, rows) in enumerate(frame.groupby("gene", sort=False)):
            axis.plot(rows.position, rows.level, color=colour(index), label=literal(gene))
            axis.plot(
                positions_of(description, data.lineage[order]),
                data.values[order, index],
                "--",
                color=colour(index),
                linewidth=0.9,
            )
        axis.set_title(f"t = {time:g}" + " min" * (description.axis is None), fontsize="medium")
    figure.supxlabel("Position" + " (% of egg length)" * (description.axis is None))
    figure.supylabel("Level (data dashed)")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def plot_weights(ensemble: Any, **options: Any) -> Any:
    """The scatter of each weight, with a panel for each target, coloured by the consensus of `network`."""
    from matplotlib.lines import Line2D

    table = ensemble.weights().merge(ensemble.network(**options))
    regulators, targets = ensemble.circuit.regulator_names, table.groupby("target", sort=False)
    figure, axes = panels(len(targets), sharey=True)
    for axis, (target, rows) in zip(axes, targets, strict=True):
        beside = 0.5 * ((rows.circuit + 0.5) / len(ensemble) - 0.5)
        axis.axhline(0, color="0.85", zorder=0)
        axis.scatter(
            rows.regulator.map(regulators.index) + beside,
            rows.weight,
            s=12,
            c=rows.consensus.map(_KINDS).tolist(),
        )
        axis.set_xticks(range(len(regulators)), map(literal, regulators), rotation=45)
        axis.set_title(f"Acting on {literal(target)}", fontsize="medium")
    figure.supylabel("Weight")
    marks = [Line2D([], [], color=own, marker="o", linestyle="") for own in _KINDS.values()]
    figure.legend(marks, _KINDS, loc="outside right upper", frameon=False)
    return figure
