import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.api.failed_starts import explain_failure

COMPILE_BOUND = True

T = np.arange(3.0)


def problem_of(predict, penalties=(), **options):
    experiment = jp.Experiment(predict, T + 1, inputs={"t": T}, name="wild type", **options)
    return jp.Problem({"k": jp.Parameter(1, 10)}, [experiment], penalties=penalties)


def explained(*arguments, **options):
    problem = problem_of(*arguments, **options)
    return explain_failure(problem, [np.full(problem.n_parameters, np.log(2))])


def test_a_fit_names_the_line_that_gave_nan_and_not_one_whose_nan_is_dropped():
    def predict(p, setting):
        t = setting.inputs["t"]
        harmless = jnp.where(t > 0, jnp.log(t), 0)
        root = jnp.sqrt(t - p["k"])
        return harmless + 2 * root

    with pytest.raises(jp.SolveError, match=r"all 2 starts failed.*k = .*value fails.*wild type.*`root = jnp"):
        jp.fit(problem_of(predict), starts=2, progress=False)


def test_a_gradient_is_told_from_a_value():
    def predict(p, setting):
        width = jnp.sqrt(p["k"] * setting.inputs["t"])
        return 1 + width

    text = explained(predict)
    assert "k = 2" in text and "the gradient fails" in text and "`width = jnp.sqrt" in text


def test_a_line_within_a_loop_is_found():
    def predict(p, setting):
        def step(y, t):
            rate = jnp.log(1.5 - t)
            return y + rate, y + rate

        return jax.lax.scan(step, p["k"], setting.inputs["t"])[1]

    text = explained(predict)
    assert "first at the index [2]" in text and "`rate = jnp.log(1.5 - t)`" in text


def test_a_solve_is_named_with_its_line_and_its_time():
    def predict(p, setting):
        # It is 1 / (1 − k·t), which has no value beyond t = 1/2.
        return jp.ode_course(lambda y, t: p["k"] * y**2, 1.0, setting.inputs["t"], setting)

    assert re.search(
        r"ode_course, called at .*`return jp.ode_course.*`, gave up at t = 0\.(5|499)", explained(predict)
    )


def test_a_line_within_a_reaction_is_found():
    def predict(p, setting):
        def reaction(u, x, t):
            room = jnp.sqrt(2 - u)
            return 1 + room

        pde = jp.ReactionDiffusion(p["k"], reaction=reaction)
        return jp.time_course(pde, 1.0, setting.inputs["t"], setting)[:, 0]

    # u reaches 2 at t = 2·(1 − ln 2).
    text = explained(predict, grid=jp.Grid((4,)))
    assert re.search(r"time_course, called at .*`return jp.time.*`, gave up at t = 0\.61.*`room = jnp", text)


def test_a_failure_on_the_coarse_grid_alone_is_found():
    def predict(p, setting):
        return jnp.log(jnp.abs(setting.inputs["signs"]) - 0.9) * p["k"]

    signs = (-1.0) ** np.indices((200, 200)).sum(axis=0)
    experiment = jp.Experiment(predict, jp.Image(signs + 0.5), inputs={"signs": signs})
    text = explain_failure(jp.Problem({"k": jp.Parameter(1, 10)}, [experiment]), [np.zeros(2)])
    assert "on the coarse grid" in text and "`return jnp.log(" in text


def negative(p, setting):
    return -p["k"] * jnp.ones(3)


def test_a_penalty_and_a_noise_model_are_named():
    def barrier(p):
        return -jnp.log(1 - p["k"])

    assert "penalty 1 (barrier) is nan" in explained(negative, [barrier])
    text = explained(negative, noise=jp.Normal(sigma=lambda y: jnp.sqrt(y)))
    assert "is finite, from -2 to -2, but its likelihood under the noise model normal is not" in text
