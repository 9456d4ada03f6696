"""Species on a membrane, against closed forms and solves in arc length."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special

import jaxpde as jp
from tests.support import membrane_frap
from tests.support.membranes import (
    CENTRE,
    binding,
    binding_error,
    diffusion_error,
    on_membrane,
    setting_of,
    unit_disc,
)
from tests.support.shapes import disc, drawn

COMPILE_BOUND = True


def rms(error, lengths):
    return jnp.sqrt((error**2 * lengths).sum() / lengths.sum())


def test_diffusion_along_a_circle_is_of_second_order():
    coarse, fine = (abs(diffusion_error(unit_disc(cells, 32))) for cells in (20, 40))
    assert fine < 2e-3
    assert coarse / fine > 3
    assert abs(diffusion_error(unit_disc(40, 1))) < 0.01


def test_binding_from_a_disc_decays_at_its_bessel_eigenvalue_and_keeps_the_mass():
    error, lost = binding_error(unit_disc(40, 8))
    assert abs(error) < 0.01
    assert abs(lost) < 1e-10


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
    setting = setting_of(lambda y, x: np.hypot(y / 0.6, x / 1.1) < 1, 40, 8)
    np.testing.assert_allclose(solved(setting, np.transpose(x)), expected, atol=4e-3)


@pytest.mark.slow
def test_a_flow_along_a_membrane_adds_no_diffusion():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)
        initial = jnp.exp(jnp.cos(angle))
        pde = jp.ReactionDiffusion(
            0.0, velocity=lambda u, x, t: (x[1] - CENTRE[1], CENTRE[0] - x[0]), domain=membrane
        )
        (u,) = jp.time_course(pde, initial, [4.0], setting)
        return rms(u - jnp.exp(jnp.cos(angle - 4)), lengths), ((u - initial) * lengths).sum()

    (coarse, _), (fine, lost) = (error(unit_disc(cells, 16, tolerance=1e-5)) for cells in (20, 40))
    assert fine < 0.01
    assert coarse / fine > 3
    assert abs(lost) < 1e-10


def test_taxis_and_the_tangential_part_of_a_flow_settle_to_an_exponential():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)
        pde = jp.ReactionDiffusion(
            {"a": 1.0, "s": 0}, velocity={"a": (0.8, 0.0)}, taxis={"a": {"s": 0.6}}, domain=membrane
        )
        u = jp.time_course(pde, {"a": 1.0, "s": jnp.cos(angle)}, [10.0], setting)["a"][0]
        return rms(u * special.i0(1) / jnp.exp(0.6 * jnp.cos(angle) + 0.8 * jnp.sin(angle)) - 1, lengths)

    assert error(unit_disc(40, 8, tolerance=1e-5)) < 5e-3


@pytest.mark.slow
def test_a_wave_pins_where_it_does_on_a_ring():
    def activation(active, inactive):
        return inactive * (0.067 + active**2 / (1 + active**2)) - active

    def first(angle):
        return 0.2 + 1.3 / (1 + jnp.exp(-10 * (jnp.cos(angle) - 0.6)))

    @jax.jit
    def solved(setting, points):
        membrane, angle, _ = on_membrane(setting)
        pde = jp.ReactionDiffusion(
            {"active": 0.02, "inactive": 0},
            domain={"active": membrane, "inactive": jp.Pool(membrane.mask)},
            exchange=[
                jp.Exchange("inactive", "active", lambda u, x, t: activation(u["active"], u["inactive"]))
            ],
        )
        u = jp.time_course(pde, {"active": first(angle), "inactive": 2.2}, [150.0], setting)
        return membrane.at(u["active"][0], points, setting)

    angles = np.arange(200) * np.pi / 100

    def rate(t, u):
        flux = activation(u[:-1], u[-1])
        spread = np.diff(np.pad(u[:-1], 1, "wrap"), 2) * 0.02 * (100 / np.pi) ** 2
        return np.append(flux + spread, -2 * flux.mean())

    expected = integrate.solve_ivp(rate, (0, 150), np.append(first(angles), 2.2), "LSODA", rtol=1e-7).y[:-1, -1]
    assert expected.max() > 5 * expected.min()
    points = np.transpose([np.sin(angles), np.cos(angles)]) + CENTRE
    np.testing.assert_allclose(solved(unit_disc(40, 8, tolerance=1e-5), points), expected, atol=0.02)


@pytest.mark.slow
def test_a_growing_membrane_dilutes_by_its_length():
    @jax.jit
    def error(setting):
        membrane, angle, lengths = on_membrane(setting)
        pde = jp.ReactionDiffusion(0.5, domain=membrane, growth=lambda t: 1 + t)
        (u,) = jp.time_course(pde, 1 + jnp.cos(angle), [1.0], setting)
        return rms(u - (1 + jnp.cos(angle) * np.exp(-0.25)) / 2, lengths)

    assert error(unit_disc(40, 8)) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("is_steady", [False, True])
def test_derivatives_of_an_image_match_differences_in_both_modes(is_steady):
    setting = unit_disc(12, 1, tolerance=1e-9, light=False)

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


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_fit_of_frap_on_a_membrane_recovers_diffusion_and_release():
    result = jp.fit(membrane_frap.problem(samples=8), starts=2, progress=False)
    assert result.trusted
    for name in ("D", "k_off"):
        error = result.summary()["standard_errors"][name]
        assert (
            abs(result.parameters[name] - membrane_frap.TRUTH[name])
            < 3 * error
            < 0.15 * membrane_frap.TRUTH[name]
        )
