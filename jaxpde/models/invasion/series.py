"""From a movie or from profiles to the values to fit, the grid to solve on, and the initial state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxpde.errors import InputError
from jaxpde.findings import Finding, doubt, note
from jaxpde.io.units import SECONDS, size_of
from jaxpde.models.invasion.data import InvasionData, recedes
from jaxpde.models.invasion.empty_region import debris_in, empty_region, stays_empty
from jaxpde.models.invasion.first_frame import FirstFrame, first_frame, measured_again
from jaxpde.models.invasion.noise_level import noise_level
from jaxpde.models.invasion.smoothing import Pixels, Places, Points
from jaxpde.models.lines import stretch_of
from jaxpde.models.regions import frame_times, matching, region, used_pixels
from jaxpde.numerics.grid import Grid
from jaxpde.problem.image import Image
from jaxpde.problem.limits import check_frames, check_memory
from jaxpde.text import rounded

_FEWEST_POSITIONS = 4
_CELLS_PER_STEP, _FEWEST_CELLS, _MOST_CELLS = 2, 128, 512  # of a line
_SAMPLES = 4  # of the first profile in each cell
_LATER_FRAMES = 8  # that help to read the first
_MOST_FOR_LEVEL = 100_000
_UNCOVERED = 0.1  # of a line


class Start(NamedTuple):
    """The first `frame`, the model's `inputs` that come from it, and the `Experiment`'s `remeasure`.

    If `is_floor_empty`, later frames show that no cells lie in the frame's floor.
    """

    frame: FirstFrame
    is_floor_empty: bool
    inputs: dict[str, Any]
    remeasure: Callable[[np.random.Generator], dict[str, Any]] | None


class Series(NamedTuple):
    """`data` has the frames, or a row for each of the `positions` and a column for each time.

    `used` leaves out the first frame. `step` is the usual distance between values.
    """

    data: Image | np.ndarray
    used: np.ndarray
    positions: np.ndarray | None
    grid: Grid
    step: float
    inputs: dict[str, Any]
    start: Start
    notes: list[Finding]

    @property
    def top(self) -> float:
        """The highest level, without the peaks of the noise."""
        values = np.asarray(self.data).ravel()
        values = values[:: 1 + values.size // _MOST_FOR_LEVEL]
        first = np.quantile(self.inputs["first"], 0.99) + self.inputs["floor"]
        return float(max(np.nanquantile(values, 0.97), first, self.inputs["first"].max() / 2))


def from_movie(data: InvasionData, image: Image, times: np.ndarray) -> Series:
    notes: list[Finding] = []
    inside = np.ones(image.grid.shape, bool) if data.domain is None else region(image, "domain", data.domain)
    used = inside & used_pixels(image, 0, data.exclude)
    blank = 0.0 if data.background is None else np.asarray(data.background, float)
    if np.ndim(blank):
        matching(image, "background", blank)
    values = image.values - (image.offset + blank)
    is_absent = np.isnan(image.values) & used
    is_taken = ~np.all(is_absent | ~used, axis=tuple(range(1, values.ndim)))
    if not is_taken[0] or is_taken.sum() < 2:
        raise InputError(
            "the first frame and a later one must have values. Leave out blank frames at the start."
        )
    if _is_empty(data, is_absent[is_taken], notes):
        is_absent[~is_taken] = False
        values[is_absent] = 0
    is_known = used & ~np.isnan(values[0])
    if is_known.sum() < _FEWEST_POSITIONS:
        raise InputError("the first frame has next to no pixels. Check the domain and what is excluded.")
    places = Pixels(is_known, image.grid.spacing)
    later = values[np.flatnonzero(is_taken)[_some_later(is_taken.sum())]]
    if (debris := debris_in(places, values[0], list(later))).any():
        places, used = Pixels(is_known & ~debris, image.grid.spacing), used & ~debris
        notes.append(note("assumed", f"{debris.sum():,} pixels around specks that never change are left out."))
    start = _start(places, values[0], [(places, frame) for frame in later], lambda cells: cells, notes)
    saturation = np.inf
    if np.isfinite(image.saturation):
        saturation = image.saturation - image.offset - float(np.max(blank))
    seconds = movie_times(data, image) * size_of(data.time_unit or "s", SECONDS)  # as every image's are
    frames = Image(values, image.grid.spacing.tolist(), saturation=saturation, times=seconds)
    is_later = (times > times[0]).reshape(-1, *[1] * used.ndim)
    grid = Grid(image.grid.shape, image.grid.spacing, symmetry=data.symmetry or image.grid.symmetry)
    inputs = {"times": times[:, None], "start": times[0]} | ({} if inside.all() else {"domain": inside})
    return Series(frames, used & is_later, None, grid, places.step, inputs | start.inputs, start, notes)


def movie_times(data: InvasionData, image: Image) -> np.ndarray:
    if len(image.shape) != image.grid.ndim + 1:
        raise InputError(
            f"the image has the shape {image.shape}, but this model takes a series of frames. For a kymograph, "
            "with a row for each time, give the pixel size as a list of one number."
        )
    return frame_times(image, data.time)


def rows_of(data: InvasionData) -> np.ndarray:
    """The positions, the times and the values, with an entry for each value that has a place and a time."""
    if data.position is None or data.time is None:
        raise InputError(
            "give the position and the time of the values, or a movie as Image(frames, pixel_size)."
        )
    if data.exclude is not None:
        raise InputError("only a movie takes a mask to exclude. Leave the values out.")
    position, time, values = (np.asarray(each, float) for each in (data.position, data.time, data.values))
    if position.ndim == time.ndim == 1 and values.shape == (time.size, position.size):
        position, time = np.meshgrid(position, time)
    if not position.shape == time.shape == values.shape:
        raise InputError(
            "give a position and a time for each value, or the values as times × positions; got the shapes "
            f"{position.shape}, {time.shape} and {values.shape}."
        )
    if np.isinf(values).any():
        raise InputError("the values must be finite, or NaN where they are missing.")
    rows = np.reshape([position, time, values], (3, -1))
    return rows[:, np.isfinite(rows[:2]).all(axis=0)]


def from_profiles(
    data: InvasionData, position: np.ndarray, time: np.ndarray, values: np.ndarray, domain: ArrayLike | None
) -> Series:
    notes: list[Finding] = []
    if np.ndim(data.background):  # type: ignore[arg-type]
        raise InputError("the background of profiles is one number.")
    if data.symmetry and position.min(initial=0) < 0:
        position = np.abs(position)
        notes.append(note("assumed", "negative positions are taken to lie across the centre, which is at 0."))
    positions, times, table = _table(data, position, time, values - np.asarray(data.background or 0), notes)
    ends, step = _ends(np.unique(positions), domain, is_round=bool(data.symmetry))
    cells = int(np.clip(_CELLS_PER_STEP * np.ptp(ends) / step, _FEWEST_CELLS, _MOST_CELLS))
    if cells == len(times):
        cells += 1  # or the table would pass for a field on the grid
    grid = Grid([cells], np.ptp(ends) / cells, symmetry=data.symmetry)
    profiles = [_profile(positions, table[:, index], grid) for index in (0, *_some_later(len(times)))]
    places, first = profiles[0]
    known = places.along_rows()
    if known.size < _FEWEST_POSITIONS:
        raise InputError(
            f"the model starts from the earliest time, {rounded(times[0], 6)}, which needs values at "
            f"{_FEWEST_POSITIONS} or more positions; it has {known.size}."
        )
    if max(known[0] - positions[0], positions[-1] - known[-1]) > max(_UNCOVERED * np.ptp(ends), 2 * step):
        text = (
            f"the first profile reaches only from {known[0]:g} to {known[-1]:g}, and is continued at the level "
            'of its ends. If there were no cells beyond it, give missing = "empty".'
        )
        notes.append(doubt("first_frame", text))

    def on_grid(cells: np.ndarray) -> np.ndarray:
        from scipy.interpolate import PchipInterpolator

        samples = ends[0] + (np.arange(_SAMPLES * grid.shape[0]) + 0.5) * grid.spacing[0] / _SAMPLES
        with np.errstate(over="ignore"):  # in the slopes of a tail
            curve = PchipInterpolator(known, cells)(np.clip(samples, known[0], known[-1]))
        return np.maximum(curve, 0).reshape(-1, _SAMPLES).mean(axis=1)

    start = _start(places, first, profiles[1:], on_grid, notes)
    # Positions and times are columns, so that no grid takes them for a field.
    inputs = {"position": positions[:, None], "origin": ends[0], "times": times[:, None], "start": times[0]}
    return Series(table, times > times[0], positions, grid, places.step, inputs | start.inputs, start, notes)


def _table(
    data: InvasionData, position: np.ndarray, time: np.ndarray, values: np.ndarray, notes: list[Finding]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values with a column for each time and a row for each position, which repeats for replicates."""
    is_measured = np.isin(time, time[~np.isnan(values)])
    position, time, values = position[is_measured], time[is_measured], values[is_measured]
    times, column = np.unique(time, return_inverse=True)
    if times.size < 2:
        raise InputError(f"values are needed at two or more times; there are values at {times.size}.")
    check_frames(times.size)
    order = np.lexsort((column, position))
    position, column, values = position[order], column[order], values[order]
    is_new = np.append(True, (np.diff(position) != 0) | (np.diff(column) != 0))
    repeat = np.arange(position.size) - np.maximum.accumulate(np.where(is_new, np.arange(position.size), 0))
    keys, row = np.unique(np.column_stack([position, repeat]), axis=0, return_inverse=True)
    positions = keys[:, 0]
    check_memory(positions.size * times.size)
    table, is_absent = (
        np.full((positions.size, times.size), np.nan),
        np.zeros((positions.size, times.size), bool),
    )
    table[row, column], is_absent[row, column] = values, np.isnan(values)
    for index in range(times.size):
        own = position[column == index]
        is_absent[:, index] |= (positions < own.min()) | (positions > own.max())
    if _is_empty(data, is_absent.T, notes):
        table[is_absent] = 0
    has_values = ~np.isnan(table).all(axis=1)
    if np.unique(positions[has_values]).size < _FEWEST_POSITIONS:
        raise InputError(f"values are needed at {_FEWEST_POSITIONS} or more positions.")
    return positions[has_values], times, table[has_values]


