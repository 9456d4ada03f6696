import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, linalg, ndimage

import jaxpde as jp
from jaxpde.numerics import stiff
from jaxpde.numerics.diagnosis import collected_failures
from tests.support.differences import central_differences
from tests.support.sparse_laplacian import no_flux_laplacian

COMPILE_BOUND = True

LINE = jp.Grid((24,), 0.5)


def course(pde, initial, times, grid=LINE, tolerance=1e-8, light=False, **options):
    return jax.jit(
        lambda: jp.time_course(
            pde, initial, times, jp.Setting(grid, tolerance=tolerance, light=light), **options
        )
    )()


@pytest.fixture
def limit_steps(monkeypatch):
    """Makes a solve fail if it takes more than so many attempts to get from one output to the next."""

    def limit(attempts):
        for name in ("STIFF", "BANDED"):
            stepper = getattr(stiff, name)._replace(max_steps=attempts)
            monkeypatch.setattr(f"jaxpde.numerics.time_course.{name}", stepper)

    return limit


@pytest.mark.parametrize(("diffusion", "attempts"), [(0.0, 150), (1.0, 150), (1e3, 1000), (1e9, 150)])
def test_rough_data_match_the_matrix_exponential_in_few_steps(diffusion, attempts, limit_steps):
    limit_steps(attempts)  # at 1e3, many explicit steps still cost less than a few with multigrid
    grid, times = jp.Grid((13, 17), (0.5, 0.3)), [0.0, 0.01, 1.0, 1.0, 8.0]
    initial = np.random.default_rng(0).random(grid.shape)
    rates, modes = linalg.eigh(no_flux_laplacian(grid.shape, grid.spacing).toarray())
    rates[-1] = 0
    expected = np.exp(np.outer(times, diffusion * rates - 0.2)) * (initial.ravel() @ modes) @ modes.T
    states = course(jp.ReactionDiffusion(diffusion, 0.2), initial, times, grid, 1e-6)
    np.testing.assert_allclose(states.reshape(5, -1), expected, atol=3e-6)


def test_the_error_follows_the_tolerance(light):
    laplacian, initial = no_flux_laplacian(LINE.shape, 0.5).toarray(), np.exp(-np.arange(24.0))

    def reaction(u, x, t):
        return (1 + jnp.sin(t) * jnp.cos(x[0])) * u * (1 - u)

    exact = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, u, _: laplacian @ u + reaction(u, LINE.centres(), t)),
        diffrax.Dopri8(),
        1.0,
        9.0,
        0.01,
        initial,
        stepsize_controller=diffrax.PIDController(rtol=1e-13, atol=1e-13),
    ).ys
    solve = jax.jit(
        lambda s: jp.time_course(jp.ReactionDiffusion(1.0, reaction=reaction), initial, [9], s, start=1)
    )
    for tolerance in (1e-3, 1e-6, 1e-10):
        assert np.abs(solve(jp.Setting(LINE, tolerance=tolerance, light=light)) - exact).max() < 30 * tolerance


def test_robertsons_stiff_kinetics_take_few_steps(limit_steps):
    limit_steps(150)

    def rates(a, b, c):
        return -0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2

    laplacian, times = no_flux_laplacian(LINE.shape, 0.5), [0.1, 40, 4e4]
    initial = np.linspace(0.2, 1, 24)
    expected = integrate.solve_ivp(
        lambda _, u: (
            rates(*u.reshape(3, -1)) + np.array([[0.1], [1], [0]]) * (u.reshape(3, -1) @ laplacian)
        ).ravel(),
        (0, times[-1]),
        np.append(initial, np.zeros(48)),
        "Radau",
        times,
        rtol=1e-9,
        atol=1e-14,
    ).y.T.reshape(3, 3, 24)
    pde = jp.ReactionDiffusion(
        {"a": 0.1, "b": 1.0, "c": 0}, reaction=lambda u, x, t: dict(zip("abc", rates(**u), strict=True))
    )
    states = course(pde, {"a": initial}, times, tolerance=1e-6)
    np.testing.assert_allclose(np.stack([states[name] for name in "abc"], axis=1), expected, rtol=2e-4)


