"""The pixels and the calibration in a TIFF, PNG or JPEG file."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jaxpde.errors import InputError

MAX_PIXELS = 2**28
SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")

_MICROMETRES = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(
    ["um", "µm", "μm", "\\u00b5m", "micron", "microns"], 1.0
)
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0, "hr": 3600.0}
_COLOURS = ("red", "green", "blue")
# In µm. A plain TIFF with larger pixels states a printing resolution, such as 72 or 600 dpi.
_COARSEST_PIXEL = 40.0


class Stored(NamedTuple):
    """A file's pixels, with a letter for each axis as tifffile names them. The last two are Y and X.

    `pixel_size` and `depth`, the step between planes, are in µm, and `interval` is in seconds.
    """

    pixels: np.ndarray
    axes: str
    pixel_size: tuple[float, float] | None = None
    depth: float | None = None
    interval: float | None = None

    def channels(self, kept: str = "") -> np.ndarray:
        """The pixels with one leading axis of channels, and after it only the axis `kept`, rows and columns."""
        others = [axis for axis in self.axes[:-2] if axis != kept]
        if len(others) > 1 or not set(others) <= set("CSQI"):
            advice = "Save one series of frames." if kept else "Save one plane of it."
            raise InputError(f"the file is a stack with the axes {self.axes} of {self.pixels.shape}. {advice}")
        channels = np.moveaxis(self.pixels, self.axes.index(others[0]), 0) if others else self.pixels[None]
        # Transparency is no channel.
        return channels[: 3 if len(channels) > 2 else 1] if others == ["S"] and self.has_alpha else channels

    @property
    def has_alpha(self) -> bool:
        return "S" in self.axes and self.pixels.shape[self.axes.index("S")] in (2, 4)

    def channel(self, choice: int | str | None, kept: str = "") -> np.ndarray:
        """The channel asked for, or the only one that holds a picture."""
        channels = self.channels(kept)
        is_colour = "S" in self.axes.replace(kept, "") and len(channels) == 3
        choices = f"0 to {len(channels) - 1}" + (", or red, green or blue" if is_colour else "")
        if choice is None:
            if len(pictures := distinct(channels)) > 1:
                raise InputError(
                    f"the file has {len(channels)} different channels or planes. Give channel: {choices}."
                )
            return (pictures or channels)[0]
        index = _COLOURS.index(name) if (name := str(choice).lower()) in _COLOURS and is_colour else choice
        if index not in range(len(channels)):
            raise InputError(f"there is no channel {choice!r}. Choose {choices}.")
        return channels[int(index)]


def distinct(channels: np.ndarray) -> list[np.ndarray]:
    """Up to two channels that are neither blank nor a copy of an earlier one."""
    kept: list[np.ndarray] = []
    for plane in channels:
        if len(kept) < 2 and plane.any() and not any(np.array_equal(plane, other) for other in kept):
            kept.append(plane)
    return kept


def read_pixels(path: Path) -> Stored:
    with path.open("rb"):
        pass  # a missing file is reported as such, not as a damaged one
    try:
        stored = _read_tiff(path) if path.suffix.lower() in SUFFIXES[:2] else _read_picture(path)
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        raise InputError(f"the file is not a readable TIFF, PNG or JPEG image ({error}).") from error
    return stored._replace(pixels=stored.pixels.astype(np.uint8)) if stored.pixels.dtype == bool else stored


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(
            f"there are {math.prod(shape):,} values, and the limit is {MAX_PIXELS:,}. Crop or bin them."
        )


def _is_news(record: logging.LogRecord) -> bool:
    """A frame saved on its own often keeps the header of its stack, which is harmless."""
    return "ImageJ series metadata invalid" not in record.getMessage()


def _read_tiff(path: Path) -> Stored:
    import tifffile

    logging.getLogger("tifffile").addFilter(_is_news)
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        # Frames that were appended one at a time are each a series of their own.
        alike = [each for each in tiff.series if each.shape == series.shape and not tiff.is_ome] or [series]
        check_size((len(alike), *series.shape))
        pixels, axes = np.stack([each.asarray() for each in alike]), "I" + series.axes
        pixels = np.moveaxis(pixels, [axes.index("Y"), axes.index("X")], [-2, -1])
        others = [axis for axis in axes if axis not in "YX"]
        long = [place for place in range(len(others)) if pixels.shape[place] > 1]
        pixels = pixels.reshape(*(pixels.shape[place] for place in long), *pixels.shape[-2:])
        names = "".join(others[place] for place in long) + "YX"
        # tifffile takes a stack of three or four frames for the planes of one colour image.
        names = names.replace("S", "Q") if series.axes == "SYX" and tiff.is_shaped else names
        return Stored(pixels, names, *_calibration(tiff))


def _read_picture(path: Path) -> Stored:
    import imagecodecs
    import imageio.v3 as imageio

    file: Any
    with imageio.imopen(path, "r", plugin="pillow") as file:
        check_size(file.properties(index=0).shape)
        mode = file.metadata(index=0)["mode"]
        # A palette's indices are the measurement, and Pillow would cut 16-bit colour to 8 bits.
        if path.suffix.lower() == ".png" and mode.startswith("RGB"):
            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            pixels = file.read(index=0, mode="P" if mode == "P" else None)
    return Stored(pixels, "YX") if pixels.ndim == 2 else Stored(np.moveaxis(pixels, -1, 0), "SYX")


def _calibration(tiff: Any) -> tuple[tuple[float, float] | None, float | None, float | None]:
    """The pixel size, the step between planes and the interval between frames, where the file states them."""
    imagej = tiff.imagej_metadata or {}
    unit = _MICROMETRES.get(str(imagej.get("unit", "")).lower(), np.nan)
    page = tiff.pages.first
    per_unit = np.array(page.resolution[::-1] if "XResolution" in page.tags else (0, 0), dtype=float)
    per_unit[per_unit <= 0] = np.nan
    printed = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}.get(int(page.resolutionunit), np.nan) / per_unit
    sizes = printed + (0 if printed.max() < _COARSEST_PIXEL else np.nan) if np.isnan(unit) else unit / per_unit
    depth = float(imagej.get("spacing", np.nan)) * unit
    interval = float(imagej.get("finterval", np.nan)) * _SECONDS.get(
        str(imagej.get("tunit", "s")).lower(), np.nan
    )
    if tiff.is_ome and (pixels := ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")) is not None:

        def stated(key: str, units: dict[str, float], default: str) -> float:
            return float(pixels.get(key, "nan")) * units.get(pixels.get(f"{key}Unit", default), np.nan)

        depth, *in_plane = (stated(f"PhysicalSize{axis}", _MICROMETRES, "µm") for axis in "ZYX")
        sizes, interval = (
            np.array(in_plane) if min(in_plane) > 0 else sizes,
            stated("TimeIncrement", _SECONDS, "s"),
        )
    return (
        (sizes[0], sizes[1]) if np.all(sizes > 0) else None,
        depth if depth > 0 else None,
        interval if interval > 0 else None,
    )
