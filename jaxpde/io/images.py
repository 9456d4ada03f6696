"""Images and masks, from and to files."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError, located
from jaxpde.io.atomic import replacing
from jaxpde.problem.image import Image

MAX_PIXELS = 2**28

_MICROMETRES = {
    "nm": 1e-3,
    "um": 1.0,
    "µm": 1.0,
    "μm": 1.0,
    "\\u00b5m": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
_COLOURS = ("red", "green", "blue")
_COARSEST_PIXEL = (
    40.0  # µm; a plain TIFF with larger pixels states a printing resolution, such as 72 or 600 dpi
)


class _Stored(NamedTuple):
    """A file's pixels as channels × rows × columns, and its pixel size in µm if it states one."""

    channels: np.ndarray
    is_colour: bool
    pixel_size: tuple[float, float] | None


def read_image(
    path: str | PathLike[str],
    *,
    pixel_size: float | Sequence[float] | None = None,
    channel: int | str | None = None,
    offset: float = 0.0,
    saturation: float | None = None,
) -> Image:
    """Read one plane from a TIFF, PNG or JPEG file.

    `pixel_size` is in µm, and by default that of the file's calibration. `channel` counts from 0, or is
    "red", "green" or "blue". It is needed if several channels hold different pictures.
    """
    with located(path):
        stored = _read(Path(path))
        size = stored.pixel_size if pixel_size is None else pixel_size
        if size is None:
            raise InputError("the file has no spatial calibration. Give pixel_size, in µm.")
        return Image(_choose_channel(stored, channel), size, offset=offset, saturation=saturation)


def read_labels(path: str | PathLike[str]) -> np.ndarray:
    """Read a label image: 0 for the background, and one whole number or one colour for each object."""
    with located(path):
        if Path(path).suffix.lower() in (".jpg", ".jpeg"):
            raise InputError("JPEG blurs a mask's edges into false labels. Save the mask as PNG or TIFF.")
        stored = _read(Path(path))
        if stored.is_colour and len(_distinct(stored.channels)) > 1:
            labels = np.tensordot([2**32, 2**16, 1], stored.channels.astype(np.int64), axes=1)
        elif len(_distinct(stored.channels)) > 1:
            raise InputError(
                f"a mask must have one channel, and this has {len(stored.channels)}. Save it alone."
            )
        else:
            labels = _choose_channel(stored, None)
        if labels.dtype.kind == "f":
            labels = np.where(np.isnan(labels), 0, labels)
        if not np.all((labels >= 0) & (labels == np.floor(labels)) & np.isfinite(labels)):
            raise InputError("a mask must hold whole numbers, with 0 for the background. Threshold it first.")
        return labels.astype(np.int64)


def read_mask(path: str | PathLike[str]) -> np.ndarray:
    """Read a mask: true wherever the file is not 0."""
    return read_labels(path) > 0


def write_image(path: str | PathLike[str], values: ArrayLike, pixel_size: ArrayLike) -> None:
    """Write a calibrated TIFF for ImageJ, which takes 8 and 16-bit counts and 32-bit floats."""
    import tifffile

    pixels = np.asarray(values)
    pixels = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
    height, width = np.broadcast_to(np.atleast_1d(pixel_size)[-2:], 2)
    with replacing(path) as temporary:
        tifffile.imwrite(
            temporary,
            np.atleast_2d(pixels),
            imagej=True,
            resolution=(1 / width, 1 / height),
            metadata={"unit": "um"},
        )


def _read(path: Path) -> _Stored:
    with path.open("rb"):
        pass  # a missing file is reported as such, not as a damaged one
    try:
        stored = _read_tiff(path) if path.suffix.lower() in (".tif", ".tiff") else _read_picture(path)
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        raise InputError(f"the file is not a readable TIFF, PNG or JPEG image ({error}).") from error
    channels = stored.channels[:3] if stored.is_colour else stored.channels
    return stored._replace(channels=channels.astype(np.uint8) if channels.dtype == bool else channels)


def _read_tiff(path: Path) -> _Stored:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        _check_size(series.shape)
        others = [axis for axis in series.axes if axis not in "YX"]
        planes = math.prod(size for axis, size in series.sizes.items() if axis not in ("height", "width"))
        if planes > 1 and (len(others) > 1 or others[0] not in "CSQI"):
            raise InputError(
                f"the file is a stack with the axes {series.axes} of {series.shape}. Save one plane of it."
            )
        pixels = np.moveaxis(series.asarray(), [series.axes.index("Y"), series.axes.index("X")], [-2, -1])
        is_colour = others == ["S"] and planes >= 3
        return _Stored(pixels.reshape(-1, *pixels.shape[-2:]), is_colour, _calibration(tiff))


def _read_picture(path: Path) -> _Stored:
    import imagecodecs
    import imageio.v3 as imageio

    file: Any
    with imageio.imopen(path, "r", plugin="pillow") as file:
        _check_size(file.properties(index=0).shape)
        mode = file.metadata(index=0)["mode"]
        # A palette's indices are the measurement, and Pillow would cut 16-bit colour to 8 bits.
        is_png = path.suffix.lower() == ".png" and mode.startswith("RGB")
        pixels = (
            imagecodecs.png_decode(path.read_bytes())
            if is_png
            else file.read(index=0, mode="P" if mode == "P" else None)
        )
    channels = np.moveaxis(np.atleast_3d(pixels), -1, 0)
    return _Stored(channels[:1] if mode == "LA" else channels, mode.startswith("RGB"), None)


def _check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(
            f"the file has {math.prod(shape):,} values, and the limit is {MAX_PIXELS:,}. Crop or bin it."
        )


def _calibration(tiff: Any) -> tuple[float, float] | None:
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        stated = {} if pixels is None else pixels.attrib
        sizes = [
            float(stated.get(f"PhysicalSize{axis}", "nan"))
            * _MICROMETRES.get(stated.get(f"PhysicalSize{axis}Unit", "µm"), np.nan)
            for axis in "YX"
        ]
        if np.all(np.greater(sizes, 0)):
            return sizes[0], sizes[1]
    page = tiff.pages.first
    per_unit = np.array(page.resolution[::-1], dtype=float)
    if "XResolution" not in page.tags or not np.all(per_unit > 0):
        return None
    if unit := _MICROMETRES.get(str((tiff.imagej_metadata or {}).get("unit", "")).lower()):
        return tuple(unit / per_unit)
    sizes = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}.get(int(page.resolutionunit), np.inf) / per_unit
    return tuple(sizes) if sizes.max() < _COARSEST_PIXEL else None


def _distinct(channels: np.ndarray) -> list[np.ndarray]:
    """The channels that are neither blank nor a copy of an earlier one."""
    kept: list[np.ndarray] = []
    for plane in channels:
        if len(kept) < 2 and plane.any() and not any(np.array_equal(plane, other) for other in kept):
            kept.append(plane)
    return kept


def _choose_channel(stored: _Stored, channel: int | str | None) -> np.ndarray:
    count = len(stored.channels)
    choices = f"0 to {count - 1}" + (", or red, green or blue" if stored.is_colour else "")
    if channel is None:
        if len(distinct := _distinct(stored.channels)) > 1:
            raise InputError(f"the file has {count} different channels or planes. Give channel: {choices}.")
        return (distinct or stored.channels)[0]
    index = _COLOURS.index(name) if (name := str(channel).lower()) in _COLOURS and stored.is_colour else channel
    if index not in range(count):
        raise InputError(f"there is no channel {channel!r}. Choose {choices}.")
    return stored.channels[int(index)]