def test_mass_is_conserved_on_a_mask():
    random, grid = np.random.default_rng(0), jp.Grid((41, 37), (1.0, 0.6))
    domain = ndimage.gaussian_filter(random.normal(size=grid.shape), 2) > -0.05
    initial, diffusion = random.random(grid.shape), np.exp(random.normal(size=grid.shape))
    pde = jp.ReactionDiffusion(np.where(domain, diffusion, np.nan), domain=domain)
    states = np.asarray(course(pde, initial, [0.5, 30, 1e6], grid))
    parts, count = ndimage.label(domain)
    assert count > 1 and not states[:, ~domain].any()
    for state, slack in zip(states, (1e-12, 1e-12, 1e-7), strict=True):
        np.testing.assert_allclose(
            *(ndimage.sum(u, parts, range(1, count + 1)) for u in (state, initial)), rtol=slack
        )
    np.testing.assert_allclose(states[-1][domain], ndimage.mean(initial, parts, parts[domain]), rtol=1e-6)


def test_an_input_that_jumps_is_not_stepped_over(light):
    @jax.jit
    def total(onset, initial):
        pde = jp.ReactionDiffusion(1.0, boundary={"left": jp.Flux(lambda x, t: jnp.where(t > onset, 1.0, 0.0))})
        return 0.5 * jp.time_course(pde, initial, [10.0], jp.Setting(LINE, tolerance=1e-8, light=light)).sum()

    for onset in np.linspace(0.3, 9.9, 25):
        for initial in (0.0, 1.0):
            assert total(onset, initial) == pytest.approx(12 * initial + 10 - onset, abs=1e-4)


def test_a_blow_up_is_nan_from_then_on(light):
    states = course(
        jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: u**2),
        1.0,
        [0.5, 1.5, 2.0],
        tolerance=1e-5,
        light=light,
    )
    np.testing.assert_allclose(states[0], 2, rtol=1e-4)
    assert np.isnan(states[1:]).all()


def test_times_that_fall_are_refused():
    with pytest.raises(jp.InputError, match="must not fall"):
        course(jp.ReactionDiffusion(1.0), 0.0, [2.0, 1.0])


@pytest.mark.slow
def test_a_turing_system_agrees_with_py_pde():
    pde = pytest.importorskip("pde")
    initial = np.array([1.0, 0.9])[:, None, None] + 0.05 * np.random.default_rng(0).normal(size=(2, 24, 32))
    grid = pde.CartesianGrid([(0, 24), (0, 24)], (24, 32), periodic=[False, True])
    peer = pde.PDE({"a": "laplace(a) + 0.1 - a + a**2 * b", "b": "20 * laplace(b) + 0.9 - a**2 * b"})
    fields = pde.FieldCollection([pde.ScalarField(grid, field) for field in initial])
    expected = peer.solve(fields, 30, solver="scipy", backend="numpy", tracker=None, rtol=1e-9, atol=1e-9).data

    def reaction(u, x, t):
        made = u["a"] ** 2 * u["b"]
        return {"a": 0.1 - u["a"] + made, "b": 0.9 - made}

    wrap = {"left": jp.Periodic(), "right": jp.Periodic()}
    ours = jp.ReactionDiffusion({"a": 1.0, "b": 20.0}, reaction=reaction, boundary=wrap)
    states = course(ours, dict(zip("ab", initial, strict=True)), [30], jp.Grid((24, 32), (1, 0.75)))
    assert np.ptp(expected[0]) > 2
    np.testing.assert_allclose([states["a"][0], states["b"][0]], expected, atol=1e-5)


