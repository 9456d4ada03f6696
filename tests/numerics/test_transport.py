"""Nonlinear diffusion, flows and taxis in time, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import brentq
from scipy.special import erfc

import jaxpde as jp
from tests.support.differences import central_differences
from tests.support.solving import centres, orders, solve

COMPILE_BOUND = True


def barenblatt(r, t, m, dimensions):
    """The point source of u_t = ∇·(u^m ∇u)."""
    beta = 1 / (dimensions * m + 2)
    return t ** (-dimensions * beta) * np.maximum(1 - m * beta / 2 * r**2 * t ** (-2 * beta), 0) ** (1 / m)


@pytest.mark.parametrize(("symmetry", "m"), [(None, 1.0), ("circular", 0.5), ("spherical", 2.0)])
def test_barenblatts_solution(symmetry, m):
    errors = []
    for cells in (40, 160):
        grid = jp.Grid([cells], 8 / cells, symmetry=symmetry)
        fine = grid.refined(64)

        def means(t, fine=fine):
            weights = np.asarray(fine.volumes()).reshape(-1, 64)
            values = barenblatt(np.asarray(fine.centres()[0]), t, m, fine.radial_dimensions).reshape(-1, 64)
            return (weights * values).sum(axis=1) / weights.sum(axis=1)

        (u,) = solve(jp.ReactionDiffusion(lambda u, x, t: u**m), means(1.0), [4.0], grid)
        total = float((means(1.0) * grid.volumes()).sum())
        assert (u * grid.volumes()).sum() == pytest.approx(total, rel=1e-12)
        assert u.min() > -1e-12
        assert np.all(u[-cells // 10 :] < 1e-30)
        errors.append((np.abs(u - means(5.0)) * grid.volumes()).sum() / total)
    # The front is a kink for m = 1, and vertical for m = 2.
    assert orders(errors)[0] / 2 > (1.7 if m <= 1 else 1.0)
    assert errors[-1] < (3e-4 if m <= 1 else 3e-3)


def test_the_porous_fisher_wave_has_the_speed_of_its_closed_form():
    errors = []
    for cells in (100, 200, 400):
        grid = jp.Grid([cells], 40 / cells)
        pde = jp.ReactionDiffusion(lambda u, x, t: u, reaction=lambda u, x, t: u * (1 - u))
        u = solve(pde, np.maximum(1 - np.exp((grid.centres()[0] - 10) / 2**0.5), 0), [10.0, 30.0], grid)
        errors.append(abs(np.diff(u.sum(axis=1))[0] * 40 / cells / 20 * 2**0.5 - 1))
    assert orders(errors).min() > 1.5
    assert errors[-1] < 3e-3


@pytest.mark.parametrize("diffusion", [0.0, 0.02])
def test_a_carried_gaussian_keeps_its_width(diffusion):
    errors = []
    for cells in (100, 200, 400):
        grid = jp.Grid([cells], 20 / cells)
        x = np.asarray(grid.centres()[0])
        pde = jp.ReactionDiffusion(diffusion, velocity=(-2.0,))
        (u,) = solve(pde, np.exp(-((x - 14) ** 2) / 2), [4.0], grid)
        variance = 1 + 8 * diffusion
        errors.append(np.abs(u - np.exp(-((x - 6) ** 2) / 2 / variance) / variance**0.5).max())
        # First-order upwinding would add 1.6, 0.8 and 0.4.
        assert (u * (x - 6) ** 2).sum() / u.sum() == pytest.approx(variance, abs=0.02 * (100 / cells) ** 2)
        assert u.min() > -1e-12
    assert orders(errors).min() > 1.9


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_carried_step_stays_positive_and_near_its_levels(dtype):
    grid = jp.Grid([100])
    step = 1.0 * (abs(centres(grid)[0] - 30) < 15)
    pde = jp.ReactionDiffusion({"alone": 0, "raised": 0}, velocity=1.0, boundary=jp.Periodic())
    u = solve(pde, {"alone": step, "raised": 1 + step}, [100.0], grid, 1e-5, dtype=dtype)
    assert u["alone"].min() > -1e-12 and u["alone"].max() < 1.02
    assert u["raised"].min() > 0.98 and u["raised"].max() < 2.04
    assert u["alone"].sum() == pytest.approx(30, rel=1e-5)
    assert np.abs(u["alone"] - step).sum() < 4


def test_derivatives_of_a_long_ride_are_right_at_a_fits_tolerance():
    """The profile has a kink at each pixel's edge, as a refined first frame does."""
    pixels = jp.Grid([60])
    first = np.exp(-((centres(pixels)[0] - 15) ** 2) / 18)
    setting = jp.Setting(pixels, {"first": first}, tolerance=1e-5, light=True).on(pixels.refined(8))
    (x,) = centres(setting.grid)

    def moments(p):
        (u,) = jp.time_course(jp.ReactionDiffusion(p[0], velocity=p[1]), setting.inputs["first"], [20], setting)
        return jnp.stack([(u * (x - 45) ** 2).sum(), (u * x).sum()]) / u.sum()

    slopes = jax.jit(jax.jacfwd(moments))(np.array([1e-3, 1.5]))
    assert np.asarray(slopes) == pytest.approx(np.diag([40, 20]), abs=0.2)


