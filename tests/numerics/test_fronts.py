"""Nothing grows ahead of a front, or from an exact zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import jaxpde as jp

COMPILE_BOUND = True

START = 1.0 * (np.arange(250) < 5)


def invaded(diffusion=1.0, growth=1.0, exponent=1.0):
    """The length that a front has covered at t = 90, by an explicit method, which keeps zeros."""

    def rate(_, u):
        return diffusion * np.diff(np.pad(u, 1, "edge"), 2) + growth * u * (1 - np.abs(u) ** exponent)

    return integrate.solve_ivp(rate, (0, 90), START, rtol=1e-8, atol=1e-60, first_step=1e-3).y[:, -1].sum()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_fisher_front_keeps_its_speed(dtype, light):
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: u * (1 - u))
    solve = jax.jit(lambda setting: jp.time_course(pde, START, [90.0], setting)[0])
    for tolerance, slack in ((1e-2, 1e-2), (1e-6, 3e-4)):
        u = solve(jp.Setting(jp.Grid((250,)), tolerance=tolerance, dtype=dtype, light=light))
        assert float(u.sum()) == pytest.approx(invaded(), rel=slack)
        assert abs(u[-1]) < 1e-20


def test_a_front_has_the_right_gradient_with_a_fitted_exponent(light):
    def length(p):
        pde = jp.ReactionDiffusion(p[0], reaction=lambda u, x, t: p[1] * u * (1 - u ** p[2]))
        return jp.time_course(
            pde, START, [90.0], jp.Setting(jp.Grid((250,)), tolerance=1e-6, light=light)
        ).sum()

    p, move = np.array([1.0, 1.0, 0.7]), np.array([1.0, 0.5, 2.0])
    expected = (invaded(*(p + 1e-3 * move)) - invaded(*(p - 1e-3 * move))) / 2e-3
    assert float(jax.jit(lambda: jax.jvp(length, (p,), (move,)))()[1]) == pytest.approx(expected, rel=1e-3)


def test_implicit_steps_seed_nothing_ahead_of_a_front_or_behind_a_wall(optimised):
    domain = np.array([[1], [0], [1]]) * np.ones(250)
    pde = jp.ReactionDiffusion(
        {"cells": 1.0, "marker": 0},
        reaction=lambda u, x, t: {
            "cells": u["cells"] * (1 - u["cells"]),
            "marker": 1e7 * (u["cells"] - u["marker"]),
        },
        domain=domain,
    )
    initial = {"cells": np.outer([1, 0, 0], START)}
    solve = jax.jit(lambda setting: jp.time_course(pde, initial, [90.0], setting)["cells"][0])
    cells = solve(jp.Setting(jp.Grid((3, 250)), tolerance=1e-2))
    assert float(cells[0].sum()) == pytest.approx(invaded(), rel=3e-3)
    assert not cells[1:].any()


def test_singular_reactions_leave_zeros_alone_and_have_finite_gradients(light):
    def reaction(p, u):
        return {
            "power": (u["power"] / p[0]) ** p[1] * (1 - u["power"]),
            "root": p[0] * jnp.sqrt(u["root"]) - u["root"],
            "gompertz": -p[0] * u["gompertz"] * jnp.log(u["gompertz"]),
            "ratio": p[0] * u["ratio"] * u["root"] / (u["ratio"] + u["root"]) - u["ratio"],
        }

    def final(p):
        names = ("power", "root", "gompertz", "ratio")
        pde = jp.ReactionDiffusion(dict.fromkeys(names, 0.0), reaction=lambda u, x, t: reaction(p, u))
        setting = jp.Setting(jp.Grid((2,)), tolerance=1e-6, light=light)
        states = jp.time_course(pde, np.array([0.0, 0.5]), [60.0], setting)
        return jnp.stack([states[name][0] for name in names])

    p = np.array([0.8, 0.6])
    states, slopes = jax.jit(lambda: jax.jvp(final, (p,), (np.ones(2),)))()
    assert not states[:, 0].any() and not slopes[:, 0].any()
    np.testing.assert_allclose(states[:3, 1], [1, 0.64, 1], rtol=1e-5)
    np.testing.assert_allclose(slopes[:3, 1], [0, 1.6, 0], atol=1e-4)


def test_a_reaction_sees_zeros_outside_the_domain(light):
    pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: jnp.sum(u), domain=np.arange(6) < 2)
    states = jax.jit(lambda: jp.time_course(pde, 1.0, [1.0], jp.Setting(jp.Grid((6,)), light=light)))()
    np.testing.assert_allclose(states[0, :2], np.exp(2), rtol=1e-7)
