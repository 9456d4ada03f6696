"""Profile likelihoods with their intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxpde.report.figures import colour, literal, panels


def plot_profiles(curves: Mapping[str, Any], intervals: Mapping[str, Any]) -> Any:
    """The dashed line is the threshold, and the shade the interval. An open end runs to the panel's edge."""
    from matplotlib.ticker import MaxNLocator

    figure, axes = panels(len(curves), columns=4, size=(2.6, 2.1))
    for axis, (label, curve) in zip(axes, curves.items(), strict=True):
        lower, upper, _ = intervals[label]
        scaled = np.log(curve.values) if curve.is_log else curve.values
        fine = np.union1d(scaled, np.linspace(scaled[0], scaled[-1], 200))
        signed_root = np.sign(curve.values - curve.estimate) * np.sqrt(curve.rise)
        axis.plot(
            np.exp(fine) if curve.is_log else fine, np.interp(fine, scaled, signed_root) ** 2, color=colour(0)
        )
        axis.plot(curve.values, curve.rise, "o", color=colour(0), markersize=3)
        if curve.is_log and curve.values[-1] > 10 * curve.values[0]:
            axis.set_xscale("log")
        else:
            axis.xaxis.set_major_locator(MaxNLocator(3))
        left, right = axis.get_xlim()
        axis.axvspan(
            left if lower is None else lower,
            right if upper is None else upper,
            color=colour(0),
            alpha=0.12,
            linewidth=0,
        )
        axis.set(xlabel=literal(label) + " (open)" * (None in (lower, upper)), xlim=(left, right))
        if np.isfinite(curve.threshold):
            axis.axhline(curve.threshold, color=colour(1), linestyle="--", linewidth=1)
            axis.set_ylim(-0.05 * curve.threshold, 1.4 * curve.threshold)
    figure.supylabel("Rise in deviance", fontsize="medium")
    return figure
