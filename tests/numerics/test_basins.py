"""`steady_state(initial=...)` ends where SciPy's time course does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

import jaxpde as jp
from jaxpde.numerics.feedback import may_have_rivals
from jaxpde.numerics.finite_volumes import Discretisation

COMPILE_BOUND = True


def system(rates, diffusion):
    return jp.ReactionDiffusion(
        dict(zip("ab", diffusion, strict=True)),
        reaction=lambda u, x, t: dict(zip("ab", rates(u["a"], u["b"]), strict=True)),
    )


def toggle(a, b, strength=4.0):
    return strength / (1 + b**2) - a, 0.2 * (strength / (1 + a**2) - b)


def long_run(rates, diffusion, start):
    def derivative(_, flat):
        u = flat.reshape(start.shape)
        return (np.c_[diffusion] * np.diff(np.pad(u, ((0, 0), (1, 1)), "edge"), 2) + rates(*u)).ravel()

    run = integrate.solve_ivp(derivative, (0, 1e7), start.ravel(), "LSODA", rtol=1e-9, atol=1e-12)
    return run.y[:, -1].reshape(start.shape)


def test_a_toggle_switch_ends_where_its_state_leads(optimised):
    @jax.jit
    def solve(start, strength):
        pde = system(lambda a, b: toggle(a, b, strength), [1.0, 1.0])
        state = jp.steady_state(pde, jp.Setting(jp.Grid((1,))), initial={"a": start[0], "b": start[1]})
        return jnp.stack([state["a"], state["b"]])

    # At the second strength the two stable states lie within 3% of each other.
    for strength, count in ((4.0, 100), (2.0001, 20)):
        for start in np.random.default_rng(0).uniform(0, strength, (count, 2, 1)):
            expected = long_run(lambda a, b, strength=strength: toggle(a, b, strength), [0, 0], start)
            np.testing.assert_allclose(solve(start, strength), expected, rtol=1e-5)
    # From the saddle, which it must leave.
    assert np.ptp(solve(np.full((2, 1), np.roots([1, 0, 1, -4])[-1].real), 4.0)) > 3


def test_a_nucleus_spreads_only_if_it_is_large_enough(optimised):
    def rates(a, b):
        return a * (a - 0.3) * (1 - a), a - b

    pde, setting = system(rates, [1.0, 0.0]), jp.Setting(jp.Grid((30,)), tolerance=1e-4)
    solve = jax.jit(lambda a: jp.steady_state(pde, setting, initial={"a": a})["a"])
    starts = [height * np.exp(-((np.arange(30) / 3) ** 2)) for height in np.linspace(0.5, 1, 9)]
    expected = [long_run(rates, [1, 0], np.stack([start, 0 * start]))[0] for start in starts]
    assert np.ptp(expected) > 0.99
    np.testing.assert_allclose([solve(start) for start in starts], expected, atol=1e-3)


def test_a_damped_oscillation_settles_and_a_lasting_one_does_not(optimised):
    @jax.jit
    def solve(feed):
        pde = system(lambda a, b: (1 - a + a**2 * b - feed * a, feed * a - a**2 * b), [1.0, 1.0])
        return jp.steady_state(pde, jp.Setting(jp.Grid((1,))), initial=0.5)["b"][0]

    np.testing.assert_allclose([solve(feed) for feed in (1.7, 1.97, 2.3)], [1.7, 1.97, np.nan], rtol=1e-8)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (lambda a, b: (a * (1 - a), a - b), False),
        (lambda a, b: (1 - a * b - a, 1 - a * b - b), False),
        (lambda a, b: (1 / (1 + b**4) - a, a - b), False),
        (lambda a, b: (1e5 * (b - a * a), 1e5 * (a * a - b)), False),
        (toggle, True),
        (lambda a, b: (jnp.mean(a) ** 2 - a, -b), True),
    ],
)
def test_only_systems_that_may_have_several_states_pay_for_a_time_course(rates, expected):
    cells = Discretisation(system(rates, [1.0, 1.0]), jp.Setting(jp.Grid((8,))))
    ones = jnp.ones(cells.shape)
    assert jax.jit(lambda: may_have_rivals(cells.system(), 0.1 * ones, ones))() == expected
