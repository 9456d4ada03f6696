import jax
import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import jaxpde as jp
from jaxpde.numerics.finite_volumes import Discretisation
from jaxpde.numerics.krylov import conjugate_gradients
from jaxpde.numerics.multigrid import build_multigrid, rough_cycle


def sponge(shape):
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(32,) * len(shape)), 2)
    return ndimage.zoom(pattern, np.divide(shape, 32)) > -0.5 * pattern.std()


def sparse_diffusion(diffusion, spacing):
    index, total = np.arange(diffusion.size).reshape(diffusion.shape), 0
    for axis, size in enumerate(spacing):
        first, second = (np.delete(index, end, axis).ravel() for end in (-1, 0))
        with np.errstate(divide="ignore"):
            face = 2 / (1 / diffusion.flat[first] + 1 / diffusion.flat[second]) / size**2
        one = sparse.eye(diffusion.size, format="csr")
        total = total + (one[first] - one[second]).T @ sparse.diags(face) @ (one[first] - one[second])
    return total


@pytest.mark.parametrize(
    ("shape", "spacing"), [((67, 45), (1.0, 0.7)), ((1, 130), (1.0, 1.0)), ((9, 23, 19), (5.0, 1.0, 1.0))]
)
def test_matches_a_sparse_solve_on_a_mask_with_jumping_coefficients(shape, spacing):
    random, domain = np.random.default_rng(1), sponge(shape)
    diffusion, (decay, source) = np.where(np.roll(domain, 5, -1), 1e3, 1.0), random.random((2, *shape))
    matrix = sparse_diffusion(diffusion * domain, spacing) + sparse.diags(decay.ravel())
    pde = jp.ReactionDiffusion(diffusion, decay, source, domain=domain)
    field = jax.jit(lambda setting: jp.steady_state(pde, setting))(jp.Setting(jp.Grid(shape, spacing)))
    np.testing.assert_allclose(field.ravel(), spsolve(matrix.tocsc(), (source * domain).ravel()), atol=1e-8)


@pytest.mark.parametrize(("small", "large"), [((64, 64), (512, 512)), ((4, 24, 24), (16, 96, 96))])
def test_the_count_of_cycles_does_not_grow_with_the_grid(small, large):
    @jax.jit
    def cycles(setting):
        source = setting.grid.centres()[-1] < 0.3
        cells = Discretisation(jp.ReactionDiffusion(0.1, 1.0, source, domain=setting.inputs["domain"]), setting)
        multigrid = build_multigrid(cells.stencil, cells.decay[None], setting.grid.aspect)
        return conjugate_gradients(multigrid.apply, rough_cycle(multigrid), cells.source, 1e-8)[1]

    few, many = (
        cycles(jp.Setting(jp.Grid(shape, 1 / np.array(shape)), {"domain": sponge(shape)}))
        for shape in (small, large)
    )
    assert many <= few + 4 < 40


@pytest.mark.parametrize("shape", [(30,), (12, 30)])
def test_a_part_of_the_domain_without_a_sink_is_empty_or_has_no_steady_state(shape):
    domain = np.broadcast_to(np.arange(30) != 20, shape)

    @jax.jit
    def solve(source):
        pde = jp.ReactionDiffusion(1.0, 0, source, domain=domain, boundary={"left": jp.Dirichlet(3.0)})
        return jp.steady_state(pde, jp.Setting(jp.Grid(shape)))

    np.testing.assert_allclose(solve(0.0), np.broadcast_to(3.0 * (np.arange(30) < 20), shape), atol=1e-8)
    assert np.isnan(solve(1.0)).all()


def test_values_outside_the_domain_and_a_long_reach_spoil_nothing():
    shape = (48, 64)
    setting = jp.Setting(jp.Grid(shape, 1 / 64), {"domain": sponge(shape), "source": np.eye(*shape)})

    @jax.jit
    @jax.value_and_grad
    def misfit(decay, diffusion):
        pde = jp.ReactionDiffusion(diffusion, decay, setting.inputs["source"], domain=setting.inputs["domain"])
        return (jp.steady_state(pde, setting) - 1).sum()

    made = np.sum(setting.inputs["source"] * setting.inputs["domain"])
    for diffusion in (1e-40, 0.1, 1e5):
        np.testing.assert_allclose(misfit(2.0, diffusion), [made / 2 - 48 * 64, -made / 4], rtol=1e-7)
