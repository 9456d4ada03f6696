"""Models that have one mode of differentiation only, or whose gradient is NaN in one."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import curve_fit

import jaxpde as jp
from tests.support.linear_model import fitted

COMPILE_BOUND = True
T = np.linspace(0, 5, 80)
DATA = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.05, T.size)
PARAMETERS = {"a": jp.Parameter(0.1, 100), "k": jp.Parameter(0.01, 3)}


def exact_fit(t=T, data=DATA):
    estimate, covariance = curve_fit(lambda t, a, k: a * np.exp(-k * t), t, data, [3, 1])
    return estimate, np.sqrt(np.diag(covariance))


def by_name(values):
    return [values["a"], values["k"]]


def decay(t, u, k):
    return -k * u


def solved_with(adjoint):
    def predict(p, setting):
        term, saved = diffrax.ODETerm(decay), diffrax.SaveAt(ts=T)
        return diffrax.diffeqsolve(
            term, diffrax.Heun(), 0, 5, 0.02, p["a"], p["k"], saveat=saved, adjoint=adjoint
        ).ys

    return jp.Problem(PARAMETERS, [jp.Experiment(predict, DATA)])


@pytest.mark.parametrize(
    "adjoint",
    [
        diffrax.RecursiveCheckpointAdjoint(),
        diffrax.ForwardMode(),
        pytest.param(diffrax.BacksolveAdjoint(), marks=pytest.mark.slow),
        pytest.param(diffrax.DirectAdjoint(), marks=pytest.mark.slow),
    ],
    ids=lambda adjoint: type(adjoint).__name__,
)
def test_every_verb_works_with_every_adjoint_of_diffrax(adjoint, optimised):
    estimate, errors = exact_fit()
    result = fitted(solved_with(adjoint), 2)
    assert by_name(result.parameters) == pytest.approx(estimate, rel=1e-3)
    assert by_name(result.standard_errors()) == pytest.approx(errors, rel=0.01)
    lower, upper, _ = jp.profile(result, "k", progress=False).intervals()["k"]
    assert upper - lower == pytest.approx(4 * errors[1], rel=0.02)
    draws = jp.sample(result, chains=1, draws=150, warmup=30, progress=False).draws["k"]
    assert draws.std() == pytest.approx(errors[1], rel=0.3)


def test_a_solve_that_raises_fails_its_start_alone():
    def predict(p, setting):
        control, saved = diffrax.PIDController(1e-6, 1e-8), diffrax.SaveAt(ts=T)
        options = {"saveat": saved, "stepsize_controller": control, "max_steps": 256}
        return diffrax.diffeqsolve(
            diffrax.ODETerm(decay), diffrax.Bosh3(), 0, 5, None, p["a"], p["k"], **options
        ).ys

    def outside_a_fit(k):
        return predict({"a": jnp.asarray(3.0, float), "k": jnp.asarray(k, float)}, None)

    outside_a_fit(0.7)  # leaves a trace that raises in JAX's caches
    result = fitted(jp.Problem(PARAMETERS | {"k": jp.Parameter(0.01, 1e5)}, [jp.Experiment(predict, DATA)]), 8)
    assert by_name(result.parameters) == pytest.approx(exact_fit()[0], rel=1e-3)
    assert "failed" in [start.status for start in result.starts]
    with pytest.raises(Exception, match="maximum number of solver steps"):
        outside_a_fit(1e5)


@jax.custom_vjp
def exp_in_reverse_only(x):
    return jnp.exp(x)


exp_in_reverse_only.defvjp(lambda x: (jnp.exp(x),) * 2, lambda value, cotangent: (value * cotangent,))


def test_a_long_prediction_in_reverse_only_with_a_parameter_at_zero():
    t = np.linspace(0, 5, 2000)
    data = 3e-9 * (np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 0.02, t.size))
    parameters = {"a": jp.Parameter(1e-12, 1), "k": jp.Parameter(0, 3), "floor": jp.Parameter(-1e-9, 1e-9)}

    def fit_with(exp):
        experiment = jp.Experiment(lambda p, _: p["a"] * exp(-p["k"] * t) + p["floor"], data)
        return fitted(jp.Problem(parameters, [experiment]), 4, initial={"a": 1e-9, "k": 0, "floor": 0})

    found, wanted = fit_with(exp_in_reverse_only), fit_with(jnp.exp)
    assert found.objective == pytest.approx(wanted.objective, abs=1e-3)
    assert found.standard_errors() == pytest.approx(wanted.standard_errors(), rel=1e-4, abs=0)


def exp_in_forward_only(x):
    """Its series, summed until the terms vanish."""

    def add_term(carry):
        total, term, order = carry
        return total + term, term * -x / order, order + 1

    return 1 / jax.lax.while_loop(lambda carry: carry[1].max() > 1e-16, add_term, (0 * x, 1 + 0 * x, 1.0))[0]


def test_lbfgs_on_a_loop_that_has_no_reverse_mode():
    experiment = jp.Experiment(lambda p, _: p["a"] * exp_in_forward_only(-p["k"] * T), DATA)
    result = fitted(jp.Problem(PARAMETERS, [experiment]), 2, local="lbfgs")
    assert by_name(result.parameters) == pytest.approx(exact_fit()[0], rel=1e-3)


def padded_with_nan():
    t, data = (np.where(T < 4, each, np.nan) for each in (T, DATA))
    return jp.Problem(PARAMETERS, [jp.Experiment(lambda p, _: p["a"] * jnp.exp(-p["k"] * t), data)])


@pytest.mark.parametrize("local", ["lbfgs", "bfgs", "adam"])
def test_a_nan_that_no_value_uses_spoils_no_search(local):
    result = fitted(padded_with_nan(), 2, local=local)
    assert by_name(result.parameters) == pytest.approx(exact_fit(T[T < 4], DATA[T < 4])[0], rel=2e-3)


def test_nor_does_it_spoil_sampling():
    draws = jp.sample(fitted(padded_with_nan(), 2), chains=1, draws=200, progress=False).draws["k"]
    assert draws.std() == pytest.approx(exact_fit(T[T < 4], DATA[T < 4])[1][1], rel=0.3)


@pytest.mark.parametrize("local", ["lbfgs", "bfgs"])
def test_a_gradient_that_is_nan_in_both_modes_gives_no_fit(local):
    experiment = jp.Experiment(lambda p, _: p["a"] * jnp.exp(-jnp.sqrt((p["k"] * T) ** 2)), DATA)
    with pytest.raises(jp.SolveError, match="the gradient fails"):
        fitted(jp.Problem(PARAMETERS, [experiment]), 2, local=local)
