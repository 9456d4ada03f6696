"""The damped step on a quadratic within a box. All arrays have a leading axis of starts."""

import numpy as np

from jaxpde.problem.expansion import Quadratic
from jaxpde.problem.layout import Box


class LocalModel:
    """A convex quadratic around `x`, in natural units, without the entries that a bound holds.

    `promise` is the gain of an undamped step, and `largest` the scale of the damping.
    """

    def __init__(self, box: Box, x: np.ndarray, quadratic: Quadratic):
        value, gradient, curvature = quadratic
        self.box, self._x = box, x
        self.is_finite = np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
        is_pressed = ((x <= box.lower) & (gradient >= 0)) | ((x >= box.upper) & (gradient <= 0))
        self._held = is_pressed | ~self.is_finite[:, None]
        self.slope = self.scaled(gradient)
        self._lowest, self._highest = (
            np.where(self._held, 0, (bound - x) / box.unit) for bound in (box.lower, box.upper)
        )
        # Negative eigenvalues are mirrored.
        eigenvalues, vectors = np.linalg.eigh(_without(self._held, curvature * _outer(box.unit)))
        sizes, rows = np.abs(eigenvalues), np.ascontiguousarray(vectors.swapaxes(1, 2))
        self.bend = (vectors * sizes[:, None]) @ rows
        floor = 1e-14 * sizes.max(axis=1, keepdims=True) + np.finfo(float).tiny
        self.promise = 0.5 * np.sum(times(rows, self.slope) ** 2 / (sizes + floor), axis=1)
        self.largest = np.maximum(self.bend.diagonal(0, 1, 2), np.abs(self.slope)).max(axis=1)

    def scaled(self, gradient: np.ndarray) -> np.ndarray:
        return np.where(self._held, 0, gradient * self.box.unit)

    def after(self, move: np.ndarray) -> np.ndarray:
        """The points that a `move` leads to. One that ends on a bound does so exactly."""
        lower, upper, unit = self.box
        inside = np.minimum(np.maximum(self._x + move * unit, lower), upper)
        bounded = np.where(move <= self._lowest, lower, np.where(move >= self._highest, upper, inside))
        return np.where(self._held, self._x, bounded)

    def solve(self, damping: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The damped step within the box: entries that leave it are pinned, and the rest is solved again."""
        matrix, diagonal = self.bend.copy(), np.arange(slope.shape[1])
        matrix[:, diagonal, diagonal] += np.maximum(damping, np.finfo(float).tiny)[:, None]
        move, pinned = np.zeros_like(slope), self._lowest == self._highest
        while True:
            # A pinned entry's equation only says that it stays.
            starts, entries = np.nonzero(pinned)
            matrix[starts, entries] = 0
            matrix[starts, entries, entries] = 1
            move = np.where(pinned, move, _solved(matrix, np.where(pinned, move, -slope)))
            outside = ~pinned & ((move < self._lowest) | (move > self._highest))
            move, pinned = np.minimum(np.maximum(move, self._lowest), self._highest), pinned | outside
            if not outside.any():
                return move


def _solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """A matrix that is singular to rounding gives NaN, and so a step that is rejected."""
    try:
        return np.linalg.solve(matrices, vectors[..., None])[..., 0]
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(vectors, np.nan)
        return np.concatenate(
            [_solved(*pair) for pair in zip(matrices[:, None], vectors[:, None], strict=True)]
        )


def _without(held: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.where(held[:, :, None] | held[:, None], 0, matrices)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None]


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("sij,sj->si", matrices, vectors)


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum(axis=1)
