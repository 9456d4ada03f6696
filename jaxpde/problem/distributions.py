"""Standard normal and Student t: log-densities, and log-probabilities of intervals.

An interval's probability is a difference of two tails. Each tail is the density times Mills's ratio, a
smooth function that one polynomial covers from 0 to ∞. So the logarithm stays accurate however far out
the interval lies, at a tenth of the cost of `log_ndtr`.
"""

import math
from functools import cache

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike
from numpy.polynomial import chebyshev

_KNEE = 4.0  # (x − knee) / (x + knee) maps the half line to the polynomial's interval
_NODES = chebyshev.chebpts1(24)
_ABSCISSAE = _KNEE * (1 + _NODES) / (1 - _NODES)
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class StandardNormal(eqx.Module):
    def log_density(self, z: Array) -> Array:
        return -0.5 * z**2 - _LOG_ROOT_2PI

    def log_interval(self, low: Array, high: Array) -> Array:
        return _normal_interval(low, high)[0]


def normal_derivatives(low: Array, high: Array | None) -> tuple[Array, tuple[Array, ...]]:
    """The log-density at `low`, or the log-probability of an interval, and four ratios to the probability.

    With ′ for a move of the mean by one σ and ˙ for one of log σ, they are p′, ṗ = p″, ṗ′ and p̈, over p.
    """
    if high is None:
        square = low * low
        return StandardNormal().log_density(low), (
            low,
            square - 1,
            low * (square - 3),
            square * (square - 4) + 1,
        )
    log_probability, at_low, at_high = _normal_interval(low, high)
    m0, m1, m2, m3 = (at_high * high**power - at_low * low**power for power in range(4))
    return log_probability, (-m0, -m1, m0 - m2, m1 - m3)


class StandardT(eqx.Module):
    degrees_of_freedom: Array

    def log_density(self, z: Array) -> Array:
        nu = self.degrees_of_freedom
        peak = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * jnp.log(jnp.pi * nu)
        return peak - (nu + 1) / 2 * jnp.log1p(z**2 / nu)

    def log_interval(self, low: Array, high: Array) -> Array:
        nu = self.degrees_of_freedom
        near, far = _reflect(low, high)
        coefficients = _interpolate(self._mills_at_abscissae())
        # The ratio is taken to density·(1 + x²/ν), so that it falls as 1/x like the normal's.
        log_near, log_far = (self.log_density(x) + jnp.log1p(x**2 / nu) for x in (near, far))
        reference = jnp.where(near > 0, log_near, 0)
        tails = jnp.exp(log_near - reference), jnp.exp(log_far - reference)
        # The polynomial's own total, so that its error cancels in a narrow interval around zero.
        zero = jnp.zeros(())
        total = 2 * jnp.exp(self.log_density(zero)) * _mills(zero, coefficients)
        return reference + jnp.log(_between(near, far, *tails, total, coefficients))

    def _mills_at_abscissae(self) -> Array:
        """With x = √ν sinh u a tail is ∫ cosh(u)^−ν, here by the double exponential rule."""
        nu = self.degrees_of_freedom
        step = 0.125
        tau = np.arange(-3.5, 4.75, step)[:, None]
        reach = np.exp(tau - np.exp(-tau))
        tanh = _ABSCISSAE / jnp.sqrt(nu + _ABSCISSAE**2)
        width = 1 / (nu * tanh + jnp.sqrt(nu))
        s = width * reach
        log_cosh_ratio = s + jnp.log1p(0.5 * (1 - tanh) * jnp.expm1(-2 * s))
        integral = width * step * jnp.sum(reach * (1 + np.exp(-tau)) * jnp.exp(-nu * log_cosh_ratio), axis=0)
        return integral * nu / jnp.sqrt(nu + _ABSCISSAE**2)


@jax.custom_jvp
def _normal_interval(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The log-probability, and the density at each end over the probability."""
    near, far = _reflect(low, high)
    peak = jnp.maximum(near, 0)
    at_near, at_far = (jnp.exp(0.5 * (peak - x) * (peak + x)) for x in (near, far))
    mass = _between(near, far, at_near, at_far, math.sqrt(2 * math.pi), _normal_coefficients())
    at_low, at_high = jnp.where(low + high < 0, at_far, at_near), jnp.where(low + high < 0, at_near, at_far)
    return jnp.log(mass) - 0.5 * peak**2 - _LOG_ROOT_2PI, at_low / mass, at_high / mass


@_normal_interval.defjvp
def _normal_interval_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (low, high), (d_low, d_high) = primals, tangents
    _, at_low, at_high = results = _normal_interval(low, high)
    change = at_high * d_high - at_low * d_low
    return results, (change, -at_low * (low * d_low + change), -at_high * (high * d_high + change))


def _reflect(low: Array, high: Array) -> tuple[Array, Array]:
    """The interval, mirrored if need be so that most of it is positive."""
    mirrored = low + high < 0
    return jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)


def _between(
    near: Array, far: Array, at_near: Array, at_far: Array, total: ArrayLike, coefficients: ArrayLike
) -> Array:
    """The mass between two points, from the densities there and the total mass, all in one unit."""
    beyond_near = at_near * _mills(jnp.where(near > 0, near, -near), coefficients)
    return jnp.where(near > 0, beyond_near, total - beyond_near) - at_far * _mills(far, coefficients)


def _mills(x: Array, coefficients: ArrayLike) -> Array:
    inverse = 1 / (x + _KNEE)
    return inverse * jnp.polyval(coefficients, (x - _KNEE) * inverse, unroll=len(_NODES))


def _interpolate(mills: ArrayLike) -> ArrayLike:
    """The polynomial, highest power first, that `_mills` needs to match these values at the abscissae."""
    to_chebyshev = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
    to_powers = np.stack(
        [
            np.pad(chebyshev.cheb2poly(row), (0, len(row) - 1 - degree))
            for degree, row in enumerate(np.eye(len(_NODES)))
        ],
        axis=1,
    )
    return to_powers[::-1] @ (to_chebyshev @ (mills * (_ABSCISSAE + _KNEE)))


@cache
def _normal_coefficients() -> ArrayLike:
    from scipy.special import erfcx

    return _interpolate(math.sqrt(math.pi / 2) * erfcx(_ABSCISSAE / math.sqrt(2)))


def normal_mean_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The mean of a standard normal value that is known to lie in an interval. One end may be infinite."""
    from scipy.special import log_ndtr

    # Mirrored into the lower tail, where the distribution function keeps its digits.
    side = np.where(low + high > 0, -1.0, 1.0)
    far, near = np.minimum(side * low, side * high), np.maximum(side * low, side * high)
    below_near = log_ndtr(near)
    densities = np.exp(-(far**2) / 2 - below_near) - np.exp(-(near**2) / 2 - below_near)
    return side * densities / np.sqrt(2 * np.pi) / -np.expm1(log_ndtr(far) - below_near)
