"""Species on a membrane, against closed forms and solves in arc length."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize, special

import jaxpde as jp
from tests.support.shapes import disc, drawn

COMPILE_BOUND = True


def setting_of(shape, cells, *, samples=8, width=2.5, **options):
    grid = jp.Grid((cells, cells), width / cells)
    return jp.Setting(grid, {"cell": drawn(shape, grid, samples)}, **{"tolerance": 1e-7} | options)


def polar(x, centre=(1.25, 1.25)):
    return jnp.arctan2(x[0] - centre[0], x[1] - centre[1])


def on_membrane(setting):
    membrane = jp.Membrane(setting.inputs["cell"])
    return membrane, polar(membrane.points(setting)), membrane.lengths(setting)


def rms(error, lengths):
    return jnp.sqrt((error**2 * lengths).sum() / lengths.sum())


@jax.jit
def measured_diffusion(setting):
    """From the decay of cos 2θ on the unit circle, over the true D."""
    membrane = jp.Membrane(setting.inputs["cell"])
    wave = jnp.cos(2 * polar(membrane.points(setting), (1.263, 1.243)))
    (u,) = jp.time_course(jp.ReactionDiffusion(0.5, domain=membrane), wave, [0.5], setting)
    weights = wave * membrane.lengths(setting)
    return -jnp.log((u * weights).sum() / (wave * weights).sum())


def test_diffusion_along_a_circle_is_of_second_order():
    circle = disc(1, 0.013, -0.007)
    coarse, fine = (abs(measured_diffusion(setting_of(circle, cells, samples=32)) - 1) for cells in (20, 40))
    assert fine < 1e-3
    assert coarse / fine > 3
    assert abs(measured_diffusion(setting_of(circle, 40, samples=1)) - 1) < 0.01


def test_nonlinear_diffusion_and_a_reaction_on_an_ellipse_match_a_solve_in_arc_length():
    def reaction(u, x, t):
        return u * (x[1] - 1.25 - u)

    @jax.jit
    def solved(setting, points):
        membrane = jp.Membrane(setting.inputs["cell"])
        pde = jp.ReactionDiffusion(lambda u, x, t: 0.1 * u, reaction=reaction, domain=membrane)
        frames = jp.time_course(pde, membrane.points(setting)[0] - 0.5, [1.0], setting)
        return membrane.at(frames[0], points, setting)

    def ellipse(angle):
        return 1.25 + 0.6 * np.sin(angle), 1.25 + 1.1 * np.cos(angle)

    angles = np.linspace(0, 2 * np.pi, 4001)
    arc = integrate.cumulative_trapezoid(
        np.hypot(0.6 * np.cos(angles), 1.1 * np.sin(angles)), angles, initial=0
    )
    x = ellipse(np.interp(np.arange(200) / 200 * arc[-1], arc, angles))

    def rate(t, u):
        return 0.05 * (np.roll(u, 1) ** 2 - 2 * u**2 + np.roll(u, -1) ** 2) * (200 / arc[-1]) ** 2 + reaction(
            u, x, t
        )

    expected = integrate.solve_ivp(rate, (0, 1), x[0] - 0.5, rtol=1e-7, atol=1e-9).y[:, -1]
    setting = setting_of(lambda y, x: np.hypot(y / 0.6, x / 1.1) < 1, 40)
    np.testing.assert_allclose(solved(setting, np.transpose(x)), expected, atol=4e-3)


def test_a_flow_carries_by_its_tangential_part_without_diffusion():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)

        def swirl(u, x, t):
            y, x = x[0] - 1.25, x[1] - 1.25
            return x + 3 * y, 3 * x - y

        initial = jnp.exp(jnp.cos(angle))
        pde = jp.ReactionDiffusion(0.0, velocity=swirl, domain=membrane)
        (u,) = jp.time_course(pde, initial, [4.0], setting)
        return rms(u - jnp.exp(jnp.cos(angle - 4)), lengths), ((u - initial) * lengths).sum()

    (coarse, _), (fine, lost) = (error(setting_of(disc(1), cells, tolerance=1e-5)) for cells in (20, 40))
    assert fine < 0.01
    assert coarse / fine > 2.5
    assert abs(lost) < 1e-10


def test_taxis_along_a_membrane_settles_to_the_exponential_of_the_signal():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)
        pde = jp.ReactionDiffusion({"a": 1.0, "s": 0}, taxis={"a": {"s": 1.5}}, domain=membrane)
        u = jp.time_course(pde, {"a": 1.0, "s": jnp.cos(angle)}, [12.0], setting)["a"][0]
        return rms(u * special.i0(1.5) / jnp.exp(1.5 * jnp.cos(angle)) - 1, lengths)

    assert error(setting_of(disc(1), 40, tolerance=1e-5)) < 3e-3


def test_a_growing_membrane_dilutes_by_its_length():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)
        pde = jp.ReactionDiffusion(0.5, domain=membrane, growth=lambda t: 1 + t)
        (u,) = jp.time_course(pde, 1 + jnp.cos(angle), [1.0], setting)
        return rms(u - (1 + jnp.cos(angle) * np.exp(-0.25)) / 2, lengths)

    assert error(setting_of(disc(1), 40)) < 1e-3


def binding(membrane, k_on, k_off, along, **terms):
    return jp.ReactionDiffusion(
        {"free": 1.0, "bound": along},
        domain={"bound": membrane, "free": membrane.mask},
        exchange=[jp.Exchange("free", "bound", lambda u, x, t: k_on * u["free"] - k_off * u["bound"])],
        **terms,
    )


def test_binding_from_a_disc_decays_at_its_bessel_eigenvalue_and_keeps_the_mass():
    def bound(k):
        return 2 * special.j1(k) / (1.5 + 0.1 - k**2)

    k = optimize.brentq(lambda k: k * special.jvp(1, k) + 2 * special.j1(k) - 1.5 * bound(k), 0.1, 1.2)

    @jax.jit
    def solved(setting):
        membrane, angle, lengths = on_membrane(setting)
        y, x = setting.grid.centres()
        z = k * jnp.hypot(y - 1.25, x - 1.25)
        free = (z / 2 - z**3 / 16 + z**5 / 384) * jnp.cos(polar((y, x)))
        initial = {"free": 1 + free, "bound": 2 / 1.5 + bound(k) * jnp.cos(angle)}
        u = jp.time_course(binding(membrane, 2.0, 1.5, 0.1), initial, [0.0, 2.0], setting)
        amplitudes = (u["bound"] * jnp.cos(angle) * lengths).sum(axis=(1, 2))
        amounts = u["bound"] * lengths + u["free"] * membrane.mask * setting.grid.volumes()
        return jnp.log(amplitudes[0] / amplitudes[1]) / 2, amounts.sum(axis=(1, 2))

    rate, totals = solved(setting_of(disc(1), 40))
    np.testing.assert_allclose(rate, k**2, rtol=0.01)
    np.testing.assert_allclose(totals[1], totals[0], rtol=1e-10)


@pytest.mark.parametrize("is_steady", [False, True])
def test_derivatives_of_an_image_match_differences_in_both_modes(is_steady):
    setting = setting_of(disc(1, 0.03), 12, samples=1, tolerance=1e-9)

    @jax.jit
    def brightness(p):
        membrane = jp.Membrane(setting.inputs["cell"])
        pde = binding(membrane, *p[:3], decay={"bound": 0.3}, source={"free": setting.grid.centres()[1]})
        u = jp.steady_state(pde, setting) if is_steady else jp.time_course(pde, 0.0, [1.0], setting)
        return (jp.observe(u["bound"], setting, membrane=membrane, blur=p[3]) ** 2).sum()

    p = np.array([2.0, 1.5, 0.1, 0.3])
    expected = [(brightness(p + step) - brightness(p - step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    for mode in (jax.jacfwd, jax.grad):
        np.testing.assert_allclose(jax.jit(mode(brightness))(p), expected, rtol=1e-4)


def test_a_light_solve_with_too_long_an_edge_is_nan_and_single_precision_works():
    stripes = np.indices((64, 64))[0] % 2

    @jax.jit
    def solved(setting):
        membrane = jp.Membrane(setting.inputs["cell"])
        u = jp.time_course(jp.ReactionDiffusion(1.0, 0.5, domain=membrane), 1.0, [1.0], setting)
        return (u * membrane.lengths(setting)).sum(), membrane.density(jnp.ones_like(u), setting).sum(), u.sum()

    def setting(mask):
        return jp.Setting(jp.Grid((64, 64)), {"cell": mask}, tolerance=1e-5, dtype=np.float32, light=True)

    assert np.isnan(solved(setting(1.0 * stripes))).all()
    u, total, _ = solved(setting(drawn(disc(20), jp.Grid((64, 64)), 8)))
    assert u.dtype == total.dtype == np.float32
    np.testing.assert_allclose([u, total], 40 * np.pi * np.exp([-0.5, 0]), rtol=1e-3)
