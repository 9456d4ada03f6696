"""From states on the solver's grid to what an instrument records (Hross et al., equation 2.2).

Every function acts on the last axes of a field, so leading axes may hold times or channels.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.direct import filter_cosines
from jaxpde.numerics.grid import Grid, average_cells, mix_cells
from jaxpde.numerics.membrane import EXTRA_VARIANCE, Membrane
from jaxpde.numerics.setting import Setting

_CONTOUR_POINTS = 24  # for an error of 1e-11


def resample(field: ArrayLike, grid: Grid | Sequence[int], *, domain: ArrayLike | None = None) -> Array:
    """A `field` on another `grid` of the same box: the mean over larger cells, linear between smaller ones.

    `domain`, a mask on the field's own grid, keeps values outside it from leaking in. To spread a coarse field
    of parameters over the solver's cells:

        diffusion = resample(p["D"], setting.grid)
    """
    shape = grid.shape if isinstance(grid, Grid) else tuple(grid)
    if jnp.ndim(field) < len(shape):
        raise InputError(f"a field of the shape {jnp.shape(field)} has too few axes for the grid {shape}.")

    def move(field: Array) -> Array:
        field = average_cells(field, np.minimum(field.shape[-len(shape) :], shape).tolist())
        for axis, cells in enumerate(shape, start=-len(shape)):
            if (given := field.shape[axis]) < cells:
                place = (np.arange(cells) + 0.5) * given / cells - 0.5
                below, share = place // 1, place % 1
                index = np.clip(below[:, None] + [0, 1], 0, given - 1).astype(int)
                field = mix_cells(field, axis, index, np.stack([1 - share, share], axis=1))
        return field

    return _within(move, field, domain)


def interpolate(
    field: ArrayLike, positions: ArrayLike, grid: Grid, *, domain: ArrayLike | None = None
) -> Array:
    """The `field` at scattered points, linear between the cells' centres, and NaN outside its `grid`.

    `positions` has a row for each point and a column for each axis. `domain` is as in `resample`.
    """
    points = jnp.asarray(positions, float)
    points = points[:, None] if points.ndim == grid.ndim == 1 else points
    if points.ndim != 2 or points.shape[1] != grid.ndim or jnp.shape(field)[-grid.ndim :] != grid.shape:
        raise InputError(
            f"on a grid of {grid.shape}, positions need the shape (points, {grid.ndim}) and the field that of "
            f"the grid; got {points.shape} and {jnp.shape(field)}."
        )
    cells = grid.counts[None]
    place = points / grid.spacing[None] - 0.5
    below = jnp.clip(jnp.floor(place), 0, jnp.maximum(cells - 2, 0)).astype(int)
    # The outermost half cells continue the slope, unless a mask may have made that slope up.
    share = place - below if domain is None else jnp.clip(place - below, 0, 1)
    is_inside = (jnp.abs(place + 0.5 - cells / 2) <= cells / 2 * (1 + 1e-9)).all(axis=1)

    def at_points(field: Array) -> Array:
        corners = [
            field[(..., *jnp.minimum(below + corner, cells - 1).T)]
            * jnp.where(corner, share, 1 - share).prod(axis=1)
            for corner in np.array(list(itertools.product((0, 1), repeat=grid.ndim)))[:, None]
        ]
        return sum(corners[1:], corners[0])

    return jnp.where(is_inside, _within(at_points, field, domain), jnp.nan)


def observe(
    field: ArrayLike,
    setting: Setting,
    *,
    psf: ArrayLike | None = None,
    blur: ArrayLike | Sequence[float] | None = None,
    flat_field: ArrayLike = 1.0,
    background: ArrayLike = 0.0,
    membrane: Membrane | None = None,
) -> Array:
    """What a microscope makes of a `field` on `setting.grid`: `flat_field` · its blurred image + `background`.

    `blur` is the standard deviation of a Gaussian point-spread function: a length, or one for each axis.
    `psf` is a measured one, with the image's pixels and an odd size. It is normalised to a sum of 1.
    Beyond the grid's edge the field is mirrored. Along a radius, `blur` acts in all the directions that the
    radius stands for. A field that lives on a `membrane` is first turned into an amount for each unit of area.

        observe(steady_state(pde, setting), setting, blur=0.3, background=p["background"])
    """
    grid, light = setting.cells, jnp.asarray(field, setting.dtype)
    if membrane is not None:
        if not isinstance(membrane, Membrane):
            raise InputError("membrane must be the species's domain: write membrane=Membrane(mask).")
        light = membrane.density(light, setting)
    if blur is not None:
        variances = (jnp.broadcast_to(jnp.asarray(blur, float), grid.ndim) / grid.spacing) ** 2
        if membrane is not None:
            variances = jnp.maximum(variances - EXTRA_VARIANCE, 0)
        for axis, variance in enumerate(variances, start=-grid.ndim):
            if axis == -1 and grid.symmetry is not None:
                light = _blurred_radially(light, variance, grid)
            else:
                light = filter_cosines(light, axis, partial(_gaussian_gain, variance))
    if psf is not None:
        if grid.symmetry is not None:
            raise InputError(
                f"a psf cannot act on a {grid.symmetry} grid, whose cells are no pixels. Give its standard "
                "deviation as blur, or interpolate the profile to an image and observe that."
            )
        light = _convolved(light, jnp.asarray(psf, setting.dtype), setting)
    return flat_field * light + background


def _within(move: Callable[[Array], Array], field: ArrayLike, domain: ArrayLike | None) -> Array:
    if domain is None:
        return move(jnp.asarray(field, float))
    if isinstance(domain, Membrane):
        raise InputError(
            "read a membrane's species at points by membrane.at(field, positions, setting), and as an image by "
            "observe(field, setting, membrane=membrane)."
        )
    cover = jnp.asarray(domain, float)
    weight = move(cover)
    return move(cover * field) / jnp.where(weight > 0, weight, 1)


def _gaussian_gain(variance: Array, waves: np.ndarray) -> Array:
    return jnp.exp(-0.5 * variance * waves**2)


def _blurred_radially(field: Array, variance: Array, grid: Grid) -> Array:
    """A Gaussian blur is diffusion for a time of half its variance.

    That exponential is an integral along a parabola (Weideman and Trefethen), with a solve at each point.
    """
    angles = (np.arange(_CONTOUR_POINTS // 2) + 0.5) * 2 * np.pi / _CONTOUR_POINTS
    shifts = _CONTOUR_POINTS * (0.1309 - 0.1194 * angles**2 + 0.25j * angles)
    weights = 2 * np.exp(shifts) * (0.25 + 0.2388j * angles)
    inward, outward = (grid.shell_faces(far=far) / grid.shells() for far in (False, True))
    outward[-1] = 0
    lower, upper = -variance / 2 * inward, -variance / 2 * outward
    lower, diagonal, upper = jnp.broadcast_arrays(lower + 0j, shifts[:, None] - lower - upper, upper + 0j)
    profiles = field.reshape(-1, field.shape[-1]).T.astype(diagonal.dtype)
    parts = lax.linalg.tridiagonal_solve(lower, diagonal, upper, jnp.stack([profiles] * len(shifts)))
    return (weights[:, None, None] * parts).real.sum(axis=0).T.reshape(field.shape).astype(field.dtype)


def _convolved(field: Array, psf: Array, setting: Setting) -> Array:
    """The kernel's transform is taken at the grid's own frequencies, so it serves on any grid."""
    from scipy.fft import next_fast_len

    shape = setting.cells.shape
    if psf.ndim != len(shape) or not all(size % 2 for size in psf.shape):
        raise InputError(
            f"the psf needs {len(shape)} axes of odd length, so that it has a centre; got {psf.shape}."
        )
    gain, padding, window = psf / psf.sum(), [], []
    for axis, (size, cells, pixels) in enumerate(zip(psf.shape, shape, setting.pixels, strict=True)):
        margin = math.ceil(size // 2 * cells / pixels)
        length = next_fast_len(cells + 2 * margin, real=True)
        frequencies = (np.fft.rfftfreq if axis == len(shape) - 1 else np.fft.fftfreq)(length)
        waves = np.exp(-2j * np.pi * np.outer(frequencies, (np.arange(size) - size // 2) * cells / pixels))
        gain = jnp.moveaxis(jnp.tensordot(waves, gain, (1, axis)), 0, axis)
        padding.append((margin, length - cells - margin))
        window.append(slice(margin, margin + cells))
    axes = range(-len(shape), 0)
    padded = jnp.pad(field, [(0, 0)] * (field.ndim - len(shape)) + padding, "symmetric")
    spread = jnp.fft.irfftn(jnp.fft.rfftn(padded, axes=axes) * gain, padded.shape[-len(shape) :], axes)
    return spread[(..., *window)].astype(field.dtype)
