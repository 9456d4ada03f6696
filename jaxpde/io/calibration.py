"""The pixel size and the frames' interval that a TIFF file states, in µm and seconds."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from jaxpde.io.units import MICROMETRES, SECONDS, size_of

_INCH, _CENTIMETRE, _MILLIMETRE = (MICROMETRES[name] for name in ("inch", "cm", "mm"))
_RESOLUTION_UNITS = {2: _INCH, 3: _CENTIMETRE, 4: _MILLIMETRE, 5: 1.0}
# In µm. A plain TIFF with larger pixels states a printing resolution, such as 72 or 600 dpi.
_COARSEST_PIXEL = 40.0
# In µm. Micro-Manager marks an unknown size by the highest resolution that a TIFF can hold.
_FINEST_PIXEL = 1e-5
_PRINTING_DOTS_PER_CM = (
    np.array([72, 75, 96, 100, 120, 144, 150, 180, 192, 200, 240, 300, 350, 400, 600]) / 2.54
)


class Calibration(NamedTuple):
    pixel_size: tuple[float, float] | None = None
    depth: float | None = None  # the step between planes
    interval: float | None = None
    start: datetime | None = None  # of the acquisition
    remark: str = ""  # why there is no pixel size, if the file might seem to have one

    @classmethod
    def of(cls, depth: float, height: float, width: float, interval: float, **others: Any) -> "Calibration":
        """From numbers that are NaN or 0 where the file states none."""
        return cls(
            (height, width) if height > 0 and width > 0 else None,
            depth if depth > 0 else None,
            interval if interval > 0 else None,
            **others,
        )


def tagged_calibration(page: Any, imagej: Mapping[str, Any]) -> Calibration:
    """From a page's resolution, and ImageJ's description if there is one."""
    per_unit = np.array(page.resolution[::-1] if "XResolution" in page.tags else (0, 0), dtype=float)
    per_unit[per_unit <= 0] = np.nan
    tagged_unit = _RESOLUTION_UNITS.get(int(page.resolutionunit), np.nan)
    depth, remark = np.nan, ""
    if "unit" in imagej:
        units = np.array([size_of(imagej.get(f"{axis}unit", imagej["unit"]), MICROMETRES) for axis in "zyx"])
        # Micro-Manager says "um" and counts per cm, which ImageJ knows.
        is_per_cm = imagej["unit"] == "um" and tagged_unit == _CENTIMETRE
        sizes = (_CENTIMETRE if is_per_cm else units[1:]) / per_unit
        # ImageJ leaves out a spacing of 1, which in a unit for printing nobody has chosen.
        depth = abs(float(imagej.get("spacing", 1 if units[0] < _CENTIMETRE else np.nan))) * units[0]
        # It also keeps the resolution of a picture that it has opened.
        is_printed = units[2] == _INCH or (units[2] >= _MILLIMETRE and _is_usual_in_print(sizes[1]))
        if np.isnan(units).any() and imagej["unit"] != "":
            remark = f"its unit is {imagej['unit']!r}"
    else:
        sizes, is_printed = tagged_unit / per_unit, True
    if is_printed and sizes.max() >= _COARSEST_PIXEL:
        sizes, remark = np.zeros(2), f"{_INCH / sizes[1]:.0f} dots per inch are meant for a screen or for print"
    elif sizes.min() < _FINEST_PIXEL:
        sizes = np.zeros(2)
    interval = float(imagej.get("finterval", np.nan)) * size_of(imagej.get("tunit", "s"), SECONDS)
    return Calibration.of(depth, sizes[0], sizes[1], interval, remark=remark)


def _is_usual_in_print(pixel_size: float) -> bool:
    """Some programs round the dots per cm, and others cut them off."""
    usual = [_PRINTING_DOTS_PER_CM, np.round(_PRINTING_DOTS_PER_CM), np.floor(_PRINTING_DOTS_PER_CM)]
    return bool(np.isclose(_CENTIMETRE / pixel_size, usual, rtol=2e-3).any())
