import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, ndimage

import jaxpde as jp
from jaxpde.numerics.diagnosis import collected_failures
from tests.support.differences import central_differences
from tests.support.sparse_laplacian import no_flux_laplacian

COMPILE_BOUND = True

LINE = jp.Grid((60,), 0.25)


def solved(pde, grid=LINE, light=False, **options):
    return jax.jit(lambda: jp.steady_state(pde, jp.Setting(grid, light=light), **options))()


def long_run(rates, diffusion, initial, end, grid=LINE):
    """The state after a long time, by SciPy."""
    laplacian = no_flux_laplacian(grid.shape, grid.spacing)

    def derivative(_, flat):
        u = flat.reshape(len(diffusion), -1)
        return (np.array(diffusion)[:, None] * (laplacian @ u.T).T + rates(*u)).ravel()

    flat = np.broadcast_to(initial, (len(diffusion), *grid.shape)).ravel()
    run = integrate.solve_ivp(derivative, (0, end), flat, "BDF", rtol=1e-9, atol=1e-11)
    return run.y[:, -1].reshape(len(diffusion), -1)


@pytest.mark.parametrize(
    ("size", "light"), [(1e-6, False), (1e-6, True), (1.0, False), (1e5, False), (1e5, True)]
)
def test_self_enhanced_decay_gives_its_power_law(size, light):
    grid = jp.Grid((400,), 0.01)
    ends = {"left": jp.Dirichlet(6.0 * size), "right": jp.Dirichlet(size * 6 / 25)}
    field = solved(
        jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -(u**2) / size, boundary=ends), grid, light
    )
    np.testing.assert_allclose(field, size * 6 / (1 + grid.centres()[0]) ** 2, rtol=3e-4)


@pytest.mark.parametrize("initial", [None, 0.0, 1e4])
def test_logistic_growth_leaves_the_empty_state(initial):
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: u * (1 - u / 50))
    np.testing.assert_allclose(solved(pde, initial=initial), 50, rtol=1e-9)


@pytest.mark.parametrize("light", [False, True])
@pytest.mark.parametrize("growth", [0.8, 1.1])
def test_a_population_lives_only_above_the_critical_patch_size(growth, light):
    rate = growth * (np.pi / 15) ** 2
    field = solved(
        jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: rate * u * (1 - u), boundary=jp.Dirichlet(0.0)),
        light=light,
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


@pytest.mark.parametrize(
    ("feed", "oscillates", "light"),
    [(1.7, False, False), (2.3, True, False), (4.0, True, False), (1.2, False, True), (2.001, True, True)],
)
def test_an_oscillator_has_no_steady_state(feed, oscillates, light):
    def brusselator(u, x, t):
        made = u["a"] ** 2 * u["b"] - feed * u["a"]
        return {"a": 1 - u["a"] + made, "b": -made}

    state = solved(jp.ReactionDiffusion({"a": 1.0, "b": 1.0}, reaction=brusselator), jp.Grid((8,)), light)
    np.testing.assert_allclose(state["b"], np.nan if oscillates else feed, rtol=1e-8)


def test_a_negative_state_is_given_only_when_allowed():
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -8 - u**3)
    assert np.isnan(solved(pde)).all()
    np.testing.assert_allclose(solved(pde, non_negative=False), -2)


@pytest.mark.parametrize("light", [False, True])
def test_stiff_binding_matches_a_long_integration(light):
    source = np.arange(60) < 5

    def rates(free, bound):
        binding = 1e5 * (free * (2 - bound) - 0.5 * bound)
        return source - binding - 0.2 * free / (0.1 + free), binding - 0.05 * bound

    pde = jp.ReactionDiffusion(
        {"free": 3.0, "bound": 0},
        reaction=lambda u, x, t: dict(zip(("free", "bound"), rates(u["free"], u["bound"]), strict=True)),
    )
    state = solved(pde, light=light)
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


