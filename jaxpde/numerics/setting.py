"""The fidelity at which a model is evaluated."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.arrays import AnyArray
from jaxpde.numerics.grid import Grid, regrid_field, sample_cells

TIGHT_TOLERANCE = 1e-10
FINEST_IN_FLOAT32 = 1e-5


class Setting(eqx.Module):
    """All that a model needs besides its parameters.

    A model that takes its grid, its arrays and its tolerance from here can be coarsened, refined
    and rescored by a fit, and new data of the same shape compile nothing.

    - `grid`: the cells to solve on, or `None` for data that are not on a grid.
    - `inputs`: named arrays. Masks arrive as floats: the part of each cell that they cover.
    - `tolerance`: the relative error allowed to solvers.
    - `dtype`: the floating-point type to solve in.
    - `pixels`: the shape that the inputs had before any change of grid. By default the grid's.
    - `light`: whether solvers may leave out the methods that only hard problems need, which take longest to
      compile. They then give NaN where those are needed. A fit tries this first, and repeats what fails.

    A fit makes the setting. To solve without one:

        steady_state(pde, Setting(Grid((200,), 0.5), tolerance=1e-6))
    """

    grid: Grid | None
    inputs: dict[str, AnyArray]
    tolerance: np.ndarray
    dtype: np.dtype = eqx.field(static=True)
    pixels: tuple[int, ...] = eqx.field(static=True)
    light: bool = eqx.field(static=True)

    def __init__(
        self,
        grid: Grid | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
        *,
        tolerance: ArrayLike = TIGHT_TOLERANCE,
        dtype: DTypeLike = np.float64,
        pixels: tuple[int, ...] = (),
        light: bool = False,
    ):
        self.grid, self.light = grid, light
        self.pixels = pixels or (grid.shape if grid else ())
        self.dtype = np.dtype(dtype)
        arrays = {name: _as_array(value) for name, value in (inputs or {}).items()}
        self.inputs = {
            name: array.astype(self.dtype, copy=False) if array.dtype.kind in "bf" else array
            for name, array in arrays.items()
        }
        self.tolerance = _as_array(tolerance).astype(float)

    @property
    def cells(self) -> Grid:
        """The grid, for functions that cannot do without one."""
        if self.grid is None:
            raise InputError(
                "the model needs a grid. Give the data as an Image, or give the experiment a grid."
            )
        return self.grid

    def astype(self, dtype: DTypeLike) -> "Setting":
        """This setting for solving in another `dtype`."""
        return self._replaced(dtype=dtype)

    def lightened(self) -> "Setting":
        """This setting with `light` on."""
        return self._replaced(light=True)

    def on(self, grid: Grid, *, sample: bool = False) -> "Setting":
        """This setting on another `grid`. Fields and masks are averaged unless `sample`; labels are sampled."""

        def moved(array: np.ndarray) -> np.ndarray:
            if not self.cells.holds(array):
                return array
            return (sample_cells if sample or array.dtype.kind != "f" else regrid_field)(array, grid.shape)

        inputs = {name: moved(array) for name, array in self.inputs.items()}
        return self._replaced(grid=grid, inputs=inputs)

    def _replaced(self, **changes: Any) -> "Setting":
        return Setting(
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changes
        )


def _as_array(value: AnyArray) -> AnyArray:
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value)
