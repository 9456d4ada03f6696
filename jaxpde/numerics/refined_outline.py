"""A mask's outline on a grid that may be finer than its pixels.

There an image's mask is the same staircase with more cells to a step. Its curve is found on the pixels and then
divided, so it has one length on every such grid. A mask that is worked out from `x` has new detail, and is read
cell by cell. Which of the two it is shows only in its traced values.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxpde.numerics.outline import Outline, outline
from jaxpde.numerics.setting import Setting
from jaxpde.numerics.staircase import Staircase, room_on, staircase, without_spurs


class _Axis(NamedTuple):
    """`pixel` holds each cell's centre, and `cell` each pixel's. `part` is a centre's place in its pixel."""

    pixel: Array
    cell: Array
    part: Array  # from -1 to 1, among the cells of that pixel
    shift: Array  # in cells, from a cell's centre to its pixel's
    ratio: Array


def trace_edge(mask: Array, setting: Setting, periodic: tuple[bool, ...]) -> tuple[Staircase, Outline]:
    """The staircase of a `mask` on the grid of a `setting`, and the curve that it stands for."""
    counts, spacing = (
        jnp.asarray(setting.cells.counts, jnp.int32),
        jnp.asarray(setting.cells.spacing, mask.dtype),
    )
    ratios, room, width = np.divide(mask.shape, setting.pixels), room_on(setting), max(mask.shape)
    if ratios.max() < 2:
        stairs = staircase(without_spurs(mask), counts, room, periodic)
        # Cells that straddle the pixels have fractions which only blur the steps.
        is_rough = _is_rough(stairs) | (ratios.max() > 1)
        return stairs, outline(stairs, is_rough, spacing, width)
    pixels = np.where(ratios < 2, mask.shape, setting.pixels).tolist()
    repeats = _repeats(mask, pixels)
    rows, columns = (_axis(*sizes, repeats, mask.dtype) for sizes in zip(mask.shape, pixels, strict=True))
    drawn, scale = without_spurs(mask[rows.cell][:, columns.cell]), jnp.stack([rows.ratio, columns.ratio])
    coarse = staircase(drawn, jnp.round(counts / scale).astype(jnp.int32), room, periodic)
    fine = staircase(drawn[rows.pixel][:, columns.pixel], counts, room, periodic)
    curve = outline(coarse, _is_rough(coarse), spacing * scale, width)
    return fine, _divided(curve, coarse, fine, rows, columns, spacing)


def _is_rough(stairs: Staircase) -> Array:
    """Where fractions place the edge, it has no steps to smooth away."""
    return jnp.abs(stairs.offset) < 1e-3


def _repeats(mask: Array, pixels: list[int]) -> Array:
    """Whether the mask is level within each pixel."""
    repeats = jnp.array(True)
    for axis, (cells, count) in enumerate(zip(mask.shape, pixels, strict=True)):
        first = np.arange(cells - 1)
        in_one_pixel = first * count // cells == ((first + 2) * count - 1) // cells
        is_level = (jnp.abs(jnp.diff(mask, axis=axis)) < 1e-5).all(axis=1 - axis)
        repeats &= (is_level | ~in_one_pixel).all()
    return repeats


def _axis(cells: int, pixels: int, repeats: Array, dtype: np.dtype) -> _Axis:
    """Unless the mask `repeats`, each cell is a pixel."""
    own, ratio = np.arange(cells), cells / pixels
    pixel = ((own + 0.5) / ratio).astype(int)
    first, end = (np.searchsorted(pixel, pixel, side) for side in ("left", "right"))
    return _Axis(
        pixel=jnp.where(repeats, pixel, own),
        cell=jnp.where(repeats, np.minimum((own + 0.5) * ratio, cells - 1).astype(int), own),
        part=jnp.where(repeats, 2 * (own + 0.5 - first) / (end - first) - 1, 0).astype(dtype),
        shift=jnp.where(repeats, (pixel + 0.5) * ratio - (own + 0.5), 0).astype(dtype),
        ratio=jnp.where(repeats, ratio, 1).astype(dtype),
    )


def _divided(
    curve: Outline, coarse: Staircase, fine: Staircase, rows: _Axis, columns: _Axis, spacing: Array
) -> Outline:
    """The `curve` of the `coarse` staircase, with each face's arc shared among its `fine` ones."""
    shape = (2, len(rows.pixel), len(columns.pixel))
    axis, row, column = jnp.unravel_index(fine.face, shape)
    whole = coarse.rank[jnp.ravel_multi_index((axis, rows.pixel[row], columns.pixel[column]), shape, "clip")]
    behind = jnp.where(coarse.is_first, curve.lead, curve.gap[coarse.before] / 2)[whole]
    ahead = jnp.where(coarse.is_last, curve.gap, curve.gap / 2)[whole]

    row, column = jnp.unravel_index(fine.cell, shape[1:])
    part = fine.step.real * rows.part[row] + fine.step.imag * columns.part[column]
    slide, curve = part * jnp.where(part < 0, behind, ahead), Outline(*(field[whole] for field in curve))
    to_pixel = lax.complex(rows.shift[row] * spacing[0], columns.shift[column] * spacing[1])
    gap = slide[fine.after] - slide + jnp.where(whole[fine.after] != whole, curve.gap, 0)
    return Outline(
        tangent=curve.direction(slide),
        curvature=curve.curvature,
        point=to_pixel + curve.point + slide * curve.direction(slide / 2),
        gap=jnp.where(fine.is_last, ahead - slide, gap),
        lead=jnp.where(fine.is_first, behind + slide, 0),
    )
