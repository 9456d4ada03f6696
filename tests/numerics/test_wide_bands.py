import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpde.numerics import wide_bands

COMPILE_BOUND = True


@pytest.mark.parametrize(
    ("species", "cells", "reach", "is_ring"),
    [(1, 1, 2, False), (1, 30, 2, False), (3, 17, 1, False), (2, 14, 2, True), (1, 3, 2, True)],
)
def test_a_map_and_its_transpose_are_solved_as_their_dense_matrix_is(species, cells, reach, is_ring):
    random = np.random.default_rng(0)
    apart = np.abs(np.subtract.outer(np.arange(cells), np.arange(cells)))
    is_near = (np.minimum(apart, cells - apart) if is_ring else apart) <= reach
    dense = np.tile(is_near, (species, species)) * random.normal(size=(species * cells,) * 2)
    dense += 8 * np.eye(len(dense))
    b, line = random.normal(size=(species, cells)), wide_bands.Line(species, cells, is_ring)

    @jax.jit
    def solutions(b):
        bands = wide_bands.bands_of(lambda u: jnp.dot(dense, u.ravel()).reshape(u.shape), line, reach)
        factors = wide_bands.factor(bands)
        return [line.states(wide_bands.solve(each, line.vector(b))) for each in (factors, factors.transposed())]

    for found, matrix in zip(solutions(b), (dense, dense.T), strict=True):
        np.testing.assert_allclose(found.ravel(), np.linalg.solve(matrix, b.ravel()), atol=1e-13)
