"""Uniform cell-centred grids, and moving arrays from one to another."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Float

from jaxpde.errors import InputError, unknown
from jaxpde.numerics.arrays import AnyArray

# For each symmetry, the dimensions that the last axis stands for, and the size of the surface at the radius 1.
_DIMENSIONS = {None: 1, "circular": 2, "spherical": 3}
_UNIT_SURFACE = {None: 1.0, "circular": 2 * np.pi, "spherical": 4 * np.pi}
_MOST_PARTS = 4  # a mask has no more cells that it covers in part for each that it covers whole


class Grid(eqx.Module):
    """A box of cells with its corner at the origin.

    - `shape`: the number of cells along each axis.
    - `spacing`: the size of a cell: one number, or one for each axis. It is traced, so another pixel size
      compiles nothing.
    - `symmetry`: `"circular"` or `"spherical"`. The last axis is then the radius, from 0. A circular grid of
      two axes is a cylinder.

    `aspect` is each axis's size over the smallest, as the nearest power of 2. `filled` is `None`, unless a fit
    has `padded` the grid.

        Grid((64, 128), 0.5).extent  # [32, 64]
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    spacing: np.ndarray
    aspect: tuple[int, ...] = eqx.field(static=True)
    filled: np.ndarray | None
    symmetry: str | None = eqx.field(static=True)

    def __init__(
        self, shape: Sequence[int], spacing: ArrayLike | Sequence[float] = 1.0, *, symmetry: str | None = None
    ):
        self.shape = tuple(int(cells) for cells in shape)
        sizes = np.asarray(spacing, dtype=float)
        if min(self.shape, default=0) < 1:
            raise InputError(f"a grid needs at least one cell along each axis; got the shape {self.shape}.")
        if sizes.shape not in ((), (len(self.shape),)) or not np.all(np.isfinite(sizes) & (sizes > 0)):
            raise InputError(
                f"the cell size must be one positive number, or one for each of {len(self.shape)} axes; "
                f"got {spacing}."
            )
        if symmetry not in _DIMENSIONS:
            raise unknown("symmetry", symmetry, ["circular", "spherical"])
        if symmetry is not None and len(self.shape) - 1 + _DIMENSIONS[symmetry] > 3:
            raise InputError(
                "a spherical grid has only the radius, and a circular one the radius or an axis and the "
                f"radius; got a {symmetry} one of the shape {self.shape}."
            )
        self.filled, self.symmetry = None, symmetry
        self.spacing = np.broadcast_to(sizes, len(self.shape)).copy()
        self.aspect = tuple(np.log2(self.spacing / self.spacing.min()).round().astype(int).tolist())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def extent(self) -> np.ndarray:
        """The length of the box along each axis."""
        return self.spacing * self.counts

    @property
    def counts(self) -> np.ndarray:
        """The number of cells in the box along each axis, which leaves out any padding."""
        return np.array(self.shape) if self.filled is None else self.filled

    def centres(self) -> tuple[Float[Array, "..."], ...]:
        """The coordinates of the cell centres, one array for each axis, shaped to broadcast."""
        axes = [(jnp.arange(cells) + 0.5) * self.spacing[axis] for axis, cells in enumerate(self.shape)]
        return tuple(jnp.meshgrid(*axes, indexing="ij", sparse=True))

    @property
    def radial_dimensions(self) -> int:
        """The number of dimensions of space that the last axis stands for."""
        return _DIMENSIONS[self.symmetry]

    def volumes(self) -> Array:
        """Each cell's length, area or volume, as a ring or shell if it is one. It turns states into amounts."""
        rim = _UNIT_SURFACE[self.symmetry] * (self.shape[-1] * self.spacing[-1]) ** (self.radial_dimensions - 1)
        return jnp.broadcast_to(rim * self.spacing.prod() * self.shells(), self.shape)

    def shells(self) -> np.ndarray:
        """Along the last axis, the mean size of the surface of a radius in each cell, over that of the rim."""
        cells, power = self.shape[-1], self.radial_dimensions
        return np.diff(np.arange(cells + 1.0) ** power) / power / cells ** (power - 1)

    def shell_faces(self, *, far: bool) -> np.ndarray:
        """As `shells`, for each cell's near or `far` face."""
        return ((np.arange(self.shape[-1]) + far) / self.shape[-1]) ** (self.radial_dimensions - 1)

    def coarsened(self, factor: float) -> "Grid":
        """The same box with cells about `factor` times as wide."""
        shape = np.ceil(np.array(self.shape) / factor).astype(int)
        return Grid(shape.tolist(), self.extent / shape, symmetry=self.symmetry)

    def refined(self, factor: int) -> "Grid":
        """The same box with each cell split `factor` times along every axis."""
        return Grid([cells * factor for cells in self.shape], self.spacing / factor, symmetry=self.symmetry)

    def padded(self, shape: Sequence[int]) -> "Grid":
        """The same box, followed by cells that solvers leave out. Its own cells are counted by `filled`."""
        larger = Grid(shape, self.spacing, symmetry=self.symmetry)
        return eqx.tree_at(
            lambda grid: grid.filled, larger, np.array(self.shape), is_leaf=lambda leaf: leaf is None
        )

    def along(self, axis: int) -> "Grid":
        """One `axis` as a grid of its own."""
        line = Grid([self.shape[axis]], symmetry=self.symmetry if axis in (-1, self.ndim - 1) else None)
        return eqx.tree_at(lambda line: line.spacing, line, self.spacing[axis][None])

    def holds(self, array: npt.ArrayLike) -> bool:
        """Whether the last axes of `array` are this grid's."""
        return np.shape(array)[-self.ndim :] == self.shape


