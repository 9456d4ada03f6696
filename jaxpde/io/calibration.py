"""The pixel size and the frames' times that a TIFF file states, in µm and seconds."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

# In µm. A plain TIFF with larger pixels states a printing resolution, such as 72 or 600 dpi.
_COARSEST_PIXEL = 40.0
_PREFIXES = {
    1e-12: "p pico", 1e-9: "n nano", 1e-6: "u μ micro", 1e-3: "m milli", 1e-2: "c centi", 1e-1: "d deci"
}  # fmt: skip


def _with_prefixes(names: str, size: float) -> dict[str, float]:
    prefixes = {"": 1.0} | {prefix: factor for factor, own in _PREFIXES.items() for prefix in own.split()}
    return {prefix + name: factor * size for prefix, factor in prefixes.items() for name in names.split()}


_MICROMETRES = (
    _with_prefixes("m meter metre", 1e6)
    | dict.fromkeys(["micron", "μ"], 1.0)
    | dict.fromkeys(["å", "angstrom", "ångström"], 1e-4)
    | dict.fromkeys(["in", "inch", "inche"], 25_400.0)
)
_SECONDS = (
    _with_prefixes("s sec second", 1.0)
    | dict.fromkeys(["min", "minute"], 60.0)
    | dict.fromkeys(["h", "hr", "hour"], 3600.0)
    | dict.fromkeys(["d", "day"], 86_400.0)
)


class Calibration(NamedTuple):
    """`depth` is the step between planes, and `times` are the frames' own stamps."""

    pixel_size: tuple[float, float] | None = None
    depth: float | None = None
    interval: float | None = None
    times: np.ndarray | None = None


def calibration_of(tiff: Any, series: int) -> Calibration:
    imagej, page = tiff.imagej_metadata or {}, tiff.series[series].keyframe
    per_unit = np.array(page.resolution[::-1] if "XResolution" in page.tags else (0, 0), dtype=float)
    per_unit[per_unit <= 0] = np.nan
    units = [_size_of(imagej.get(f"{axis}unit", imagej.get("unit")), _MICROMETRES) for axis in "zyx"]
    printed = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}.get(int(page.resolutionunit), np.nan) / per_unit
    sizes = printed if np.isnan(units[2]) else units[1:] / per_unit
    # ImageJ keeps the dots per inch of a picture that it has opened.
    if (np.isnan(units[2]) or units[2] == _MICROMETRES["inch"]) and not sizes.max() < _COARSEST_PIXEL:
        sizes = np.full(2, np.nan)
    depth, times = float(imagej.get("spacing", np.nan)) * units[0], None
    interval = float(imagej.get("finterval", np.nan)) * _size_of(imagej.get("tunit", "s"), _SECONDS)
    images = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels") if tiff.is_ome else []
    if series < len(images):
        pixels = images[series]
        depth, *in_plane = (_stated(pixels, f"PhysicalSize{axis}", _MICROMETRES, "µm") for axis in "ZYX")
        sizes = np.array(in_plane) if np.min(in_plane) > 0 else sizes
        interval, times = _stated(pixels, "TimeIncrement", _SECONDS, "s"), _stamps(pixels)
    return Calibration(
        (sizes[0], sizes[1]) if np.all(sizes > 0) else None,
        depth if depth > 0 else None,
        interval if interval > 0 else None,
        times,
    )


def _size_of(unit: object, sizes: Mapping[str, float]) -> float:
    """ImageJ spells µ and Å as escapes. Folding the case also turns the micro sign into the Greek letter."""
    name = (
        re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), str(unit)).strip(" .").casefold()
    )
    return sizes.get(name, sizes.get(name.removesuffix("s"), np.nan))


def _stated(element: ElementTree.Element, key: str, sizes: Mapping[str, float], default: str) -> float:
    return float(element.get(key, "nan")) * _size_of(element.get(f"{key}Unit", default), sizes)


def _stamps(pixels: ElementTree.Element) -> np.ndarray | None:
    """The time of each frame's first plane, if all have one and they rise."""
    times = np.full(int(pixels.get("SizeT", 1)), np.nan)
    for plane in pixels.findall("{*}Plane"):
        if (frame := int(plane.get("TheT", 0))) < len(times):
            times[frame] = np.fmin(times[frame], _stated(plane, "DeltaT", _SECONDS, "s"))
    return times if np.isfinite(times).all() and np.all(np.diff(times) > 0) else None
