import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, ndimage

import jaxpde as jp
from tests.support.sparse_laplacian import no_flux_laplacian

COMPILE_BOUND = True

LINE = jp.Grid((60,), 0.25)


def solved(pde, grid=LINE, **options):
    return jax.jit(lambda: jp.steady_state(pde, jp.Setting(grid), **options))()


def long_run(rates, diffusion, initial, end, grid=LINE):
    """The state after a long time, by SciPy."""
    laplacian = no_flux_laplacian(grid.shape, grid.spacing)

    def derivative(_, flat):
        u = flat.reshape(len(diffusion), -1)
        return (np.array(diffusion)[:, None] * (laplacian @ u.T).T + rates(*u)).ravel()

    flat = np.broadcast_to(initial, (len(diffusion), *grid.shape)).ravel()
    run = integrate.solve_ivp(derivative, (0, end), flat, "BDF", rtol=1e-9, atol=1e-11)
    return run.y[:, -1].reshape(len(diffusion), -1)


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e5])
def test_self_enhanced_decay_gives_its_power_law(size):
    grid = jp.Grid((400,), 0.01)
    ends = {"left": jp.Dirichlet(6.0 * size), "right": jp.Dirichlet(size * 6 / 25)}
    field = solved(jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -(u**2) / size, boundary=ends), grid)
    np.testing.assert_allclose(field, size * 6 / (1 + grid.centres()[0]) ** 2, rtol=3e-4)


@pytest.mark.parametrize("initial", [None, 0.0, 1e4])
def test_logistic_growth_leaves_the_empty_state(initial):
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: u * (1 - u / 50))
    np.testing.assert_allclose(solved(pde, initial=initial), 50, rtol=1e-9)


@pytest.mark.parametrize("growth", [0.8, 1.1])
def test_a_population_lives_only_above_the_critical_patch_size(growth):
    rate = growth * (np.pi / 15) ** 2
    field = solved(
        jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: rate * u * (1 - u), boundary=jp.Dirichlet(0.0))
    )
    assert field.min() >= 0
    assert field.max() == pytest.approx(max(0, 3 * np.pi / 8 * (1 - 1 / growth)), rel=0.02, abs=1e-9)


@pytest.mark.parametrize(("initial", "expected"), [(0.25, 0.0), (0.35, 1.0)])
def test_the_initial_state_chooses_between_stable_ones(initial, expected):
    pde = jp.ReactionDiffusion(0.1, reaction=lambda u, x, t: u * (u - 0.3) * (1 - u))
    np.testing.assert_allclose(solved(pde, initial=initial), expected, atol=1e-9)


def test_a_toggle_switch_falls_off_its_saddle():
    pde = jp.ReactionDiffusion(
        {"a": 100.0, "b": 100.0},
        decay=1.0,
        reaction=lambda u, x, t: {"a": 5 / (1 + u["b"] ** 2), "b": 5 / (1 + u["a"] ** 2)},
    )
    levels = sorted(float(field.mean()) for field in solved(pde).values())
    np.testing.assert_allclose(levels, np.sort(np.roots([1, -5, 1])), rtol=1e-8)


def schnakenberg(a, b):
    return 0.1 - a + a**2 * b, 0.9 - a**2 * b


def test_a_turing_system_ends_in_a_stable_pattern():
    pde = jp.ReactionDiffusion(
        {"a": 1.0, "b": 20.0},
        reaction=lambda u, x, t: dict(zip("ab", schnakenberg(u["a"], u["b"]), strict=True)),
    )
    pattern = np.array(list(solved(pde, initial={"a": 1.0, "b": 0.9}).values()))
    assert np.ptp(pattern[0]) > 1
    nudged = pattern * np.random.default_rng(0).uniform(0.99, 1.01, pattern.shape)
    np.testing.assert_allclose(long_run(schnakenberg, [1, 20], nudged, 2000), pattern, atol=1e-5)


@pytest.mark.parametrize(("feed", "oscillates"), [(1.7, False), (2.3, True), (4.0, True)])
def test_an_oscillator_has_no_steady_state(feed, oscillates):
    def brusselator(u, x, t):
        made = u["a"] ** 2 * u["b"] - feed * u["a"]
        return {"a": 1 - u["a"] + made, "b": -made}

    state = solved(jp.ReactionDiffusion({"a": 1.0, "b": 1.0}, reaction=brusselator), jp.Grid((8,)))
    np.testing.assert_allclose(state["b"], np.nan if oscillates else feed, rtol=1e-8)


def test_a_negative_state_is_given_only_when_allowed():
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -8 - u**3)
    assert np.isnan(solved(pde)).all()
    np.testing.assert_allclose(solved(pde, non_negative=False), -2)


def test_stiff_binding_matches_a_long_integration():
    source = np.arange(60) < 5

    def rates(free, bound):
        binding = 1e5 * (free * (2 - bound) - 0.5 * bound)
        return source - binding - 0.2 * free / (0.1 + free), binding - 0.05 * bound

    pde = jp.ReactionDiffusion(
        {"free": 3.0, "bound": 0},
        reaction=lambda u, x, t: dict(zip(("free", "bound"), rates(u["free"], u["bound"]), strict=True)),
    )
    state = solved(pde)
    np.testing.assert_allclose([state["free"], state["bound"]], long_run(rates, [3, 0], 0.0, 2000), rtol=1e-6)


def test_a_closed_system_keeps_the_total_of_each_part_of_its_domain():
    grid = jp.Grid((14, 21))
    domain = np.ones(grid.shape, bool)
    domain[:, 8] = domain[3:6, 12:16] = False
    kinase, initial = np.random.default_rng(0).random((2, *grid.shape))

    def cycle(u, x, t):
        rate = kinase * u["off"] / (1 + u["off"]) - 0.3 * u["on"]
        return {"on": rate, "off": -rate}

    pde = jp.ReactionDiffusion({"on": 1.0, "off": 5.0}, reaction=cycle, domain=domain)
    state = solved(pde, grid, initial={"off": initial})
    parts = ndimage.label(domain)[0]
    totals = [ndimage.sum(field, parts, [1, 2]) for field in (state["on"] + state["off"], initial)]
    np.testing.assert_allclose(*totals, rtol=1e-9)
    late = jax.jit(lambda: jp.time_course(pde, {"off": initial}, [3e3], jp.Setting(grid, tolerance=1e-7)))()
    np.testing.assert_allclose(state["on"], late["on"][0], atol=1e-6)


def test_a_reaction_may_depend_on_the_whole_field():
    pde = jp.ReactionDiffusion(0.0, 1.0, reaction=lambda u, x, t: x[0] * (1 - jnp.mean(u)))
    np.testing.assert_allclose(solved(pde), LINE.centres()[0] / 8.5, rtol=1e-9)