def test_a_light_solve_is_nan_where_explicit_steps_would_take_too_long():
    pde = jp.ReactionDiffusion(1.0, decay=1e9, source=1e9)
    assert np.isnan(course(pde, 0.0, [1.0], light=True)).all()
    np.testing.assert_allclose(course(pde, 0.0, [1.0]), 1, rtol=1e-7)


@pytest.mark.parametrize("periodic", [False, True])
def test_a_stiff_line_and_its_derivatives_match_the_matrix_exponential(periodic):
    laplacian, initial = no_flux_laplacian(LINE.shape, 0.5).toarray(), np.exp(-np.arange(24.0))
    if periodic:
        laplacian[np.ix_([0, -1], [0, -1])] += 4 * np.array([[-1, 1], [1, -1]])

    def exact(p):
        exchange = np.kron(1e6 * np.array([[-1, p[1]], [1, -p[1]]]), np.eye(24))
        matrix = np.kron(np.diag([p[0], 0]), laplacian) + exchange
        return (linalg.expm(2 * matrix) @ np.append(initial, 0 * initial))[24:28].sum()

    def bound(p):
        def reaction(u, x, t):
            binding = 1e6 * (u["free"] - p[1] * u["bound"])
            return {"free": -binding, "bound": binding}

        boundary = jp.Periodic() if periodic else jp.NoFlux()
        pde = jp.ReactionDiffusion({"free": p[0], "bound": 0}, reaction=reaction, boundary=boundary)
        return jp.time_course(pde, {"free": initial}, [2], jp.Setting(LINE, tolerance=1e-7))["bound"][
            0, :4
        ].sum()

    p = np.array([1.5, 0.4])
    slopes = jax.jit(jax.jacfwd(bound) if periodic else jax.grad(bound))(p)
    np.testing.assert_allclose(slopes, central_differences(exact, p, 1e-3), rtol=1e-4)


def test_a_state_at_rest_has_the_right_derivative():
    def dosed(size):
        pde = jp.ReactionDiffusion(1.0, 0.5, size * (np.arange(24) < 3))
        return jp.time_course(pde, 0.0, [4.0], jp.Setting(LINE, tolerance=1e-5, light=True))[0]

    matrix = no_flux_laplacian(LINE.shape, 0.5).toarray() - 0.5 * np.eye(24)
    expected = np.linalg.solve(matrix, (linalg.expm(4 * matrix) - np.eye(24)) @ (np.arange(24) < 3))
    np.testing.assert_allclose(jax.jit(jax.jacfwd(dosed))(0.0), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("reaction", "reason", "time"),
    [
        (lambda u, x, t: u**2, "grew without bound", 1),
        (lambda u, x, t: jnp.sqrt(-u), "rate was not finite", 0),
        (lambda u, x, t: jnp.where(t > 1.5, jnp.nan, -u), "rate was not finite", 1.5),
        (lambda u, x, t: jnp.sin(1e6 * t), "20,000 steps", 0),
    ],
)
def test_a_failure_is_explained_once(reaction, reason, time):
    with collected_failures() as failures:
        course(jp.ReactionDiffusion(1.0, reaction=reaction), 1.0, [0.5, 2, 3], jp.Grid((2,)), light=True)
    (failure,) = failures
    assert reason in failure.reason and failure.time == pytest.approx(time, abs=0.02)


def test_diffusion_that_is_written_as_a_reaction_has_the_right_derivative():
    laplacian, mode = no_flux_laplacian(LINE.shape, 0.5).toarray(), np.cos(np.pi * (np.arange(24) + 0.5) / 24)

    def final(size):
        pde = jp.ReactionDiffusion(0.0, reaction=lambda u, x, t: 40 * jnp.diff(jnp.pad(u, 1, "edge"), 2))
        return jp.time_course(pde, 1 + size * mode, [2.0], jp.Setting(LINE, tolerance=1e-6, light=True))[0]

    slopes = jax.jit(jax.jacfwd(final))
    for size in (0.0, 0.5):
        np.testing.assert_allclose(slopes(size), linalg.expm(20 * laplacian) @ mode, atol=1e-5)
