"""Single images and volumes, from and to files."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import replacing
from jaxpde.io.pixels import read_pixels
from jaxpde.io.stored import Selection, Stored
from jaxpde.problem.clipping import clipping_level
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

    - `path`: the file.
    - `pixel_size`: in µm, and by default that of the file's calibration. Three sizes ask for a volume.
    - `channel`: counts from 0, or is "red", "green" or "blue". It is needed if several channels differ.
    - `select`: one place along other axes, as `{"t": 0}`. They are `t`, `z`, `series` and `page`.
    - `offset`, `saturation`: the camera's dark level, and the level at which it clips, as for `Image`.

    For example:

        read_image("embryo.tif", channel=1, select={"z": 4}, offset=100)
    """
    with located(path):
        is_volume = np.size(pixel_size) == 3  # type: ignore[arg-type]
        stored = read_pixels(Path(path), select, volume="ZQI" if is_volume and channel is None else "Z")
        depth = stack_axis(stored, "ZQI") if is_volume or "Z" in stored.axes else ""
        if depth and pixel_size is None and (own := stored.calibration).pixel_size and own.depth:
            pixel_size = (own.depth, *own.pixel_size)
        if depth and np.size(pixel_size) != 3:  # type: ignore[arg-type]
            raise InputError(
                "the file is a stack of planes. Give pixel_size as [z, y, x], or select = { z = 0 } for one."
            )
        size = pixel_size_of(stored, pixel_size)
        values, clipped_at = measured([stored.channel(channel, depth)], offset)
        return Image(values, size, offset=offset, saturation=clipped_at if saturation is None else saturation)


def measured(parts: Sequence[Stored], offset: float) -> tuple[np.ndarray, float]:
    """The values that the levels of these frames stand for, and the value at which they were clipped."""
    levels = np.concatenate([part.pixels for part in parts])
    functions = {part.function for part in parts}
    top = clipping_level(levels, 0 if any(functions) else offset)
    if not any(functions) and all(part.opacity is None for part in parts):
        return levels, top
    values = np.concatenate([_values(part) for part in parts])
    # Under a function that falls, the clipped pixels are not the brightest, and no saturation describes them.
    clipped, others = values[levels >= top], values[levels < top]
    lowest = np.fmin.reduce(clipped.astype(float), initial=np.inf)
    return values, lowest if not others.size or lowest >= np.fmax.reduce(others) else np.inf


def _values(part: Stored) -> np.ndarray:
    values = part.function(part.pixels) if part.function else part.pixels
    if part.opacity is None or part.opacity.all():
        return values
    # Some programs call any fourth channel alpha. In a picture that was partly erased, the rest is opaque.
    is_erased = 2 * np.count_nonzero(part.opacity == part.opacity.max()) > np.count_nonzero(part.opacity) > 0
    return np.where(part.opacity == 0, np.nan, values) if is_erased else values


def stack_axis(stored: Stored, preferred: str) -> str:
    """The first of the `preferred` axes that the file has."""
    for axis in preferred:
        if axis in stored.axes:
            return axis
    raise InputError("the file holds a single plane. Give a stack, or for frames also a folder.")


def pixel_size_of(stored: Stored, given: float | Sequence[float] | None) -> float | Sequence[float]:
    size = stored.calibration.pixel_size if given is None else given
    if size is None:
        cause = f": {stored.calibration.remark}" if stored.calibration.remark else ""
        raise InputError(f"the file has no spatial calibration{cause}. Give pixel_size, in µm.")
    return size


def write_image(
    path: str | PathLike[str],
    values: ArrayLike,
    pixel_size: ArrayLike,
    *,
    interval: float | None = None,
    compress: bool = False,
) -> None:
    """Write `values` to `path` as a TIFF for ImageJ, which takes 8 and 16-bit counts and 32-bit floats.

    `pixel_size` is in µm, and three sizes make a volume. Of further leading axes, the first holds frames and
    the rest channels.
    `interval` is the seconds between frames. To `compress` loses nothing.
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
    packing: dict[str, Any] = {"compression": "zlib", "compressionargs": {"level": 1}} if compress else {}
    with replacing(path) as temporary:
        tifffile.imwrite(
            temporary, hyperstack, imagej=True, resolution=(1 / width, 1 / height), metadata=metadata, **packing
        )
