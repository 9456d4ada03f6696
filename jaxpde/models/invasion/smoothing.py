"""The places of a frame's values, and smoothing over them at ever larger scales.

Each smoothing is Gaussian, and is applied again to what it missed. That leaves a parabola as it is, so it
hardly widens a front.
"""

import abc
import itertools
from functools import cached_property

import numpy as np

_FINEST = 0.6  # the first scale's width, in steps between neighbours
_MOST_SCALES = 5
_STENCIL = 5  # values in one fourth difference


class Places(abc.ABC):
    """`is_known` marks the values that were measured, and `step` is the usual distance between neighbours."""

    is_known: np.ndarray
    step: float

    @property
    def widths(self) -> np.ndarray:
        """Those of the scales, in steps."""
        count = int(np.clip(np.log2(max(self.is_known.shape) / 4), 1, _MOST_SCALES))
        return _FINEST * 2.0 ** np.arange(count)

    def smoothed(self, values: np.ndarray, scale: int) -> np.ndarray:
        once = self.blurred(values, self.widths[scale])
        return once + self.blurred(values - once, self.widths[scale])

    @abc.abstractmethod
    def blurred(self, values: np.ndarray, width: float) -> np.ndarray:
        """A Gaussian mean of the known values."""

    @abc.abstractmethod
    def noise_shares(self, scale: int) -> tuple[np.ndarray, np.ndarray]:
        """The shares of white noise's variance that a scale keeps, and that it removes from the last."""

    @abc.abstractmethod
    def nearest(self, chosen: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Each place's distance from the nearest `chosen` one, and the index of that."""

    @abc.abstractmethod
    def along_rows(self) -> np.ndarray:
        """The coordinates along the last axis."""

    def roughness(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fourth differences, scaled to the variance of white noise, and the mean level around each."""
        if values.shape[-1] < _STENCIL:
            return np.zeros(0), np.zeros(0)
        windows = np.lib.stride_tricks.sliding_window_view
        places = windows(self.along_rows() / self.step, _STENCIL)
        weights = 1 / np.prod(places[:, :, None] - places[:, None, :] + np.eye(_STENCIL), axis=2)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        around = windows(np.where(self.is_known, values, np.nan), _STENCIL, axis=-1)
        differences, levels = np.einsum("...ij,ij->...i", around, weights), around.mean(axis=-1)
        return differences[~np.isnan(levels)], levels[~np.isnan(levels)]


class Pixels(Places):
    """Those of an image, with the sides `spacing`."""

    def __init__(self, is_known: np.ndarray, spacing: np.ndarray):
        self.is_known, self._spacing, self.step = is_known, spacing, float(spacing.min())
        self._covers: dict[float, np.ndarray] = {}
        self._shares: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def blurred(self, values: np.ndarray, width: float) -> np.ndarray:
        return self._filtered(np.where(self.is_known, values, 0), width) / self._cover(width)

    def noise_shares(self, scale: int) -> tuple[np.ndarray, np.ndarray]:
        if scale not in self._shares:
            # Those of an endless image, from its spectrum. Near an edge fewer pixels share the noise.
            spectra = [self._spectrum(width) for width in (0, *self.widths)[scale : scale + 2]]
            left, held = np.mean(spectra[1] ** 2), np.mean((spectra[0] - spectra[1]) ** 2)
            cover = self._cover(self.widths[scale])
            self._shares[scale] = np.minimum(left / cover**2, 1), held / cover
        return self._shares[scale]

    def nearest(self, chosen: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        from scipy import ndimage

        distance, index = ndimage.distance_transform_edt(~chosen, self._spacing, return_indices=True)
        return distance, tuple(index)

    def along_rows(self) -> np.ndarray:
        return self.step * np.arange(self.is_known.shape[-1])

    def _spectrum(self, width: float) -> np.ndarray:
        impulse = np.zeros([int(16 * self.widths[-1]) + 1] * self.is_known.ndim)
        impulse[tuple(size // 2 for size in impulse.shape)] = 1
        once = np.abs(np.fft.fftn(self._filtered(impulse, width)))
        return 2 * once - once**2

    def _cover(self, width: float) -> np.ndarray:
        if width not in self._covers:
            self._covers[width] = np.maximum(self._filtered(1.0 * self.is_known, width), 1e-9)
        return self._covers[width]

    def _filtered(self, values: np.ndarray, width: float) -> np.ndarray:
        from scipy import ndimage

        return ndimage.gaussian_filter(values, width, mode="constant")


class Points(Places):
    """A few hundred rising `positions` on a line, at any distances."""

    def __init__(self, positions: np.ndarray):
        self._positions, self.is_known = positions, np.ones(positions.shape, bool)
        self.step = float(np.ptp(positions) / max(positions.size - 1, 1))
        self._kernels: dict[float, np.ndarray] = {}

    def blurred(self, values: np.ndarray, width: float) -> np.ndarray:
        return self._kernel(width) @ values

    def noise_shares(self, scale: int) -> tuple[np.ndarray, np.ndarray]:
        return self._shares[scale]

    def nearest(self, chosen: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        distances = np.abs(self._positions[:, None] - self._positions[chosen])
        return distances.min(axis=1), (np.flatnonzero(chosen)[distances.argmin(axis=1)],)

    def along_rows(self) -> np.ndarray:
        return self._positions

    @cached_property
    def _shares(self) -> list[tuple[np.ndarray, np.ndarray]]:
        identity = np.eye(self._positions.size)
        matrices = [identity, *(self.smoothed(identity, scale) for scale in range(self.widths.size))]
        return [
            (np.sum(coarse**2, axis=1), np.sum((fine - coarse) ** 2, axis=1))
            for fine, coarse in itertools.pairwise(matrices)
        ]

    def _kernel(self, width: float) -> np.ndarray:
        if width not in self._kernels:
            weights = np.exp(-0.5 * ((self._positions[:, None] - self._positions) / (width * self.step)) ** 2)
            self._kernels[width] = weights / weights.sum(axis=1, keepdims=True)
        return self._kernels[width]
