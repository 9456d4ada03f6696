"""One series of profiles or frames, as a user gives it."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.problem.image import Image

Missing = Literal["empty", "unknown"]


@dataclasses.dataclass(frozen=True)
class InvasionData:
    """A movie, or the density at some positions and times. The model starts from the earliest time.

    - `values`: an `Image` of frames, or of a row for each time. Or else the densities: one for each entry of
      `position` and `time`, or an array of times × positions. Those at one time and position are replicates.
    - `position`, `time`: of the densities. A movie's times are by default its own.
    - `symmetry`: `"circular"` or `"spherical"`, if positions are distances from the centre of a colony.
    - `domain`: where cells can go: a mask, or a `(from, to)` stretch. By default as far as the data reach.
    - `exclude`: a mask of pixels that cells pass through, but that are not to be fitted.
    - `background`: the signal without cells, as a number or a blank image. By default it is fitted, if the
      first frame is nowhere 0.
    - `missing`: whether NaN means `"empty"` or `"unknown"`. By default it is empty if it recedes with time.
    - `length_unit`, `time_unit`: those of `position` and `time`, such as `"mm"` and `"h"`, if they are known.
      A movie's are µm and seconds.
    - `name`: for tables and messages.
    """

    values: Image | ArrayLike
    position: ArrayLike | None = None
    time: ArrayLike | None = None
    _: dataclasses.KW_ONLY
    symmetry: str | None = None
    domain: ArrayLike | None = None
    exclude: ArrayLike | None = None
    background: ArrayLike | None = None
    missing: Missing | None = None
    length_unit: str | None = None
    time_unit: str | None = None
    name: str | None = None


def recedes(is_absent: np.ndarray) -> bool:
    """Whether the places without a value give way to a spreading tissue. Times run along the first axis."""
    counts = is_absent.reshape(len(is_absent), -1).sum(axis=1)
    gained, lost = np.sum(is_absent[0] & ~is_absent[-1]), np.sum(is_absent[-1] & ~is_absent[0])
    # A first frame that merely shows less is followed by frames that are all alike.
    is_gradual = len(counts) > 2 and counts[0] > counts[1:].max() - 0.1 * gained and counts[1] > counts[-1]
    return bool(is_gradual and gained >= 3 and gained > 4 * lost)
