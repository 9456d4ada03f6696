"""A model's hidden states and its inputs: curves, lines in time, images, movies and volumes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpde.problem.fields import State
from jaxpde.report.figures import LEVELS, SIGNED, colour, literal, panels
from jaxpde.text import listed

_COLUMNS, _MOST_STATES = 4, 24
_MOST_LINES = 8  # in one panel; more make a map
_MOST_PIXELS, _MOST_POINTS = 400, 4000  # along a side, and along a curve; more would not show
_LEGEND = {
    "fontsize": "x-small",
    "title_fontsize": "x-small",
    "ncols": 2,
    "edgecolor": "none",
    "framealpha": 0.9,
}


def plot_states(states: Sequence[State]) -> Any:
    """A panel for each curve or image, and then a row of panels for each movie or volume."""
    shown = states[:_MOST_STATES]
    singles, series = ([state for state in shown if _is_series(state) == kind] for kind in (False, True))
    columns = min(max([len(singles), *(len(_planes(state)) for state in series)]), _COLUMNS)
    first_row = math.ceil(len(singles) / columns)
    figure, axes = panels((first_row + len(series)) * columns, columns=columns, size=(3.1, 2.5))
    for axis, state in zip(axes, singles, strict=False):
        _draw_single(figure, axis, state)
    spare = list(axes[len(singles) : first_row * columns])
    for row, state in zip(axes.reshape(-1, columns)[first_row:], series, strict=True):
        planes, style = _planes(state), _style(state.values)
        for axis, (label, plane) in zip(row, planes, strict=False):
            picture = _draw_image(axis, plane, state.spacing, style)
            axis.set_title(f"{_title(state)}\n{label}", fontsize="medium")
        figure.colorbar(picture, ax=row[len(planes) - 1])
        spare += list(row[len(planes) :])
    for axis in spare:
        axis.remove()
    if len(states) > len(shown):
        figure.supxlabel(literal(f"Not shown: {listed(state.name for state in states[len(shown) :])}"))
    return figure


def some_of(count: int, most: int) -> np.ndarray:
    """Up to `most` indices, evenly spread from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(most, count)).round().astype(int))


def _is_series(state: State) -> bool:
    return state.values.ndim > 2


def _title(state: State) -> str:
    name = literal(listed([state.name]))
    return f"{name} (input)" if state.is_input else name


def _planes(state: State) -> list[tuple[str, np.ndarray]]:
    """Some along the first axis, each through the middle of any other axes before the last two."""
    values, planes = state.values, []
    for first in some_of(len(values), _COLUMNS):
        index = (first, *(size // 2 for size in values.shape[1:-2]))
        labels = [f"layer {place + 1}" for place in index]
        if state.times is not None:
            labels[0] = f"t = {state.times[first]:.3g}"
        if state.spacing is not None and len(state.spacing) == 3:
            labels[-1] = f"z = {(index[-1] + 0.5) * state.spacing[0]:.3g}"
        planes.append((", ".join(labels), values[index]))
    return planes


def _draw_single(figure: Any, axis: Any, state: State) -> None:
    values, spacing = state.values, state.spacing
    axis.set_title(_title(state), fontsize="medium")
    if values.ndim == 0:
        axis.text(0.5, 0.5, f"{float(values):.5g}", ha="center", va="center", fontsize="x-large")
        axis.axis("off")
    elif spacing is not None and len(spacing) == 2:
        figure.colorbar(_draw_image(axis, values, spacing, _style(values)), ax=axis)
    elif spacing is not None:
        _draw_along_a_line(figure, axis, state, (np.arange(values.shape[-1]) + 0.5) * spacing[0])
    else:
        _draw_by_row(figure, axis, state)


def _first_axis(state: State) -> tuple[str, np.ndarray]:
    if state.times is not None:
        return "Time", state.times
    return ("Row", np.arange(len(state.values))) if state.positions is None else ("Position", state.positions)


def _draw_along_a_line(figure: Any, axis: Any, state: State, places: np.ndarray) -> None:
    """A profile, a few of them, or a kymograph."""
    from matplotlib import colormaps

    axis.set_xlabel("Position")
    if state.values.ndim == 1:
        _draw_curve(axis, places, state.values, color=colour(0))
        return
    label, rows = _first_axis(state)
    if len(rows) > _MOST_LINES:
        _draw_map(figure, axis, places, rows, state.values)
        axis.set_ylabel(label)
        return
    for shade, row, values in zip(np.linspace(0, 0.85, len(rows)), rows, state.values, strict=True):
        _draw_curve(axis, places, values, color=colormaps[LEVELS](shade), label=f"{row:.3g}")
    axis.legend(title=label, **_LEGEND)


def _draw_by_row(figure: Any, axis: Any, state: State) -> None:
    """Values that lie on no grid: a curve for each column."""
    (label, places), columns = _first_axis(state), state.values.reshape(len(state.values), -1).T
    axis.set_xlabel(label)
    if len(columns) > _MOST_LINES:
        _draw_map(figure, axis, places, np.arange(len(columns)), columns)
        axis.set_ylabel("Column")
        return
    for number, column in enumerate(columns):
        _draw_curve(axis, places, column, color=colour(number), label=str(number))
    if len(columns) > 1:
        axis.legend(title="Column", **_LEGEND)


def _in_order(places: np.ndarray, most: int) -> np.ndarray:
    order = np.argsort(places, kind="stable")
    order = order[np.isfinite(places[order])]
    return order[some_of(len(order), most)]


def _draw_curve(axis: Any, places: np.ndarray, values: np.ndarray, **style: Any) -> None:
    order = _in_order(places, _MOST_POINTS)
    axis.plot(places[order], values[order], "-" if len(order) > 1 else "o", **style)


def _draw_map(figure: Any, axis: Any, x: np.ndarray, y: np.ndarray, values: np.ndarray) -> None:
    columns, rows = (_in_order(places, _MOST_PIXELS) for places in (x, y))
    shown = values[np.ix_(rows, columns)]
    figure.colorbar(axis.pcolormesh(x[columns], y[rows], shown, rasterized=True, **_style(values)), ax=axis)


def _draw_image(axis: Any, plane: np.ndarray, spacing: np.ndarray | None, style: dict[str, Any]) -> Any:
    is_flat = spacing is not None and len(spacing) > 1
    height, width = plane.shape * (spacing[-2:] if spacing is not None and is_flat else np.ones(2))
    shown = plane[np.ix_(*(some_of(size, _MOST_PIXELS) for size in plane.shape))]
    axis.set_facecolor("0.88")
    return axis.imshow(shown, extent=(0, width, height, 0), aspect="equal" if is_flat else "auto", **style)


def _style(values: np.ndarray) -> dict[str, Any]:
    """One scale for all of a state. It is centred on zero if the state has both signs in earnest."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    if min(-low, high) > 0.05 * (reach := max(-low, high)):
        return {"cmap": SIGNED, "vmin": -reach, "vmax": reach}
    return {"cmap": LEVELS, "vmin": low, "vmax": high}
