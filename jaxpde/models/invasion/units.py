"""The units that a column's name states, and bringing several experiments to the same ones."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxpde.errors import InputError
from jaxpde.io.units import size_of


def unit_in(name: str, sizes: Mapping[str, float]) -> str | None:
    """That which ends a name such as `x_um` or `Time (h)`, or is all of one such as `hours`."""
    words = re.findall(r"[^\W\d_]+", name)
    if not words or np.isnan(size_of(words[-1], sizes)):
        return None
    # On its own, a letter such as d or h may stand for anything.
    return words[-1] if len(words) > 1 or len(words[-1]) > 1 or re.search(r"\d", name) else None


def common_unit(
    units: Sequence[str | None], wanted: str | None, sizes: Mapping[str, float]
) -> tuple[str | None, list[float]]:
    """The unit `wanted`, or else the first that is known, and the factor from each of the `units` to it."""
    for unit in filter(None, [wanted, *units]):
        if np.isnan(size_of(unit, sizes)):
            raise InputError(
                f"unknown unit {unit!r}. Write a length as um or mm, and a time as s, min, h or d."
            )
    common = next(filter(None, [wanted, *units]), None)
    return common, [size_of(unit, sizes) / size_of(common, sizes) if unit else 1.0 for unit in units]
