"""Totals that only some parts of a domain conserve."""

import jax
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.numerics.diagnosis import collected_failures
from tests.support.differences import central_differences

COMPILE_BOUND = True

LINE = jp.Grid((30,), 0.1)
INDEX = np.arange(30)
ISLAND, CELLS, RAMP = INDEX // 10, INDEX % 10 < 7, 0.1 * INDEX
MEANS = np.array([0.3, 1.3, 2.3])[ISLAND] * CELLS  # of the ramp
OPEN = {"left": jp.Dirichlet(0.5)}


def steady(pde, initial, grid=LINE, **options):
    return jax.jit(lambda: jp.steady_state(pde, jp.Setting(grid, **options), initial=initial))()


def assert_matches_a_long_course(pde, initial, grid=LINE, atol=1e-6, **options):
    setting = jp.Setting(grid, tolerance=1e-7, light=True)
    late = jax.jit(lambda: jp.time_course(pde, initial, [60.0], setting))()
    for name, u in steady(pde, initial, grid, **options).items():
        np.testing.assert_allclose(u, late[name][0], atol=atol, equal_nan=False)


def test_islands_that_neither_a_boundary_nor_a_decay_reaches_keep_their_totals():
    pde = jp.ReactionDiffusion(1.0, decay=1.0 * (INDEX == 12), domain=CELLS, boundary=OPEN)
    np.testing.assert_allclose(steady(pde, RAMP), np.array([0.5, 0, 2.3])[ISLAND] * CELLS, atol=1e-8)
    assert np.isnan(steady(pde, RAMP, light=True)).all()


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
def test_a_closed_island_keeps_what_its_reactions_keep(dtype):
    def dimerisation(u, x, t):
        rate = 2 * u["single"] ** 2 - u["pair"]
        return {"single": -2 * rate, "pair": rate}

    pde = jp.ReactionDiffusion(
        {"single": 1.0, "pair": 0}, reaction=dimerisation, domain=CELLS, boundary={"single": OPEN}
    )
    assert_matches_a_long_course(pde, {"single": RAMP}, dtype=dtype)


def test_only_the_cell_at_an_open_side_forgets_its_total_and_derivatives_follow():
    nuclei = CELLS & (INDEX % 10 >= 4)

    def total(p):
        pde = jp.ReactionDiffusion(
            {"outer": 1.0, "inner": 0.5},
            domain={"outer": CELLS & ~nuclei, "inner": nuclei},
            exchange=[jp.Exchange("outer", "inner", lambda u, x, t: p[0] * u["outer"] - u["inner"])],
            boundary={"outer": OPEN},
        )
        return jp.steady_state(pde, jp.Setting(LINE, light=True), initial={"outer": p[1] * RAMP})["inner"].sum()

    def exact(p):
        return 3 * p[0] * (0.5 + p[1] * (4.6 + 8.6) / (4 + 3 * p[0]))

    p = np.array([2.0, 1.5])
    value, gradient = jax.jit(jax.value_and_grad(total))(p)
    np.testing.assert_allclose(value, exact(p), rtol=1e-8)
    np.testing.assert_allclose(gradient, jax.grad(exact)(p), rtol=1e-7)


def with_a_bath(decay):
    """Only the first island meets the bath."""
    return jp.ReactionDiffusion(
        {"inside": 1.0, "bath": 0},
        decay=decay,
        domain={"inside": CELLS, "bath": jp.Pool(volume=2.0)},
        exchange=[jp.Exchange("inside", "bath", lambda u, x, t: u["inside"] - u["bath"], at="left")],
    )


@pytest.mark.slow
def test_islands_that_a_pool_does_not_reach_keep_their_totals():
    state = steady(with_a_bath({"bath": 1.0}), {"inside": RAMP}, light=True)
    np.testing.assert_allclose(state["inside"], MEANS * (ISLAND > 0), atol=1e-8)


def test_a_total_that_is_not_found_gives_nan_and_a_reason():
    with collected_failures() as failures:
        state = steady(with_a_bath({"inside": 1.0 * (ISLAND == 2)}), {"inside": RAMP}, light=True)
        assert np.isnan(state["inside"]).all()
    assert ["leave a level free" in failure.reason for failure in failures] == [True]


@pytest.mark.slow
def test_a_decay_that_turns_out_to_be_zero_gives_no_wrong_total():
    def binding(u, x, t):
        return {"free": u["bound"] - 2 * u["free"], "bound": 2 * u["free"] - u["bound"]}

    @jax.jit
    def solve(decay):
        pde = jp.ReactionDiffusion({"free": 1.0, "bound": 0}, decay, source=decay, reaction=binding)
        return jp.steady_state(pde, jp.Setting(LINE), initial=RAMP)["free"]

    assert np.isnan(solve(0.0)).all()
    np.testing.assert_allclose(solve(1.0), 0.75, rtol=1e-8)


@pytest.mark.slow
def test_a_less_mobile_species_between_cells_does_not_merge_their_totals():
    bridge = (INDEX >= 5) & (INDEX < 12)
    pde = jp.ReactionDiffusion(
        {"kinase": 1.0, "ligand": 1.0}, domain={"kinase": CELLS, "ligand": bridge}, boundary={"kinase": OPEN}
    )
    state = steady(pde, {"kinase": RAMP, "ligand": RAMP}, light=True)
    np.testing.assert_allclose(state["kinase"], np.where(INDEX < 7, 0.5, MEANS), atol=1e-8)
    np.testing.assert_allclose(state["ligand"], 0.8 * bridge, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("velocity", "atol"), [(None, 1e-6), ({"bound": (0.0, 0.5)}, 5e-4)])
def test_two_cells_with_membranes_of_which_one_is_open(velocity, atol):
    """With a flow, a time course has another limiter, so the two agree only as far as the grid resolves."""
    grid = jp.Grid((14, 24), 0.1)
    y, x = (np.broadcast_to(axis, grid.shape) for axis in grid.centres())
    cells = (np.hypot(y - 0.7, x - 0.3) < 0.55) | (np.hypot(y - 0.7, x - 1.7) < 0.5)
    pde = jp.ReactionDiffusion(
        {"free": 1.0, "bound": 0.2},
        velocity=velocity,
        domain={"free": cells, "bound": jp.Membrane(cells)},
        exchange=[jp.Exchange("free", "bound", lambda u, x, t: 2 * u["free"] - u["bound"])],
        boundary={"free": OPEN},
    )
    assert_matches_a_long_course(pde, {"free": x}, grid, atol=atol, light=True)


@pytest.mark.slow
def test_second_derivatives_pass_through_totals_and_a_diffusion_that_depends_on_the_state():
    def loss(p):
        pde = jp.ReactionDiffusion(
            lambda u, x, t: p[0] + u**2,
            decay=p[1] * (ISLAND == 0),
            velocity=(0.5,),
            domain=CELLS,
            boundary=OPEN,
        )
        return (jp.steady_state(pde, jp.Setting(LINE), initial=p[1] * RAMP) ** 3).sum()

    p = np.array([0.3, 0.8])
    expected = central_differences(jax.jit(jax.grad(loss)), p, 1e-5)
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(p), expected, rtol=1e-5)