def test_a_blob_turns_in_a_round_dish():
    errors = []
    for cells in (48, 96):
        grid = jp.Grid([cells, cells], 2 / cells)
        y, x = (axis - 1 for axis in centres(grid))
        dish = x**2 + y**2 < 0.95
        pde = jp.ReactionDiffusion(2e-3, velocity=lambda u, x, t: (x[1] - 1, 1 - x[0]), domain=dish)
        first = dish * np.exp(-((x - 0.3) ** 2 + y**2) / 0.08)
        (u,) = solve(pde, first, [np.pi / 2], grid, 1e-6)
        width = 0.08 + 4 * 2e-3 * np.pi / 2
        error = np.abs(u - 0.08 / width * np.exp(-(x**2 + (y - 0.3) ** 2) / width))
        errors.append(error[x**2 + y**2 < 0.7].max())  # the steps of the wall hold back the blob's tail
        assert u.sum() == pytest.approx(first.sum(), rel=1e-12)
        assert np.all(u[~dish] == 0) and u.min() >= 0
    assert orders(errors)[0] > 1.9
    assert errors[1] < 0.005


def test_each_axis_of_a_volume_has_its_own_velocity():
    grid, velocity = jp.Grid([20, 24, 28], [1.0, 0.9, 0.8]), np.array([0.5, -1.0, 1.5])
    x = centres(grid)
    first = np.exp(-sum((axis - 10) ** 2 for axis in x) / 8)
    (u,) = solve(jp.ReactionDiffusion(0.1, velocity=velocity), first, [1.0], grid, 1e-5)
    assert [((u - first) * axis).sum() / u.sum() for axis in x] == pytest.approx(velocity, rel=0.02)


def test_an_inlet_and_an_outlet():
    """Ogata and Banks's solution, and then the balance of a channel with a loss."""
    errors = []
    ends = {"left": jp.Dirichlet(1.0), "right": jp.Outflow()}
    for cells in (40, 80, 160):
        grid = jp.Grid([cells], 10 / cells)
        (x,) = centres(grid)
        early, late = solve(jp.ReactionDiffusion(0.25, velocity=1.0, boundary=ends), 0.0, [3.0, 60.0], grid)
        exact = (erfc((x - 3) / 3**0.5) + np.exp(4 * x) * erfc((x + 3) / 3**0.5)) / 2
        errors.append(np.abs(early - exact).max())
        assert late == pytest.approx(1, abs=1e-6)
    assert orders(errors).min() > 1.8
    pde = jp.ReactionDiffusion(0, 0.1, velocity=-2.0, boundary={"right": jp.Flux(6.0), "left": jp.Outflow()})
    (u,) = solve(pde, 0.0, [20.0], grid, 1e-6)
    assert u == pytest.approx(3 * np.exp(-0.05 * (10 - x)), rel=2e-5)