def _is_empty(data: InvasionData, is_absent: np.ndarray, notes: list[Finding]) -> bool:
    """Whether the places without a value have no cells."""
    if data.missing or not is_absent.any():
        return data.missing == "empty"
    if recedes(is_absent):
        text = 'places without a value recede, so they are taken to be empty. If not, give missing = "unknown".'
        notes.append(note("assumed", text))
        return True
    if is_absent[0].mean() > _UNCOVERED:
        text = (
            f"{is_absent[0].mean():.0%} of the first frame has no values, and is filled from the nearest ones. "
            'If there were no cells, give missing = "empty". If none can go there, give a domain.'
        )
        notes.append(doubt("first_frame", text))
    return False


def _ends(positions: np.ndarray, domain: ArrayLike | None, *, is_round: bool) -> tuple[np.ndarray, float]:
    """Those of the line to solve on, and the mean distance between the positions."""
    step = float(np.ptp(positions) / (positions.size - 1))
    if domain is not None:
        ends = stretch_of("domain", domain)
        if positions[0] < ends[0] or positions[-1] > ends[1]:
            raise InputError(f"the data reach from {positions[0]:g} to {positions[-1]:g}, beyond the domain.")
        if is_round and ends[0] != 0:
            raise InputError("the domain of a round colony begins at its centre. Give it as [0, radius].")
        return ends, step
    # Positions from 0 are the ends of a line. Others are the centres of bins.
    margin = 0.0 if positions[0] == 0 else step / 2
    return np.array([0 if is_round else positions[0] - margin, positions[-1] + margin]), step


