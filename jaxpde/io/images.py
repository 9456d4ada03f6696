"""Single images and volumes, from and to files."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import replacing
from jaxpde.io.pixels import Selection, Stored, read_pixels
from jaxpde.problem.image import Image


def read_image(
    path: str | PathLike[str],
    *,
    pixel_size: float | Sequence[float] | None = None,
    channel: int | str | None = None,
    select: Selection = None,
    offset: float = 0.0,
    saturation: float | None = None,
) -> Image:
    """Read one plane, or a stack along Z as a volume, from a TIFF, PNG or JPEG file.

    `pixel_size` is in µm, and by default that of the file's calibration. Three sizes ask for a volume.
    `channel` counts from 0, or is "red", "green" or "blue". It is needed if several channels differ.
    `select` takes one place along other axes, as `{"t": 0}` does. They are `t`, `z`, `series` and `page`.
    """
    with located(path):
        stored = read_pixels(Path(path), select)
        depth = stack_axis(stored, "ZQI") if np.size(pixel_size or 0) == 3 else "Z" * ("Z" in stored.axes)
        if depth and pixel_size is None and (own := stored.calibration).pixel_size and own.depth:
            pixel_size = (own.depth, *own.pixel_size)
        if depth and np.size(pixel_size or 0) != 3:
            raise InputError(
                "the file is a stack of planes. Give pixel_size as [z, y, x], or select = { z = 0 } for one."
            )
        size = pixel_size_of(stored, pixel_size)
        return Image(stored.channel(channel, depth), size, offset=offset, saturation=saturation)


def stack_axis(stored: Stored, preferred: str) -> str:
    """The first of the `preferred` axes that the file has."""
    for axis in preferred:
        if axis in stored.axes:
            return axis
    raise InputError("the file holds a single plane. Give a stack, or for frames also a folder.")


def pixel_size_of(stored: Stored, given: float | Sequence[float] | None) -> float | Sequence[float]:
    size = stored.calibration.pixel_size if given is None else given
    if size is None:
        raise InputError("the file has no spatial calibration. Give pixel_size, in µm.")
    return size


def write_image(
    path: str | PathLike[str], values: ArrayLike, pixel_size: ArrayLike, *, interval: float | None = None
) -> None:
    """Write a calibrated TIFF for ImageJ, which takes 8 and 16-bit counts and 32-bit floats.

    Three pixel sizes make a volume. Of further leading axes, the first holds frames and the rest channels.
    `interval` is the seconds between frames.
    """
    import tifffile

    pixels, sizes = np.atleast_2d(values), np.atleast_1d(pixel_size)
    pixels = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
    space = pixels.shape[-max(len(sizes), 2) :]
    frames = pixels.shape[0] if pixels.ndim > len(space) else 1
    hyperstack = pixels.reshape(frames, -1, *(1, *space)[-3:]).swapaxes(1, 2)
    height, width = np.broadcast_to(sizes[-2:], 2)
    metadata = {"unit": "um", "axes": "TZCYX"} | ({"spacing": sizes[0]} if len(sizes) == 3 else {})
    metadata |= {"finterval": interval} if interval and frames > 1 else {}
    with replacing(path) as temporary:
        tifffile.imwrite(
            temporary, hyperstack, imagej=True, resolution=(1 / width, 1 / height), metadata=metadata
        )
