"""A domain for each species, and pools."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import brentq

import jaxpde as jp
from jaxpde.numerics.padded_grids import CannotPadError
from tests.support.compartments import K_IN, K_OUT, radii, shuttle, totals
from tests.support.solving import orders, solve

COMPILE_BOUND = True

CELL = np.array([0, 0.4, 1, 1, 1, 1, 1, 0.7, 0])
NUCLEUS = np.array([0, 0, 0, 0.05, 1, 0.6, 0, 0, 0])
SITES, IS_NUCLEAR = 2 * NUCLEUS, NUCLEUS > 0
BINDINGS = {
    "the mask in one term": lambda u: 2 * u["free"] * NUCLEUS - 0.5 * u["bound"],
    "the mask in both": lambda u: NUCLEUS * (2 * u["free"] - 0.5 * u["bound"]),
    "a field made from the mask": lambda u: SITES * u["free"] - 0.5 * u["bound"],
    "a choice by the mask": lambda u: jnp.where(IS_NUCLEAR, 2 * u["free"] - 0.5 * u["bound"], 0),
    "sites as a species": lambda u: u["sites"] * u["free"] - 0.5 * u["bound"],
}


@pytest.mark.parametrize("binding", BINDINGS.values(), ids=BINDINGS)
def test_binding_within_a_nucleus_that_covers_cells_in_part(binding):
    def reaction(u, x, t):
        return {"free": -binding(u), "bound": binding(u)}

    pde = jp.ReactionDiffusion(
        {"free": 3.0, "bound": 0, "sites": 0},
        reaction=reaction,
        domain={"free": CELL, "bound": NUCLEUS, "sites": NUCLEUS},
    )
    u = solve(pde, {"free": 1.0, "sites": 2.0}, [0.5, 60.0], jp.Grid([9]))
    assert u["free"] @ CELL + u["bound"] @ NUCLEUS == pytest.approx(CELL.sum())
    free = CELL.sum() / (CELL.sum() + 4 * NUCLEUS.sum())
    assert u["free"][1] == pytest.approx(free * (CELL > 0))
    assert u["bound"][1] == pytest.approx(4 * free * IS_NUCLEAR)


def test_each_species_keeps_its_own_reactions_in_a_shared_cell():
    pde = jp.ReactionDiffusion(
        {"a": 0, "b": 0},
        reaction=lambda u, x, t: {"a": 1 - u["a"], "b": 2 - 2 * u["b"]},
        domain={"a": CELL - NUCLEUS, "b": NUCLEUS},
    )
    u = solve(pde, 0.0, [1.0], jp.Grid([9]))
    assert u["a"][0] == pytest.approx((1 - np.exp(-1)) * (CELL > NUCLEUS))
    assert u["b"][0] == pytest.approx((1 - np.exp(-2)) * IS_NUCLEAR)


def test_each_species_has_its_own_edge():
    grid = jp.Grid([200], 0.02, symmetry="spherical")
    r = np.asarray(grid.centres()[0])
    pde = jp.ReactionDiffusion(
        {"small": 1.0, "large": 1.0, "all": 1.0},
        decay={"all": 1.0},
        source=6.0,
        domain={"small": r < 1, "large": r < 3},
        boundary={"small": {"edge": jp.Dirichlet(0.0)}, "large": {"edge": jp.Robin(2.0)}},
    )
    u = jax.jit(lambda: jp.steady_state(pde, jp.Setting(grid)))()
    assert u["small"] == pytest.approx((r < 1) * (1 - r**2), abs=2e-4)
    assert u["large"] == pytest.approx((r < 3) * (12 - r**2), abs=2e-4)
    assert u["all"] == pytest.approx(6.0)


def test_padding_changes_nothing_or_is_refused():
    grid, uptake = jp.Grid([9]), jp.Exchange(None, "free", lambda u, x, t: 1 / (1 + u["free"]), at="left")

    def equation(nucleus):
        return jp.ReactionDiffusion(
            {"free": 1.0, "bound": 0},
            reaction=lambda u, x, t: {"free": -nucleus * u["free"], "bound": nucleus * u["free"]},
            domain={"bound": nucleus},
            exchange=[uptake],
        )

    nucleus = np.clip(np.arange(12) - 5.5, 0, 1)
    plain = solve(equation(nucleus[:9]), 0.0, [20.0], grid)
    padded = solve(equation(nucleus), 0.0, [20.0], grid.padded([12]))
    assert padded["bound"][:, :9] == pytest.approx(plain["bound"], rel=1e-7)
    with pytest.raises(CannotPadError):
        solve(shuttle(1 - nucleus, nucleus), 0.0, [1.0], grid.padded([12]))


def test_a_pool_in_a_reaction_is_what_the_total_leaves():
    grid = jp.Grid([30], 2.0)
    first, terms = np.linspace(0, 2, 30), {"velocity": lambda u, x, t: 0.1 * jnp.sin(np.pi * x[0] / 60)}
    alone = jp.ReactionDiffusion(0.3, reaction=lambda u, x, t: 0.1 * (1.56 - 0.174 * u.mean() - u), **terms)
    pooled = jp.ReactionDiffusion(
        {"m": 0.3, "c": 0},
        reaction=lambda u, x, t: {"m": 0.1 * (u["c"] - u["m"]), "c": 0.1 * (u["m"] - u["c"])},
        domain={"c": jp.Pool(volume=60 / 0.174)},
        **terms,
    )
    exact, u = solve(alone, first, [5, 20], grid), solve(pooled, {"m": first, "c": 1.386}, [5, 20], grid)
    assert u["m"] == pytest.approx(exact, rel=1e-6)
    assert u["c"] == pytest.approx(1.56 - 0.174 * exact.mean(axis=1), rel=1e-6)


def test_a_sphere_takes_up_from_a_limited_bath():
    """The slowest mode of a sphere of radius 1 with a permeability of 3, in a bath of volume 10."""

    def surface_and_bath(wave):
        outflow = np.sin(wave) - wave * np.cos(wave)
        return outflow, -4 * np.pi * outflow / (10 * wave**2)

    wave = brentq(lambda wave: 3 * (np.sin(wave) - surface_and_bath(wave)[1]) - surface_and_bath(wave)[0], 1, 4)
    bath, errors = surface_and_bath(wave)[1], []
    pde = jp.ReactionDiffusion(
        {"drug": 1.0, "bath": 0},
        domain={"bath": jp.Pool(volume=10.0)},
        exchange=[jp.Exchange("bath", "drug", lambda u, x, t: 3 * (u["bath"] - u["drug"]), at="right")],
    )
    for cells in (20, 40):
        grid = jp.Grid([cells], 1 / cells, symmetry="spherical")
        r = np.asarray(grid.centres()[0])
        u = solve(pde, {"drug": np.sin(wave * r) / r, "bath": bath}, [0, 0.2], grid)
        assert np.diff(totals(u["drug"], 1, grid) + 10 * u["bath"]) == pytest.approx(0, abs=1e-12)
        errors.append(abs(u["bath"][1] / bath - np.exp(-0.2 * wave**2)))
    assert orders(errors) == pytest.approx(2, abs=0.1)


def test_pools_on_masks_exchange_through_their_true_areas():
    grid = jp.Grid([44, 44], 0.1)
    cell, nucleus = radii(grid) < 2, radii(grid) < 1.2
    pde = jp.ReactionDiffusion(
        {"bath": 0, "cytoplasm": 0, "nucleus": 0},
        decay={"bath": 0.3},
        domain={"bath": jp.Pool(volume=30), "cytoplasm": jp.Pool(cell & ~nucleus), "nucleus": jp.Pool(nucleus)},
        exchange=[
            jp.Exchange("bath", "cytoplasm", lambda u, x, t: u["bath"]),
            jp.Exchange("cytoplasm", "nucleus", lambda u, x, t: u["cytoplasm"] - 0.5 * u["nucleus"]),
        ],
    )
    u = solve(pde, {"bath": 1.0}, [2.0], grid)
    outer, inner = 4 * np.pi, 2.4 * np.pi
    moves = np.array([[-outer - 9, 0, 0], [outer, -inner, inner / 2], [0, inner, -inner / 2]])
    volumes = np.array([[30], [0.01 * (cell & ~nucleus).sum()], [0.01 * nucleus.sum()]])
    assert np.concatenate(list(u.values())) == pytest.approx(expm(2 * moves / volumes)[:, 0], rel=0.01)


def test_growth_dilutes_a_pool_unless_its_volume_is_given():
    grid = jp.Grid([4], 0.25, symmetry="circular")
    pde = jp.ReactionDiffusion(
        {"a": 1.0, "bath": 0, "inside": 0},
        reaction=lambda u, x, t: {"a": -2 * u["a"], "bath": u["a"], "inside": u["a"]},
        domain={"bath": jp.Pool(volume=5.0), "inside": jp.Pool()},
        growth=lambda t: 1 + t,
    )
    u, passed = solve(pde, {"a": 1.0}, [1.0], grid), (1 - np.exp(-2)) / 2
    assert (u["bath"][0], u["inside"][0]) == pytest.approx((np.pi * passed / 5, passed / 4))


def test_a_diffusion_reads_a_pool_at_its_level():
    grid = jp.Grid([12])
    first = np.arange(12.0)
    pde = jp.ReactionDiffusion({"a": lambda u, x, t: u["c"], "c": 0}, domain={"c": jp.Pool()})
    u = solve(pde, {"a": first, "c": 1.5}, [2.0], grid)
    assert u["a"] == pytest.approx(solve(jp.ReactionDiffusion(1.5), first, [2.0], grid), rel=1e-6)


@pytest.mark.slow
def test_a_closed_cell_settles_at_its_initial_total():
    grid = jp.Grid([24, 24], 0.18)
    inner = radii(grid) < 1
    outer = (radii(grid) < 2) & ~inner
    u = jax.jit(lambda: jp.steady_state(shuttle(outer, inner), jp.Setting(grid), initial={"outer": 1.0}))()
    level = outer.sum() / (outer.sum() + K_IN / K_OUT * inner.sum())
    assert u["outer"] + u["inner"] == pytest.approx(level * (outer + K_IN / K_OUT * inner))


@pytest.mark.slow
def test_a_steady_pool_has_a_derivative_by_its_volume():
    def left_in_pool(volume):
        pde = jp.ReactionDiffusion(
            {"a": 1.0, "c": 0},
            domain={"c": jp.Pool(volume=volume)},
            exchange=[jp.Exchange("c", "a", lambda u, x, t: 2 * u["c"] - u["a"], at="left")],
        )
        return jp.steady_state(pde, jp.Setting(jp.Grid([20], 0.1)), initial={"c": 1.0})["c"]

    assert jax.jit(jax.value_and_grad(left_in_pool))(3.0) == pytest.approx((3 / 7, 4 / 49))


@pytest.mark.slow
def test_implicit_steps_cross_an_interface():
    is_inner = np.arange(40) >= 20
    pde, setting = shuttle(~is_inner, is_inner, decay=1e-5), jp.Setting(jp.Grid([40], 0.05), tolerance=1e-7)
    u = jax.jit(lambda: jp.time_course(pde, {"outer": 1.0}, [1e5], setting))()
    assert u["inner"][0] == pytest.approx(is_inner * K_IN / (K_IN + K_OUT) / np.e, rel=1e-5)


def test_a_lone_pool_dilutes_its_reaction():
    pde = jp.ReactionDiffusion(0, reaction=lambda u, x, t: x[0], domain=jp.Pool(volume=16))
    assert solve(pde, 0.0, [3.0], jp.Grid([4])) == pytest.approx([1.5])
