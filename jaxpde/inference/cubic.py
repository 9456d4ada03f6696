"""A cubic polynomial that stands in for the objective of many data, near the fit."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from jaxpde.problem.expansion import Quadratic

_EQUATIONS_PER_TERM = 1.4
_REACH = 1.5  # as a multiple of the furthest point's distance


class Cubic(NamedTuple):
    """The `quadratic` at `best`, plus a polynomial of the whitened move from `centre`.

    The polynomial stops growing at the distance 1, so that it cannot open a well far from its points.
    """

    best: np.ndarray
    quadratic: Quadratic
    centre: np.ndarray
    whitener: np.ndarray
    tensor: np.ndarray

    def values(self, x: np.ndarray) -> np.ndarray:
        (value, gradient, curvature), move = self.quadratic, x - self.best
        z = (x - self.centre) @ self.whitener
        z = _with_one(z / np.maximum(np.linalg.norm(z, axis=1, keepdims=True), 1))
        correction = np.einsum("njk,nj,nk->n", np.einsum("ni,ijk->njk", z, self.tensor), z, z)
        return value + np.sum(move * (gradient + move @ curvature / 2), axis=1) + correction


def uncorrected(best: np.ndarray, quadratic: Quadratic) -> Cubic:
    return Cubic(best, quadratic, best, np.eye(best.size), np.zeros((best.size + 1,) * 3))


def points_needed(size: int) -> int:
    """How many values, each with its gradient, pin a cubic down."""
    return 4 + math.ceil(_EQUATIONS_PER_TERM * math.comb(size + 3, 3) / (size + 1))


def corrected(cubic: Cubic, x: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> Cubic:
    """An `uncorrected` one, fitted to the objective's `values` and `gradients` at the rows of `x`."""
    size, centre = x.shape[1], x.mean(axis=0)
    root = np.linalg.qr(x - centre, mode="r") / len(x) ** 0.5
    whitened = (x - centre) @ np.linalg.inv(root)
    reach = _REACH * np.linalg.norm(whitened, axis=1).max()

    # A term is the product of three entries of (1, whitened).
    terms = np.array(list(itertools.combinations_with_replacement(range(size + 1), 3)))
    factors = _with_one(whitened)[:, terms]
    design = np.zeros((size + 1, len(x), len(terms)))
    for place in range(3):
        design[terms[:, place], :, np.arange(len(terms))] += np.delete(factors, place, axis=2).prod(axis=2).T
    design[0] = factors.prod(axis=2)  # the values' equations take the place of the slope along the 1
    slopes = (gradients - cubic.quadratic.gradient - (x - cubic.best) @ cubic.quadratic.curvature) @ root.T
    wanted = np.vstack([values - cubic.values(x), slopes.T]).ravel()

    tensor = np.zeros_like(cubic.tensor)
    coefficients = np.linalg.lstsq(design.reshape(-1, len(terms)), wanted)[0]
    tensor[tuple(terms.T)] = coefficients * reach ** np.count_nonzero(terms, axis=1)
    return cubic._replace(centre=centre, whitener=np.linalg.inv(root) / reach, tensor=tensor)


def _with_one(z: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(z)), z])
