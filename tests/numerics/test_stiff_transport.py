"""Implicit steps with varying transport. Explicit ones would take millions of stages here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from tests.support.differences import central_differences
from tests.support.solving import centres

COMPILE_BOUND = True


def carried_with_binding(p, grid, tolerance):
    """A third is free at any time, so all of it moves at a third of the speed, and spreads as slowly."""

    def binding(u, x, t):
        rate = 1e8 * (p[0] * u["free"] - u["bound"])
        return {"free": -rate, "bound": rate}

    pde = jp.ReactionDiffusion(
        {"free": 0.03, "bound": 0},
        reaction=binding,
        velocity={"free": (0.0,) * (grid.ndim - 1) + (p[1],)},
        boundary=jp.Periodic(),
    )
    first = 3 + 3 * jnp.sin(2 * np.pi * grid.centres()[-1])
    return jp.time_course(pde, {"free": first}, [0.5], jp.Setting(grid, tolerance=tolerance))["free"][0]


def wave(grid):
    return 1 + np.exp(-0.005 * 4 * np.pi**2) * np.sin(2 * np.pi * (centres(grid)[-1] - 0.25))


@pytest.mark.slow
def test_fast_binding_slows_a_flow_on_a_ring_with_the_right_gradient():
    grid, p = jp.Grid((96,), 1 / 96), np.array([2.0, 1.5])

    def at_one_place(p):
        free = carried_with_binding(p, grid, 1e-7)
        return free[20], free

    both = jax.jit(jax.value_and_grad(at_one_place, has_aux=True))
    (_, free), gradient = both(p)
    np.testing.assert_allclose(free, wave(grid), atol=1e-3)
    np.testing.assert_allclose(gradient, central_differences(lambda p: both(p)[0][0], p, 1e-3), rtol=1e-3)


def test_fast_binding_slows_a_flow_on_a_plane():
    grid = jp.Grid((3, 96), 1 / 96)
    free = jax.jit(lambda: carried_with_binding((2.0, 1.5), grid, 1e-5))()
    np.testing.assert_allclose(free, np.broadcast_to(wave(grid), grid.shape), atol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_a_porous_front_keeps_its_mass_and_the_zeros_ahead_of_it(dtype, tolerance):
    """Barenblatt's solution, beside a species whose fast decay makes the steps implicit."""
    grid = jp.Grid((200,), 0.02)
    (x,) = centres(grid)

    def exact(t):
        return np.maximum(1 - x**2 / (6 * t ** (2 / 3)), 0) / t ** (1 / 3)

    pde = jp.ReactionDiffusion({"u": lambda u, x, t: u["u"], "fast": 0}, decay={"fast": 1e9})
    setting = jp.Setting(grid, tolerance=1e-5, dtype=dtype)
    u = jax.jit(lambda: jp.time_course(pde, {"u": exact(0.5), "fast": 1.0}, [2.0], setting, start=0.5))()["u"][
        0
    ]
    assert np.abs(u - exact(2.0)).mean() < 2e-4
    np.testing.assert_allclose(u.sum(), exact(0.5).sum(), rtol=tolerance)
    assert (u[x > 3.5] == 0).all()