def _profile(positions: np.ndarray, values: np.ndarray, grid: Grid) -> tuple[Places, np.ndarray]:
    """The mean of the replicates, and of any values that lie much closer than the grid's cells."""
    positions, values = positions[~np.isnan(values)], values[~np.isnan(values)]
    groups = np.unique(np.round((positions - positions[0]) / grid.spacing[0]), return_inverse=True)[1]
    means, levels = (np.bincount(groups, each) / np.bincount(groups) for each in (positions, values))
    return Points(means), levels


def _some_later(count: int) -> list[int]:
    return np.unique(np.linspace(1, count - 1, _LATER_FRAMES).astype(int)).tolist()


def _start(
    places: Places,
    first: np.ndarray,
    later: list[tuple[Places, np.ndarray]],
    on_grid: Callable[[np.ndarray], np.ndarray],
    notes: list[Finding],
) -> Start:
    # Profiles may each have positions of their own.
    aligned = [
        values if own is places else np.interp(places.along_rows(), own.along_rows(), values)
        for own, values in later
    ]
    noise = noise_level(places, first, later, empty_region(places, first, aligned))
    found = first_frame(places, first, noise)
    if not found.cells.any():
        if found.floor <= 0:
            raise InputError("no cells stand out from the noise in the first frame, where the model starts.")
        text = "no front stands out from the noise in the first frame, so the data say nothing of D."
        notes.append(doubt("no_signal", text))

    def inputs_of(frame: FirstFrame) -> dict[str, Any]:
        factor = max(frame.floor / found.floor, 0.0) if found.floor else 1.0
        return {"first": on_grid(frame.cells), "depth": on_grid(frame.depth), "floor_factor": factor}

    def remeasure(random: np.random.Generator) -> dict[str, Any]:
        return inputs_of(measured_again(places, found, noise, random))

    is_empty = stays_empty(
        places, first, aligned, found.cells, float(noise.as_white().variance_at(found.floor))
    )
    return Start(
        found, is_empty, inputs_of(found) | {"floor": found.floor}, remeasure if noise.variances.any() else None
    )