@pytest.mark.parametrize("light", [False, True])
def test_a_reaction_may_depend_on_the_whole_field(light):
    pde = jp.ReactionDiffusion(0.0, 1.0, reaction=lambda u, x, t: x[0] * (1 - jnp.mean(u)))
    np.testing.assert_allclose(solved(pde, light=light), LINE.centres()[0] / 8.5, rtol=1e-9)


def system(rates, diffusion, **terms):
    names = "abc"[: len(diffusion)]
    return jp.ReactionDiffusion(
        dict(zip(names, diffusion, strict=True)),
        reaction=lambda u, x, t: dict(zip(names, rates(*(u[name] for name in names)), strict=True)),
        **terms,
    )


NEAR_THE_LEFT = np.arange(60) < 3


def filling_sites(free, bound):
    binding = 170 * free * (1 - bound) - 2 * bound
    return 7 * NEAR_THE_LEFT - binding - 0.05 * free, binding - 0.2 * bound


def receptors(ligand, receptor, bound):
    binding = 30 * ligand * receptor - bound
    return NEAR_THE_LEFT - binding - 0.05 * ligand, 0.2 - binding - 0.1 * receptor, binding - 0.2 * bound


def repression(a, b):
    return NEAR_THE_LEFT + 20 / (1 + b**2) - 0.3 * a, 2 * a - 0.3 * b


@pytest.mark.parametrize(
    ("rates", "diffusion"), [(filling_sites, [8, 0]), (receptors, [2, 0.1, 0]), (repression, [1, 3])]
)
def test_ordinary_systems_need_only_the_light_solver(rates, diffusion):
    state = solved(system(rates, diffusion), light=True)
    np.testing.assert_allclose(list(state.values()), long_run(rates, diffusion, 0.0, 2000), rtol=1e-5)


@pytest.mark.parametrize("grid", [LINE, jp.Grid((5, 60), 0.25)])
def test_a_light_solve_follows_logistic_growth_from_an_initial_state(grid):
    def rates(u):
        return [u * (1 - u) - 9 * NEAR_THE_LEFT * u]

    state = solved(system(rates, [1]), grid, True, initial=0.2)["a"]
    np.testing.assert_allclose(np.atleast_2d(state)[-1], long_run(rates, [1], 0.2, 200)[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("rates", "diffusion", "initial"),
    [
        pytest.param(lambda u: [u * (1 - u)], [1], 0.0, id="empty and unstable"),
        pytest.param(lambda u: [u * (u - 0.3) * (1 - u)], [1], 0.25, id="two basins"),
        pytest.param(lambda a, b: (5 / (1 + b**2) - a, 5 / (1 + a**2) - b), [9, 9], None, id="saddle"),
        pytest.param(schnakenberg, [1, 20], None, id="Turing"),
        pytest.param(lambda a, b: (0.3 * b - a, a - 0.3 * b), [1, 0.7], 1.0, id="conserved"),
    ],
)
def test_a_light_solve_gives_nan_where_it_cannot_be_sure(rates, diffusion, initial):
    assert np.isnan(solved(system(rates, diffusion), light=True, initial=initial)["a"]).all()


def test_a_ring_has_no_ends():
    def state(source):
        pde = jp.ReactionDiffusion(1.0, 0.1, source, reaction=lambda u, x, t: -(u**2), boundary=jp.Periodic())
        return jp.steady_state(pde, jp.Setting(LINE, light=True))

    # Mirrored about both ends, a source on a line with no flux is one on a ring.
    half = long_run(lambda u: [NEAR_THE_LEFT[:30] - 0.1 * u - u**2], [1], 0.0, 300, jp.Grid((30,), 0.25))[0]
    found = jax.jit(state)(np.roll(NEAR_THE_LEFT | NEAR_THE_LEFT[::-1], 7))
    np.testing.assert_allclose(found, np.roll(np.r_[half, half[::-1]], 7), rtol=1e-6)


@pytest.mark.parametrize(
    ("pde", "reason"),
    [
        (jp.ReactionDiffusion(1.0, source=1.0), "nothing decays or leaves"),
        (jp.ReactionDiffusion(1.0, -1.0), "decay is negative"),
        (jp.ReactionDiffusion(-1.0, 1.0, reaction=lambda u, x, t: -u), "diffusion coefficient is negative"),
        (jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: 2 - u / (1 + u)), "more enters or is made"),
        (jp.ReactionDiffusion(1.0, 1.0, reaction=lambda u, x, t: -8 - u**3), "would be negative"),
        (jp.ReactionDiffusion(1.0, 1.0, reaction=lambda u, x, t: jnp.log(u - 1)), "not finite"),
        (
            system(lambda a, b: (1 - 3 * a + a**2 * b, 3 * a - a**2 * b), [1, 1], decay={"a": 1, "b": 1e-9}),
            "oscillate",
        ),
    ],
)
def test_a_failure_says_why(pde, reason):
    with collected_failures() as failures:
        assert np.isnan(jax.tree.leaves(solved(pde, jp.Grid((8,))))).all()
    (failure,) = failures
    assert failure.solver == "steady_state"
    assert reason in failure.reason


