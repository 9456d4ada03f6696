"""Doses between two frames, against the closed forms for a decaying mean."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.numerics import stiff

COMPILE_BOUND = True

DECAY, END, GRID = 0.01, 200.0, jp.Grid((4,))


def box(t, size, onset, width):
    return size * ((t >= onset) & (t < onset + width)) / width


def after_box(size, onset, width):
    return size * jnp.exp(-DECAY * (END - onset)) * jnp.expm1(DECAY * width) / (DECAY * width)


def in_reaction(dose):
    return jp.ReactionDiffusion(1.0, DECAY, reaction=lambda u, x, t: dose(t))


def at_boundary(dose):
    return jp.ReactionDiffusion(1.0, DECAY, boundary={"left": jp.Flux(lambda x, t: 4 * dose(t))})


def final_mean(pde, initial=0.0, tolerance=1e-8, light=False, **options):
    setting = jp.Setting(GRID, tolerance=tolerance, light=light)
    return jp.time_course(pde, initial, [10.0, END], setting, **options)[1].mean()


@pytest.mark.parametrize("place", [in_reaction, at_boundary])
def test_a_dose_of_a_two_hundredth_of_the_span_is_found(place, light):
    @jax.jit
    def dosed(onset, initial, tolerance):
        return final_mean(place(lambda t: box(t, 2.0, onset, 1.0)), initial, tolerance, light)

    for onset in np.linspace(10, 198, 7):
        for initial, tolerance in ((0.0, 1e-8), (1e-30, 1e-8), (1.0, 1e-3)):
            expected = initial * np.exp(-DECAY * END) + after_box(2.0, onset, 1.0)
            assert float(dosed(onset, initial, tolerance)) == pytest.approx(float(expected), rel=10 * tolerance)


def test_a_bell_fills_an_empty_system_and_has_derivatives_by_its_size_and_time(light):
    def dosed(p):
        return final_mean(in_reaction(lambda t: p[0] * jax.scipy.stats.norm.pdf(t, p[1], 0.25)), light=light)

    each = np.exp(-DECAY * (END - 83.3) + (DECAY * 0.25) ** 2 / 2)
    slopes = jax.jit(jax.jacfwd(dosed))(np.array([2.0, 83.3]))
    np.testing.assert_allclose(slopes, [each, 2 * DECAY * each], rtol=1e-4)


def test_a_named_dose_of_any_length_has_derivatives_by_its_size_time_and_width(light):
    def dosed(p):
        # In any order, repeated, and beyond the span.
        breakpoints = [p[1] + p[2], p[1], p[1], -5.0, 300.0]
        return final_mean(at_boundary(lambda t: box(t, *p)), light=light, breakpoints=breakpoints)

    both = jax.jit(jax.value_and_grad(dosed))
    for p in np.array([[2, 57.3, 1e-3], [2, 10, 5], [2, 0, 0.01], [0, 30, 1]]):
        value, gradient = both(p)
        np.testing.assert_allclose(value, after_box(*p), rtol=1e-7)
        np.testing.assert_allclose(gradient, jax.grad(lambda p: after_box(*p))(p), rtol=1e-3, atol=1e-12)


def test_a_breakpoint_that_is_no_time_is_refused():
    with pytest.raises(jp.InputError, match="breakpoints must be times"):
        final_mean(in_reaction(jnp.sin), breakpoints=[1.0, np.nan])


@pytest.mark.parametrize(
    "loss",
    [
        lambda u, t, onset: box(t, 2.0, onset, 1.0) * u,
        jax.jit(lambda u, t, onset: box(t, 2.0, onset, 1.0) * u),
        # The time meets the state before it makes a pulse.
        lambda u, t, onset: box(t + 0 * u, 2.0, onset, 1.0) * u,
    ],
)
def test_a_pulse_is_found_that_has_no_effect_on_the_initial_state(loss):
    @jax.jit
    def left(onset):
        def reaction(u, x, t):
            return jnp.where(t < 5, 0.2, 0.0) - loss(u, t, onset)

        return final_mean(jp.ReactionDiffusion(1.0, reaction=reaction), light=True)

    for onset in np.linspace(10, 198, 23):
        assert left(onset) == pytest.approx(np.exp(-2), rel=1e-6)


def test_a_faint_dose_is_found_on_top_of_a_smooth_input():
    @jax.jit
    def total(onset):
        pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: t / END + box(t, 1e-3, onset, 1.0))
        return final_mean(pde, tolerance=1e-10, light=True)

    for onset in np.linspace(0, 199, 41):
        assert total(onset) - END / 2 == pytest.approx(1e-3, rel=1e-2)


def test_a_smooth_input_takes_few_steps(monkeypatch):
    monkeypatch.setattr("jaxpde.numerics.time_course.EXPLICIT", stiff.EXPLICIT._replace(max_steps=40))
    found = final_mean(in_reaction(lambda t: jnp.exp(-2 * DECAY * t)), tolerance=1e-5, light=True)
    assert found == pytest.approx((np.exp(-DECAY * END) - np.exp(-2 * DECAY * END)) / DECAY, rel=1e-4)


def test_a_diffusion_that_is_smooth_in_time_takes_few_steps(monkeypatch):
    monkeypatch.setattr("jaxpde.numerics.time_course.EXPLICIT", stiff.EXPLICIT._replace(max_steps=40))
    pde = jp.ReactionDiffusion(lambda u, x, t: DECAY * jnp.exp(-DECAY * t) * (1 + 0 * u))
    mode, rate = np.cos(np.pi * (np.arange(4) + 0.5) / 4), 2 - np.sqrt(2)
    found = jp.time_course(pde, 1 + mode, [END], jp.Setting(GRID, tolerance=1e-5, light=True))[0]
    np.testing.assert_allclose(found, 1 + mode * np.exp(rate * np.expm1(-DECAY * END)), rtol=1e-4)


@pytest.mark.parametrize("speed", [0.0, 1.0])
def test_a_brief_flash_on_a_large_grid_is_found_whether_or_not_it_moves(speed):
    @jax.jit
    def total(onset):
        def reaction(u, x, t):
            return box(t + speed * x[0] / 3000, 2.0, onset, 1.0) * jnp.ones_like(x[0])

        setting = jp.Setting(jp.Grid((300,)), tolerance=1e-6, light=True)
        return jp.time_course(jp.ReactionDiffusion(0.0, reaction=reaction), 1.0, [END], setting).mean()

    for onset in np.linspace(1, 199, 9):
        assert total(onset) == pytest.approx(3, rel=1e-3)
