import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxpde.numerics.locality import structure_of

COMPILE_BOUND = True
N = 3  # as many species as cells along each axis, so that shapes alone do not tell
W = np.random.default_rng(0).uniform(0.1, 1, (N, N))
KNOTS = np.linspace(0, 1, 5)


def network(inputs, outputs):
    return eqx.nn.MLP(inputs, outputs, N, 2, jax.nn.softplus, key=jax.random.key(0))


def on_last_axis(function, u):
    return jnp.moveaxis(function(jnp.moveaxis(u, 0, -1)), -1, 0)


LOCAL = [
    lambda u: jnp.stack([jax.nn.sigmoid(u[1]), jnp.where(u[0] > 1, u[0] ** 1.5, 0)]),
    lambda u: u / u.sum(axis=0) * jnp.cumsum(jnp.ones(N)),
    lambda u: jax.vmap(network("scalar", "scalar"))(u.ravel()).reshape(u.shape),
    lambda u: jax.vmap(network(1, 1))(u[0].reshape(-1, 1)).reshape(u.shape[1:]),
    lambda u: jax.vmap(network(N, N), 1, 1)(u.reshape(N, -1)).reshape(u.shape),
    lambda u: jnp.vectorize(network("scalar", "scalar"))(u),
    lambda u: jnp.tanh(u[..., None] @ W[:1]) @ W[0],
    lambda u: jnp.einsum("ij,j...->i...", W, u),
    lambda u: jnp.einsum("i...,i...->...", u, u),
    lambda u: on_last_axis(lambda v: jax.nn.softmax(v @ W), u),
    lambda u: jnp.interp(u, KNOTS, KNOTS**2),
    lambda u: jnp.polyval(W[0], u),
    lambda u: u[np.array([2, 0, 0])] + u[::-1] + jnp.cumsum(u, axis=0) + jnp.sort(u, axis=0),
    lambda u: jnp.take_along_axis(u, u.argmax(axis=0, keepdims=True), axis=0),
    lambda u: jnp.concatenate([u[1:], u[:1]]) + jnp.stack(jnp.unstack(u)) + jnp.split(u, N)[1],
    lambda u: lax.scan(lambda total, own: (total + own, total * own), 0 * u[0], u)[1],
    lambda u: lax.cond(W[0, 0] > 0, jnp.exp, jnp.square, u),
    lambda u: jnp.ones(N),
    lambda u: jax.debug.callback(lambda _: None, u) or u,
]
COUPLING = [
    lambda u: u - u.mean(),
    lambda u: u * u[..., :1],
    lambda u: u * u.sum(axis=-1),
    lambda u: jnp.stack([u[0], u[1], u[2]], axis=1),
    lambda u: u[0][..., None] * u,
    lambda u: jnp.roll(u, 1, axis=1),
    lambda u: u.T,
    lambda u: u @ W,
    lambda u: u[..., ::-1],
    lambda u: u[..., np.array([2, 0, 1])],
    lambda u: jnp.cumsum(u, axis=-1),
    lambda u: jnp.sort(u, axis=-1),
    lambda u: u.T.reshape(-1).reshape(u.shape),
    lambda u: u.reshape(u.shape, order="F").T,
    lambda u: jnp.roll(u.ravel(), 1).reshape(u.shape),
    lambda u: lax.pad(u, 0.0, [(0, 0, 0)] * (u.ndim - 1) + [(1, -1, 0)]),
    lambda u: jax.vmap(network(N, N))(u.reshape(-1, N)).reshape(u.shape),
    lambda u: jnp.interp(u, KNOTS[:N], u.reshape(-1, N)[0]),
    lambda u: lax.map(jnp.exp, u.T),
    lambda u: lax.fori_loop(0, 3, lambda _, pair: (pair[1], pair[2], pair[0].T), (u, u, u))[0],
    lambda u: lax.cond(W[0, 0] > 0, jnp.transpose, jnp.square, u),
    lambda u: lax.cond(u.ravel()[0] > 0, lambda: u * u.ravel()[0], lambda: u),
]


def couples_cells(function, u):
    """By the Jacobian, whose last axes are the grid's twice."""
    cells = u[0].size
    jacobian = np.asarray(jax.jit(jax.jacfwd(function))(u))
    if not jacobian.any():
        return False
    between_cells = np.abs(jacobian).reshape(-1, cells, len(u), cells).sum(axis=(0, 2))
    return bool(between_cells[~np.eye(cells, dtype=bool)].any())


@pytest.mark.parametrize("function", LOCAL + COUPLING)
def test_a_function_counts_as_local_if_its_jacobian_shows_it_to_be(function):
    u = np.random.default_rng(1).uniform(0.1, 0.9, (N, N, N))
    assert couples_cells(function, u) == (function in COUPLING)
    for like in (u, u[0]):
        assert structure_of(function, like).is_local == (function in LOCAL)


def random_rearrangement(rng, shape):
    """A few reshapes, transposes and reversals, which end in the `shape` that they began with."""
    size, steps = np.prod(shape), []
    for _ in range(rng.integers(1, 4)):
        divisors = [each for each in range(1, size + 1) if size % each == 0]
        first = rng.choice(divisors)
        second = rng.choice([each for each in divisors if (size // first) % each == 0])
        steps.append(((first, second, size // first // second), rng.permutation(3), rng.integers(3)))

    def function(u):
        for sizes, order, axis in steps:
            u = u.reshape(sizes)[(slice(None),) * axis + (slice(None, None, -1),)].transpose(order)
        return u.reshape(shape)

    return function


@pytest.mark.parametrize("shape", [(2, 6), (4, 2), (2, 2, 3), (4, 1, 2), (1, 2, 2)])
def test_no_rearrangement_that_moves_a_value_to_another_cell_counts_as_local(shape):
    rng = np.random.default_rng(2)
    cells = np.broadcast_to(np.arange(np.prod(shape[1:]), dtype=float).reshape(shape[1:]), shape)
    functions = [random_rearrangement(rng, shape) for _ in range(150)]
    local = [function for function in functions if structure_of(function, cells).is_local]
    assert local
    for function in local:
        np.testing.assert_array_equal(function(cells), cells)
