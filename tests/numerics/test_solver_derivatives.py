"""Each solver under jit, vmap and both modes of differentiation."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from tests.support.differences import central_differences

COMPILE_BOUND = True

PLANE, LINE = jp.Grid((9, 12), (0.5, 0.4)), jp.Grid((14,), 0.3)
ROUGH = np.random.default_rng(0).random(PLANE.shape)
DOMAIN = np.where(ROUGH > 0.1, np.minimum(1, 4 * ROUGH), 0)
X = np.array([1.3, 0.7, 2.1, 0.4])


def direct(x):
    return jp.steady_state(
        jp.ReactionDiffusion(x[0], x[1], ROUGH ** x[2], boundary=jp.Flux(x[3])), jp.Setting(PLANE)
    )


def on_a_line(x):
    pde = jp.ReactionDiffusion(x[0] + LINE.centres()[0], x[1], boundary={"left": jp.Robin(x[2], x[3])})
    return jp.steady_state(pde, jp.Setting(LINE))


def multigrid(x):
    boundary = {"edge": jp.Robin(x[2]), "top": jp.Dirichlet(x[3])}
    pde = jp.ReactionDiffusion(x[0] ** ROUGH, x[1] * ROUGH, 1.0, domain=DOMAIN, boundary=boundary)
    return jp.steady_state(pde, jp.Setting(PLANE))


def newton(x):
    def reaction(u, _, t):
        return {"a": ROUGH - x[1] * u["a"] * u["b"], "b": u["a"] ** x[2] / (1 + u["a"] ** x[2]) - u["b"]}

    pde = jp.ReactionDiffusion(
        {"a": x[0], "b": 0}, reaction=reaction, domain=DOMAIN, boundary={"top": jp.Dirichlet(x[3])}
    )
    return jp.steady_state(pde, jp.Setting(PLANE))["b"]


def conserving(x):
    def reaction(u, position, t):
        rate = position[0] * u["a"] ** 2 - x[1] * u["b"]
        return {"a": -x[2] * rate, "b": rate}

    pde = jp.ReactionDiffusion({"a": x[0], "b": 0.1}, reaction=reaction)
    return jp.steady_state(pde, jp.Setting(LINE), initial={"a": x[3]})["b"]


def in_time(x, speed):
    def reaction(u, _, t):
        binding = speed * (u["a"] * (1 - u["b"]) - x[1] * u["b"])
        return {"a": jnp.sin(t) ** 2 * ROUGH - binding, "b": binding}

    pde = jp.ReactionDiffusion(
        {"a": x[0], "b": 0}, reaction=reaction, domain=DOMAIN, boundary={"top": jp.Dirichlet(x[3])}
    )
    return jp.time_course(pde, {"a": x[3] * ROUGH}, [0.5, x[2]], jp.Setting(PLANE, tolerance=1e-8))["b"]


def check(solver, *cases):
    """Each case is a further argument for the solver. All share its compiled programs."""

    def size(x, *case):
        return jnp.sum(solver(x, *case) ** 2)

    along = jax.jit(lambda x, move, case: jax.jvp(lambda x: size(x, *case), (x,), (move,)))
    batch = jax.jit(jax.vmap(lambda x, case: jax.value_and_grad(size)(x, *case), (0, None)))
    for case in cases or [()]:
        values, gradients = batch(np.stack([X, np.full(4, np.nan), 1.1 * X]), case)
        np.testing.assert_allclose(values[0], along(X, X, case)[0], rtol=1e-7)
        np.testing.assert_allclose(gradients[0], [along(X, move, case)[1] for move in np.eye(4)], rtol=1e-5)
        differences = central_differences(lambda x, case=case: along(x, X, case)[0], X, 1e-3)
        np.testing.assert_allclose(gradients[0], differences, rtol=2e-4)
        assert np.isnan(values[1])
        clean_values, clean_gradients = batch(np.stack([X, X, 1.1 * X]), case)
        np.testing.assert_array_equal(values[::2], clean_values[::2])
        np.testing.assert_array_equal(gradients[::2], clean_gradients[::2])


@pytest.mark.parametrize("solver", [direct, on_a_line, multigrid, newton, conserving])
def test_steady_derivatives_are_right_and_a_nan_start_harms_no_other(solver):
    check(solver)


@pytest.mark.slow
def test_so_are_those_of_explicit_and_of_implicit_steps(optimised):
    check(in_time, (3.0,), (1e7,))


def small_time_course(x, light=False):
    pde = jp.ReactionDiffusion(x[0], x[1], reaction=lambda u, _, t: x[2] * u * (1 - u))
    return jp.time_course(pde, x[3] * ROUGH[0], [1.0], jp.Setting(jp.Grid((12,)), light=light))


def test_so_are_those_of_a_light_time_course():
    check(partial(small_time_course, light=True))


def test_a_time_course_has_a_gradient_under_a_checkpoint():
    def size(x):
        return jnp.sum(small_time_course(x, light=True) ** 2)

    expected = central_differences(jax.jit(size), X, 1e-4)
    np.testing.assert_allclose(jax.jit(jax.grad(jax.checkpoint(size)))(X), expected, rtol=1e-5)


@pytest.mark.parametrize("solver", [multigrid, conserving, small_time_course])
def test_second_derivatives_match_finite_differences(solver):
    move = np.array([1.0, -2.0, 0.5, 1.0])
    slope_and_bend = jax.jit(lambda x: jax.jvp(jax.grad(lambda x: jnp.sum(solver(x) ** 2)), (x,), (move,)))
    expected = (slope_and_bend(X + 1e-4 * move)[0] - slope_and_bend(X - 1e-4 * move)[0]) / 2e-4
    np.testing.assert_allclose(slope_and_bend(X)[1], expected, rtol=1e-4)


def test_a_fitted_hill_exponent_survives_an_empty_start():
    def total(exponent):
        pde = jp.ReactionDiffusion(
            0.01, 1.0, np.arange(14) < 2, reaction=lambda u, x, t: u**exponent / (1 + u**exponent)
        )
        return jp.time_course(pde, 0.0, [2.0], jp.Setting(LINE, tolerance=1e-7)).sum()

    both = jax.jit(lambda exponent: jax.jvp(total, (exponent,), (1.0,)))
    assert float(both(1.5)[1]) == pytest.approx(float(both(1.51)[0] - both(1.49)[0]) / 0.02, rel=1e-3)
