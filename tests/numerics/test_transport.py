"""Nonlinear diffusion, flows and taxis in time, against closed forms."""

import jax
import numpy as np
import pytest

import jaxpde as jp

COMPILE_BOUND = True


def solve(pde, initial, times, grid, tolerance=1e-8, **options):
    setting = jp.Setting(grid, tolerance=tolerance, light=True, **options)
    return jax.device_get(jax.jit(lambda initial: jp.time_course(pde, initial, times, setting))(initial))


def orders(errors):
    return np.log2(np.divide(errors[:-1], errors[1:]))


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
    print("barenblatt", symmetry, errors, orders(errors) / 2)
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
    print("wave", errors, orders(errors))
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
        print("variance", (u * (x - 6) ** 2).sum() / u.sum() - variance, u.min())
        assert (u * (x - 6) ** 2).sum() / u.sum() == pytest.approx(variance, abs=0.02 * (100 / cells) ** 2)
        assert u.min() > -1e-12
    print("gaussian", errors, orders(errors))
    assert orders(errors).min() > 1.9
