"""Artificial CCL21 images with a known truth: branching vessels, log-normal noise and bright spots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxpde.errors import InputError, unknown
from jaxpde.models.ccl21.fitting import inputs_of, predict
from jaxpde.models.spots import Spots
from jaxpde.numerics.grid import Grid
from jaxpde.numerics.setting import Setting
from jaxpde.problem.image import Image

_STANDARD = {
    "D_over_gamma": 600.0,
    "kappa": 3.0,
    "S0": 200.0,
    "background": 15.0,
    "scale": 1.0,
    "sigma": 1 / 6,
}


@dataclass(frozen=True)
class ArtificialImage:
    """An image with all that went into it. `clean` has neither noise nor spots."""

    image: Image
    vessels: np.ndarray
    spots: np.ndarray
    clean: np.ndarray
    parameters: dict[str, Any]


def artificial_image(
    shape: Sequence[int] = (512, 512),
    *,
    pixel_size: float = 1.0,
    parameters: Mapping[str, Any] | None = None,
    vessels: ArrayLike | None = None,
    spots: int | Spots = 320,
    noise_blur: float = 0.0,
    dtype: DTypeLike = np.float64,
    seed: int = 0,
) -> ArtificialImage:
    """Simulate an image. The defaults give the standard one.

    It has the `shape` in pixels of `pixel_size` µm, and `spots` as a count or as `Spots`. The same `seed` gives
    the same image.

    `parameters` overrides any of D_over_gamma = 600, kappa = 3, S0 = 200, background = 15, scale = 1 and
    sigma = 1/6; `S_tissue` and `S_vessel` replace `S0`. `vessels` is a mask to use in place of random
    vessels. `noise_blur` is the standard deviation, in pixels, of a Gaussian that smooths the noise and leaves
    its σ. An integer `dtype` rounds and clips as a camera does.
    """
    vessel_seed, spot_seed, noise_seed = np.random.SeedSequence(seed).spawn(3)
    drawn = (
        branching_vessels(shape, pixel_size=pixel_size, seed=vessel_seed)
        if vessels is None
        else np.asarray(vessels)
    )
    inputs = inputs_of(drawn)
    truth = _complete(parameters or {}, inputs["labels"].max())
    clean = np.asarray(_predict(truth, Setting(Grid(drawn.shape, pixel_size), inputs)))
    spots = spots if isinstance(spots, Spots) else Spots(spots)
    excess, covered = _draw_spots(spots, clean.shape, np.random.default_rng(spot_seed))
    spotted = clean + excess * (clean if spots.kind == "multiplicative" else np.median(clean))
    values = spotted * np.exp(
        truth["sigma"] * _standard_noise(clean.shape, noise_blur, np.random.default_rng(noise_seed))
    )
    if np.issubdtype(dtype, np.integer):
        values = np.clip(np.round(values), 0, np.iinfo(dtype).max)  # type: ignore[type-var]
    return ArtificialImage(Image(values.astype(dtype), pixel_size), inputs["labels"], covered, clean, truth)


def branching_vessels(
    shape: Sequence[int], *, pixel_size: float = 1.0, count: int = 3, seed: int | np.random.SeedSequence = 0
) -> np.ndarray:
    """A label image of `count` vessels that grow in from the edge, wander, fork and taper to blind ends.

    Trunks are about 30 µm wide, or less in a small field of view. Where two cross, the first keeps the pixels.
    `shape`, `pixel_size` and `seed` are as in `artificial_image`.
    """
    random = np.random.default_rng(seed)
    labels = np.zeros(shape, np.int32)
    size = np.array(shape, dtype=float)
    trunk = max(1.5, min(15 / pixel_size, size.min() / 20))
    turn = random.uniform(0, 2 * np.pi)
    for label in range(1, count + 1):
        bearing = turn + 2 * np.pi * (label + random.uniform(-0.15, 0.15)) / count
        outwards = np.array([np.sin(bearing), np.cos(bearing)])
        root = size / 2 * (1 + outwards / np.abs(outwards).max())
        inwards = size / 2 - root
        tips = [(root, np.arctan2(*inwards) + random.normal(0, 0.2), trunk, 0.5 * np.hypot(*inwards), 0)]
        while tips:
            position, heading, radius, length, generation = tips.pop()
            for _ in range(int(np.ceil(3 * length / radius))):
                window, (rows, columns) = _window(position, radius, labels.shape)
                labels[window][(np.hypot(rows, columns) <= radius) & (labels[window] == 0)] = label
                heading += random.normal(0, 0.06)
                position = position + radius / 3 * np.array([np.sin(heading), np.cos(heading)])
            for side in (-1, 1):
                if generation == 0 or (generation == 1 and random.random() < 0.6):
                    fork = heading + side * random.uniform(0.4, 1.0)
                    tips.append(
                        (
                            position,
                            fork,
                            max(1.5, 0.75 * radius),
                            length * random.uniform(0.4, 0.7),
                            generation + 1,
                        )
                    )
    return labels


_predict = jax.jit(predict)


def _complete(given: Mapping[str, Any], n_vessels: int) -> dict[str, Any]:
    valid = [*_STANDARD, "S_tissue", "S_vessel"]
    for name in given:
        if name not in valid:
            raise unknown("parameter", name, valid)
    truth: dict[str, Any] = _STANDARD | {
        name: np.asarray(value, dtype=float)[()] for name, value in given.items()
    }
    if {"S_tissue", "S_vessel"} & given.keys():
        if "S0" in given or not {"S_tissue", "S_vessel"} <= given.keys():
            raise InputError("give either S0, or both S_tissue and S_vessel.")
        if np.shape(truth["S_vessel"]) not in ((), (n_vessels,)):
            raise InputError(f"S_vessel must be one number, or one for each of the {n_vessels} vessels.")
        del truth["S0"]
    return truth


def _draw_spots(
    spots: Spots, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's gain less one, and the spots' mask. Where spots overlap, the later one lies on top."""
    excess, covered = np.zeros(shape), np.zeros(shape, bool)
    for _ in range(spots.count):
        centre, axes = random.uniform(0, shape), random.uniform(*spots.semi_axes, size=2)
        axes = random.choice(spots.shapes) if spots.shapes else axes
        angle = random.uniform(0, np.pi)
        window, (rows, columns) = _window(centre, axes.max(), shape)
        along = (columns + 1j * rows) * np.exp(-1j * angle)
        inside = np.hypot(along.real / axes[0], along.imag / axes[1]) <= 1
        excess[window][inside] = spots.gain * random.lognormal(0, spots.log_sd) - 1
        covered[window] |= inside
    if spots.blur:
        from scipy import ndimage

        excess = ndimage.gaussian_filter(excess, spots.blur)
    return excess, covered


def _standard_noise(shape: tuple[int, ...], blur: float, random: np.random.Generator) -> np.ndarray:
    from scipy import ndimage

    if not blur >= 0:
        raise InputError(f"noise_blur must not be negative; got {blur}.")
    # Beyond a margin, so that the edges neither wrap nor mirror.
    margin = int(np.ceil(4 * blur))
    white = random.standard_normal([cells + 2 * margin for cells in shape])
    impulse = np.pad(np.ones((1,) * len(shape)), margin)
    smooth = ndimage.gaussian_filter(white, blur)[tuple(slice(margin, margin + cells) for cells in shape)]
    return smooth / np.linalg.norm(ndimage.gaussian_filter(impulse, blur, mode="constant"))


def _window(
    centre: np.ndarray, radius: float, shape: tuple[int, ...]
) -> tuple[tuple[slice, ...], list[np.ndarray]]:
    """The pixels near `centre`, and their centres' offsets from it."""
    first, last = (np.clip(edge, 0, shape).astype(int) for edge in (centre - radius, centre + radius + 1))
    window = tuple(map(slice, first, last))
    return window, [index + 0.5 - middle for index, middle in zip(np.ogrid[window], centre, strict=True)]
