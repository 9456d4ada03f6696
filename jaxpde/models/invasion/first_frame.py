"""The initial state, from a noisy first frame.

Noise in the empty region would grow into a colony, and noise among the cells would make a fit prefer the
diffusion that hides it. So the frame is taken apart into a level floor, and the cells that stand out from it.
Those are smoothed as far as their noise calls for, and their edge goes on as a tail below the noise.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxpde.models.invasion.empty_region import DIM
from jaxpde.models.invasion.noise_level import NoiseLevel
from jaxpde.models.invasion.smoothing import Places

CLEAR = 3.0  # standard errors

_WINDOW = 3.0  # widths of a scale, over which its power is compared with the noise's
_FARTHEST = 5.0  # standard deviations of the noise, by which a value may be corrected
_BEYOND_CHANCE = 1.5  # standard errors above the largest that chance gives among so many values
_ROUNDING = 1e-6  # of the highest value
_TAIL_BEND = 0.05  # 0 is an exponential tail, and that of a bell has about 1/8
_TAIL_LENGTHS, _TAIL_REACH = 16, 16.0  # how many are tried, and after how many lengths a tail has ended
_MOST_UNSEEN = 3.0  # times the variance of the values around the cells
_FEWEST_AROUND = 6
_ROUNDS = 4


class FirstFrame(NamedTuple):
    """The `cells` above a level `floor`, at every place. A floor that noise explains is exactly 0.

    `depth` is the distance into the tail, in units of its length. Each `_error` is a standard error.
    """

    cells: np.ndarray
    floor: float
    floor_error: float
    depth: np.ndarray
    tail_length: float = 0.0
    tail_error: float = 0.0


def first_frame(
    places: Places, values: np.ndarray, noise: NoiseLevel, *, has_floor: bool | None = None
) -> FirstFrame:
    """`has_floor` says whether the floor may differ from 0. By default the values decide."""
    nearest = ... if places.is_known.all() else places.nearest(places.is_known)[1]
    frame = _Frame(places, values[nearest], noise)
    found = frame.above_zero() if has_floor is False else frame.above_its_floor()
    if has_floor is None and 0 < abs(found.floor) <= CLEAR * found.floor_error + _ROUNDING * found.cells.max():
        found = frame.above_zero()
    return found._replace(cells=found.cells[nearest], depth=found.depth[nearest])


def measured_again(
    places: Places, found: FirstFrame, noise: NoiseLevel, random: np.random.Generator
) -> FirstFrame:
    """What `first_frame` makes of the frame that it `found`, under new noise."""
    white, clean = noise.as_white(), found.cells + found.floor
    values = clean + np.sqrt(white.variance_at(clean)) * random.standard_normal(clean.shape)
    return first_frame(places, values, white, has_floor=found.floor != 0)


class _Frame:
    def __init__(self, places: Places, values: np.ndarray, noise: NoiseLevel):
        self.places, self.values, self.noise = places, values, noise
        self.scales = [places.smoothed(values, scale) for scale in range(places.widths.size)]
        self.estimate = self._without_noise()

    def above_zero(self) -> FirstFrame:
        return self._split(0.0, is_fixed=True)

    def above_its_floor(self) -> FirstFrame:
        floor = self.noise.floor
        if floor is None:
            # From below, long tails could make up for a floor that is too low.
            highest = self._lowest + 2 * CLEAR * self.noise.variance_at(self._lowest) ** 0.5
            floor = float(np.median(self.values[self.places.is_known & (self.values <= highest)]))
        for _ in range(_ROUNDS):
            found = self._split(floor, is_fixed=False)
            floor = found.floor
        return found

    @cached_property
    def _lowest(self) -> float:
        """The least that the floor can be. One value may lie far below it, and a blur fills a narrow gap."""
        places = self.places
        blurred = places.blurred(self.values, places.widths[min(1, places.widths.size - 1)])
        least = self.values[places.is_known].min()
        return float(
            min(blurred[places.is_known].min(), least + 2 * CLEAR * self.noise.variance_at(least) ** 0.5)
        )

    def _without_noise(self) -> np.ndarray:
        """Each scale's detail where it stands out from the noise, shrunk by the noise's share."""
        places, estimate, finer = self.places, self.values.copy(), self.values
        variance = self.noise.variance_at(places.blurred(self.values, places.widths[0]))
        for scale, smooth in enumerate(self.scales):
            window, detail = _WINDOW * places.widths[scale], finer - smooth
            noise = (
                places.blurred(variance, window) * self.noise.inflations[scale] * places.noise_shares(scale)[1]
            )
            share = noise / np.maximum(places.blurred(detail**2, window), np.finfo(float).tiny + noise)
            estimate -= detail * share
            finer = smooth
        # Counts have no noise where they are 0, so nothing may spill there.
        reach = _FARTHEST * np.sqrt(variance * self.noise.inflations[-1])
        return np.clip(estimate, self.values - reach, self.values + reach)

    def _error(self, floor: float, scale: int) -> np.ndarray:
        """The standard error of the floor's values once they are smoothed at a scale."""
        inflation = self.noise.inflations[min(scale + 1, len(self.scales) - 1)]
        return np.sqrt(self.noise.variance_at(floor) * inflation * self.places.noise_shares(scale)[0])

    def _core(self, floor: float) -> np.ndarray:
        """Where the estimate is clearly above the floor, in patches that chance would not give."""
        from scipy import ndimage

        is_known, fine = self.places.is_known, range(min(3, len(self.scales)))
        excess, error = self.estimate - floor, self._error(floor, min(1, fine[-1]))
        clutter = min(self.noise.clutter, DIM * excess[is_known].max())
        rare = np.sqrt(2 * np.log(is_known.sum())) + _BEYOND_CHANCE
        is_sure = np.any([self.scales[own] - floor > rare * self._error(floor, own) for own in fine], axis=0)
        patches = ndimage.label(is_known & (excess > np.maximum(CLEAR * error, clutter)))[0]
        is_sure &= self.scales[min(1, fine[-1])] - floor > 2 * clutter
        return (patches > 0) & np.isin(patches, patches[is_sure])

    def _split(self, floor: float, *, is_fixed: bool) -> FirstFrame:
        """With the tail, and unless it `is_fixed` the floor, that fit the values around the core."""
        core, nothing = self._core(floor), np.zeros(self.values.shape)
        outside = self.places.is_known & ~core
        if not outside.any():
            return FirstFrame(np.maximum(self.estimate - floor, 0), floor, 0.0, nothing)
        variance = float(self.noise.variance_at(floor) * self.noise.inflations[-1])
        values = self.values[outside]
        # The noise at this level is known from later frames too, but counts of no cells have none.
        if values.size >= _FEWEST_AROUND:
            variance = min(variance, float(_MOST_UNSEEN * values.var() * self.noise.inflations[-1]))
        floor_error = (variance / values.size) ** 0.5
        if not core.any():
            return FirstFrame(nothing, floor if is_fixed else float(values.mean()), floor_error, nothing)
        distance, nearest = self.places.nearest(core)
        edge = np.maximum(self.estimate - floor, 0)[nearest]

        def level_and_misfit(length: float) -> tuple[float, float]:
            rest = values - edge[outside] * _falling(_depth(distance[outside], length))
            level = floor if is_fixed else max(float(rest.mean()), self._lowest)
            return level, float(np.sum((rest - level) ** 2))

        lengths = np.linspace(0, self._longest_tail(core, floor), _TAIL_LENGTHS)
        misfits = np.array([level_and_misfit(length)[1] for length in lengths])
        chances = np.exp((misfits.min() - misfits) / variance / 2) if variance else misfits == misfits.min()
        length = float(np.average(lengths, weights=chances))
        length_error = float(np.average((lengths - length) ** 2, weights=chances) ** 0.5)
        level, depth = level_and_misfit(length)[0], _depth(distance, length)
        cells = np.maximum(np.where(core, self.estimate - level, edge * _falling(depth)), 0)
        return FirstFrame(cells, level, floor_error, depth, length, length_error)

    def _longest_tail(self, core: np.ndarray, floor: float) -> float:
        """A front falls ever faster, so its tail is hardly longer than its last fall by a factor of e."""
        places, excess = self.places, self.estimate - floor
        inward = places.nearest(places.is_known & ~core)[0]
        rim = core & (inward <= max(1.5 * places.step, inward[core].min()))
        is_higher = core & (excess > np.e * np.median(excess[rim]))
        if not is_higher.any():
            return places.step
        return 1.5 * max(float(np.median(places.nearest(is_higher)[0][rim])), places.step)


def _depth(distance: np.ndarray, length: float) -> np.ndarray:
    return np.minimum(distance / max(length, 1e-100), _TAIL_REACH)


def _falling(depth: np.ndarray) -> np.ndarray:
    return np.where(depth < _TAIL_REACH, np.exp(-depth - _TAIL_BEND * depth**2), 0)
