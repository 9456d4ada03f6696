"""Round domains and growing ones, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import j0, jn_zeros

import jaxpde as jp
from tests.support.solving import centres, orders, solve

COMPILE_BOUND = True


def test_the_volumes_add_up_to_the_shapes():
    assert float(jp.Grid([7], 2 / 7, symmetry="spherical").volumes().sum()) == pytest.approx(32 / 3 * np.pi)
    assert float(jp.Grid([3, 4], 0.5, symmetry="circular").volumes().sum()) == pytest.approx(6 * np.pi)
    assert float(jp.Grid([3, 4], [2.0, 0.5]).volumes().sum()) == pytest.approx(12)


def test_the_slowest_mode_of_a_cylinder():
    errors, (root,) = [], jn_zeros(0, 1)
    for cells in (8, 16, 32):
        grid = jp.Grid([cells, cells], [2 / cells, 1 / cells], symmetry="circular")
        z, r = centres(grid)
        mode = np.sin(np.pi * z / 2) * j0(root * r)
        (u,) = solve(jp.ReactionDiffusion(1.0, boundary=jp.Dirichlet(0.0)), mode, [0.1], grid)
        errors.append(np.abs(u - mode * np.exp(-0.1 * (np.pi**2 / 4 + root**2))).max())
    assert orders(errors).min() > 1.9


def test_a_flux_through_the_inner_edge_of_a_hollow_sphere():
    grid = jp.Grid([30], 0.1, symmetry="spherical")
    pde = jp.ReactionDiffusion(1.0, domain=centres(grid)[0] > 1, boundary={"edge": jp.Flux(2.0)})
    assert float((solve(pde, 0.0, [3.0], grid) * grid.volumes()).sum()) == pytest.approx(24 * np.pi)


def test_an_outward_flow_thins_a_disc():
    grid = jp.Grid([40], 0.1, symmetry="circular")
    pde = jp.ReactionDiffusion(0, velocity=lambda u, x, t: x[0], boundary={"right": jp.Outflow()})
    assert solve(pde, 1.0, [0.7], grid) == pytest.approx(np.exp(-1.4), rel=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jp.Grid([4], symmetry="radial"), "circular, spherical"),
        (lambda: jp.Grid([4, 4], symmetry="spherical"), "only the radius"),
        (lambda: jp.ReactionDiffusion(1.0, 1.0, boundary=jp.Periodic()), "cannot be periodic"),
        (lambda: jp.ReactionDiffusion(1.0, 1.0, boundary={"left": jp.Flux(1.0)}), "is the centre"),
        (lambda: jp.ReactionDiffusion(1.0, 1.0, growth=jnp.exp), "no steady state"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(jp.InputError, match=message):
        jp.steady_state(make(), jp.Setting(jp.Grid([4], symmetry="circular")))


def test_a_wave_on_a_sheet_that_grows_along_one_axis():
    """A mode decays by the integral of D·k² / length², and is diluted by the length."""
    errors = []
    for cells in (12, 24):
        grid = jp.Grid([cells, cells], np.pi / cells)
        y, x = centres(grid)
        pde = jp.ReactionDiffusion(0.2, growth=lambda t: (1.0, 1 + t))
        (u,) = solve(pde, 1 + np.cos(y) * np.cos(2 * x), [3.0], grid)
        errors.append(np.abs(4 * u - 1 - np.exp(-0.2 * (3 + 4 * 3 / 4)) * np.cos(y) * np.cos(2 * x)).max())
        assert 4 * u.mean() == pytest.approx(1, rel=1e-7)
    assert orders(errors).min() > 1.9


def test_a_growing_sphere_gains_what_crosses_its_growing_surface():
    grid = jp.Grid([20], 0.05, symmetry="spherical")
    pde = jp.ReactionDiffusion(1.0, growth=lambda t: jnp.exp(t / 2), boundary={"right": jp.Flux(3.0)})
    (u,) = solve(pde, 0.0, [2.0], grid)
    assert float((u * grid.volumes()).sum()) * np.e**3 == pytest.approx(12 * np.pi * (np.e**2 - 1), rel=1e-6)


def test_positions_follow_the_growth():
    """With the source x, length × u gains x·length."""
    grid = jp.Grid([5])
    pde = jp.ReactionDiffusion(0, reaction=lambda u, x, t: x[0], growth=lambda t: 1 + t)
    assert solve(pde, 0.0, [1.0], grid)[0] == pytest.approx(centres(grid)[0] * 7 / 6, rel=1e-7)


def test_the_modes_of_a_disc_decay_at_bessels_rates():
    grid, (root,) = jp.Grid([100], 0.01, symmetry="circular"), jn_zeros(1, 1)
    mode = j0(root * centres(grid)[0])
    rates, patterns = jp.diffusion_modes(2 + mode, grid)
    assert np.exp(-0.1 * rates) @ patterns == pytest.approx(2 + np.exp(-0.1 * root**2) * mode, abs=2e-4)
