import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

import jaxpde as jp
from jaxpde.numerics.grid import average_cells, sample_cells
from tests.support.differences import central_differences
from tests.support.sparse_laplacian import no_flux_laplacian

COMPILE_BOUND = True


@jax.jit
def solve(diffusion, decay, source, setting):
    return jp.steady_state(jp.ReactionDiffusion(diffusion, decay, source), setting)


@pytest.mark.parametrize("shape", [(32, 32), (31, 17), (2, 53), (1, 9), (9, 1), (40,), (5, 8, 7)])
@pytest.mark.parametrize("diffusion", [0.0, 0.3, 600.0])
def test_matches_a_sparse_direct_solve(shape, diffusion):
    source, spacing = np.random.default_rng(0).random(shape), [0.7, 1.3, 2.0][: len(shape)]
    matrix = 0.8 * sparse.eye(source.size) - diffusion * no_flux_laplacian(shape, spacing)
    field = solve(diffusion, 0.8, source, jp.Setting(jp.Grid(shape, spacing)))
    assert field.dtype == np.float64
    np.testing.assert_allclose(field.ravel(), spsolve(matrix.tocsc(), source.ravel()), rtol=1e-10)


def test_conserves_mass_when_the_diffusion_length_is_huge():
    source = np.random.default_rng(0).random((32, 32))
    np.testing.assert_allclose(
        solve(1e18, 1.0, source, jp.Setting(jp.Grid((32, 32)))), source.mean(), rtol=1e-12
    )


def cosine_case(y, x):
    source = np.cos(np.pi * y / 60) * np.cos(3 * np.pi * x / 100)
    return source, source / (1 + 400 * ((np.pi / 60) ** 2 + (3 * np.pi / 100) ** 2))


def vessel_case(y, x):
    inside = 1 - np.sinh(80 / 20) / np.sinh(100 / 20) * np.cosh(x / 20)
    outside = np.sinh(20 / 20) / np.sinh(100 / 20) * np.cosh((100 - x) / 20)
    return (x < 20) + 0 * y, np.where(x < 20, inside, outside)


@pytest.mark.parametrize("case", [cosine_case, vessel_case])
def test_converges_to_a_closed_form_at_second_order(case):
    errors = []
    for refinement in (1, 2, 4):
        grid = jp.Grid((13 * refinement, 25 * refinement), (60 / 13 / refinement, 4 / refinement))
        source, exact = case(*map(np.asarray, grid.centres()))
        errors.append(np.abs(solve(400.0, 1.0, source, jp.Setting(grid)) - exact).max())
    np.testing.assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), 2, atol=0.1)


def test_derivatives_match_finite_differences_in_both_modes():
    source, setting = np.random.default_rng(1).random((11, 14)), jp.Setting(jp.Grid((11, 14), 0.5))

    @jax.jit
    def summary(x):
        return jnp.sum(solve(x[0], x[1], source ** x[2], setting) ** 3)

    x = np.array([2.0, 0.7, 1.3])
    for derivative in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(
            jax.jit(derivative(summary))(x), central_differences(summary, x, 1e-5), rtol=1e-6
        )


def test_is_nan_where_there_is_no_stable_state_and_only_there():
    batch = jax.vmap(solve, (0, 0, None, None))
    fields = batch(np.array([1.0, -0.01, 1.0]), np.array([2.0, 1.0, -1.0]), 1.0, jp.Setting(jp.Grid((4, 5))))
    np.testing.assert_allclose(fields[0], 0.5)
    assert np.isnan(fields[1:]).all()


def test_solves_in_the_settings_type():
    field = solve(3.0, 2.0, np.ones((6, 7)), jp.Setting(jp.Grid((6, 7)), dtype=np.float32))
    assert field.dtype == np.float32
    np.testing.assert_allclose(field, 0.5, rtol=1e-5)


@given(st.integers(1, 40), st.integers(1, 40), st.floats(1, 9))
def test_coarse_cells_are_exact_means(rows, columns, factor):
    fine, coarse = np.random.default_rng(0).random((rows, columns)), jp.Grid((rows, columns)).coarsened(factor)
    common = np.kron(fine, np.ones(coarse.shape)).reshape(coarse.shape[0], rows, coarse.shape[1], columns)
    np.testing.assert_allclose(average_cells(fine, coarse.shape), common.mean(axis=(1, 3)))
    np.testing.assert_array_equal(sample_cells(fine, coarse.shape), common[:, rows // 2, :, columns // 2])
