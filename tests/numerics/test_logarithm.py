import jax
import numpy as np

from jaxpde.numerics.logarithm import fast_log


def test_the_logarithm_is_right_to_a_few_units_in_the_last_place():
    rng = np.random.default_rng(0)
    limits = np.finfo(float)
    near_one = 1 + np.outer([-1, 1], np.geomspace(1e-16, 0.1, 100)).ravel()
    seams = np.outer([0.5, 0.5**0.5, 1, 2**0.5, 2], 1 + limits.eps * np.arange(-4, 5)).ravel()
    anywhere = np.exp(rng.uniform(-708, 709, 10_000))
    x = np.r_[rng.uniform(0.5, 2, 10_000), anywhere, near_one, seams, limits.tiny, limits.max]
    np.testing.assert_array_max_ulp(np.asarray(jax.jit(fast_log)(x)), np.log(x), 5)


def test_it_has_the_special_values_of_the_logarithm():
    x = np.tile([0.0, -0.0, -1, -1e-300, np.inf, -np.inf, np.nan, 1], (10, 1))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(jax.jit(jax.vmap(fast_log))(x), np.log(x))
