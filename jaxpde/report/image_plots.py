"""Images beside their best model, and the course of a series of frames."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxpde.errors import InputError
from jaxpde.problem.fields import Fields
from jaxpde.report.figures import CHANCES, LEVELS, SIGNED, colour, panels
from jaxpde.text import rounded

_MOST_PIXELS = 800  # along a side; more would not show


class Map(NamedTuple):
    """One column of the picture of a fit."""

    title: str
    values: np.ndarray
    style: dict[str, Any]
    label: str


def maps_of(fields: Fields, is_log: bool) -> list[Map]:
    """The data, the model, the residuals and any outliers. Outliers do not set the scales."""
    is_used = np.isfinite(fields.data)
    model = np.where(is_used, fields.prediction, np.nan)
    (low, high), reach = _quantiles(model, [0.001, 0.999]), _quantiles(np.abs(fields.residuals), [0.8])[0]
    margin = 0.15 * (high - low) + 1e-9 * abs(high) + 1e-30
    levels = {"cmap": LEVELS, "vmin": max(low - margin, min(low, 0)), "vmax": high + margin}
    signed = {"cmap": SIGNED, "vmin": -3 * reach - 1e-30, "vmax": 3 * reach + 1e-30}
    maps = [
        Map("Data", fields.data, levels, "Intensity"),
        Map("Model", model, levels, "Intensity"),
        Map("Residuals", fields.residuals, signed, residual_label(is_log)),
        Map("Outliers", fields.outlier_probability, {"cmap": CHANCES, "vmin": 0, "vmax": 1}, "Probability"),
    ]
    return maps[: 3 + bool(np.any(fields.outlier_probability > 0))]


def residual_label(is_log: bool) -> str:
    return "ln(data / model)" if is_log else "Data − model"


def plot_images(fields: Fields, is_log: bool) -> Any:
    """A row of maps for an image, or for the first, middle and last of its frames or planes that are used."""
    fields = _cropped(fields)
    leading, (height, width) = fields.data.shape[:-2], fields.data.shape[-2:]
    used = np.flatnonzero(~np.isnan(fields.data).all(axis=(-2, -1)))
    shown = used[np.unique(np.linspace(0, len(used) - 1, 3).round().astype(int))]
    maps, spacing = maps_of(fields, is_log), np.ones(0) if fields.spacing is None else fields.spacing[-2:]
    is_flat = len(spacing) == 2
    extent = np.array([height, width]) * (spacing if is_flat else [1, spacing[0] if spacing.size else 1])
    shape = np.clip(extent[0] / extent[1], 0.3, 1.5) if is_flat else 0.8
    figure, axes = panels(len(maps) * len(shown), columns=len(maps), size=(2.5, 2.7 * shape + 0.8 / len(shown)))
    grid, step = axes.reshape(len(shown), -1), math.ceil(max(height, width) / _MOST_PIXELS)
    for column, (title, values, style, label) in zip(grid.T, maps, strict=True):
        for axis, place in zip(column, shown, strict=True):
            plane = values[np.unravel_index(place, leading)][:: step if is_flat else 1, ::step]
            picture = axis.imshow(
                plane,
                extent=(0, extent[1], extent[0], 0),
                **({} if is_flat else {"aspect": "auto", "interpolation": "nearest"}),
                **style,
            )
            axis.set_facecolor("0.88")
            if is_flat:
                axis.set(xticks=[], yticks=[])
                axis.spines[:].set_visible(False)
            else:
                axis.set_xlabel("Position (µm)" if spacing.size else "Column")
        column[0].set_title(title, fontsize="medium")
        figure.colorbar(
            picture, ax=list(column), label=label, location="bottom", shrink=0.9, pad=0.04 / len(shown)
        )
    for axis, place in zip(grid[:, 0], shown, strict=True):
        axis.set_ylabel(
            _plane_label(fields, np.unravel_index(place, leading))
            + ("" if is_flat else "Row" if fields.times is None else "Frame")
        )
    if is_flat:
        _scale_bar(grid[0, 0], extent[1])
    return figure


def plot_recovery(fields: Fields) -> Any:
    """The mean over time where the model changes most, and kymographs along a row through there."""
    if not is_series(fields):
        raise InputError("only a series of frames with known times has a recovery curve.")
    fields = _cropped(fields)
    assert fields.times is not None and fields.spacing is not None
    times, count, width = fields.times, len(fields.times), fields.data.shape[-1]
    data, model, outlying = (
        each.reshape(count, -1, width) for each in (fields.data, fields.prediction, fields.outlier_probability)
    )
    change = np.abs(model[-1] - model[0]) / (np.abs(model[-1]) + np.abs(model[0]) + 1e-30)
    change = np.where(np.isfinite(data).any(axis=0), np.nan_to_num(change), 0)
    region, weights = (
        change >= 0.5 * np.quantile(change[change >= change.mean()], 0.98),
        np.nan_to_num(1 - outlying),
    )
    row, half = int(region.sum(axis=1).argmax()), max(1, data.shape[1] // 40)
    band = np.s_[:, max(row - half, 0) : row + half + 1]
    figure, (curve, *graphs) = panels(3, size=(3.3, 2.9))
    curve.plot(times, _mean(data, weights * region, (1, 2)), "o", color=colour(6), markersize=3.5, label="Data")
    curve.plot(times, _mean(model, weights * region, (1, 2)), color=colour(1), label="Model")
    curve.set(xlabel="Time (s)", ylabel="Mean intensity")
    curve.set_title("Where the model changes most", fontsize="medium")
    curve.legend(frameon=False)
    lines = [_mean(each[band], weights[band], 1) for each in (data, model)]
    low, high = _quantiles(lines[1], [0, 1])
    for axis, title, values in zip(graphs, ("Data", "Model"), lines, strict=True):
        places = (np.arange(width) + 0.5) * fields.spacing[-1]
        picture = axis.pcolormesh(places, times, values, cmap=LEVELS, vmin=low, vmax=high, rasterized=True)
        axis.set(xlabel="Position (µm)", ylabel="Time (s)", ylim=axis.get_ylim()[::-1], facecolor="0.88")
        axis.set_title(f"{title}, along a line", fontsize="medium")
    figure.colorbar(picture, ax=graphs, label="Intensity")
    return figure


def is_series(fields: Fields) -> bool:
    if fields.spacing is None or fields.times is None:
        return False
    return len(fields.times) > 1 and fields.data.ndim == len(fields.spacing) + 1


def _mean(values: np.ndarray, weights: np.ndarray, axis: Any) -> np.ndarray:
    total = weights.sum(axis=axis)
    return np.nansum(values * weights, axis=axis) / np.where(total > 0, total, np.nan)


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    finite = values[np.isfinite(values)]
    return np.quantile(finite[:: 1 + finite.size // 100_000], shares) if finite.size else np.ones(len(shares))


def _cropped(fields: Fields) -> Fields:
    """Without the margin in which nothing is used."""
    is_used = np.isfinite(fields.data).reshape(-1, *fields.data.shape[-2:]).any(axis=0)
    rows, columns = (
        slice(cells[0], cells[-1] + 1)
        for cells in (np.flatnonzero(is_used.any(axis=1 - axis)) for axis in (0, 1))
    )
    rows = rows if fields.spacing is not None and len(fields.spacing) > 1 else slice(None)
    return fields._replace(**{name: getattr(fields, name)[..., rows, columns] for name in Fields._fields[:4]})


def _plane_label(fields: Fields, index: tuple[Any, ...]) -> str:
    labels = [f"Layer {place + 1}" for place in index]
    if fields.times is not None and index:
        labels[0] = f"{rounded(fields.times[index[0]], 3)} s"
    if fields.spacing is not None and len(fields.spacing) == 3:
        labels[-1] = f"z = {(index[-1] + 0.5) * fields.spacing[0]:.3g} µm"
    return ", ".join(labels)


def _scale_bar(axis: Any, width: float) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    decade = 10.0 ** math.floor(math.log10(width / 4))
    length = max(digit * decade for digit in (1, 2, 5) if digit * decade <= width / 4 * (1 + 1e-9))
    bar = AnchoredSizeBar(
        axis.transData,
        length,
        f"{length:g} µm",
        "lower left",
        pad=0.25,
        sep=2,
        size_vertical=width / 90,
        fontproperties={"size": 8},
    )
    bar.patch.set(alpha=0.8, linewidth=0)
    axis.add_artist(bar)
