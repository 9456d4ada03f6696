"""A prediction with its band, as arrays, as a table and as a picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxpde.problem.fields import State
from jaxpde.report.figures import colour, literal, panels
from jaxpde.report.state_plots import plot_states, some_of
from jaxpde.report.tabular import Tabular
from jaxpde.text import aligned

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_MOST_ROWS, _MOST_LINES = 20, 6
_ARRAYS = ("value", "lower", "upper", "standard_error")


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Tabular):
    """What a fit predicts. It prints as a table.

    - `value`: the best model's.
    - `lower`, `upper`: the band at the `level`, for each value on its own. It has no end where the value
      depends on something that the data leave open.
    - `standard_error`: that of the value, without any noise of a new measurement.
    - `spacing`: the size of the cells, if its last axes are a grid's.
    - `axes`: for other axes whose coordinates are known, by their index: a name, and the coordinates.
    - `symmetry`: that of the grid. With one, the last axis is the radius `r`.
    """

    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    standard_error: np.ndarray
    level: float
    spacing: np.ndarray | None
    axes: Mapping[int, tuple[str, np.ndarray]]
    symmetry: str | None = None

    def columns(self, most: int | None = None) -> dict[str, np.ndarray]:
        """The coordinates and the four arrays, flat, for all values or the first `most`."""
        flat = np.arange(self.value.size)[:most]
        indices = np.unravel_index(flat, self.value.shape) if self.value.ndim else ()
        columns = {
            name: places[index] for (name, places), index in zip(self._coordinates(), indices, strict=True)
        }
        return columns | {name: np.ravel(getattr(self, name))[flat] for name in _ARRAYS}

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each value."""
        import pandas

        return pandas.DataFrame(self.columns())

    def plot(self) -> "Figure":
        """Curves in their bands, or maps of the value and its standard error."""
        coordinates = self._coordinates()
        if self.value.ndim not in (1, 2) or (self.spacing is not None and len(self.spacing) > 1):
            times = self.axes[0][1] if 0 in self.axes else None
            maps = {"Prediction": self.value, "Standard error": self.standard_error}
            return plot_states(
                [State(name, False, values, self.spacing, times) for name, values in maps.items()]
            )
        along = self.value.ndim - 1 if self.spacing is not None else int(np.argmax(self.value.shape))
        label, places = coordinates.pop(along)
        order = np.argsort(places, kind="stable")
        value, lower, upper = (
            np.moveaxis(each, along, -1).reshape(-1, len(places))[:, order]
            for each in (self.value, self.lower, self.upper)
        )
        figure, (axis,) = panels(1, size=(5.2, 3))
        shown = some_of(len(value), _MOST_LINES)
        for number, row in enumerate(shown):
            name = literal(f"{coordinates[0][0]} = {coordinates[0][1][row]:.3g}") if coordinates else None
            axis.plot(
                places[order], value[row], "-" if len(places) > 1 else "o", color=colour(number), label=name
            )
            axis.fill_between(
                places[order], lower[row], upper[row], color=colour(number), alpha=0.25, linewidth=0
            )
        if (is_open := np.isinf(upper[shown]).any(axis=0)).any():
            style = {"transform": axis.get_xaxis_transform(), "color": "0.9", "zorder": 0}
            axis.fill_between(places[order], 0, 1, where=is_open, label="Not determined", **style)
        axis.set(xlabel=literal(label), ylabel=f"Prediction, with its {100 * self.level:g}% band")
        if coordinates or is_open.any():
            figure.legend(loc="outside right upper", frameon=False)
        return figure

    def __repr__(self) -> str:
        columns = self.columns(_MOST_ROWS)
        rows = [[f"{number:.5g}" for number in row] for row in zip(*columns.values(), strict=True)]
        if self.value.size > _MOST_ROWS:
            rows.append([f"… {self.value.size - _MOST_ROWS:,} more values"])
        remarks = [f"The band is at the level {self.level:g}."]
        if missing := np.isnan(self.value).sum():
            remarks.append(
                f"{missing:,} values are NaN: they lie outside the model's grid, or its solve failed."
            )
        return "\n".join([*aligned([list(columns), *rows]), "", *remarks])

    def _coordinates(self) -> list[tuple[str, np.ndarray]]:
        shape, spacing = self.value.shape, np.zeros(0) if self.spacing is None else self.spacing
        leading = len(shape) - len(spacing)
        coordinates = [
            self.axes.get(axis, (f"index_{axis}", np.arange(shape[axis]))) for axis in range(leading)
        ]
        names = ("yzr" if self.symmetry else "zyx")[3 - len(spacing) :]
        for name, cells, size in zip(names, shape[leading:], spacing, strict=True):
            coordinates.append((name, (np.arange(cells) + 0.5) * size))
        # An input may have the name of another column, or one that a spreadsheet would run.
        return [
            (f"input {name}" if name in _ARRAYS or not name[:1].isalpha() else name, places)
            for name, places in coordinates
        ]
