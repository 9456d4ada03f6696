"""A fit against its data, its residuals' histogram, and its starts."""

from typing import Any

import numpy as np

from jaxpde.problem.fields import Fields
from jaxpde.problem.model import Model
from jaxpde.report.figures import colour, panels
from jaxpde.report.image_plots import maps_of, plot_images, residual_label
from jaxpde.results.record import Record

_MOST_POINTS = 20_000


def plot_fit(record: Record, index: int, fields: Fields, model: Model) -> Any:
    """The picture that suits an experiment's data."""
    if (own := model.plot_experiment(fields)) is not None:
        return own
    is_log, positions = record.experiments[index].log_residuals, fields.positions
    if positions is not None and positions.shape[1] > 1 and fields.data.ndim == 1:
        return _scattered(fields, positions, is_log)
    if fields.data.ndim == 1 or (fields.spacing is None and fields.data[0].size <= 8):
        return _along_a_line(fields, is_log)
    return plot_images(fields, is_log)


def plot_residuals(record: Record, index: int, fields: Fields) -> Any:
    """Bars are the residuals, shared out by their probability of being outliers. Lines are the noise model."""
    figure, axes = panels(2, size=(3.9, 2.8), sharex=True)
    centres, ordinary, outlying, *expected = fields.histogram.T
    width, has_outliers = np.ptp(centres) / (len(centres) - 1), expected[1].any()
    edges = np.append(centres - width / 2, centres[-1] + width / 2)
    for axis in axes:
        axis.stairs(ordinary + outlying, edges, fill=True, color="0.8", label="Residuals")
        if has_outliers:
            axis.stairs(outlying, edges, fill=True, color=colour(4), alpha=0.5, label="Taken for outliers")
            axis.plot(centres, expected[0], color=colour(0), label="Ordinary noise")
            axis.plot(centres, expected[1], color=colour(1), label="Outliers")
        axis.plot(centres, sum(expected), "k--" if has_outliers else "k", linewidth=1, label="Noise model")
        axis.set_xlabel(residual_label(record.experiments[index].log_residuals))
    seen = (ordinary + outlying)[ordinary + outlying > 0]
    axes[0].set_ylabel("Density")
    axes[1].set(
        yscale="log",
        ylabel="Density, on a log scale",
        ylim=(max(seen.min() / 2, seen.max() / 3e3), 2 * seen.max()),
    )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def plot_starts(record: Record) -> Any:
    """The waterfall: how far above the best each start ended, in order. A level step is an optimum."""
    from matplotlib.ticker import MaxNLocator

    figure, (axis,) = panels(1, size=(5.2, 2.7))
    ended = np.sort([start.objective for start in record.starts if start.objective is not None])
    gaps, ranks, best = (
        (ended - ended[0]) / record.nat,
        np.arange(1, len(ended) + 1),
        record.starts_at_best,
    )
    axis.plot(ranks, gaps, color="0.8", zorder=0)
    for part, index, label in ((np.s_[:best], 0, "At the best"), (np.s_[best:], 1, "Elsewhere")):
        if ranks[part].size:
            axis.plot(ranks[part], gaps[part], "os"[index], color=colour(index), markersize=5, label=label)
    failed = len(record.starts) - len(ended)
    axis.set_yscale("symlog", linthresh=1, linscale=0.5)
    axis.set(
        xlabel=f"Starts, from the best ({failed} failed)" if failed else "Starts, from the best",
        ylabel="Log-likelihood below the best",
        ylim=(-0.3, 3 * max(gaps.max(), 3)),
    )
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.legend(frameon=False, loc="upper left")
    return figure


def _along_a_line(fields: Fields, is_log: bool) -> Any:
    count = len(fields.data)
    if fields.spacing is not None:
        places, label = (np.arange(count) + 0.5) * fields.spacing[0], "Position (µm)"
    elif fields.positions is not None and fields.positions.shape[1] == 1:
        places, label = fields.positions[:, 0], "Position"
    else:
        places, label = np.arange(count), "Row"
    order = np.argsort(places)[:: 1 + count // _MOST_POINTS]
    data, model, residuals, outlying = (np.reshape(each, (count, -1))[order].T for each in fields[:4])  # type: ignore[arg-type]
    figure, axes = panels(2, size=(3.9, 2.9), sharex=True)
    style = {"markersize": float(np.clip(90 / len(order) ** 0.5, 1.5, 4)), "markeredgewidth": 0}
    for column, is_outlier in enumerate(outlying > 0.5):
        own = colour(column) if len(data) > 1 else colour(0)
        for axis, values in zip(axes, (data[column], residuals[column]), strict=True):
            axis.plot(
                places[order], np.where(is_outlier, np.nan, values), "o", color=own, label="Data", **style
            )
            if is_outlier.any():
                axis.plot(
                    places[order][is_outlier],
                    values[is_outlier],
                    "s",
                    color=colour(4),
                    label="Outliers",
                    **style,
                )
        axes[0].plot(places[order], model[column], color=own if len(data) > 1 else "k", label="Model", zorder=3)
    axes[1].axhline(0, color="k", linewidth=1)
    axes[0].set(xlabel=label, ylabel="Value")
    axes[1].set(xlabel=label, ylabel=residual_label(is_log))
    entries = dict(zip(*axes[0].get_legend_handles_labels()[::-1], strict=True))
    figure.legend(
        entries.values(), entries, loc="outside right upper", frameon=False, markerscale=5 / style["markersize"]
    )
    return figure


def _scattered(fields: Fields, positions: np.ndarray, is_log: bool) -> Any:
    maps, step = maps_of(fields, is_log), 1 + len(positions) // _MOST_POINTS
    figure, axes = panels(len(maps), columns=4, size=(2.6, 3.2), sharex=True, sharey=True)
    y, x = positions[::step, -2:].T
    for axis, (title, values, style, label) in zip(axes, maps, strict=True):
        dots = axis.scatter(x, y, c=values[::step], s=np.clip(8000 / len(x), 1, 30), linewidths=0, **style)
        axis.set(aspect="equal", xlabel="x", facecolor="0.88")
        axis.set_title(title, fontsize="medium")
        figure.colorbar(dots, ax=axis, label=label, location="bottom", shrink=0.85)
    axes[0].set(ylabel="y", ylim=axes[0].get_ylim()[::-1])
    return figure
