import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpde.numerics.runge_kutta import tsit5
from jaxpde.numerics.stepping import advance
from tests.support.differences import central_differences

COMPILE_BOUND = True


def forced_oscillator(t, y, p):
    return jnp.array([y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0] + p[1] * jnp.sin(t)])


@jax.jit
def final_state(x, tolerance=1e-11):
    stepper = tsit5(forced_oscillator, floor=lambda _: 1.0)
    return advance(stepper, x[2:], x[:2], start=0.5, end=9.0, first_step=0.1, tolerance=tolerance)[0]


X = np.array([1.5, 0.4, 1.0, -0.3])


def test_a_step_is_of_fifth_order():
    step = tsit5(lambda t, y, _: y * jnp.cos(t), floor=lambda _: 1.0).step
    errors = [
        abs(step(jnp.array(0.0), jnp.array(dt), jnp.ones(1), None)[0][0] - np.exp(np.sin(dt)))
        for dt in (0.1, 0.05)
    ]
    assert np.log2(errors[0] / errors[1]) > 5.7


@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_the_error_follows_the_tolerance(tolerance):
    control = diffrax.PIDController(rtol=1e-13, atol=1e-13)
    exact = diffrax.diffeqsolve(
        diffrax.ODETerm(forced_oscillator),
        diffrax.Dopri8(),
        0.5,
        9.0,
        0.1,
        X[2:],
        X[:2],
        stepsize_controller=control,
    )
    assert np.abs(final_state(X, tolerance) - exact.ys[0]).max() < 100 * tolerance


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_derivatives_match_finite_differences(mode):
    np.testing.assert_allclose(
        jax.jit(mode(final_state))(X).T, central_differences(final_state, X, 1e-5), rtol=1e-5
    )


def test_the_hessian_matches_finite_differences_of_the_gradient():
    def size(x):
        return jnp.sum(final_state(x) ** 2)

    expected = central_differences(jax.jit(jax.grad(size)), X, 1e-5)
    np.testing.assert_allclose(jax.jit(jax.hessian(size))(X), expected, rtol=1e-5)


def test_a_failed_solve_is_nan_and_harms_no_other():
    both = jax.value_and_grad(lambda x: final_state(x).sum())
    too_stiff, undefined = np.array([1e7, 0, 2, 0]), np.full(4, np.nan)
    values, gradients = jax.jit(jax.vmap(both))(np.stack([too_stiff, X, undefined]))
    assert np.isnan(values[::2]).all() and np.isnan(gradients[::2]).all()
    value, gradient = both(X)
    np.testing.assert_allclose(values[1], value, rtol=1e-9)
    np.testing.assert_allclose(gradients[1], gradient, rtol=1e-9)
