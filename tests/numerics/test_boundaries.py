"""Manufactured solutions: a field is chosen, and the source and boundary values that produce it are derived."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp

COMPILE_BOUND = True

SIDES = [("front", "back"), ("top", "bottom"), ("left", "right")]
EXTENT = np.array([0.6, 1.5, 1.0])
RATE = 2.5


def wave(x, periodic):
    """A phase that has a whole period along each axis, or none."""
    lengths = EXTENT[-len(x) :]
    return sum(
        (2 * np.pi if periodic else 2.0) * axis / length for axis, length in zip(x, lengths, strict=True)
    )


def slope(function, x, axis):
    return jax.jvp(function, (x,), (tuple(jnp.full_like(part, each == axis) for each, part in enumerate(x)),))[
        1
    ]


def manufactured(kind, grid, in_time):
    def exact(x, t):
        if kind == "no-flux":
            shape = 1.0
            for axis, length in zip(x, EXTENT[-len(x) :], strict=True):
                shape = shape * jnp.cos(np.pi * axis / length)
        else:
            shape = jnp.sin(wave(x, kind == "periodic") + 0.4)
        return 2 + shape * jnp.cos(3 * t)

    def diffusion(x):
        return 1 + 0.4 * jnp.cos(wave(x, kind == "periodic"))

    def flux(axis, t):
        return lambda x: diffusion(x) * slope(lambda x: exact(x, t), x, axis)

    def source(x, t):
        change = jax.jvp(lambda t: exact(x, t), (t,), (jnp.ones_like(t),))[1] * in_time
        return change + 3 * exact(x, t) - sum(slope(flux(axis, t), x, axis) for axis in range(grid.ndim))

    def condition(axis, outwards):
        return {
            "no-flux": jp.NoFlux(),
            "periodic": jp.Periodic(),
            "dirichlet": jp.Dirichlet(exact),
            "flux": jp.Flux(lambda x, t: outwards * flux(axis, t)(x)),
            "robin": jp.Robin(RATE, lambda x, t: exact(x, t) + outwards * flux(axis, t)(x) / RATE),
        }[kind]

    boundary = {
        side: condition(axis, outwards)
        for axis, pair in enumerate(SIDES[-grid.ndim :])
        for side, outwards in zip(pair, (-1, 1), strict=True)
    }
    x, zero, setting = grid.centres(), jnp.zeros(()), jp.Setting(grid, tolerance=1e-8)
    if not in_time:
        pde = jp.ReactionDiffusion(diffusion(x), 3.0, source(x, zero), boundary=boundary)
        return jp.steady_state(pde, setting) - exact(x, zero)
    pde = jp.ReactionDiffusion(diffusion(x), 3.0, reaction=lambda u, x, t: source(x, t), boundary=boundary)
    return jp.time_course(pde, exact(x, zero), [0.4], setting)[0] - exact(x, 0.4)


def order(error_on, shape):
    grid = jp.Grid(shape, EXTENT[-len(shape) :] / shape)
    coarse, fine = (
        jax.jit(lambda g=g: jnp.sqrt(jnp.mean(error_on(g) ** 2)))() for g in (grid, grid.refined(2))
    )
    return np.log2(coarse / fine)


KINDS = ["no-flux", "flux", "dirichlet", "robin", "periodic"]


@pytest.mark.parametrize("shape", [(37,), (21, 26), (13, 11, 12)])
@pytest.mark.parametrize("kind", KINDS)
def test_steady_states_are_of_second_order(kind, shape):
    assert order(lambda grid: manufactured(kind, grid, False), shape) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_time_courses_are_of_second_order(kind):
    assert order(lambda grid: manufactured(kind, grid, True), (19,)) == pytest.approx(2, abs=0.1)


def test_the_edge_of_a_mask_along_the_cells_is_of_second_order():
    def exact(x, t=0):
        return jnp.exp(x[0]) * jnp.sin(x[1])

    def error(grid):
        y, x = grid.centres()
        corner = (y < 0.75) | (x < 0.5)
        pde = jp.ReactionDiffusion(1.0, domain=corner, boundary=jp.Dirichlet(exact))
        return jp.steady_state(pde, jp.Setting(grid)) - corner * exact((y, x))

    assert order(error, (18, 14)) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("boundary", "at_edge"), [(jp.Dirichlet(0.0), 0.0), (jp.Robin(0.5), 1.0), (jp.Flux(-0.25), None)]
)
def test_a_round_edge_has_its_true_length(boundary, at_edge):
    grid = jp.Grid((150, 150), 0.015)
    y, x = grid.centres()
    squared = (y - 1.12) ** 2 + (x - 1.13) ** 2
    disc = np.asarray(squared < 1)
    pde = jp.ReactionDiffusion(
        1.0, 0 if at_edge is not None else 1.0, 1.0, domain=disc, boundary={"edge": boundary}
    )
    field = np.asarray(jax.jit(lambda: jp.steady_state(pde, jp.Setting(grid)))())
    assert not field[~disc].any()
    if at_edge is None:
        assert field[disc].mean() == pytest.approx(1 - 2 * 0.25, rel=0.01)
    else:
        np.testing.assert_allclose(field[disc], (at_edge + (1 - squared) / 4)[disc], atol=0.012)


def test_each_species_has_its_own_conditions():
    grid = jp.Grid((50,), 0.02)
    (x,) = grid.centres()
    pde = jp.ReactionDiffusion(
        {"a": 2.0, "b": 1.0, "c": 0},
        decay={"b": 2.0, "c": 4.0},
        source={"b": 1.0, "c": x},
        boundary={"a": {"left": jp.Flux(6.0), "right": jp.Dirichlet(1.0)}, "c": jp.Flux(9.0)},
    )
    state = jp.steady_state(pde, jp.Setting(grid))
    for name, expected in {"a": 1 + 3 * (1 - x), "b": 0.5, "c": x / 4}.items():
        np.testing.assert_allclose(state[name], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"boundary": {"lfet": jp.NoFlux()}}, "Did you mean 'left'"),
        ({"boundary": {"edge": jp.NoFlux()}}, "unknown side 'edge'"),
        ({"boundary": {"left": jp.Periodic()}}, "opposite sides"),
        ({"boundary": {"left": 1.0}}, "a boundary is"),
        ({"source": np.ones(4)}, r"shape \(4,\)"),
        ({"diffusion": {"a": 1.0}, "decay": {"A": 1.0}}, "Did you mean 'a'"),
        ({"diffusion": {"a": 1.0}, "reaction": lambda u, x, t: u["a"]}, "must return a dict"),
        ({"diffusion": [1.0, 2.0]}, "in a dict"),
    ],
)
def test_a_wrong_equation_gets_a_message(arguments, message):
    with pytest.raises(jp.InputError, match=message):
        jp.steady_state(jp.ReactionDiffusion(**{"diffusion": 1.0} | arguments), jp.Setting(jp.Grid((4, 4))))
