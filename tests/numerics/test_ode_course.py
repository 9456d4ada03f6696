import subprocess
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxpde as jp
from jaxpde.numerics.diagnosis import collected_failures

COMPILE_BOUND = True
TIGHT, LIGHT = jp.Setting(tolerance=1e-9), jp.Setting(tolerance=1e-9, light=True)
TIMES = np.array([0.0, 0.5, 2.0, 2.0, 6.0])


def logistic(x, setting=TIGHT, solver=None):
    return jp.ode_course(lambda y, t: x[0] * y * (1 - y), x[1], x[2] * TIMES, setting, solver)


def exact_logistic(x):
    return 1 / (1 + (1 / x[1] - 1) * jnp.exp(-x[0] * x[2] * TIMES))


POINT = np.array([1.3, 0.05, 0.9])


def robertson(y, k):
    slow, fast = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [-slow, slow - fast, fast]


def test_second_derivatives_by_a_rate_the_initial_state_and_the_times():
    hessian = jax.jit(jax.hessian(lambda x: logistic(x).sum()))(POINT)
    np.testing.assert_allclose(hessian, jax.hessian(lambda x: exact_logistic(x).sum())(POINT), rtol=1e-6)


@pytest.mark.parametrize("solver", [diffrax.Dopri8(), diffrax.Kvaerno5(), diffrax.KenCarp4(), diffrax.Euler()])
def test_other_solvers(solver):
    setting = jp.Setting(tolerance=1e-8, light=True)
    traced = jax.jit(lambda x: jax.jvp(lambda x: logistic(x, setting, solver), (x,), (POINT,))).lower(POINT)
    assert "callback" not in traced.as_text()
    expected = jax.jvp(exact_logistic, (POINT,), (POINT,))
    np.testing.assert_allclose(
        traced.compile()(POINT), expected, rtol=1e-3 if solver.order(None) == 1 else 1e-6
    )


def test_stiff_kinetics_switch_to_an_implicit_method_in_both_modes():
    times = np.logspace(-3, 8, 12)

    def course(k, setting=TIGHT):
        return jp.ode_course(lambda y, t: robertson(y, k), [1, 0, 0], times, setting)

    def by_scipy(k):
        solved = solve_ivp(
            lambda t, y: robertson(y, k), (0, 1e8), [1, 0, 0], "LSODA", times, rtol=1e-12, atol=1e-22
        )
        return solved.y.T

    slope = (by_scipy(0.040004) - by_scipy(0.039996)) / 8e-6
    states, tangent = jax.jit(lambda k: jax.jvp(course, (k,), (1.0,)))(0.04)
    np.testing.assert_allclose(states, by_scipy(0.04), rtol=1e-6)
    np.testing.assert_allclose(tangent[:, 0], slope[:, 0], rtol=1e-4)
    assert jax.jit(jax.grad(lambda k: course(k)[7, 0]))(0.04) == pytest.approx(slope[7, 0], rel=1e-5)
    light = course(0.04, LIGHT)
    assert np.isnan(light[-1]).all()
    np.testing.assert_allclose(np.where(np.isnan(light), states, light), states, rtol=1e-6)


@pytest.mark.parametrize("solver", [None, diffrax.Kvaerno3()])
def test_a_failed_solve_spoils_its_own_start_alone(solver):
    def at_one(k):
        return jp.ode_course(lambda y, t: k * y**2, 1.0, [1.0], jp.Setting(tolerance=1e-6), solver)[0]

    rates = np.array([0.5, 2.0, np.nan])
    lowered = jax.jit(jax.vmap(jax.value_and_grad(at_one))).lower(rates)
    assert "callback" not in lowered.as_text()
    np.testing.assert_allclose(lowered.compile()(rates), [[2, np.nan, np.nan], [4, np.nan, np.nan]], rtol=1e-3)


def test_a_reverse_pass_by_many_inputs_beside_a_failed_solve():
    def left(rates):
        # Steps that are too long go below 1, where the rate is not a number.
        def rate(y, t):
            return -rates * jnp.sqrt(y - 1)

        return jp.ode_course(rate, np.full(60, 2.0), [9.9], jp.Setting(tolerance=1e-6, light=True)).sum()

    rates = np.linspace(0.1, 0.2, 60)
    lowered = jax.jit(jax.vmap(jax.grad(left))).lower(both := np.stack([rates, rates * np.nan]))
    assert "callback" not in lowered.as_text()
    np.testing.assert_allclose(lowered.compile()(both), -9.9 * (1 - 4.95 * both), atol=1e-2)


def test_a_large_batch_of_solves():
    rates = np.linspace(0.1, 2, 5000)
    states = jax.jit(jax.vmap(lambda k: jp.ode_course(lambda y, t: -k * y, np.ones(10), [1.0], LIGHT)))(rates)
    np.testing.assert_allclose(states[:, 0, 0], np.exp(-rates), rtol=1e-7)


