"""Steady states with exchanges, pools and membranes."""

import jax
import numpy as np
import pytest

import jaxpde as jp
from tests.support.compartments import K_IN, K_OUT, radii, shuttle
from tests.support.differences import central_differences

COMPILE_BOUND = True

LINE = jp.Grid((30,), 0.1)
IS_LEFT = np.arange(30) < 10


def steady(pde, grid, light=True, **options):
    return jp.steady_state(pde, jp.Setting(grid, light=light), **options)


def test_two_compartments_share_their_total():
    grid = jp.Grid((20, 20), 0.1)
    inner, cell = radii(grid) < 0.4, radii(grid) < 0.9
    state = jax.jit(lambda: steady(shuttle(cell & ~inner, inner), grid, initial={"outer": 1.0}))()
    outside = (cell & ~inner).sum()
    level = outside / (outside + K_IN / K_OUT * inner.sum())
    np.testing.assert_allclose(state["outer"], level * (cell & ~inner), atol=1e-8)
    np.testing.assert_allclose(state["inner"], level * K_IN / K_OUT * inner, atol=1e-8)


def test_each_cell_of_a_tissue_keeps_its_own_total_while_a_ligand_spreads_over_all():
    cells = np.arange(30) % 10 < 7

    def cycle(u, x, t):
        rate = u["ligand"] * u["off"] - u["on"]
        return {"on": rate, "off": -rate}

    pde = jp.ReactionDiffusion(
        {"ligand": 1.0, "off": 0.5, "on": 0.1}, reaction=cycle, domain={"off": cells, "on": cells}
    )
    totals = cells * (1 + np.arange(30) // 10)
    state = jax.jit(lambda: steady(pde, LINE, initial={"ligand": 6.0 * IS_LEFT, "off": totals}))()
    np.testing.assert_allclose(state["ligand"], 2, rtol=1e-8)
    np.testing.assert_allclose(state["on"], 2 / 3 * totals, atol=1e-8)


@pytest.mark.slow
def test_a_flow_fed_by_a_pool_has_the_right_derivatives_by_its_volume_too():
    def solved(p):
        def binding(u, x, t):
            rate = p[0] * u["pool"] - u["bound"]
            return {"bound": rate, "pool": -rate}

        pde = jp.ReactionDiffusion(
            {"bound": 0.2, "pool": 0},
            reaction=binding,
            velocity={"bound": (p[1],)},
            domain={"pool": jp.Pool(volume=p[2])},
        )
        state = steady(pde, LINE, initial={"pool": p[3]})
        return state["bound"][-1], state["pool"]

    p = np.array([2.0, 0.3, 5.0, 1.5])
    both = jax.jit(jax.value_and_grad(solved, has_aux=True))
    (_, pool), gradient = both(p)
    np.testing.assert_allclose(pool, 5 * 1.5 / (5 + 2 * 3), rtol=1e-9)
    np.testing.assert_allclose(gradient, central_differences(lambda p: both(p)[0][0], p, 1e-5), rtol=1e-6)


@pytest.mark.slow
def test_a_membrane_binds_its_share():
    grid = jp.Grid((24, 24), 0.1)
    cell = radii(grid) < 1
    pde = jp.ReactionDiffusion(
        {"free": 1.0, "bound": 0.1},
        domain={"free": cell, "bound": jp.Membrane(cell)},
        exchange=[jp.Exchange("free", "bound", lambda u, x, t: 0.7 * u["free"] - u["bound"])],
    )
    state = jax.jit(lambda: steady(pde, grid, initial={"free": 1.0}))()
    area = 0.01 * cell.sum()
    np.testing.assert_allclose(state["free"][cell], area / (area + 0.7 * 2 * np.pi), rtol=0.01)
    np.testing.assert_allclose(state["bound"].max(), 0.7 * state["free"].max(), rtol=1e-7)


@pytest.mark.slow
def test_the_initial_state_decides_a_switch_at_an_interface(light):
    def flux(u, x, t):
        return (0.01 + 3 * u["inner"] ** 2 / (1 + u["inner"] ** 2)) * u["outer"] - u["inner"]

    pde = jp.ReactionDiffusion(
        {"outer": 1e3, "inner": 1e3},
        domain={"outer": IS_LEFT, "inner": ~IS_LEFT},
        exchange=[jp.Exchange("outer", "inner", flux)],
        boundary={"outer": {"left": jp.Dirichlet(1.0)}},
    )
    solve = jax.jit(lambda start: steady(pde, LINE, light, initial={"outer": 1.0, "inner": start})["inner"][-1])
    low, border, high = np.sort(np.roots([-1, 3.01, -1, 0.01]))
    expected = [np.nan] * 2 if light else [low, high]
    np.testing.assert_allclose([solve(0.97 * border), solve(1.03 * border)], expected, rtol=1e-7)
