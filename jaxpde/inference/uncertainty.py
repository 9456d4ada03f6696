"""The covariance of a fit: the textbook one, H⁻¹, and the sandwich H⁻¹ J H⁻¹ that allows for shared noise.

H is the curvature, and J the covariance of the gradient, which equals H if the values are independent.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxpde.errors import SolveError
from jaxpde.inference.scores import BlockSums, gather_evidence
from jaxpde.problem.problem import Problem
from jaxpde.problem.term import Quadratic

_NULL = 1e-12  # an eigenvalue of the curvature, once its diagonal is 1
_LOADED = 1e-4  # the part of a direction that may lie in the null space by rounding
_FEWEST_DEGREES = 4.0


class Spectrum(NamedTuple):
    """A symmetric matrix as root·rootᵀ, its pseudo-inverse as whitener·whitenerᵀ, and its null space.

    `null` is orthonormal once each row is multiplied by `scale`.
    """

    root: np.ndarray
    whitener: np.ndarray
    null: np.ndarray
    scale: np.ndarray

    @staticmethod
    def of(matrix: np.ndarray) -> "Spectrum":
        scale = np.sqrt(np.abs(np.diag(matrix)))
        scale = np.where(scale > 1e-100, scale, 1.0)
        values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
        is_null = np.abs(values) < _NULL
        sizes, kept, scale = np.sqrt(np.abs(values[~is_null])), vectors[:, ~is_null], scale[:, None]
        return Spectrum(kept * sizes * scale, kept / sizes / scale, vectors[:, is_null] / scale, scale[:, 0])

    @property
    def inverse(self) -> np.ndarray:
        return self.whitener @ self.whitener.T


class Uncertainty:
    """What the data determine near the search vector `x`, where the data's loss is `loss`.

    Everything is on the search scale and in units of log-likelihood. A *direction* is the gradient of a
    quantity. `inflation` is the mean ratio of the model parameters' adjusted variances to the textbook ones,
    and `block_lengths` has each experiment's block, or `None` if its values seem independent.
    """

    def __init__(self, problem: Problem, x: np.ndarray, loss: float):
        self._evidence, regularisation = gather_evidence(problem, x)
        self._nat = max(float(problem.full.nat(loss)), 1e-100)
        self.gradient, curvature = np.array(regularisation.gradient), np.array(regularisation.curvature)
        for place, quadratic, _ in self._evidence:
            self.gradient[place] += quadratic.gradient
            curvature[np.ix_(place, place)] += quadratic.curvature
        self.gradient, curvature = self.gradient / self._nat, curvature / self._nat
        if not np.isfinite(curvature).all():
            raise SolveError("the model's derivatives are not finite at these parameters.")
        self.spectrum = Spectrum.of(curvature)
        self.block_lengths = [each.blocks and each.blocks.lengths for each in self._evidence]
        self.is_correlated = any(self.block_lengths)

        is_noise = problem.is_noise
        self._count, self._spare = int(problem.full.count), math.inf
        if is_noise.any() or not problem.is_likelihood:
            self._spare = self._count - (self.spectrum.root.shape[1] - int(is_noise.sum()))
        # J where H is the identity. An estimated noise level is too low by the share that the fit absorbs.
        self._whitened = np.eye(self.spectrum.root.shape[1]) * self._absorbed
        self.inflation = 1.0
        if self.is_correlated:
            self._whitened = self._sandwich(curvature)
            axes = np.eye(len(x))[~is_noise]
            ratios = [self._ratio(axis) for axis in axes if self.determines(axis)]
            self.inflation = float(np.mean(ratios or np.diag(self._whitened)))

    def determines(self, direction: np.ndarray) -> bool:
        """Whether the data say anything about a quantity, however little."""
        null, scale = self.spectrum.null, self.spectrum.scale
        return bool(np.linalg.norm(direction @ null) <= _LOADED * np.linalg.norm(direction / scale))

    def covariance(self, adjust: bool = True) -> np.ndarray:
        """It holds for the quantities that the data determine."""
        whitener = self.spectrum.whitener
        return whitener @ self._whitened @ whitener.T if adjust else self.spectrum.inverse

    def precision_root(self, adjust: bool = True) -> np.ndarray:
        """R with R·Rᵀ the inverse of the covariance."""
        root = self.spectrum.root
        return np.linalg.solve(np.linalg.cholesky(self._whitened), root.T).T if adjust else root

    def standard_error(self, direction: np.ndarray, adjust: bool = True) -> float:
        if not self.determines(direction) or self._spare < 1:
            return math.inf
        textbook = float(np.linalg.norm(direction @ self.spectrum.whitener))
        return textbook * math.sqrt(self._ratio(direction)) if adjust else textbook

    def threshold(self, direction: np.ndarray, level: float, adjust: bool = True) -> float:
        """The rise in deviance at which a quantity's interval ends. Without adjusting it is χ²'s quantile."""
        from scipy.special import ndtri, stdtrit

        if self._spare < 1:
            return math.inf
        if not adjust:
            return float(ndtri((1 + level) / 2) ** 2)
        ratio = self._ratio(direction) if self.determines(direction) else max(self.inflation, self._absorbed)
        rise = ratio * float(stdtrit(min(self._degrees(direction), 1e9), (1 + level) / 2)) ** 2
        # Where the noise level is refitted, the deviance grows with the logarithm of the squared residuals.
        return rise if math.isinf(self._spare) else self._count * math.log1p(rise / self._count)

    @property
    def _absorbed(self) -> float:
        return 1.0 if math.isinf(self._spare) else self._count / max(self._spare, 1)

    def _ratio(self, direction: np.ndarray) -> float:
        whitened = direction @ self.spectrum.whitener
        return float(whitened @ self._whitened @ whitened / (whitened @ whitened)) if whitened.any() else 1.0

    def _degrees(self, direction: np.ndarray) -> float:
        """Satterthwaite's degrees of freedom: about how many blocks a quantity's variance rests on."""
        if not self.is_correlated:
            return self._spare
        influence, squares = self._inverse_products @ direction, 0.0
        for place, _, blocks in self._correlated:
            squares += np.sum((blocks.products @ influence[place] @ influence[place] / self._nat**2) ** 2)
        shares = squares / max(float(influence @ direction) ** 2, 1e-300)
        return min(max(1 / max(shares, 1e-9) - 1, _FEWEST_DEGREES), self._spare)

    @property
    def _correlated(self) -> list[tuple[np.ndarray, Quadratic, BlockSums]]:
        return [(place, quadratic, blocks) for place, quadratic, blocks in self._evidence if blocks]

    def _sandwich(self, curvature: np.ndarray) -> np.ndarray:
        """J from the blocks' gradients, with what the fit itself took out of them put back."""
        seen, products = curvature.copy(), curvature.copy()
        for place, quadratic, blocks in self._correlated:
            own, textbook = np.ix_(place, place), quadratic.curvature / self._nat
            seen[own] += blocks.edge_factor * blocks.gradients.T @ blocks.gradients / self._nat**2 - textbook
            products[own] += blocks.products.sum(axis=0) / self._nat**2 - textbook
        spectrum = Spectrum.of(products)
        self._inverse_products = inverse = spectrum.inverse

        def absorbed(covariance: np.ndarray) -> np.ndarray:
            """The part of the blocks' gradients that a fit with this covariance cancels."""
            total = np.zeros_like(covariance)
            for place, _, blocks in self._correlated:
                own, each = np.ix_(place, place), blocks.products / self._nat**2
                total[own] += np.sum(each @ covariance[own] @ each, axis=0)
            return total

        # A quantity that rests on one block has no scatter of its own, and keeps this pooled inflation.
        left = spectrum.root.shape[1] - np.sum(inverse * absorbed(inverse))
        meat = np.sum(inverse * seen) / max(left, 0.5) * products
        for _ in range(2):
            meat = seen + absorbed(inverse @ meat @ inverse)
        values, vectors = np.linalg.eigh(self.spectrum.whitener.T @ meat @ self.spectrum.whitener)
        # With few blocks, a chance shortfall must not promise more than independent values would.
        return (vectors * np.maximum(values, self._absorbed)) @ vectors.T
