"""A calibrated image, and what its grey levels stand for."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.numerics.grid import Grid
from jaxpde.problem.clipping import clipping_level


class Image:
    """Grey levels on a grid.

    - `values`: the pixels, as the camera stored them. NaN means missing. Leading axes may hold frames.
    - `pixel_size`: in µm. One number for a 2D image, or one for each spatial axis.
    - `offset`: the camera's dark level. Models predict the intensity above it.
    - `saturation`: the grey level at which the camera clips. By default the type's maximum, or a
      pile-up at the brightest level.
    - `interval` or `times`: the seconds from one frame to the next, or the time of each, if known.
    - `symmetry`: as for a `Grid`, if the last axis is a radius from the image's left edge.

    Whole numbers are counts, even in a floating-point array: each stands for the interval ± ½ around it.

        Image(frames, pixel_size=0.65, offset=100, interval=2.0)
    """

    def __init__(
        self,
        values: ArrayLike,
        pixel_size: float | Sequence[float] = 1.0,
        *,
        offset: float = 0.0,
        saturation: float | None = None,
        interval: float | None = None,
        times: ArrayLike | None = None,
        symmetry: str | None = None,
    ):
        self.values = np.asarray(values)
        axes = np.size(pixel_size) if np.ndim(pixel_size) else min(self.values.ndim, 2)
        if self.values.dtype.kind not in "uif" or not self.values.size or not 0 < axes <= self.values.ndim:
            raise InputError(
                f"an image is a non-empty array of numbers with at least {max(axes, 1)} axes; "
                f"got the type {self.values.dtype} and the shape {self.values.shape}."
            )
        if not np.isfinite(offset):
            raise InputError(f"the offset must be a finite number; got {offset}.")
        self.grid = Grid(self.values.shape[-axes:], pixel_size, symmetry=symmetry)
        self.offset = float(offset)
        stamps = interval * np.arange(len(self.values)) if interval and times is None else times
        self.times = None if stamps is None else np.asarray(stamps, float)
        if self.times is not None and self.times.shape != self.shape[:1]:
            raise InputError(f"there are {len(self.values)} frames, but {self.times.size} times.")
        self._margins = [(0, 0)] * self.values.ndim
        self.holds_counts = self.values.dtype.kind != "f" or np.array_equal(
            self.values, np.round(self.values), equal_nan=True
        )
        self.saturation = clipping_level(self.values, self.offset) if saturation is None else float(saturation)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def interval(self) -> float | None:
        """The seconds from one frame to the next, if they are evenly spaced."""
        steps = np.diff([] if self.times is None else self.times)
        return float(steps[0]) if steps.size and np.allclose(steps, steps[0], atol=0) else None

    def at_times(self, times: np.ndarray | None) -> "Image":
        """A copy whose frames were taken at these `times`."""
        timed = copy.copy(self)
        timed.times = times
        return timed

    def with_symmetry(self, symmetry: str | None) -> "Image":
        """A copy whose grid has this `symmetry`."""
        twin = copy.copy(self)
        twin.grid = Grid(self.grid.shape, self.grid.spacing, symmetry=symmetry)
        return twin

    def part(self, frames: slice, window: Sequence[slice]) -> "Image":
        """Some `frames` within a `window`, a slice for each spatial axis. `placed` undoes the window."""
        part = self.at_times(None if self.times is None else self.times[frames])
        part.values = self.values[(frames, *window)]
        if self.grid.symmetry and window[-1].indices(self.shape[-1])[0]:
            raise InputError(f"a window in a {self.grid.symmetry} image must begin at its centre, on the left.")
        part.grid = Grid(part.shape[1:], self.grid.spacing, symmetry=self.grid.symmetry)
        ends = (cut.indices(cells) for cut, cells in zip(window, self.grid.shape, strict=True))
        part._margins = [
            (0, 0),
            *((first, cells - last) for (first, last, _), cells in zip(ends, self.grid.shape, strict=True)),
        ]
        return part

    def placed(self, field: np.ndarray) -> np.ndarray:
        """A `field` shaped like this image, in the camera's whole field of view, with NaN around it."""
        return np.pad(field, self._margins, constant_values=np.nan) if np.any(self._margins) else field

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Image({self.values.dtype}{list(self.shape)}, pixel_size={self.grid.spacing.tolist()})"
