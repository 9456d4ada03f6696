"""A description of the bright spots in an image, by which to draw others like them."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from jaxpde.errors import InputError, unknown

SpotKind = Literal["multiplicative", "additive"]


@dataclass(frozen=True)
class Spots:
    """A `count` of elliptical bright spots, placed at random.

    - `semi_axes`: the range of both semi-axes, in pixels.
    - `gain`, `log_sd`: the median and the log standard deviation of each spot's brightening.
    - `kind`: a multiplicative spot scales what lies under it. An additive one adds as much light as would
      scale the image's median by its gain.
    - `blur`: the standard deviation, in pixels, of a Gaussian that softens the spots.
    - `shapes`: measured pairs of semi-axes to draw from, in place of the range.
    """

    count: int = 320
    semi_axes: tuple[float, float] = (2.5, 7.0)
    gain: float = 3.3
    log_sd: float = 0.3
    kind: SpotKind = "multiplicative"
    blur: float = 0.0
    shapes: tuple[tuple[float, float], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.kind not in get_args(SpotKind):
            raise unknown("kind of spot", self.kind, get_args(SpotKind))
        if (
            min(self.count, self.log_sd, self.blur) < 0
            or min(*self.semi_axes, *np.ravel(self.shapes), self.gain) <= 0
        ):
            raise InputError("spots need positive semi-axes and gain, and no negative count, log_sd or blur.")
