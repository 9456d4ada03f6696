"""Units of length and time as image files spell them, in µm and seconds."""

import re
from collections.abc import Mapping

import numpy as np

_PREFIXES = {
    1e-12: "p pico", 1e-9: "n nano", 1e-6: "u μ micro", 1e-3: "m milli", 1e-2: "c centi", 1e-1: "d deci"
}  # fmt: skip


def _with_prefixes(names: str, size: float) -> dict[str, float]:
    prefixes = {"": 1.0} | {prefix: factor for factor, own in _PREFIXES.items() for prefix in own.split()}
    return {prefix + name: factor * size for prefix, factor in prefixes.items() for name in names.split()}


MICROMETRES = (
    _with_prefixes("m meter metre", 1e6)
    | dict.fromkeys(["micron", "μ"], 1.0)
    | dict.fromkeys(["å", "angstrom", "ångström"], 1e-4)
    | dict.fromkeys(["in", "inch", "inche"], 25_400.0)
)
SECONDS = (
    _with_prefixes("s sec second", 1.0)
    | dict.fromkeys(["min", "minute"], 60.0)
    | dict.fromkeys(["h", "hr", "hour"], 3600.0)
    | dict.fromkeys(["d", "day"], 86_400.0)
)


def size_of(unit: object, sizes: Mapping[str, float]) -> float:
    """NaN for a unit that is not among `sizes`."""
    # ImageJ spells µ and Å as escapes. Folding the case also turns the micro sign into the Greek letter.
    name = (
        re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), str(unit)).strip(" .").casefold()
    )
    return sizes.get(name, sizes.get(name.removesuffix("s"), np.nan))
