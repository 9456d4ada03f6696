"""An experiment's values, pooled into some thousands of cells, so that refits are cheap at any size."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxpde.problem.experiment import Experiment

_MOST_CELLS = 32_768  # of all experiments together
_FEWEST_CELLS = 2048  # that one of many may have
_EXTREME = 4.5  # times the median size of a residual: three standard deviations of normal noise
_BENT_BACK = 0.01  # the share of negative bends that tells of heavy tails
_LEVELS, _LEAST_IN_LEVEL = 8, 40
_SAMPLE = 50_000  # values that give a median


class Cells(NamedTuple):
    """Boxes of neighbours, which hold `n_values` in all. In small data each value is a cell.

    - `ranks`: for each axis, a cell's place along it. Positions take the place of the data's first axis.
    - `slopes`, `bends`: the first and second derivatives of a cell's loss by its prediction.
    - `squares`: the sum of its values' squared slopes.
    - `extremes`: the part of its slope that its values owe to lying far out in the noise's tails.
    - `levels`, `rows`: its mean prediction on the noise's scale, and the derivatives of that by the parameters.
    """

    n_values: int
    ranks: list[np.ndarray]
    slopes: np.ndarray
    bends: np.ndarray
    squares: np.ndarray
    extremes: np.ndarray
    levels: np.ndarray
    rows: np.ndarray  # cells × parameters

    def divided(self, unit: float) -> "Cells":
        """With the loss in another unit."""
        return self._replace(
            slopes=self.slopes / unit,
            bends=self.bends / unit,
            squares=self.squares / unit**2,
            extremes=self.extremes / unit,
        )


class ValueScores(NamedTuple):
    """The same for single values, at the flat `position` of each in the data. `rows` come one at a time.

    `own_slopes` are those that the experiment would have if it were fitted alone. They show its noise.
    """

    position: np.ndarray
    slopes: np.ndarray
    own_slopes: np.ndarray
    bends: np.ndarray
    levels: np.ndarray
    rows: Iterable[np.ndarray]


def pool(experiment: Experiment, values: ValueScores, experiments: int) -> Cells:
    """The cells of one of so many `experiments`."""
    ranks, shape, count = _ranks_of(experiment), experiment.data.shape, values.position.size
    most, cell = max(_MOST_CELLS // experiments, _FEWEST_CELLS), np.arange(count)
    if count > most:
        box = np.broadcast_to(boxes(ranks, most), shape).ravel()[values.position]
        cell = (np.cumsum(np.bincount(box) > 0) - 1)[box]
    counts = np.bincount(cell)
    member = np.zeros(counts.size, int)
    member[cell] = values.position
    index = np.unravel_index(member, shape)
    rows = [np.bincount(cell, row) / counts for row in values.rows]
    bends = _expected_bends(experiment, values)
    extremes = np.zeros(count) if experiment.noise.is_discrete else _extremes(values.own_slopes, bends)
    return Cells(
        n_values=count,
        ranks=[np.broadcast_to(each, shape)[index] for each in ranks],
        slopes=np.bincount(cell, values.slopes),
        bends=np.bincount(cell, bends),
        squares=np.bincount(cell, np.square(values.own_slopes, dtype=float)),
        extremes=np.bincount(cell, extremes),
        levels=np.bincount(cell, values.levels) / counts,
        rows=np.reshape(rows, (len(rows), counts.size)).T,
    )


def pieces(ranks: np.ndarray, count: int) -> np.ndarray:
    """The piece of each rank, when their range is cut into at most `count`."""
    extent = np.ptp(ranks) + 1
    return (ranks - ranks.min()) * min(count, extent) // extent


def boxes(ranks: Sequence[np.ndarray], most: int) -> np.ndarray:
    """Labels for at most so many boxes. All axes have as many pieces, but for those that are too short."""
    sizes, counts = [np.ptp(each) + 1 for each in ranks], [1] * len(ranks)
    for done, axis in enumerate(np.argsort(sizes)):
        counts[axis] = int(min(sizes[axis], (most / math.prod(counts)) ** (1 / (len(sizes) - done)) + 1e-9))
    return np.ravel_multi_index([pieces(*each) for each in zip(ranks, counts, strict=True)], counts)


def _ranks_of(experiment: Experiment) -> list[np.ndarray]:
    """They broadcast to the data."""
    indices = list(np.indices(experiment.data.shape, sparse=True))
    if experiment.positions is None:
        return indices
    columns = [np.unique(column, return_inverse=True)[1] for column in experiment.positions.T]
    return [ranks.reshape(indices[0].shape) for ranks in columns] + indices[1:]


def _expected_bends(experiment: Experiment, values: ValueScores) -> np.ndarray:
    """Under heavy tails a value far from the model has no bend, and a stretch of misfit would have no weight.

    So there each value gets the information of those at a like level: the mean of their squared slopes.
    """
    if np.mean(values.bends < 0) < _BENT_BACK:
        return np.maximum(values.bends, 0)
    count = np.clip(values.levels.size // _LEAST_IN_LEVEL, 1, _LEVELS)
    some = values.levels[:: 1 + values.levels.size // _SAMPLE]
    level = np.digitize(values.levels, np.quantile(some, np.arange(1, count) / count))
    weights = np.ones(level.size) if experiment.weights is None else experiment.weights.ravel()[values.position]
    sums = np.bincount(level, (values.own_slopes / weights) ** 2)
    return weights**2 * (sums / np.maximum(np.bincount(level), 1))[level]


def _extremes(slopes: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """What Huber's estimator would cut off each slope."""
    typical = max(bends.mean(dtype=float), np.finfo(np.float32).tiny)
    scale = np.sqrt(np.maximum(bends, typical))
    # Censored values have hardly any slope, and would make the noise seem small.
    measured = np.flatnonzero(bends >= typical / 2)
    some = measured[:: 1 + measured.size // _SAMPLE]
    if not some.size:
        return np.zeros_like(slopes)
    centre = np.median(residuals := slopes[some] / scale[some])
    limit = _EXTREME * np.median(np.abs(residuals - centre))
    return slopes - np.clip(slopes, (centre - limit) * scale, (centre + limit) * scale)
