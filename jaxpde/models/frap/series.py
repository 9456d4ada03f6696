"""From a series of frames to what the recovery's model needs: a flat field, and the bleach as modes."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.findings import Finding, doubt, note
from jaxpde.models.frap.denoising import noise_variances, smoothed, without_noise
from jaxpde.models.regions import frame_times, region, require_image, used_pixels
from jaxpde.numerics.grid import average_cells
from jaxpde.numerics.modes import Modes, diffusion_modes
from jaxpde.problem.image import Image

_FLAT_FIELD_NOISE = 0.03
_PHOTON_LIMIT = 0.2  # the relative noise of 25 photons
_DARK = 0.2  # of the bright level


@dataclasses.dataclass(frozen=True)
class FrapSeries:
    """The frames of one bleach.

    - `pre_bleach`: how many frames come before it. By default it is found where a region darkens most.
    - `times`: in seconds, of the frames after it. By default the frames' own.
    - `domain`: a mask of the compartment, which nothing leaves. By default wherever the sample is not dark.
    - `exclude`: a mask of pixels that molecules pass through, but that are not to be fitted.
    """

    frames: Image
    _: dataclasses.KW_ONLY
    pre_bleach: int | None = None
    times: ArrayLike | None = None
    domain: ArrayLike | None = None
    exclude: ArrayLike | None = None
    name: str | None = None


class Recovery(NamedTuple):
    """The frames to fit, cut to the domain. `typical_rate` is that of the bleach's modes for D = 1."""

    frames: Image
    used: np.ndarray
    inputs: dict[str, np.ndarray]
    typical_rate: float
    is_photon_limited: bool
    notes: list[Finding]


def prepare(series: FrapSeries) -> Recovery:
    image, notes = series.frames, list[Finding]()
    require_image(image, frames=True)
    if image.grid.ndim != 2:
        raise InputError("FRAP takes frames with two axes.")
    before = _frames_before(series, notes)
    times = frame_times(image, series.times, before)
    domain = (
        _lit_part(image, before, notes) if series.domain is None else region(image, "domain", series.domain)
    )
    window = tuple(slice(cells.min(), cells.max() + 1) for cells in domain.nonzero())
    domain, used = domain[window], (domain & used_pixels(image, 0, series.exclude))[window]
    frames = image.part(slice(before + 1, None), window).at_times(times[1:] - times[0])
    bleach = _find_bleach(image.part(slice(None), window), before, domain, used)
    if not bleach.stands_out:
        notes.append(
            doubt(
                "no_signal",
                "no bleach stands out from the noise, so the fit says nothing. "
                "Check the domain and pre_bleach.",
            )
        )
    rates, patterns = bleach.modes
    power = np.sum(patterns**2, axis=(1, 2)) * (rates > 0) + np.finfo(float).tiny
    typical_rate = np.exp(power @ np.log(rates + 1 / frames.grid.extent.max() ** 2) / power.sum())
    inputs = _inputs(bleach.modes, bleach.flat, frames, used) | {"times": times[1:] - times[0]}
    return Recovery(frames, used, inputs, typical_rate, bleach.relative_noise > _PHOTON_LIMIT, notes)


class _Bleach(NamedTuple):
    """The first frame after the bleach, as a flat field times the modes of the relative concentration."""

    flat: np.ndarray
    modes: Modes
    stands_out: bool
    relative_noise: float


def _find_bleach(image: Image, before: int, domain: np.ndarray, used: np.ndarray) -> _Bleach:
    early = image.values[: before + 1] - image.offset
    is_known = used & ~np.isnan(early).any(axis=0)
    if is_known.sum() < 25:
        raise InputError(
            f"only {is_known.sum()} pixels are left to fit. Check the domain and what is excluded."
        )
    flat = _flat_field(
        early[:-1].mean(axis=0) if before else np.full(domain.shape, early[0][is_known].mean()), is_known
    )
    ratio = early[-1] / flat
    if (domain & ~is_known).any():
        ratio = np.where(is_known, ratio, smoothed(ratio, is_known, 4.0))
    between_pixels = noise_variances(ratio, is_known)[0]
    # Grain, cameras and JPEG correlate the noise. Two late frames differ by little else, so they show it.
    late = np.diff(image.values[-2:].astype(float), axis=0)[0] / flat
    variance = max(between_pixels, max(noise_variances(late, is_known)) * (1 + 1 / max(before, 1)) / 2)
    modes, stands_out = without_noise(
        diffusion_modes(ratio, image.grid, domain=domain), variance, domain, image.grid
    )
    if before:
        # Noise in the flat field is in every frame's ratio, and would pass for something immobile. This leaves
        # none that is shared with the first frame's.
        flat = _flat_field(early.sum(axis=0) / (before + np.maximum(modes.patterns.sum(axis=0), 0)), is_known)
    return _Bleach(flat, modes, stands_out, float(np.sqrt(between_pixels) / ratio[is_known].mean()))


