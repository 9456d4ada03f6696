import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpde as jp
from jaxpde.numerics.kernels import one_kernel, reduced


@pytest.mark.parametrize("role", ["sums", "maxima"])
def test_a_kernel_holds_a_large_reduction_and_keeps_its_nan(role):
    values = np.random.default_rng(0).normal(size=(4, 100_000))
    values[0, 7], values[1, -1] = np.nan, np.inf
    found = jax.jit(one_kernel(lambda values, unused: reduced([1], **{role: [values]})[0]))(values, 1.0)
    expected = (np.sum if role == "sums" else np.max)(values, axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.mean(axis=(0, 2)),
        lambda a: a.max(axis=-1) - a.min(),
        lambda a: jnp.einsum("bij,bik->bkj", a, a[..., :7]),
        lambda a: jnp.einsum("bij,bk->kij", a, a[:, 0, :2]),
        lambda a: jnp.einsum("bij,bij->", a, a),
        lambda a: jnp.sort(a),
        lambda a: jnp.fft.rfft(a).real,
        lambda a: a.at[0, np.array([1, 1, 5])].add(1.0),
    ],
)
def test_a_kernel_computes_what_xla_would_hand_to_a_library(function):
    values = jnp.asarray(np.random.default_rng(0).normal(size=(3, 90, 100)))
    np.testing.assert_allclose(jax.jit(one_kernel(function))(values), function(values), rtol=1e-10, atol=1e-12)


def test_a_reaction_whose_derivative_alone_needs_a_library_has_a_jacobian():
    @jax.custom_jvp
    def same(u):
        return u

    same.defjvps(lambda tangent, _, u: jnp.fft.irfft(jnp.fft.rfft(tangent)))

    def left(rate):
        pde = jp.ReactionDiffusion(1.0, reaction=lambda u, x, t: -rate * same(u))
        return jp.time_course(pde, 1.0, [2.0], jp.Setting(jp.Grid((64,)), light=True)).mean()

    assert jax.jit(jax.jacfwd(left))(0.5) == pytest.approx(-2 * np.exp(-1))


def test_a_large_ring_relaxes_to_its_mean():
    start = np.random.default_rng(0).random(20_000)

    def course(rate):
        pde = jp.ReactionDiffusion(0.0, reaction=lambda u, x, t: rate * (u.mean() - u), boundary=jp.Periodic())
        return jp.time_course(pde, start, [1.0], jp.Setting(jp.Grid(start.shape), tolerance=1e-7, light=True))[
            0
        ]

    slopes = jax.jit(jax.vmap(jax.jacfwd(course)))(np.array([0.5, 2.0]))
    np.testing.assert_allclose(slopes, np.outer(np.exp([-0.5, -2]), start.mean() - start), atol=1e-5)
