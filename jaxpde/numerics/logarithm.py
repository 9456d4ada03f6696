"""A logarithm that the CPU takes of several numbers at once. For doubles, XLA calls the C library on each."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

FEW = 16  # so few numbers do not repay the compiling of a polynomial

# log m = 2 atanh s, with s = (m − 1) / (m + 1). For m between √½ and √2, Padé's approximant to atanh(s) / s is
# exact to rounding. These are its polynomials in s², from the highest power down. The second is Legendre's P₈.
_NUMERATOR = (-15159 / 35, 4213, -9867, 6435)
_DENOMINATOR = (35, -1260, 6930, -12012, 6435)

_FRACTION_BITS, _BIAS = 52, 1023
_BITS_OF_ONE, _BITS_OF_ROOT_HALF = np.array([1, math.sqrt(1 / 2)]).view(np.int64).tolist()

# As one operation it takes no time to differentiate, and each device can have its own.
_primitive = Primitive("fast_log")


def fast_log(x: Array) -> Array:
    """As `jnp.log`, to a few units in the last place."""
    return _primitive.bind(x)


def _on_cpu(x: Array) -> Array:
    if x.dtype != np.float64 or x.size <= FEW:
        return lax.log(x)
    # x = m · 2^exponent
    bits = lax.bitcast_convert_type(x, np.int64) + (_BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    exponent = (lax.shift_right_logical(bits, _FRACTION_BITS).astype(np.int32) - _BIAS).astype(x.dtype)
    m = lax.bitcast_convert_type((bits & (2**_FRACTION_BITS - 1)) + _BITS_OF_ROOT_HALF, x.dtype)
    s = (m - 1) / (m + 1)
    denominator = _polynomial(_DENOMINATOR, s * s)
    numerator = exponent * math.log(2) * denominator + 2 * s * _polynomial(_NUMERATOR, s * s)
    above_zero = lax.select(x < np.inf, numerator, x)
    otherwise = jnp.where(x == 0, -np.inf, np.nan)
    # The division comes last: XLA would repeat anything cheaper for each use, and for each tangent.
    return jnp.where(x > 0, above_zero, otherwise) / denominator


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


_primitive.def_impl(lax.log)
_primitive.def_abstract_eval(lambda x: x)
mlir.register_lowering(_primitive, mlir.lower_fun(lax.log, multiple_results=False))
mlir.register_lowering(_primitive, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
ad.defjvp(_primitive, lambda tangent, x: tangent / x)
batching.defvectorized(_primitive)