def _inputs(modes: Modes, flat: np.ndarray, frames: Image, used: np.ndarray) -> dict[str, np.ndarray]:
    patterns = modes.patterns * flat
    shares = []
    for index, frame in enumerate(frames.values):
        light = np.where(used, frame - frames.offset, np.nan)
        counted = ~np.isnan(light) & ~_debris(light / flat)
        if not (total := light[counted].sum()) > 0:
            raise InputError(f"frame {index + 2} after the bleach is dark or missing. Leave it out.")
        shares.append(patterns.reshape(len(patterns), -1) @ counted.ravel() / total)
    # The five-point Laplacian is too slow by (rate·h²)/16, on average over directions.
    rates = modes.rates * (1 + modes.rates * np.mean(frames.grid.spacing**2) / 16)
    return {
        "patterns": patterns,
        "rates": rates,
        "shares": np.array(shares)[..., None],
        "darkest": 1e-4 * flat.max(),
    }


def _debris(ratio: np.ndarray) -> np.ndarray:
    """A bleach only darkens, so patches well above the usual level are something else."""
    present = ~np.isnan(ratio)
    if not present.any():
        return present
    local = smoothed(ratio, present, 2.0)
    middle, upper = np.quantile(local[present][:: 1 + local.size // 50_000], [0.5, 0.9])
    return local > 1.02 * upper + 2.5 * (upper - middle)


def _flat_field(mean: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """The light before the bleach, smoothed no more than its noise calls for, so that specks stay in it."""
    level = np.quantile(mean[is_known], 0.75)
    if not level > 0:
        raise InputError("no light lies above the dark level. Check the channel, the offset and the domain.")
    width = np.sqrt(max(noise_variances(mean, is_known)[:2]) / (4 * np.pi)) / (_FLAT_FIELD_NOISE * level)
    flat = smoothed(mean, is_known, min(width, 20)) if width > 0.4 else mean
    return np.fmax(np.where(is_known, flat, level), 0.02 * level)


def _frames_before(series: FrapSeries, notes: list[Finding]) -> int:
    image, before = series.frames, series.pre_bleach
    count = image.shape[0]
    if before is None and series.times is not None and np.size(series.times) < count:
        before = count - np.size(series.times)
    elif before is None and count > 1:
        blocks = image.grid.coarsened(max(2, max(image.grid.shape) / 32)).shape
        coarse = np.array([average_cells(np.nan_to_num(frame.astype(float)), blocks) for frame in image.values])
        before = int(np.argmax(np.sum(np.minimum(np.diff(coarse, axis=0), 0) ** 4, axis=(1, 2)))) + 1
        notes.append(note("assumed", f"pre_bleach is taken to be {before}, as the next frame darkens most."))
    if before is None or not 0 <= before <= count - 2:
        raise InputError(
            f"two frames are needed after the bleach; there are {count} in all, with pre_bleach = {before}."
        )
    return before


def _lit_part(image: Image, before: int, notes: list[Finding]) -> np.ndarray:
    """Dark surroundings would act as a store of unbleached molecules, so they are left out."""
    from scipy import ndimage

    mean = (image.values[:before] if before else image.values[-1:]).mean(axis=0) - image.offset
    local = smoothed(mean, ~np.isnan(mean), 2.0)
    dim, bright = np.quantile(local, [0.02, 0.98])
    if dim >= _DARK * bright:
        return np.ones(mean.shape, bool)
    lit = local > max(dim, 0) + 0.35 * (bright - max(dim, 0))
    parts = ndimage.label(lit)[0]
    sizes = np.bincount(parts[lit], minlength=1)
    domain = lit & (sizes[parts] >= 0.01 * sizes.max())
    notes.append(
        note("assumed", f"the domain is taken to be the {domain.mean():.0%} of the image that is not dark.")
    )
    return region(image, "lit part of the image", domain)
