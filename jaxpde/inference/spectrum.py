"""Symmetric matrices that may be singular, such as the curvature of a model with a symmetry."""

from typing import NamedTuple

import numpy as np

_NULL = 1e-12  # an eigenvalue, once the diagonal is 1


class Spectrum(NamedTuple):
    """A symmetric matrix as root·rootᵀ, its pseudo-inverse as whitener·whitenerᵀ, and its null space.

    Negative eigenvalues are mirrored. `null` is orthonormal once each row is multiplied by `scale`.
    """

    root: np.ndarray
    whitener: np.ndarray
    null: np.ndarray
    scale: np.ndarray

    @staticmethod
    def of(matrix: np.ndarray, diagonal: np.ndarray | None = None) -> "Spectrum":
        """An eigenvalue is null if it is tiny beside the `diagonal`, by default the matrix's own."""
        scale = np.sqrt(np.abs(np.diag(matrix) if diagonal is None else diagonal))
        scale = np.where(scale > 1e-100, scale, 1.0)
        values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
        is_null = np.abs(values) < _NULL
        sizes, kept, scale = np.sqrt(np.abs(values[~is_null])), vectors[:, ~is_null], scale[:, None]
        return Spectrum(kept * sizes * scale, kept / sizes / scale, vectors[:, is_null] / scale, scale[:, 0])

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def inverse(self) -> np.ndarray:
        return self.whitener @ self.whitener.T

    def whitened(self, other: np.ndarray) -> np.ndarray:
        """Another matrix, in the coordinates where this one is the identity."""
        return self.whitener.T @ other @ self.whitener

    def unwhitened(self, other: np.ndarray) -> np.ndarray:
        return self.root @ other @ self.root.T


def at_least(matrix: np.ndarray, floor: float) -> np.ndarray:
    """A symmetric matrix with its eigenvalues raised to a floor."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, floor)) @ vectors.T