def test_cells_settle_in_a_fixed_signal():
    errors = []
    for cells in (25, 50, 100):
        grid = jp.Grid([cells], 1 / cells)
        signal = np.sin(5 * centres(grid)[0])
        pde = jp.ReactionDiffusion({"cells": 0.5, "signal": 0}, taxis={"cells": {"signal": 1.0}})
        u = solve(pde, {"cells": 1.0, "signal": signal}, [15.0], grid)
        settled = np.exp(2 * signal)
        errors.append(np.abs(u["cells"][0] - settled / settled.mean()).max())
        assert np.array_equal(u["signal"][0], signal)
    assert orders(errors).min() > 1.8
    assert errors[-1] < 2e-3


def test_crowded_cells_do_not_overfill_their_place():
    grid = jp.Grid([40], 0.025)
    taxis = {"cells": {"signal": lambda u, x, t: 1 - u["cells"]}}
    pde = jp.ReactionDiffusion({"cells": 1e-3, "signal": 0}, taxis=taxis)
    (u,) = solve(pde, {"cells": 0.3, "signal": centres(grid)[0]}, [3.0], grid, 1e-6)["cells"]
    assert u.max() < 1.001 and u.min() > -1e-12
    assert u[-10:] == pytest.approx(1, abs=1e-3)


def test_cross_diffusion_mixes_the_modes_as_its_matrix_does():
    """Small waves on a uniform state. The cross terms are far stiffer than the diffusion."""
    grid = jp.Grid([64], np.pi / 64)
    wave = 1e-5 * np.cos(centres(grid)[0])
    taxis = {"a": {"a": -2.0, "b": -1.0}, "b": {"a": -0.5, "b": -1.0}}
    u = solve(
        jp.ReactionDiffusion({"a": 0.01, "b": 0}, taxis=taxis), {"a": 1 + wave, "b": 2.0}, [0.5], grid, 1e-10
    )
    sizes = expm(-0.5 * np.array([[2.01, 1.0], [1.0, 2.0]]))[:, 0]
    assert u["a"][0] - 1 == pytest.approx(sizes[0] * wave, abs=5e-9)
    assert u["b"][0] - 2 == pytest.approx(sizes[1] * wave, abs=5e-9)


def test_a_function_meets_a_jump_in_the_material_as_a_field_does():
    """With D = k·u, k·u²/2 takes the place of k·u, and a wall lets nothing through."""
    grid = jp.Grid([40], 0.05)
    (x,) = centres(grid)
    material = np.where(x < 1, 1.0, 0.1)
    ends = {"left": jp.Dirichlet(2.0), "right": jp.Dirichlet(1.0)}
    (u,) = solve(jp.ReactionDiffusion(lambda u, x, t: material * u, boundary=ends), 0.0, [60.0], grid)
    assert u**2 == pytest.approx(4 - 3 * np.where(x < 1, x, 1 + 10 * (x - 1)) / 11, rel=1e-6)
    wall = jp.ReactionDiffusion(lambda u, x, t: (np.arange(40) != 20) * u)
    (u,) = solve(wall, 1.0 * (x < 0.5), [20.0], grid)
    assert u == pytest.approx(0.5 * (x < 1), abs=1e-6)


def test_a_permeable_wall_fills_an_empty_domain_at_second_order():
    """With D = u the flux is (left² − right²) / 2."""
    left = brentq(lambda left: (left**2 - 1) / 2 - 3 * (4 - left), 0, 4)
    errors = []
    for cells in (5, 10, 20):
        grid = jp.Grid([cells], 1 / cells)
        ends = {"left": jp.Robin(3.0, 4.0), "right": jp.Dirichlet(1.0)}
        (u,) = solve(jp.ReactionDiffusion(lambda u, x, t: u, boundary=ends), 0.0, [10.0], grid)
        errors.append(np.abs(u**2 - left**2 + (left**2 - 1) * centres(grid)[0]).max())
    assert orders(errors).min() > 1.8


