import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpde.numerics.kernels import one_kernel
from jaxpde.numerics.locality import structure_of
from jaxpde.numerics.singularities import finite_at_zero

COMPILE_BOUND = True
EXPONENTS = np.array([0, 0.1, 0.5, 1, 1.7, 2, 3, 8.1, -1, -0.5])


def guarded(function, u):
    return finite_at_zero(lambda t, u: function(u), 0.0, u)(0.0, u)


def power(u, exponent):
    return guarded(lambda u: u**exponent, u)


def for_each_exponent(function, u, exponents=EXPONENTS):
    return jax.jit(jax.vmap(function, (None, 0)))(u, exponents.astype(u.dtype))


def derivatives(function, u, exponent):
    """The value, and its derivatives by the base and by the exponent."""
    value, by_base = jax.jvp(lambda u: function(u, exponent), (u,), (jnp.ones_like(u),))
    return value, by_base, jax.jacfwd(function, 1)(u, exponent)


@pytest.mark.parametrize("cells", [4, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 5e-14), (np.float32, 2e-5)])
def test_a_power_and_its_derivatives_match_their_closed_forms(cells, dtype, tolerance):
    u = np.geomspace(1e-4, 1e4, cells, dtype=dtype)[None]
    found = for_each_exponent(lambda *given: derivatives(power, *given), u)
    x, n = u.astype(float), EXPONENTS.astype(dtype).astype(float)[:, None, None]
    for own, expected in zip(found, [x**n, n * x ** (n - 1), x**n * np.log(x)], strict=True):
        assert own.dtype == dtype
        np.testing.assert_allclose(own, expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_zeros_stay_exact_and_tails_have_finite_derivatives_in_both_modes(dtype):
    tiny = np.finfo(dtype).tiny
    u = np.r_[0, tiny / 8, -tiny / 8, -1e-9, np.geomspace(tiny, 1, 40)].astype(dtype)[None]
    exponents = EXPONENTS[EXPONENTS >= 0]
    value, *forwards = for_each_exponent(lambda *given: derivatives(power, *given), u, exponents)
    backwards = for_each_exponent(jax.grad(lambda *given: power(*given).sum(), (0, 1)), u, exponents)
    np.testing.assert_array_equal(value[:, 0, 0], exponents == 0)
    np.testing.assert_array_equal(forwards[0][exponents >= 1, 0, 0], exponents[exponents >= 1] == 1)
    assert np.isfinite(value).all() and np.isfinite(forwards).all()
    np.testing.assert_allclose(backwards[0], forwards[0], rtol=1e-5)
    np.testing.assert_allclose(backwards[1], forwards[1].sum(axis=(1, 2)), rtol=1e-5)


def test_second_derivatives_match_their_closed_forms_at_zero_too():
    u = np.linspace(0, 2, 21)[None]

    def curvatures(u, exponent):
        return derivatives(lambda *given: derivatives(power, *given)[1], u, exponent)[1:]

    exponents = np.array([2, 2.5, 3])
    by_base, mixed = for_each_exponent(curvatures, u, exponents)
    n = exponents[:, None, None]
    np.testing.assert_allclose(by_base, n * (n - 1) * u ** (n - 2), rtol=1e-13)
    np.testing.assert_allclose(mixed, u ** (n - 1) * (1 + n * np.log(np.where(u > 0, u, 1))), rtol=1e-12)


def test_a_negative_state_counts_as_zero_only_where_the_power_fails():
    u = np.linspace(-2, 2, 20)[None]
    expected = [u**n if n == round(n) else np.maximum(u, 0) ** n for n in EXPONENTS[:-1]]
    np.testing.assert_allclose(for_each_exponent(power, u, EXPONENTS[:-1]), expected, rtol=1e-14)


@jax.jit
def shared(u):
    return u**0.7


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u * (1 - (u / 2) ** 0.6),
        lambda u: u**2.0 + u**3.0,
        lambda u: u**0.5 + u,
        lambda u: (1 - u) ** 0.3,
        lambda u: u + jnp.where(u > 0, u**0.3, 0),
        lambda u: u + jnp.log(1.5 - (u + 2) ** 0.5),
        lambda u: u + jnp.where((u + 4) ** 0.3 < 2, 1, jnp.sqrt(u)),
        lambda u: u + jnp.sqrt(1.5 - shared(u + 2)) + shared(u + 3),
        lambda u: u + shared(u + 3) + jnp.sqrt(1.5 - shared(u + 2)),
        lambda u: u + shared(u + 3) + jax.lax.fori_loop(0, 1, lambda _, v: jnp.sqrt(1.5 - shared(v)), u + 2),
        lambda u: u + jnp.exp(-1e4 * u**9.0),
    ],
)
def test_a_function_is_itself_where_it_is_finite_and_else_reads_a_negative_state_as_zero(function):
    u = np.linspace(-0.93, 1.97, 30)[None]
    plain = jax.jit(function)
    expected = np.where(np.isfinite(plain(u)), plain(u), plain(np.maximum(u, 0)))
    np.testing.assert_allclose(jax.jit(lambda u: guarded(function, u))(u), expected, rtol=1e-12)


def test_a_guarded_power_is_local_and_runs_in_one_kernel():
    u = np.linspace(0, 2, 200)[None]
    assert all(structure_of(lambda u: power(u, 0.7), u))
    np.testing.assert_allclose(jax.jit(one_kernel(power))(u, 0.7), u**0.7, rtol=1e-14)


def test_the_guard_adds_no_use_of_the_time_and_one_power_serves_all_derivatives():
    u = np.ones((1, 200))
    traced = jax.make_jaxpr(finite_at_zero(lambda t, u: u**0.7, 0.0, u))(0.0, u).jaxpr
    assert all(atom is not traced.invars[0] for equation in traced.eqns for atom in equation.invars)

    def richards(u, exponent):
        return guarded(lambda u: u * (1 - u**exponent), u)

    program = jax.jit(lambda *given: jax.jvp(richards, given[:2], given[2:])).lower(u, 0.7, u, 1.0).as_text()
    assert "stablehlo.power" not in program
    assert sum("stablehlo.exponential" in line and "200" in line for line in program.splitlines()) == 1
