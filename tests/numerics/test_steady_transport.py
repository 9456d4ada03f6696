"""Steady states with flows, taxis, nonlinear diffusion and symmetry."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, ndimage, special

import jaxpde as jp
from jaxpde.numerics.diagnosis import collected_failures
from tests.support.differences import central_differences
from tests.support.solving import centres, orders

COMPILE_BOUND = True


def line(cells, **options):
    return jp.Grid((cells,), 1 / cells, **options)


def steady(pde, grid, light=True, dtype=np.float64, **options):
    return jp.steady_state(pde, jp.Setting(grid, light=light, dtype=dtype), **options)


def test_a_gradient_in_a_flow_is_of_second_order_at_any_peclet_number():
    def errors(cells):
        (x,) = centres(line(cells))

        @jax.jit
        def error(diffusion, speed):
            slope = -6 / (speed + jnp.sqrt(speed**2 + 12 * diffusion))
            ends = {"left": jp.Flux(speed - diffusion * slope), "right": jp.Dirichlet(jnp.exp(slope))}
            pde = jp.ReactionDiffusion(diffusion, 3.0, velocity=(speed,), boundary=ends)
            return jnp.abs(steady(pde, line(cells)) - jnp.exp(slope * x)).mean()

        return [error(*case) for case in [(0.5, 0.0), (0.5, -1.0), (0.05, 1.0), (1e-4, 1.0), (0.0, 1.0)]]

    coarse, fine = errors(50), errors(100)
    assert max(fine) < 3e-4
    assert (orders([coarse, fine]) > 1.8).all()


def test_a_layer_that_the_grid_misses_sends_no_wiggles_upstream():
    @jax.jit
    def profile(diffusion):
        ends = {"left": jp.Dirichlet(1.0), "right": jp.Dirichlet(0.0)}
        pde = jp.ReactionDiffusion(diffusion, velocity=(1.0,), boundary=ends)
        return steady(pde, line(50), dtype=np.float32)

    for diffusion in np.geomspace(1e-5, 0.1, 13, dtype=np.float32):
        u = profile(diffusion)
        assert u.dtype == np.float32
        np.testing.assert_allclose(u[0], 1, atol=1e-4)
        assert u.min() >= 0 and np.diff(u).max() < 3e-3


def test_a_vanishing_diffusion_gives_a_profile_with_an_end():
    (x,) = centres(line(300))

    @jax.jit
    def profile(power, decay, level):
        pde = jp.ReactionDiffusion(
            lambda u, x, t: (u / level) ** power, decay, boundary={"left": jp.Dirichlet(level)}
        )
        return steady(pde, line(300)) / level

    for power, decay, level in [(0.5, 30.0, 1.0), (1.0, 10.0, 1e4), (2.0, 3.0, 1e-5), (4.0, 1.0, 1.0)]:
        end, u = np.sqrt(2 * (power + 2) / decay) / power, profile(power, decay, level)
        assert np.abs(u - np.maximum(1 - x / end, 0) ** (2 / power)).mean() < 3e-4
        assert u[x > end + 0.03].max() < 1e-8


@pytest.mark.slow
def test_nonlinear_diffusion_in_a_cylinder_follows_kirchhoffs_transform():
    """With D = exp(u), exp(u) obeys the linear equation. Here that has a mode of Bessel's."""

    def error(cells):
        grid = jp.Grid((cells, cells), 1 / cells, symmetry="circular")

        def exact(x, t=0):
            waves = np.polynomial.Polynomial([(-1) ** k / special.factorial(k) ** 2 for k in range(12)])
            return jnp.log(1 + jnp.exp(2 * x[0] - 2) * jnp.polyval(waves.coef[::-1], x[1] ** 2))

        pde = jp.ReactionDiffusion(lambda u, x, t: jnp.exp(u), boundary=jp.Dirichlet(exact))
        return jax.jit(lambda: jnp.abs(steady(pde, grid) - exact(grid.centres())).mean())()

    errors = [error(8), error(16)]
    assert errors[-1] < 1e-3
    assert orders(errors) > 1.8