def test_a_diffusion_that_is_switched_on_for_a_moment():
    grid = jp.Grid([60], np.pi / 60)
    wave = np.cos(centres(grid)[0])
    pde = jp.ReactionDiffusion(lambda u, x, t: jnp.where(abs(t - 60) < 0.5, 1.0, 0.0))
    assert solve(pde, wave, [100.0], grid)[0] == pytest.approx(wave / np.e, abs=1e-3)


def test_a_negative_diffusion_is_nan_but_noise_below_zero_is_not():
    grid = jp.Grid([30])
    noisy = 1.0 * (np.arange(30) < 10) + 0.05 * np.random.default_rng(0).normal(size=30)
    assert np.isnan(solve(jp.ReactionDiffusion(lambda u, x, t: 0.5 - u), noisy, [1.0], grid)).all()
    for diffusion in (lambda u, x, t: u, lambda u, x, t: u**0.3):
        assert solve(jp.ReactionDiffusion(diffusion), noisy, [5.0], grid).sum() == pytest.approx(noisy.sum())


def _porous(p, grid):
    pde = jp.ReactionDiffusion(
        lambda u, x, t: p[0] * u ** (0.2 * p[1]), reaction=lambda u, x, t: p[2] * u * (1 - u)
    )
    return pde, 1.0 * (centres(grid)[0] < 4)


def _channel(p, grid):
    ends = {"left": jp.Dirichlet(p[2]), "right": jp.Robin(1.0), "edge": jp.Outflow()}
    y, x = centres(grid)
    pde = jp.ReactionDiffusion(0.2 * p[0], velocity=(0.3, p[1] + y / 9), boundary=ends, domain=y < 7 - x / 6)
    return pde, 0.0


def _aggregation(p, grid):
    pde = jp.ReactionDiffusion(
        {"cells": 0.5, "signal": p[0]},
        decay={"signal": 1.0},
        reaction=lambda u, x, t: {"signal": u["cells"]},
        taxis={"cells": {"signal": lambda u, x, t: p[1] * (3 - u["cells"])}},
        growth=lambda t: 1 + 0.1 * p[2] * t,
    )
    return pde, {"cells": 1 + np.cos(centres(grid)[0]) / 2, "signal": 0.0}


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (_porous, jp.Grid([40], 0.5)),
        (_channel, jp.Grid([8, 12])),
        (_aggregation, jp.Grid([20], 0.4, symmetry="circular")),
    ],
)
def test_derivatives_match_finite_differences_in_both_modes(model, grid):
    def loss(p):
        states = jp.time_course(*model(p, grid), [1.0, 3.0], jp.Setting(grid, light=True))
        return sum((u**2 * jnp.cos(grid.centres()[-1] / 3)).sum() for u in jax.tree.leaves(states))

    p = np.array([1.1, 0.9, 1.2])
    truth = central_differences(jax.jit(loss), p, 1e-4)
    assert np.asarray(jax.jit(jax.jacfwd(loss))(p)) == pytest.approx(truth, rel=2e-5)
    assert np.asarray(jax.jit(jax.grad(loss))(p)) == pytest.approx(truth, rel=2e-5)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"velocity": 1.0}, "each of the grid's 2 axes"),
        ({"velocity": (1.0, np.ones(3))}, "the velocity has the shape"),
        ({"taxis": {"cells": 1.0}}, "who follows what"),
        ({"taxis": {"cells": {"signl": 1.0}}}, "Did you mean 'signal'"),
        ({"taxis": {"cells": {"signal": lambda u, x, t: u}}}, "one number or field"),
        ({"growth": 0.1}, "function of the time"),
        ({"growth": lambda t: jnp.ones((4, 4))}, "growth is uniform"),
    ],
)
def test_mistakes_are_named(terms, message):
    with pytest.raises(jp.InputError, match=message):
        solve(jp.ReactionDiffusion({"cells": 1.0, "signal": 1.0}, **terms), 1.0, [1.0], jp.Grid([4, 4]))
