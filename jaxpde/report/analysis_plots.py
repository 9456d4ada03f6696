"""Plots of profiles, of draws, and of a comparison of models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxpde.report.figures import colour, literal, panels, with_unit
from jaxpde.results.record import ProfileRecord

_MOST_MARGINALS = 12


def plot_profiles(profiles: Mapping[str, ProfileRecord], units: Mapping[str, str]) -> Any:
    """The dashed line is the threshold, and the shade the interval. An open end runs to the panel's edge."""
    from matplotlib.ticker import MaxNLocator

    figure, axes = panels(len(profiles), columns=4, size=(2.6, 2.1))
    for axis, (label, own) in zip(axes, profiles.items(), strict=True):
        lower, upper, is_log = own.lower, own.upper, own.is_log
        values, rise, threshold = (np.array(each, float) for each in (own.values, own.rise, own.threshold))
        scaled = np.log(values) if is_log else values
        fine = np.union1d(scaled, np.linspace(scaled[0], scaled[-1], 200))
        signed_root = np.sign(values - own.estimate) * np.sqrt(rise)
        axis.plot(np.exp(fine) if is_log else fine, np.interp(fine, scaled, signed_root) ** 2, color=colour(0))
        axis.plot(values, rise, "o", color=colour(0), markersize=3)
        if is_log and values[-1] > 10 * values[0]:
            axis.set_xscale("log")
        else:
            axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        left, right = axis.get_xlim()
        axis.axvspan(
            left if lower is None else lower,
            right if upper is None else upper,
            color=colour(0),
            alpha=0.12,
            linewidth=0,
        )
        name = literal(with_unit(label, units.get(label, "")))
        axis.set(xlabel=f"{name}, open" if None in (lower, upper) else name, xlim=(left, right))
        if np.isfinite(threshold):
            axis.axhline(threshold, color=colour(1), linestyle="--", linewidth=1)
            axis.set_ylim(-0.05 * threshold, 1.4 * threshold)
    figure.supylabel("Rise in deviance", fontsize="medium")
    return figure


def plot_draws(draws: Mapping[str, np.ndarray], units: Mapping[str, str]) -> Any:
    """For each of the first entries, a histogram of each chain. Chains that have mixed look alike."""
    from matplotlib.ticker import MaxNLocator

    shown = list(draws.items())[:_MOST_MARGINALS]
    figure, axes = panels(len(shown), columns=4, size=(2.6, 2.0))
    for axis, (label, chains) in zip(axes, shown, strict=True):
        edges = np.histogram_bin_edges(chains, int(np.clip(chains.shape[1] ** 0.5, 8, 30)))
        axis.hist(chains.ravel(), edges, density=True, color="0.85")
        for index, chain in enumerate(chains):
            axis.hist(chain, edges, density=True, histtype="step", color=colour(index), linewidth=0.8)
        axis.set(xlabel=literal(with_unit(label, units.get(label, ""))), yticks=[])
        axis.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    figure.supylabel("Density, by chain", fontsize="medium")
    return figure


def plot_comparison(rows: Sequence[Mapping[str, Any]], criteria: Mapping[str, str], substantial: float) -> Any:
    """A panel for each criterion, with a bar for each fit's distance from that criterion's best."""
    figure, axes = panels(len(criteria), size=(3.8, 0.9 + 0.4 * len(rows)), sharey=True)
    names = [f"{literal(row['run'])} ({row['n_parameters']} parameters)" for row in rows]
    for index, (axis, (key, title)) in enumerate(zip(axes, criteria.items(), strict=True)):
        gaps = np.array([row[key] for row in rows]) - min(row[key] for row in rows)
        bars = axis.barh(range(len(rows)), gaps, color=colour(5 * index), height=0.6)
        axis.bar_label(bars, [f"{gap:,.1f}" if gap else "best" for gap in gaps], padding=3)
        axis.axvline(substantial, color=colour(1), linestyle="--", linewidth=1, zorder=0)
        axis.set_xscale("symlog", linthresh=substantial)
        axis.set(xlabel=f"{title} above the best", xlim=(0, 8 * max(gaps.max(), substantial)))
    axes[0].set_yticks(range(len(rows)), names)
    axes[0].invert_yaxis()
    return figure