def test_a_sphere_with_linear_uptake_is_of_second_order():
    def error(cells):
        grid = line(cells, symmetry="spherical")
        (r,) = centres(grid)
        u = jax.jit(lambda: steady(jp.ReactionDiffusion(1.0, 9.0, boundary=jp.Flux(1.0)), grid))()
        return np.abs(u - np.sinh(3 * r) / r / (3 * np.cosh(3) - np.sinh(3))).max()

    np.testing.assert_allclose(orders([error(40), error(80)]), 2, atol=0.1)


def test_a_sphere_with_saturable_uptake_matches_scipy():
    grid = line(200, symmetry="spherical")
    (r,) = centres(grid)
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -12 * u / (0.1 + u), boundary=jp.Dirichlet(1.0))
    mesh = np.linspace(0, 1, 50)
    expected = integrate.solve_bvp(
        lambda _, y: [y[1], 12 * y[0] / (0.1 + y[0])],
        lambda centre, rim: [centre[1], rim[0] - 1],
        mesh,
        np.array([mesh**2, 2 * mesh]),
        S=np.diag([0.0, -2.0]),
        tol=1e-7,
    )
    np.testing.assert_allclose(jax.jit(lambda: steady(pde, grid))(), expected.sol(r)[0], atol=1e-4)


def settled(p, grid, domain=None):
    x = grid.centres()[-1]
    pde = jp.ReactionDiffusion({"cells": p[0], "signal": 0}, taxis={"cells": {"signal": p[1]}}, domain=domain)
    return steady(pde, grid, initial={"cells": p[2] + x, "signal": jnp.cos(p[3] * x)})


def boltzmann(p, grid, domain=1.0):
    x, volumes = grid.centres()[-1], domain * grid.volumes()
    shape = jnp.exp(p[1] / p[0] * jnp.cos(p[3] * x)) * (volumes > 0)
    return shape * jnp.sum(volumes * (p[2] + x)) / jnp.sum(volumes * shape)


def test_cells_settle_in_a_fixed_signal_with_the_right_derivatives():
    p, grid = np.array([0.5, 0.8, 2.0, 4.0]), line(200, symmetry="circular")
    probe = np.sin(5 * centres(grid)[0])

    @jax.jit
    def solved(p):
        state, pull = jax.vjp(lambda p: settled(p, grid), p)
        return state, pull({"cells": probe, "signal": 0 * probe})[0]

    state, gradient = solved(p)
    np.testing.assert_allclose(state["signal"], np.cos(4 * centres(grid)[0]), atol=1e-9)
    np.testing.assert_allclose(state["cells"], boltzmann(p, grid), rtol=2e-4)
    expected = central_differences(lambda p: solved(p)[0]["cells"] @ probe, p, 1e-5)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


@pytest.mark.slow
def test_a_flow_keeps_the_total_of_each_island_of_a_mask():
    grid, domain = jp.Grid((12, 20), 0.1), np.ones((12, 20))
    domain[:, 3] = domain[:, 8] = domain[3:6, 12:16] = 0
    y, x = centres(grid)
    pde = jp.ReactionDiffusion(0.5, velocity=(-0.3, 0.4), domain=domain, boundary={"left": jp.Dirichlet(0.0)})
    u = jax.jit(lambda: steady(pde, grid, light=False, initial=x + y))()
    parts = ndimage.label(domain)[0]
    shape = np.exp(0.8 * x - 0.6 * y)
    scales = ndimage.sum(x + y, parts, [2, 3]) / ndimage.sum(shape, parts, [2, 3])
    np.testing.assert_allclose(u, np.r_[0, 0, scales][parts] * shape, rtol=1e-3, atol=1e-8)


def keller_segel(chi):
    """The uniform state is 1. Its mode of one half wave grows if chi passes `THRESHOLD`."""
    return jp.ReactionDiffusion(
        {"cells": 1.0, "signal": 1.0},
        decay=1.0,
        source={"cells": 1.0},
        reaction=lambda u, x, t: {"signal": u["cells"]},
        taxis={"cells": {"signal": chi}},
    )


THRESHOLD = (1 + np.pi**2) ** 2 / np.pi**2


