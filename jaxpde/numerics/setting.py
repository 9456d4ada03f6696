"""The fidelity at which a model is evaluated."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike

from jaxpde.numerics.grid import Grid, average_cells, sample_cells

TIGHT_TOLERANCE = 1e-10


class Setting(eqx.Module):
    """All that a model needs besides its parameters.

    A model that takes its grid, its arrays and its tolerance from here can be coarsened and rescored
    by a fit, and new data of the same shape compile nothing.

    - `grid`: the cells to solve on, or `None` for data that are not on a grid.
    - `inputs`: named arrays. Masks arrive as floats: the part of each cell that they cover.
    - `tolerance`: the relative error allowed to solvers.
    - `dtype`: the floating-point type to solve in.
    """

    grid: Grid | None
    inputs: dict[str, Any]
    tolerance: np.ndarray
    dtype: np.dtype = eqx.field(static=True)

    def __init__(
        self,
        grid: Grid | None = None,
        inputs: Mapping[str, Any] | None = None,
        *,
        tolerance: float = TIGHT_TOLERANCE,
        dtype: DTypeLike = np.float64,
    ):
        self.grid = grid
        self.dtype = np.dtype(dtype)
        arrays = {name: np.asarray(value) for name, value in (inputs or {}).items()}
        self.inputs = {
            name: array.astype(self.dtype, copy=False) if array.dtype.kind in "bf" else array
            for name, array in arrays.items()
        }
        self.tolerance = np.asarray(tolerance, dtype=float)

    def on(self, coarse: Grid) -> "Setting":
        """This setting on a coarser grid. Fields and masks are averaged; integer labels are sampled."""

        def moved(array: np.ndarray) -> np.ndarray:
            if self.grid is None or not self.grid.holds(array):
                return array
            return average_cells(array, coarse) if array.dtype.kind == "f" else sample_cells(array, coarse)

        inputs = {name: moved(array) for name, array in self.inputs.items()}
        return Setting(coarse, inputs, tolerance=float(self.tolerance), dtype=self.dtype)
