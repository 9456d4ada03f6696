"""Plots of gene circuits, after figures 3 and 4 of Fomekong-Nanfack et al., and of their network."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxpde.problem.fields import Fields
from jaxpde.problem.model import Model, Plot
from jaxpde.report.figures import SIGNED, colour, literal, panels

_KINDS = {"activation": colour(0), "repression": colour(1), "none": colour(6), "undetermined": colour(7)}
_MOST_TIMES = 12
_LEAST_EFFECT = 1.0


class Levels(NamedTuple):
    """Rows of a time, a position, and a value for each gene."""

    times: np.ndarray
    positions: np.ndarray
    values: np.ndarray

    def at(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(np.isclose(self.times, time))
        rows = rows[np.argsort(self.positions[rows])]
        return self.positions[rows], self.values[rows].T


def plot_levels(model: Levels, data: Levels, genes: Sequence[str], is_fly: bool) -> Any:
    """A panel for each time, with the model as lines and the data as dots."""
    times = np.unique(model.times)
    times = times[np.unique(np.linspace(0, len(times) - 1, _MOST_TIMES).round().astype(int))]
    figure, axes = panels(len(times), size=(3.1, 2.1), sharex=True, sharey=True)
    for axis, time in zip(axes, times, strict=True):
        (places, lines), (measured, dots) = model.at(time), data.at(time)
        for index, (gene, line, own) in enumerate(zip(genes, lines, dots, strict=False)):
            style = ("-", "--", ":")[index // 8 % 3]
            axis.plot(places, line, style, color=colour(index), label=literal(gene))
            axis.plot(measured, own, "o", color=colour(index), markersize=2.2, markeredgewidth=0)
        axis.set_title(f"t = {time:g} min" if is_fly else f"t = {time:g}", fontsize="medium")
    figure.supxlabel("Position (% of egg length)" if is_fly else "Position", fontsize="medium")
    figure.supylabel("Level (dots are data)", fontsize="medium")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


class CircuitPlots(Model):
    """A circuit as far as its plots need it: its regulators' names and peak levels, and if it is the fly's."""

    name = "circuit"

    def __init__(self, regulators: Sequence[str], peaks: Sequence[float], is_fly: bool):
        self.regulators, self.peaks, self.is_fly = list(regulators), list(peaks), is_fly

    def details(self) -> dict[str, Any]:
        return {"regulators": self.regulators, "peaks": self.peaks, "is_fly": self.is_fly}

    def plot_experiment(self, fields: Fields) -> Any:
        if fields.times is None or fields.positions is None:
            return None
        model, data = (
            Levels(fields.times, fields.positions[:, 0], each) for each in (fields.prediction, fields.data)
        )
        return plot_levels(model, data, self.regulators, self.is_fly)

    def plots(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> dict[str, Plot]:
        caption = "The best circuit. Others may fit as well with other weights: compare them in an Ensemble."
        effects = weights_of(p) * np.array(self.peaks)
        return {"network": Plot("The network", partial(_plot_network, effects, self.regulators), caption)}


def weights_of(p: Mapping[str, Any]) -> np.ndarray:
    """A row for each gene, and a column for each regulator: the genes, the inputs, and the maternal one."""
    genes = len(p["W"])
    return np.column_stack([p["W"], np.reshape(p["E"], (genes, np.size(p["E"]) // genes)), p["m"]])


def _plot_network(effects: np.ndarray, regulators: Sequence[str]) -> Any:
    """Each weight times its regulator's peak: as a matrix, and those above 1 as arrows and bars."""
    names, genes = list(map(literal, regulators)), len(effects)
    reach = max(np.quantile(np.abs(effects), 0.95), _LEAST_EFFECT)
    figure, (matrix, graph) = panels(2, size=(4.4, 3.9))
    picture = matrix.imshow(effects, cmap=SIGNED.removesuffix("_r"), vmin=-reach, vmax=reach)
    matrix.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    matrix.set_yticks(range(genes), names[:genes])
    matrix.set(xlabel="Regulator", ylabel="Target")
    figure.colorbar(picture, ax=matrix, label="Weight × the regulator's peak", shrink=0.8, extend="both")
    _draw_graph(graph, effects / reach, np.abs(effects) > _LEAST_EFFECT, names)
    return figure


def _draw_graph(axis: Any, strengths: np.ndarray, is_drawn: np.ndarray, names: list[str]) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Circle, FancyArrowPatch

    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    places, radius = np.column_stack([np.cos(angles), np.sin(angles)]), min(0.2, 1.6 / len(names))
    nodes = [
        Circle(
            place, radius, facecolor="white" if index < len(strengths) else "0.88", edgecolor="0.3", zorder=3
        )
        for index, place in enumerate(places)
    ]
    for node, name in zip(nodes, names, strict=True):
        axis.add_patch(node)
        axis.text(*node.center, name, ha="center", va="center", fontsize=min(10, 90 / len(names)), zorder=4)
    for target, regulator in np.argwhere(is_drawn):
        strength, outwards = strengths[target, regulator], places[target]
        ends, bend, clips = (places[regulator], outwards), 0.12, (nodes[regulator], nodes[target])
        if target == regulator:
            aside, foot = 0.65 * radius * np.array([-outwards[1], outwards[0]]), outwards * (1 + 0.8 * radius)
            ends, bend, clips = (foot - aside, foot + aside), 1.7, (None, None)
        arrow = FancyArrowPatch(
            *ends,
            arrowstyle="-|>" if strength > 0 else "|-|, widthA=0, widthB=0.3",
            connectionstyle=f"arc3, rad={bend}",
            patchA=clips[0],
            patchB=clips[1],
            shrinkA=0,
            shrinkB=3,
            mutation_scale=11,
            linewidth=0.4 + 2.2 * min(abs(strength), 1),
            color=_KINDS["activation" if strength > 0 else "repression"],
        )
        axis.add_patch(arrow)
    axis.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect="equal")
    axis.axis("off")
    marks = {kind: Line2D([], [], color=_KINDS[kind]) for kind in ("activation", "repression")}
    axis.legend(marks.values(), marks, loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, frameon=False)


def plot_weights(table: Any, regulators: list[str]) -> Any:
    """An ensemble's weights and their consensus, with a panel for each target."""
    from matplotlib.lines import Line2D

    targets, count = table.groupby("target", sort=False), table.circuit.nunique()
    figure, axes = panels(len(targets), sharey=True)
    for axis, (target, rows) in zip(axes, targets, strict=True):
        beside = 0.5 * ((rows.circuit + 0.5) / count - 0.5)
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