def test_cells_that_follow_their_own_signal_leave_the_uniform_state(light):
    solve = jax.jit(lambda chi: steady(keller_segel(chi), line(40), light))
    np.testing.assert_allclose(solve(0.9 * THRESHOLD)["cells"], 1, rtol=1e-8)
    clump = solve(1.1 * THRESHOLD)
    if light:
        assert np.isnan(clump["cells"]).all()
        return
    assert np.ptp(clump["cells"]) > 1
    nudged = {name: 1.01 * u for name, u in clump.items()}
    setting = jp.Setting(line(40), tolerance=1e-6, light=True)
    late = jax.jit(lambda: jp.time_course(keller_segel(1.1 * THRESHOLD), nudged, [15.0], setting))()
    np.testing.assert_allclose(clump["cells"], late["cells"][0], rtol=3e-3)


def test_a_population_holds_out_against_a_flow_only_if_it_spreads_faster():
    @jax.jit
    def population(speed):
        ends = {"left": jp.Dirichlet(0.0), "right": jp.Outflow()}
        pde = jp.ReactionDiffusion(
            0.003, velocity=(speed,), reaction=lambda u, x, t: 3 * u * (1 - u), boundary=ends
        )
        return steady(pde, line(200), light=False)

    spreading = 2 * np.sqrt(0.003 * 3)
    np.testing.assert_allclose(population(0.85 * spreading)[-1], 1, rtol=1e-3)
    np.testing.assert_allclose(population(1.1 * spreading), 0, atol=1e-9)


@pytest.mark.parametrize("shape", [(24,), (9, 14)])
@pytest.mark.slow
def test_derivatives_match_finite_differences_in_both_modes(shape):
    grid = jp.Grid(shape, 1 / shape[-1])
    x, domain = centres(grid)[-1], np.clip(4 * np.random.default_rng(0).random(shape) + 0.3, 0, 1)

    def total(p):
        pde = jp.ReactionDiffusion(
            {"a": lambda u, x, t: 0.02 * u["a"] ** p[0], "b": 0.05},
            decay=1.0,
            source={"a": 1 + np.sin(2 * np.pi * x), "b": p[1] * (x < 0.3)},
            velocity={"b": (p[2],) * len(shape)},
            taxis={"a": {"b": p[3]}},
            domain=domain,
            boundary={"left": jp.Periodic(), "right": jp.Periodic()},
        )
        return jnp.sum(x * steady(pde, grid)["a"])

    p, move = np.array([1.3, 2.0, 0.4, 0.1]), np.array([1.0, -2.0, 0.5, 1.0])
    both = jax.jit(lambda p: (*jax.jvp(total, (p,), (move,)), jax.grad(total)(p)))
    _, slope, gradient = both(p)
    np.testing.assert_allclose(gradient, central_differences(lambda p: both(p)[0], p, 1e-5), rtol=1e-5)
    np.testing.assert_allclose(slope, gradient @ move, rtol=1e-7)


@pytest.mark.slow
def test_an_oblique_flow_without_diffusion_carries_a_profile_across_a_plane():
    def exact(x, t=0):
        return jnp.exp(-x[1] - ((x[0] - 0.5 * x[1] - 0.25) / 0.15) ** 2)

    pde = jp.ReactionDiffusion(0.0, 1.0, velocity=(0.5, 1.0), boundary=jp.Dirichlet(exact))
    errors = []
    for grid in (jp.Grid((24, 24), 1 / 24), jp.Grid((48, 48), 1 / 48)):
        u = jax.jit(partial(steady, pde, grid))()
        errors.append(np.abs(u - exact(centres(grid))).mean())
        assert u.min() >= 0
    assert orders(errors) > 1.8


def test_a_velocity_may_depend_on_the_whole_field():
    """The mean is 1 / (2 speed), so the speed is 1."""
    grid = line(100)
    pde = jp.ReactionDiffusion(
        0.0, source=1.0, velocity=lambda u, x, t: (0.5 + u.mean(),), boundary={"right": jp.Outflow()}
    )
    np.testing.assert_allclose(jax.jit(lambda: steady(pde, grid, light=False))()[50], 0.505, rtol=2e-4)


def test_a_diffusion_that_is_negative_at_the_steady_state_is_named():
    pde = jp.ReactionDiffusion(lambda u, x, t: 1 - u, decay=1.0, source=2.0)
    with collected_failures() as failures:
        assert np.isnan(jax.jit(lambda: steady(pde, line(8)))()).all()
    assert ["negative" in failure.reason for failure in failures] == [True]