def test_derivatives_on_a_masked_line_match_finite_differences():
    def total(x):
        pde = system(
            lambda a, b: (x[1] / (1 + b**2) - a, x[2] * a - b),
            [x[0], 0.3],
            domain=np.clip(np.abs(np.arange(60) - 40) - 1.5, 0, 1),
            boundary={"left": jp.Robin(x[3], 2.0)},
        )
        return jnp.sum(jp.steady_state(pde, jp.Setting(LINE, light=True))["b"] ** 2)

    x, move = np.array([1.3, 4.0, 2.1, 0.4]), np.array([1.0, -2.0, 0.5, 1.0])
    both = jax.jit(lambda x: jax.jvp(jax.value_and_grad(total), (x,), (move,)))
    (_, gradient), (slope, bend) = both(x)
    np.testing.assert_allclose(gradient, central_differences(lambda x: both(x)[0][0], x, 1e-5), rtol=1e-6)
    np.testing.assert_allclose(slope, gradient @ move, rtol=1e-9)
    np.testing.assert_allclose(
        bend, (both(x + 1e-4 * move)[0][1] - both(x - 1e-4 * move)[0][1]) / 2e-4, rtol=1e-5
    )


def test_a_wide_batch_in_single_precision_gives_the_power_law(optimised):
    grid = jp.Grid((400,), 0.01)

    def state(size):
        ends = {"left": jp.Dirichlet(6.0 * size), "right": jp.Dirichlet(size * 6 / 25)}
        pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -(u**2) / size, boundary=ends)
        return jp.steady_state(pde, jp.Setting(grid, dtype=np.float32, light=True)) / size

    states = jax.jit(jax.vmap(state))(np.geomspace(1e-4, 1e4, 400, dtype=np.float32))
    assert states.dtype == np.float32
    np.testing.assert_allclose(states * (1 + grid.centres()[0]) ** 2, 6, rtol=4e-4)


def test_a_loose_tolerance_does_not_stop_at_a_front_that_is_held_back():
    """Uptake is saturated wherever there is anything, so the profile is a parabola that ends in a front."""
    grid = jp.Grid((200,), 0.1)

    def state(reach, half_saturation):
        pde = jp.ReactionDiffusion(
            1.0, reaction=lambda u, x, t: -u / (half_saturation + u), boundary={"left": jp.Flux(reach)}
        )
        return jp.steady_state(pde, jp.Setting(grid, tolerance=1e-5, light=True))

    solve = jax.jit(state)
    for reach in (3.0, 5.0, 8.0):
        parabola = np.maximum(reach - grid.centres()[0], 0) ** 2 / 2
        np.testing.assert_allclose(solve(reach, 1e-5), parabola, atol=5e-3)


