"""What an invasion brings to a result: the quantities that the field quotes, and its checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxpde.findings import Finding, doubt, note
from jaxpde.models.invasion.equations import doubling_time, front_speed
from jaxpde.models.invasion.plots import InvasionPlots, frames_of
from jaxpde.models.invasion.series import Series
from jaxpde.problem.fields import Fields
from jaxpde.text import listed, rounded

_CROWDED = 0.7  # of K
_SETTLED = 10.0  # r·t, by when a front has about 85% of its final speed
_EMPTY, _FILLED = 0.1, 0.3  # of the highest level
_MISPLACED = 0.02  # of the last frame
_FEWEST_MISPLACED = 3


class InvasionModel(InvasionPlots):
    natural_bounds = frozenset({("m", "lower")})  # Fisher's equation
    nuisance = frozenset({"background", "stray", "tail"})

    def __init__(self, series: Mapping[str, Series], length_unit: str | None, time_unit: str | None):
        super().__init__(list(series), length_unit, time_unit)
        self._series = list(series.values())

    def derived(self) -> dict[str, Callable[[Mapping[str, Any]], Any]]:
        return {"front_speed": front_speed, "doubling_time": doubling_time}

    def coordinates(self, experiment: int) -> tuple[np.ndarray, np.ndarray] | None:
        inputs = self._series[experiment].inputs
        return (inputs["times"].ravel(), inputs["position"]) if "position" in inputs else None

    def check(self, p: Mapping[str, Any], fields: Sequence[Fields]) -> Iterator[Finding]:
        r, series = float(p["r"]), self._series
        if r <= 0:
            return
        if r * max(np.ptp(each.inputs["times"]) for each in series) < _SETTLED:
            yield note(
                "front_speed",
                "The front_speed is the one that a straight front settles to. These data end before it does, "
                "so the front in them may move at another.",
            )
        if (width := np.sqrt(p["D"] / r)) < min(each.step for each in series) / 4:
            yield doubt(
                "thin_front",
                f"The front's width, √(D/r) = {rounded(width, 2)}, is far below the distance between the "
                "values. So D rests on where between them the first edge lay. Measure at closer positions.",
            )
        if np.all([each.top for each in series] < _CROWDED * np.asarray(p["K"])):
            yield note(
                "capacity", "The density stays well below K, which is thus extrapolated. Fix K if it is known."
            )
        checked = list(zip(self.names, series, fields, strict=True))
        if seeded := [name for name, own, fitted in checked if _grows_from_nothing(own, fitted)]:
            yield doubt(
                "false_cells",
                f"The model fills places that stay empty in {listed(seeded)}. Debris or uneven light in the "
                "first frame may pass for cells, or a wall may stop them. Give exclude, background or domain.",
            )
        if reached := [name for name, own, fitted in checked if _reaches_an_end(own, fitted)]:
            yield note(
                "closed_edge",
                f"The cells reach the edge of the field in {listed(reached)}, which the model takes for a "
                "wall. If it is none, leave out the last times, or give profiles a wider domain.",
            )


def _shares(series: Series, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """The data and the model by time, from 0 at the first frame's floor to 1 at the highest level."""
    floor = series.inputs["floor"]
    data, model = frames_of(fields)
    contrast = max(series.top - floor, np.finfo(float).tiny)
    return (data - floor) / contrast, (model - floor) / contrast


def _grows_from_nothing(series: Series, fields: Fields) -> bool:
    """Whether the last frame has a patch of the model's cells where the data have none."""
    from scipy import ndimage

    data, model = (each[-1] for each in _shares(series, fields))
    is_known = ~np.isnan(data)
    local = ndimage.uniform_filter(np.where(is_known, data, model), 3)
    patches = ndimage.binary_opening(is_known & (local < _EMPTY) & (model > _EMPTY + _FILLED))
    return bool(patches.sum() >= max(_MISPLACED * is_known.sum(), _FEWEST_MISPLACED))


def _reaches_an_end(series: Series, fields: Fields) -> bool:
    model = _shares(series, fields)[1]
    is_filled = (model[0] < _EMPTY) & (model[-1] > _FILLED)
    if is_filled.ndim == 1:
        return bool(is_filled[[0, -1]].any())
    # A scratch runs across the field, so it fills at two sides. Only cells that come from within meet a wall.
    for axis in range(is_filled.ndim):
        for end in (0, -1):
            if is_filled.take(end, axis).any() and np.mean(model[0].take(end, axis) > _FILLED) < _MISPLACED:
                return True
    return False
