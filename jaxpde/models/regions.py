"""Checking images against their masks and times, and choosing the pixels to fit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.problem.image import Image


def per_image(
    names: Sequence[str] | None, images: Any, *companions: Any
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """A name and the arguments of each image, from those of one image or from lists."""
    if not isinstance(images, list | tuple):
        images, companions = [images], tuple([each] for each in companions)
    columns = [[None] * len(images) if each is None else each for each in companions]
    if not images or any(len(column) != len(images) for column in columns):
        raise InputError(
            f"each of the {len(images)} images needs its own masks; got {len(columns[0])} of vessels."
        )
    for index, row in enumerate(zip(images, *columns, strict=True)):
        yield names[index] if names else f"image {index + 1}", row


def require_image(image: Image, *, frames: bool) -> None:
    if not isinstance(image, Image):
        raise InputError("the pixel size is needed. Wrap the array as Image(values, pixel_size).")
    if image.grid.symmetry:
        raise InputError(f"the image is {image.grid.symmetry}, but this model takes one without symmetry.")
    if len(image.shape) != image.grid.ndim + frames:
        wanted = "a series of frames" if frames else "a single plane"
        raise InputError(f"the image has the shape {image.shape}, but this model takes {wanted}.")


def matching(image: Image, role: str, mask: ArrayLike) -> np.ndarray:
    if np.shape(mask) != image.grid.shape:
        raise InputError(
            f"the {role} has the shape {np.shape(mask)}, but the image has {image.grid.shape}. They must match."
        )
    return np.asarray(mask)


def region(image: Image, role: str, mask: ArrayLike) -> np.ndarray:
    """A mask that must fit the image and hold something."""
    inside = matching(image, role, mask) > 0
    if not inside.any():
        raise InputError(f"the {role} is empty. It must be other than 0 inside.")
    return inside


def used_pixels(image: Image, border: float, exclude: ArrayLike | None) -> np.ndarray:
    """The pixels whose centres are at least `border` from every edge, apart from those to exclude."""
    if not border >= 0:
        raise InputError(f"the border must not be negative; got {border}.")
    grid = image.grid
    margins = np.ceil(np.minimum(border / grid.spacing - 0.5 - 1e-9, grid.shape)).astype(int)
    window = tuple(slice(margin, cells - margin) for margin, cells in zip(margins, grid.shape, strict=True))
    used = np.zeros(grid.shape, bool)
    used[window] = True
    if not used.any():
        size = " × ".join(f"{length:g}" for length in grid.extent)
        raise InputError(
            f"a border of {border:g} µm leaves nothing of {size} µm. Lower it, or check the pixel size."
        )
    return used if exclude is None else used & ~matching(image, "mask to exclude", exclude).astype(bool)


def frame_times(image: Image, times: ArrayLike | None, skipped: int = 0) -> np.ndarray:
    """The times of the frames after the first `skipped`: those given, or the image's own from 0."""
    count = image.shape[0] - skipped
    if times is None:
        if image.times is None:
            raise InputError("the frames' times are not known. Give times, or their interval, in seconds.")
        times = image.times[skipped:] - image.times[skipped]
    given = np.asarray(times, float)
    if given.shape not in ((count,), image.shape[:1]):
        after = f" after the {skipped} before the bleach" if skipped else ""
        raise InputError(f"there are {count} frames{after}, but {given.size} times. Give one for each.")
    if not (np.isfinite(given).all() and np.all(np.diff(given[-count:]) > 0)):
        raise InputError("the frames' times must rise.")
    return given[-count:]
