"""Finding how far neighbouring values share their noise, and cutting the data into larger blocks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxpde.problem.experiment import Experiment

_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 256
_BLOCK_IN_LAGS = 8  # a block's length over the mean distance between values that share noise
_SIGNIFICANT = 2.5  # standard errors
_FIRST_LAGS = 4
_MOST_PIECES, _LEAST_IN_TILE, _FEW_LAYERS = 8, 16, 12
_SMALL_PART = 8  # noise decorrelates within one part in so many along an axis
_STRIP_VALUES, _FEWEST_STRIPS = 4096, 8


class Blocks(NamedTuple):
    """`labels` has each value's block, and `lengths` are a block's sides, in values.

    The blocks' edges cut some correlation off. Multiplying a sum over blocks by `edge_factor` restores it.
    """

    labels: np.ndarray
    lengths: tuple[int, ...]
    edge_factor: float

    def inflation(self, residuals: np.ndarray) -> float:
        """How many values it takes to know their mean as well as from one independent value."""
        sums = np.bincount(self.labels.ravel(), residuals.ravel())
        return max(1.0, self.edge_factor * float(sums @ sums / np.sum(residuals**2)))


def find_blocks(experiment: Experiment, residuals: np.ndarray) -> Blocks | None:
    """Blocks for residuals that are 0 where unused, or `None` if neighbours show no positive correlation."""
    field, in_data_order = _on_lattice(experiment.positions, residuals)
    if not field.any():
        return None
    occupied = [
        np.flatnonzero(np.moveaxis(field, axis, 0).any(axis=tuple(range(1, field.ndim))))
        for axis in range(field.ndim)
    ]
    core = field[tuple(slice(cells[0], cells[-1] + 1) for cells in occupied)]
    correlations = [_correlation(core, axis) for axis in range(core.ndim)]
    if not any(correlation.size for correlation in correlations):
        return None
    pieces = _pieces(np.array(core.shape), np.array([_mean_lag(each) for each in correlations]))
    along_axes = [
        np.clip((np.arange(size) - cells[0]) * count // extent, 0, count - 1)
        for size, cells, count, extent in zip(field.shape, occupied, pieces, core.shape, strict=True)
    ]
    labels = np.asarray(np.ravel_multi_index(np.ix_(*along_axes), pieces.tolist()), np.int16)
    lengths = core.shape / pieces
    factor = math.prod(map(_edge_factor, correlations, core.shape, lengths))
    return Blocks(in_data_order(labels), tuple(np.round(lengths).astype(int).tolist()), factor)


def local_inflation(residuals: np.ndarray, positions: np.ndarray | None) -> float:
    """How many values count as one, once all that is smooth over a small part of the data is taken out.

    NaN is left out.
    """
    from scipy import ndimage

    is_used = np.isfinite(residuals)
    known = np.where(is_used, residuals, 0).astype(np.float32)
    sums, counts = (_on_lattice(positions, each)[0] for each in (known, is_used.astype(np.float32)))
    window = [2 * math.ceil(size / _SMALL_PART / 2) + 1 if size > _FEW_LAYERS else 1 for size in sums.shape]

    def sharpened(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        around = np.maximum(ndimage.uniform_filter(counts, window), 1e-6)
        return sums - counts * ndimage.uniform_filter(sums, window) / around

    # Once takes out a slope, but not at the edges, and twice a bend.
    inner = tuple(slice(side // 2, size - side // 2) for side, size in zip(window, sums.shape, strict=True))
    sums, counts = sharpened(sums, counts)[inner], counts[inner]
    if not counts.any():
        return 1.0
    # What is left of a sharp misfit lies in few values.
    limit = np.quantile(np.abs(sums[counts > 0]), 0.9)
    sums = sharpened(np.clip(sums, -limit, limit), counts)
    if not sums.any():
        return 1.0
    return math.prod(1 + 2 * float(_correlation(sums, axis).sum()) for axis in range(sums.ndim))


def pattern_share(residuals: np.ndarray, positions: np.ndarray | None) -> float:
    """The share of the residuals' variance that lies between large tiles, or 0 if chance explains it.

    A short axis, such as one of genes or channels, has tiles for each of its layers. NaN is left out.
    """
    is_used = np.isfinite(residuals)
    known = np.where(is_used, residuals, 0)
    sums, counts = (_on_lattice(positions, each)[0] for each in (known, is_used))
    short = math.prod(size for size in sums.shape if size <= _FEW_LAYERS)
    long = max(1, sum(size > _FEW_LAYERS for size in sums.shape))
    wanted = min(_MOST_PIECES ** max(long, 2), is_used.sum() / _LEAST_IN_TILE / short)
    pieces = max(1, round(wanted ** (1 / long)))
    for axis, size in reversed(list(enumerate(sums.shape))):
        edges = np.unique(np.arange(pieces) * size // pieces) if size > _FEW_LAYERS else np.arange(size)
        sums, counts = (np.add.reduceat(each, edges, axis, dtype=float) for each in (sums, counts))
    tiles, total = np.count_nonzero(counts), float(np.sum(known**2, dtype=float))
    between = float(np.sum(sums**2 / np.maximum(counts, 1)))
    by_chance = tiles * (total - between) / max(counts.sum() - tiles, 1)
    is_clear = counts.sum() >= 4 * tiles > 0 and between > by_chance * (1 + 4 * math.sqrt(2 / tiles))
    return (between - by_chance) / total if is_clear else 0.0


def _on_lattice(
    positions: np.ndarray | None, residuals: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The residuals with neighbours next to each other, and the way back. Rows in one cell are added."""
    if positions is None:
        return residuals, lambda field: field
    rows, axes = positions.shape
    ranks = [np.unique(column, return_inverse=True)[1] for column in positions.T]
    if axes == 1:
        ranks = [np.argsort(np.argsort(ranks[0], kind="stable"))]
    elif math.prod(int(rank.max()) + 1 for rank in ranks) > 8 * rows:
        side = math.ceil(rows ** (1 / axes))
        ranks = [rank * min(side, rank.max() + 1) // (rank.max() + 1) for rank in ranks]
    field = np.zeros((*(rank.max() + 1 for rank in ranks), *residuals.shape[1:]))
    np.add.at(field, tuple(ranks), residuals)
    return field, lambda field: field[tuple(ranks)]


def _correlation(field: np.ndarray, axis: int) -> np.ndarray:
    """The correlation at lags from 1 until it dies out along an axis. It is empty if none is significant.

    The other axes are first summed into strips. That lifts a weak correlation of long range out of the noise.
    """
    strips, size = np.moveaxis(field, axis, -1), field.shape[axis]
    across = max(1, sum(cells > 1 for cells in strips.shape[:-1]))
    per_axis = math.ceil(max(_STRIP_VALUES / size, _FEWEST_STRIPS) ** (1 / across))
    for other, cells in enumerate(strips.shape[:-1]):
        strips = np.add.reduceat(strips, np.unique(np.arange(per_axis) * cells // per_axis), other)
    strips = strips.reshape(-1, size)
    products = _lagged_sums(strips)
    first = slice(1, 1 + _FIRST_LAGS)
    errors = np.sqrt(np.abs(np.cumsum(_lagged_sums(strips**2)[first])))
    if not np.any(np.cumsum(products[first]) > _SIGNIFICANT * errors + 1e-12 * products[0]):
        return np.zeros(0)
    # Geyer's rule: it ends where two lags in a row add up to nothing.
    correlation = products[1:] / products[0]
    has_ended = np.append(correlation[:-1] + correlation[1:] <= 0, [False, True])
    return np.maximum(correlation[: max(1, int(has_ended.argmax()))], 0)


def _lagged_sums(strips: np.ndarray) -> np.ndarray:
    from scipy import fft

    size = strips.shape[1]
    length = fft.next_fast_len(2 * size, real=True)
    return fft.irfft(np.sum(np.abs(fft.rfft(strips, length)) ** 2, axis=0), length)[:size]


def _mean_lag(correlation: np.ndarray) -> float:
    return float(2 * correlation @ np.arange(1, correlation.size + 1) / (1 + 2 * correlation.sum()))


def _pieces(shape: np.ndarray, mean_lags: np.ndarray) -> np.ndarray:
    """Into how many pieces to cut each axis."""
    pieces = np.clip(shape // np.maximum(_BLOCK_IN_LAGS * mean_lags, 1), 1, _MOST_BLOCKS).astype(int)
    while math.prod(pieces.tolist()) > _MOST_BLOCKS:
        pieces[pieces.argmax()] -= 1
    while pieces.prod() < min(_FEWEST_BLOCKS, shape.prod()):
        room = np.where(pieces < shape, shape / pieces / (mean_lags + 1e-9), 0)
        pieces[room.argmax()] += 1
    return pieces


def _edge_factor(correlation: np.ndarray, size: int, length: float) -> float:
    lags = np.arange(1, correlation.size + 1)
    kept = np.maximum(1 - lags / length, 0) / (1 - lags / size)
    return float((1 + 2 * correlation.sum()) / (1 + 2 * correlation @ kept))