def test_a_state_of_rounding_errors_does_no_harm():
    def rate(y, t):
        return [0.3 - 0.1 * y[0], (y[0] + y[2]) - y[2] - 3, jnp.cos(t)]

    states = jp.ode_course(rate, [3, 0, 0], [10.0], jp.Setting(tolerance=1e-5, light=True))
    np.testing.assert_allclose(states[0], [3, 0, np.sin(10)], atol=1e-6)


def test_a_failure_says_when():
    with collected_failures() as failures:
        states = jp.ode_course(lambda y, t: y**2, 1.0, [0.5, 2.0], LIGHT)
    np.testing.assert_allclose(states, [2, np.nan], rtol=1e-7)
    ((solver, reason, time),) = failures
    assert solver == "ode_course" and "without bound" in reason and time == pytest.approx(1)


def test_a_tiny_oscillation_beside_a_huge_state_in_a_pytree():
    def rate(y, t):
        position, speed = y["spring"]
        return {"cells": 0 * y["cells"], "spring": (speed, 1e-9 - position)}

    times = np.linspace(3, 60, 5)
    states = jp.ode_course(rate, {"cells": np.full((2, 3), 1e9), "spring": (0, 0)}, times, LIGHT, start=3)
    assert states["cells"].shape == (5, 2, 3)
    np.testing.assert_allclose(states["spring"][0], 1e-9 * (1 - np.cos(times - 3)), atol=1e-16)


@pytest.mark.parametrize(("decay", "setting"), [(0.05, LIGHT), (1e5, TIGHT)])
def test_a_dose_of_a_hundredth_of_the_span_is_found(decay, setting):
    def rate(y, t):
        return [1e6 * ((t > 41.3) & (t < 42.3)) - decay * y[0], decay * y[0]]

    assert jp.ode_course(rate, [0, 0], [100.0], setting).sum() == pytest.approx(1e6, rel=1e-7)


def test_a_shorter_dose_is_named_and_has_derivatives_by_its_times():
    times = np.array([5.0, 10.0, 100.0])

    def course(x):
        ends = x[0], x[0] + x[1]
        return jp.ode_course(
            lambda y, t: ((t >= ends[0]) & (t < ends[1])) - 0.1 * y,
            0,
            times,
            LIGHT,
            breakpoints=[*ends, -3, 200],
        )[1:]

    def exact(x):
        return 10 * jnp.expm1(0.1 * x[1]) * jnp.exp(-0.1 * (times[1:] - x[0]))

    point = np.array([5.0, 1e-3])
    np.testing.assert_allclose(jax.jit(jax.jacfwd(course))(point), jax.jacfwd(exact)(point), rtol=1e-6)


def test_derivatives_at_zero_and_at_rest():
    def course(x):
        def rate(y, t):
            return [1.0, y[0] ** x[0] + jnp.sqrt(y[0]), 300 * (x[1] - y[2])]

        return jp.ode_course(rate, [0, 0, 1], [1.0], LIGHT)[0]

    jacobian = jax.jit(jax.jacfwd(course))(np.array([1.5, 1.0]))
    np.testing.assert_allclose(jacobian, [[0, 0], [-1 / 2.5**2, 0], [0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("rate", "initial", "solver", "message"),
    [
        (lambda y, t: {"a": y["a"]}, {"a": 1, "b": 2}, None, "arranged as the state"),
        (lambda y, t: y[:1], [1, 2], None, "the state's shapes"),
        (lambda y, t: y, 1j, None, "must be real"),
        (lambda y, t: y, 1, diffrax.EulerHeun(), "another kind of equation"),
        (lambda y, t: y, 1, "LSODA", "one of diffrax"),
    ],
)
def test_bad_input(rate, initial, solver, message):
    with pytest.raises(jp.InputError, match=message):
        jp.ode_course(rate, initial, [1], LIGHT, solver)


def test_diffrax_is_imported_only_on_use():
    subprocess.run(
        [sys.executable, "-c", "import sys, jaxpde; jaxpde.ode_course; assert 'diffrax' not in sys.modules"],
        check=True,
    )


def test_a_fit_of_stiff_binding_with_no_grid():
    times = np.linspace(0.2, 10, 40)

    def rate(y, k_off, loss):
        binding = 1e5 * y[0] - k_off * y[1]
        return [-binding - loss * y[0], binding]

    def predict(p, setting):
        return jp.ode_course(lambda y, t: rate(y, p["k_off"], p["loss"]), [1, 0], times, setting)

    clean = solve_ivp(
        lambda t, y: rate(y, 5e4, 0.9), (0, 10), [1, 0], "LSODA", times, rtol=1e-9, atol=1e-12
    ).y.T
    experiment = jp.Experiment(predict, clean + np.random.default_rng(0).normal(0, 0.002, clean.shape))
    parameters = {"k_off": jp.Parameter(1e3, 1e6), "loss": jp.Parameter(0.01, 10)}
    fitted = jp.fit(jp.Problem(parameters, [experiment]), starts=3, progress=False).parameters
    np.testing.assert_allclose([fitted["k_off"], fitted["loss"]], [5e4, 0.9], rtol=0.01)
