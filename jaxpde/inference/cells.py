"""An experiment's values, pooled into a few thousand cells, so that refits of any size of data are cheap."""

import math
from typing import NamedTuple

import numpy as np

from jaxpde.problem.experiment import Experiment

_MOST_CELLS = 32_768  # of all experiments together
_FEWEST_CELLS = 2048  # of one


class Axis(NamedTuple):
    """`ranks` has each cell's place along an axis, from 0. `labels` has the position or index of each rank."""

    ranks: np.ndarray
    labels: np.ndarray

    def pieces(self, count: int) -> np.ndarray:
        """Each cell's piece, when the part of the axis that holds data is cut into at most so many."""
        ranks = self.ranks - self.ranks.min()
        extent = ranks.max() + 1
        return ranks * min(count, extent) // extent


class Cells(NamedTuple):
    """Boxes of neighbouring values. In small data each value is a cell.

    - `slopes`, `bends`: the first and second derivatives of a cell's loss by its prediction.
    - `levels`, `rows`: its mean prediction on the noise's scale, and the derivatives of that by the parameters.
    """

    axes: list[Axis]
    slopes: np.ndarray
    bends: np.ndarray
    levels: np.ndarray
    rows: np.ndarray  # cells × parameters

    def divided(self, unit: float) -> "Cells":
        """With the loss in another unit."""
        return self._replace(slopes=self.slopes / unit, bends=self.bends / unit)


class Pool:
    """Adds values up by cell. `position` has their flat places in the data, which are one of `experiments`."""

    def __init__(self, experiment: Experiment, position: np.ndarray, experiments: int):
        most = max(_MOST_CELLS // experiments, _FEWEST_CELLS)
        axes, shape = _axes_of(experiment), experiment.data.shape
        if position.size <= most:
            self._cell = np.arange(position.size)
        else:
            pieces = _pieces_within([np.ptp(axis.ranks) + 1 for axis in axes], most)
            box = np.ravel_multi_index([axis.pieces(n) for axis, n in zip(axes, pieces, strict=True)], pieces)
            box = np.broadcast_to(box, shape).ravel()[position]
            self._cell = (np.cumsum(np.bincount(box) > 0) - 1)[box]
        self._counts = np.bincount(self._cell)
        member = np.zeros(self._counts.size, int)
        member[self._cell] = position
        index = np.unravel_index(member, shape)
        self._axes = [Axis(np.broadcast_to(axis.ranks, shape)[index], axis.labels) for axis in axes]

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cell, values)

    def means(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values) / self._counts

    def cells(self, slopes: np.ndarray, bends: np.ndarray, levels: np.ndarray, rows: list[np.ndarray]) -> Cells:
        """`rows` are already the cells' means. The others have an entry for each value."""
        # Heavy tails bend the wrong way, and such a value holds no information.
        bends = np.maximum(self.sums(bends), 0)
        table = np.reshape(rows, (len(rows), self._counts.size)).T
        return Cells(self._axes, self.sums(slopes), bends, self.means(levels), table)


def _axes_of(experiment: Experiment) -> list[Axis]:
    """With ranks that broadcast to the data. Positions take the place of the first axis."""
    shape = experiment.data.shape
    indices = np.indices(shape, sparse=True)
    axes = [Axis(index, np.arange(size)) for index, size in zip(indices, shape, strict=True)]
    if experiment.positions is None:
        return axes
    columns = [np.unique(column, return_inverse=True) for column in experiment.positions.T]
    return [Axis(ranks.reshape(indices[0].shape), labels) for labels, ranks in columns] + axes[1:]


def _pieces_within(sizes: list[int], most: int) -> list[int]:
    """As many pieces of each axis as of the others, but for axes that are too short."""
    pieces = [1] * len(sizes)
    for done, axis in enumerate(np.argsort(sizes)):
        pieces[axis] = int(min(sizes[axis], (most / math.prod(pieces)) ** (1 / (len(sizes) - done))))
    return pieces
