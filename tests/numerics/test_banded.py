import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from jaxpde.numerics import banded


@pytest.mark.parametrize(("species", "cells"), [(1, 1), (1, 30), (3, 17), (8, 5)])
def test_an_unsymmetric_system_matches_a_dense_solve(species, cells):
    random = np.random.default_rng(0)
    blocks = random.normal(size=(species, species, cells)) + 8 * np.eye(species)[..., None]
    lower, upper = random.normal(size=(2, species, cells))
    sides = random.normal(size=(3, species, cells))
    dense = block_diag(*np.moveaxis(blocks, -1, 0))
    dense += np.diag(lower.T[1:].ravel(), -species) + np.diag(upper.T[:-1].ravel(), species)

    factors = banded.factor(blocks, lower, upper)
    found = jax.vmap(banded.solve, (None, 0))(factors, sides)

    expected = [np.linalg.solve(dense, side.T.ravel()).reshape(cells, species).T for side in sides]
    np.testing.assert_allclose(found, expected, atol=1e-13)
    minors = [np.linalg.det(dense[:size, :size]) for size in range(1, len(dense) + 1)]
    np.testing.assert_allclose(np.cumprod(factors.pivots), minors, rtol=1e-11)
