"""The density across the front, at several times. It needs no JAX, so stored results can use it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxpde.io.units import SECONDS, size_of
from jaxpde.problem.fields import Fields
from jaxpde.problem.model import Model, Plot
from jaxpde.report.figures import LEVELS, literal, panels, with_unit
from jaxpde.report.state_plots import some_of

_MOST_TIMES, _MOST_PANELS, _BINS = 6, 18, 60


class InvasionPlots(Model):
    """`names` are those of the experiments."""

    name = "invasion"

    def __init__(self, names: Sequence[str], length_unit: str | None, time_unit: str | None):
        self.names, self.length_unit, self.time_unit = list(names), length_unit, time_unit

    def details(self) -> dict[str, Any]:
        return {"names": self.names, "length_unit": self.length_unit, "time_unit": self.time_unit}

    def plots(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> dict[str, Plot]:
        caption = (
            "Points are the data, and lines the model. The dashed line is the first frame without its noise, "
            "which the model starts from. A movie is averaged at each distance from its first edge."
        )
        return {"profiles": Plot("Profiles over time", partial(self._plot_all, fields), caption)}

    def plot_experiment(self, fields: Fields) -> Any:
        if fields.spacing is not None:
            return None
        figure, axes = panels(2, size=(3.9, 2.9), sharex=True)
        self._draw(axes[0], fields)
        places, label, data, model = _profiles(fields)
        for index, colour in _shown(len(data)):
            axes[1].plot(places, data[index] - model[index], "o", color=colour, markersize=3)
        axes[1].axhline(0, color="k", linewidth=1)
        axes[1].set(xlabel=self._along(label), ylabel="Data − model")
        return figure

    def _plot_all(self, fields: Sequence[Fields]) -> Any:
        shown = some_of(len(fields), _MOST_PANELS)
        figure, axes = panels(len(shown), size=(3.9, 2.9))
        for axis, index in zip(axes, shown, strict=True):
            self._draw(axis, fields[index])
            axis.set_title(literal(self.names[index]), fontsize="medium", wrap=True)
        return figure

    def _draw(self, axis: Any, fields: Fields) -> None:
        assert fields.times is not None
        # A movie's times are in seconds, and a table's in the unit of the results.
        times = (
            fields.times if fields.spacing is None else fields.times / size_of(self.time_unit or "s", SECONDS)
        )
        places, label, data, model = _profiles(fields)
        for index, colour in _shown(len(data)):
            time = literal(f"{times[index]:.4g} {self.time_unit or ''}".strip())
            axis.plot(places, data[index], "o", color=colour, markersize=3, markeredgewidth=0)
            axis.plot(places, model[index], "-" if index else "--", color=colour, label=time)
        axis.set(xlabel=self._along(label), ylabel="Density")
        axis.legend(frameon=False, fontsize="small", handlelength=1.2)

    def _along(self, label: str) -> str:
        return literal(with_unit(label, self.length_unit or ""))


def frames_of(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """The data and the model, with the times along the first axis."""
    return (fields.data.T, fields.prediction.T) if fields.spacing is None else (fields.data, fields.prediction)


def _shown(count: int) -> list[tuple[int, Any]]:
    from matplotlib import colormaps

    return [(index, colormaps[LEVELS](0.85 * index / (count - 1))) for index in some_of(count, _MOST_TIMES)]


def _profiles(fields: Fields) -> tuple[np.ndarray, str, np.ndarray, np.ndarray]:
    """The places along a line and their label, and the data and the model there for each time."""
    data, model = frames_of(fields)
    if fields.spacing is None:
        assert fields.positions is not None
        return fields.positions[:, 0], "Position", data, model
    if data.ndim == 2:
        return (np.arange(data.shape[1]) + 0.5) * fields.spacing[0], "Position", data, model
    is_used = ~np.isnan(data).all(axis=0)
    distance = _from_edge(model[0], is_used, fields.spacing)[is_used]
    width = max(np.ptp(distance) / _BINS, fields.spacing.max())
    bins = np.unique(np.floor(distance / width), return_inverse=True)[1]

    def means(values: np.ndarray) -> np.ndarray:
        is_known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.bincount(bins, np.where(is_known, values, 0)) / np.bincount(bins, is_known)

    data, model = (np.array([means(frame[is_used]) for frame in each]) for each in (data, model))
    return means(distance), "Distance beyond the first edge", data, model


def _from_edge(first: np.ndarray, is_used: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Each pixel's distance from the edge of the cells, which is negative among them."""
    from scipy import ndimage

    level = first[is_used].min() + np.ptp(first[is_used]) / 4
    outside, inside = (
        ndimage.distance_transform_edt(~(is_used & own), spacing) for own in (first > level, first <= level)
    )
    return outside - inside