def sample_cells(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The values nearest the centres of another grid. Unlike a mean, they keep the data's noise."""
    for axis, cells in enumerate(shape, start=-len(shape)):
        nearest = (np.arange(cells) + 0.5) * array.shape[axis] / cells
        array = np.take(array, nearest.astype(int), axis=axis)
    return array


def average_cells(array: AnyArray, shape: Sequence[int]) -> AnyArray:
    """The exact mean over each cell of another grid on the same box, whether or not the sizes divide."""
    for axis, cells in enumerate(shape, start=-len(shape)):
        if (given := array.shape[axis]) != cells:
            # In units of 1 / (given × cells) of the box, all edges are whole numbers.
            edges = np.arange(cells)[:, None] * given
            index = edges // cells + np.arange(-(-given // cells) + 1)
            overlap = np.minimum(edges + given, (index + 1) * cells) - np.maximum(edges, index * cells)
            array = mix_cells(array, axis, np.minimum(index, given - 1), np.maximum(overlap, 0) / given)
    return array


def regrid_field(array: AnyArray, shape: Sequence[int]) -> AnyArray:
    """As `average_cells`, but where cells are split evenly, a field keeps its slope within each.

    A staircase would be a wider profile than the one that was measured, and a fit would make up for that with
    less diffusion. The slopes are van Leer's monotonised ones, which leave jumps as they are, and make no new
    extremes. A mask stays a staircase.
    """
    xp: Any = array.__array_namespace__()
    is_within = (array >= 0) & (array <= 1)
    is_mask = is_within.all() & (_MOST_PARTS * (array == 1).sum() >= ((array > 0) & (array < 1)).sum())
    for axis, cells in enumerate(shape, start=-len(shape)):
        factor, rest = divmod(cells, array.shape[axis])
        if rest or factor == 1 or array.shape[axis] < 3:
            array = average_cells(array, (cells, *array.shape[array.ndim + axis + 1 :]))
            continue
        rows = xp.moveaxis(array, axis, -1)
        with np.errstate(invalid="ignore"):  # beside infinities
            rises = xp.diff(rows, axis=-1)
            before, after = rises[..., :-1], rises[..., 1:]
            size = xp.minimum(2 * xp.minimum(abs(before), abs(after)), abs(before + after) / 2)
            is_monotone = (xp.sign(before) == xp.sign(after)) & xp.isfinite(size)
        inner = xp.where(is_monotone & ~is_mask, xp.sign(after) * size, 0)
        slopes = xp.pad(inner, [(0, 0)] * (rows.ndim - 1) + [(1, 1)])
        offsets = ((np.arange(factor) + 0.5) / factor - 0.5).astype(array.dtype)
        parts = rows[..., None] + slopes[..., None] * offsets.reshape((1,) * rows.ndim + (factor,))
        array = xp.moveaxis(parts.reshape(*rows.shape[:-1], cells), -1, axis)
    return array


def mix_cells(array: AnyArray, axis: int, index: np.ndarray, weights: np.ndarray) -> AnyArray:
    """Along a negative `axis`, the weighted sum of the cells that each row of `index` lists."""
    terms = [
        array.take(cells, axis, mode="clip") * weight.astype(array.dtype).reshape(-1, *[1] * (-axis - 1))
        for cells, weight in zip(index.T, weights.T, strict=True)
        if weight.any()
    ]
    return sum(terms[1:], terms[0])
