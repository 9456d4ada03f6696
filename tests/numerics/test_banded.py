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


def chain(cells):
    return np.full((1, 1, cells), 3.0), *np.full((2, 1, cells), -1.0)


def test_a_line_long_enough_to_be_shared_among_threads_is_solved():
    blocks, lower, upper = chain(200_000)
    found = jax.jit(lambda b: banded.solve(banded.factor(blocks, lower, upper), b))(np.ones_like(lower))
    np.testing.assert_allclose(found[0, 50:-50], 1)


def test_a_solve_can_be_transposed_and_differentiated():
    blocks, lower, upper = chain(5)
    inverse = np.linalg.inv(3 * np.eye(5) - np.eye(5, k=1) - 2 * np.eye(5, k=-1))

    def solve(blocks, b):
        return banded.solve(banded.factor(blocks, 2 * lower, upper), b)

    by_blocks, by_b = jax.jit(jax.grad(lambda *both: solve(*both).sum(), (0, 1)))(blocks, -lower)
    np.testing.assert_allclose(by_b[0], inverse.sum(axis=0))
    np.testing.assert_allclose(by_blocks[0, 0], -inverse.sum(axis=0) * inverse.sum(axis=1))
    (transposed,) = jax.jit(jax.linear_transpose(lambda b: solve(blocks, b), lower))(-lower)
    np.testing.assert_allclose(transposed, by_b)
