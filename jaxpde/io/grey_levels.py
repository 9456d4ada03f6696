"""ImageJ's calibration functions, which turn the stored grey levels into the values that it measures."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from jaxpde.errors import InputError

INVERTED_GREYS = np.arange(256)[::-1].repeat(3).reshape(256, 3)

_OPTICAL_DENSITY = 21
# By the numbers that ImageJ's CurveFitter gives them, with the letters of its formulas.
_FORMULAS: dict[int, Callable[..., np.ndarray]] = {
    **dict.fromkeys(range(4), lambda x, *coefficients: polyval(x, coefficients)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * x),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    8: lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),
    9: lambda x, a, b, c: a + b * np.log(x - c),
    10: lambda x, a, b, c, d: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0),
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d: a + (b - a) * np.exp(-((x - c) ** 2) / (2 * d**2)),
    13: lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
    _OPTICAL_DENSITY: lambda x: np.log10(255 / np.maximum(x, 0.5)),
}


class CalibrationFunction(NamedTuple):
    kind: int
    coefficients: tuple[float, ...]
    clips_at_zero: bool = False
    is_inverted: bool = False  # by the lookup table, which only optical density heeds

    @property
    def marks_signed_data(self) -> bool:
        return (self.kind, self.coefficients) == (0, (-32768, 1))

    def __call__(self, levels: np.ndarray) -> np.ndarray:
        """The values of 8 or 16-bit levels, with NaN where the function has none."""
        x = np.arange(np.iinfo(levels.dtype).max + 1.0)
        if self.kind == _OPTICAL_DENSITY and self.is_inverted:
            x = 255 - x
        try:
            with np.errstate(all="ignore"):
                table = _FORMULAS[self.kind](x, *self.coefficients)
        except (KeyError, TypeError, IndexError):
            raise InputError(
                f"ImageJ's calibration function {self.kind} is unknown, or lacks a coefficient. "
                "Convert the image to 32-bit in ImageJ, which applies it."
            ) from None
        table = np.where(np.isfinite(table), table, np.nan)
        return (np.maximum(table, 0) if self.clips_at_zero else table)[levels]


def calibration_function(imagej: Mapping[str, Any], *, is_inverted: bool) -> CalibrationFunction | None:
    """The function in the description that ImageJ gave a file."""
    if "cf" not in imagej:
        return None
    coefficients = tuple(float(imagej[key]) for key in ("c0", "c1", "c2", "c3", "c4") if key in imagej)
    return CalibrationFunction(int(imagej["cf"]), coefficients, bool(imagej.get("zeroclip")), is_inverted)