@pytest.mark.parametrize("level", [2.0, lambda x, t: jnp.median(t + jnp.arange(5.0))])
def test_a_long_line_with_any_function_at_its_boundary_is_solved(level):
    pde = system(lambda a, b: (4 - a**2, a - b), [1, 1], decay=1e-12, boundary=jp.Dirichlet(level))
    np.testing.assert_allclose(solved(pde, jp.Grid((40_000,)))["b"], 2, rtol=1e-9)


PLANE = jp.Grid((12, 60), 0.25)


@pytest.mark.parametrize(
    ("rates", "diffusion"),
    [
        pytest.param(lambda u: [5 * NEAR_THE_LEFT - u / (0.1 + u)], [2], id="dominant"),
        pytest.param(lambda u: [NEAR_THE_LEFT + 3 * u**2 / (1 + u**2) - u], [2], id="indefinite on the way"),
        pytest.param(filling_sites, [8, 0], id="two species"),
    ],
)
def test_a_light_solve_on_a_plane_matches_a_long_integration(rates, diffusion):
    state = np.array(list(solved(system(rates, diffusion), PLANE, light=True).values()))
    expected = long_run(rates, diffusion, 0.0, 2000)[:, None]
    np.testing.assert_allclose(state, np.broadcast_to(expected, state.shape), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("rates", "diffusion"),
    [
        pytest.param(lambda u: [u * (NEAR_THE_LEFT * 9 - 1 - u)], [1], id="unstable in one place"),
        pytest.param(lambda a, b: (0.3 * b - a, a - 0.3 * b), [1, 0.7], id="conserved"),
    ],
)
def test_a_state_on_a_plane_is_not_taken_for_stable_at_sight(rates, diffusion):
    assert np.isnan(solved(system(rates, diffusion), PLANE, light=True, initial=0.0)["a"]).all()


def test_one_species_on_partly_covered_cells_has_the_right_derivatives_in_both_modes():
    domain = np.clip(3 * np.random.default_rng(0).random(PLANE.shape) - 0.3, 0, 1)

    def total(p):
        def reaction(u, x, t):
            return NEAR_THE_LEFT - p[1] * u**2 - 0.1 * u

        pde = jp.ReactionDiffusion(p[0], reaction=reaction, domain=domain)
        return jnp.sum(jp.steady_state(pde, jp.Setting(PLANE, light=True)) * PLANE.centres()[1])

    p = np.array([1.5, 0.7])
    expected = central_differences(jax.jit(total), p, 1e-4)
    for derivative in (jax.jacfwd, jax.grad):
        np.testing.assert_allclose(jax.jit(derivative(total))(p), expected, rtol=1e-5)


@jax.custom_jvp
def square_with_own_rule(u):
    return u**2


square_with_own_rule.defjvps(lambda tangent, _, u: tangent * (2 * u + 0 * jnp.sort(u).sum()))


@pytest.mark.parametrize(
    ("cells", "uptake"),
    [
        pytest.param(1, lambda u: u**2, id="one cell"),
        pytest.param(20_000, lambda u: jnp.where((u < 1e9).all(), jnp.clip(u, 0, 9) ** 2, 0), id="all"),
        pytest.param(20_000, lambda u: u * jnp.interp(u, jnp.arange(9.0), jnp.arange(9.0)), id="table"),
        pytest.param(20_000, square_with_own_rule, id="own rule"),
    ],
)
def test_no_reaction_on_a_line_upsets_the_compiler(cells, uptake):
    def state(supply):
        pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: supply - uptake(u))
        return jp.steady_state(pde, jp.Setting(jp.Grid((cells,)), light=True)).mean()

    found = jax.jit(jax.vmap(jax.value_and_grad(state)))(np.array([1.0, 4.0]))
    np.testing.assert_allclose(found, [[1, 2], [1 / 2, 1 / 4]], rtol=1e-7)
