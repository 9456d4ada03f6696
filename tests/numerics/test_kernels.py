import jax
import numpy as np
import pytest

from jaxpde.numerics.kernels import one_kernel, reduced


@pytest.mark.parametrize("role", ["sums", "maxima"])
def test_a_kernel_holds_a_large_reduction_and_keeps_its_nan(role):
    values = np.random.default_rng(0).normal(size=(4, 100_000))
    values[0, 7], values[1, -1] = np.nan, np.inf
    found = jax.jit(one_kernel(lambda values, unused: reduced([1], **{role: [values]})[0]))(values, 1.0)
    expected = (np.sum if role == "sums" else np.max)(values, axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, rtol=1e-10)
