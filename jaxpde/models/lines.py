"""Values at positions along one axis, and the line of cells that their model is solved on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.boundary import Boundary, Robin
from jaxpde.numerics.grid import Grid
from jaxpde.problem.experiment import Experiment, Predict

_LINE_CELLS = 400


def open_end(length: Array) -> Boundary:
    """The end of a line beyond which the same tissue goes on, for a diffusion of length² and a decay of 1."""
    return Robin(length)


def table_of(position: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Positions and values as floats, without the rows that lack a position."""
    position, values = np.asarray(position, float), np.asarray(values, float)
    if position.ndim != 1 or position.shape != values.shape:
        raise InputError(
            f"give one position for each value; got the shapes {position.shape} and {values.shape}."
        )
    position, values = position[np.isfinite(position)], values[np.isfinite(position)]
    if len(np.unique(position[~np.isnan(values)])) < 4:
        raise InputError("a gradient needs values at four or more positions.")
    return position, values


def stretch_of(role: str, given: ArrayLike) -> np.ndarray:
    ends = np.asarray(given)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not -np.inf < ends[0] < ends[1] < np.inf:
        raise InputError(f"along a line, the {role} is two rising numbers, [from, to]; got {given!r}.")
    return ends.astype(float)


def line_experiment(
    predict: Predict,
    position: np.ndarray,
    values: np.ndarray,
    ends: Sequence[float],
    inputs: Mapping[str, Any] = {},
    **options: Any,
) -> Experiment:
    """Points on a line between two ends. Positions are a column, so that no grid takes them for a field."""
    grid = Grid([_LINE_CELLS], (ends[1] - ends[0]) / _LINE_CELLS)
    inputs = {"position": position[:, None], "origin": float(ends[0]), **inputs}
    return Experiment(predict, values, inputs=inputs, positions=position, grid=grid, **options)
