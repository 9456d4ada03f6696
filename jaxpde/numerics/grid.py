"""Uniform cell-centred grids, and moving arrays from one to a coarser one."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxpde.errors import InputError


class Grid(eqx.Module):
    """A box of cells with its corner at the origin.

    `spacing` is the size of a cell: one number, or one for each axis. It is traced, so another
    pixel size compiles nothing.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    spacing: np.ndarray

    def __init__(self, shape: Sequence[int], spacing: ArrayLike | Sequence[float] = 1.0):
        self.shape = tuple(int(cells) for cells in shape)
        sizes = np.asarray(spacing, dtype=float)
        if sizes.shape not in ((), (len(self.shape),)) or not np.all(np.isfinite(sizes) & (sizes > 0)):
            raise InputError(
                f"the cell size must be one positive number, or one for each of {len(self.shape)} axes; "
                f"got {spacing}."
            )
        self.spacing = np.broadcast_to(sizes, len(self.shape)).copy()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def extent(self) -> np.ndarray:
        """The length of the box along each axis."""
        return self.spacing * np.array(self.shape)

    def centres(self) -> tuple[Float[Array, "..."], ...]:
        """The coordinates of the cell centres, one array for each axis, shaped to broadcast."""
        axes = [(jnp.arange(cells) + 0.5) * self.spacing[axis] for axis, cells in enumerate(self.shape)]
        return tuple(jnp.meshgrid(*axes, indexing="ij", sparse=True))

    def coarsened(self, factor: float) -> "Grid":
        """The same box with cells about `factor` times as wide."""
        shape = np.ceil(np.array(self.shape) / factor).astype(int)
        return Grid(shape.tolist(), self.extent / shape)

    def holds(self, array: np.ndarray) -> bool:
        """Whether the last axes of `array` are this grid's."""
        return np.shape(array)[-self.ndim :] == self.shape


def sample_cells(array: np.ndarray, grid: Grid) -> np.ndarray:
    """The values nearest the centres of a coarser grid. Unlike a mean, they keep the data's noise."""
    for axis, cells in enumerate(grid.shape, start=-grid.ndim):
        nearest = (np.arange(cells) + 0.5) * array.shape[axis] / cells
        array = np.take(array, nearest.astype(int), axis=axis)
    return array


def average_cells(array: np.ndarray, grid: Grid) -> np.ndarray:
    """The exact mean over each cell of a coarser grid, whether or not the sizes divide."""
    for axis, cells in enumerate(grid.shape, start=-grid.ndim):
        fine = np.moveaxis(array, axis, -1)
        width = fine.shape[-1] / cells
        edges = np.arange(cells) * width
        first = edges.astype(int)
        left_of_edge = fine[..., first] * (edges - first)
        sums = np.add.reduceat(fine, first, axis=-1) + np.diff(left_of_edge, append=0.0)
        array = np.moveaxis(sums / width, -1, axis)
    return array
